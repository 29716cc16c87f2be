"""Huge messages under a memory cap: how soon each is answered, and how long other mail waits meanwhile.

Each message ends in the GTUBE string, so it must be read to the end and held. The time runs from the final
dot to Postfix's reply.
"""

import re
import statistics
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.idle_milter import idle_milter
from bench.milter_client import conversation, converse
from bench.tables import print_table, progress
from harness import samples
from harness.huge import HUGE_MESSAGES, MEMORY_CAP, cap_memory
from harness.mta import RECIPIENTS, SENDER, MailServer
from harness.postfix import Postfix
from harness.processes import scratch_folder
from harness.rig import Rig, rigged
from harness.site import Site

ROUNDS = 3
PAUSE_SECONDS = 0.02
MEGABYTE = 1 << 20
ORDINARY = conversation(samples.message())


class Timing(NamedTuple):
    answer: float
    scoring: float
    bystander: float


def seconds_to_answer(mta: MailServer, raw: bytes) -> float:
    """From the final dot to Postfix's reply: all that the milter hears of a message lies between the two."""
    with mta.connect() as smtp:
        smtp.mail(SENDER)
        smtp.rcpt(RECIPIENTS[0])
        smtp.docmd("DATA")
        smtp.send(raw)
        started = time.perf_counter()
        code, text = smtp.docmd(".")
        if code != 250:
            raise RuntimeError(f"Postfix answered {code} {text!r}")
        return time.perf_counter() - started


def slowest_bystander(socket: Path, huge: Future[float]) -> float:
    slowest = 0.0
    while not huge.done():
        started = time.perf_counter()
        converse(socket, ORDINARY)
        slowest = max(slowest, time.perf_counter() - started)
        time.sleep(PAUSE_SECONDS)
    return slowest


def measure(rig: Rig, raw: bytes) -> Timing:
    with ThreadPoolExecutor(1) as pool:
        huge = pool.submit(seconds_to_answer, rig.mta, raw)
        bystander = slowest_bystander(Path(rig.site.socket.removeprefix("unix:")), huge)
    rig.mta.clear()
    verdict, milliseconds = re.findall(r"verdict=(\w+) .* size=\d{6,} ms=([\d.]+)", rig.daemon.log())[-1]
    if verdict != "spam":
        raise RuntimeError(f"the GTUBE string at the end was missed:\n{rig.daemon.log()[-2000:]}")
    return Timing(huge.result(), float(milliseconds) / 1000, bystander)


def peak_resident(pid: int) -> int:
    statuses = (Path(f"/proc/{child.pid}/status").read_text() for child in psutil.Process(pid).children())
    return 1024 * max(int(size) for status in statuses for size in re.findall(r"VmHWM:\s*(\d+)", status))


def floor_seconds(raw: bytes) -> float:
    """What Postfix, libmilter and pymilter take by themselves."""
    with (
        scratch_folder() as folder,
        idle_milter(folder) as (_, socket),
        Postfix(folder, [socket]) as mta,
    ):
        seconds = []
        for _ in range(ROUNDS):
            seconds.append(seconds_to_answer(mta, raw))
            mta.wait_idle()
        return statistics.median(seconds)


def main() -> None:
    rows = []
    with scratch_folder() as folder:
        site = Site(folder)
        site.train(samples.ham(150), samples.spam(150))
        with rigged(site, preexec_fn=cap_memory) as rig:
            for name, make in HUGE_MESSAGES.items():
                progress(name)
                raw = make(samples.GTUBE.encode()).replace(b"\n", b"\r\n").replace(b"\n.", b"\n..")
                timings = [measure(rig, raw) for _ in range(ROUNDS)]
                medians = [statistics.median(column) for column in zip(*timings, strict=True)]
                times = (f"{seconds:.2f}" for seconds in (floor_seconds(raw), *medians))
                rows.append((name, *times, peak_resident(rig.daemon.process.pid) // MEGABYTE))
    print_table(
        f"Huge messages through Postfix, with {MEMORY_CAP // MEGABYTE} MB of address space for each process",
        [
            "message",
            "a do-nothing pymilter, s",
            "answered in, s",
            "scoring and quarantine, s",
            "slowest other mail, s",
            "peak RSS so far, MB",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
