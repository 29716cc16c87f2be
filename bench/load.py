"""Much mail through real Postfix, with model swaps and reloads on the way, beside a do-nothing pymilter.

The resolver refuses every query. Time runs until the queue is empty, and the sender shares the machine. Every
message is numbered, and then looked for in the mailboxes and the quarantine.
"""

import argparse
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, cycle
from typing import NamedTuple

from bench.idle_milter import idle_milter
from bench.tables import print_table, progress
from bench.usage import tree_cpu, tree_pss
from harness.corpora import corpus
from harness.mta import MailServer
from harness.postfix import Postfix
from harness.processes import scratch_folder
from harness.rig import Rig, rigged
from harness.site import Site
from harness.traffic import count_numbers, send_many
from spamd.model.folder import ModelFolder

DISTURBANCES = 20
MEMORY_SAMPLES = 10
MEGABYTE = 1 << 20
QUEUE_SECONDS = 3600


class Run(NamedTuple):
    seconds: float
    cpu: float
    refused: int
    memory: list[int]


def drive(
    mta: MailServer,
    pid: int,
    mail: Sequence[bytes],
    count: int,
    connections: int,
    disturb: Callable[[], None] = lambda: None,
) -> Run:
    """From the first message until the last has left the queue."""
    memory = []

    def after_each(number: int) -> None:
        if (number + 1) % (count // MEMORY_SAMPLES) == 0:
            memory.append(tree_pss(pid))
            progress(f"{number + 1} sent")
        if (number + 1) % (count // DISTURBANCES) == 0 and number + 1 < count:
            disturb()

    cpu, started = tree_cpu(pid), time.perf_counter()
    replies = send_many(mta, mail, count, connections, after_each)
    mta.wait_idle(QUEUE_SECONDS)
    refused = sum(reply.code != 250 for reply in replies.values())
    return Run(time.perf_counter() - started, tree_cpu(pid) - cpu, refused, memory)


def disturber(rig: Rig) -> Callable[[], None]:
    """By turns, swap the model and reload the config."""
    models = ModelFolder(rig.site.state_dir)
    first = models.versions()[0]
    second = models.publish(models.load(first))
    turns = cycle([second, None, first, None])

    def disturb() -> None:
        if version := next(turns):
            models.activate(version)
        else:
            rig.daemon.process.send_signal(signal.SIGHUP)

    return disturb


def with_idle_milter(mail: Sequence[bytes], count: int, connections: int) -> Run:
    with (
        scratch_folder() as folder,
        idle_milter(folder) as (process, socket),
        Postfix(folder, [socket]) as mta,
    ):
        return drive(mta, process.pid, mail, count, connections)


def with_daemon(mail: Sequence[bytes], count: int, connections: int) -> tuple[Run, dict[str, object]]:
    """The run, and what became of its mail."""
    train = corpus("spamassassin") / "train"
    with scratch_folder() as folder:
        site = Site(folder)
        site.run("spamd-train", "--ham", train / "ham", "--spam", train / "spam")
        with rigged(site) as rig:
            run = drive(rig.mta, rig.daemon.process.pid, mail, count, connections, disturber(rig))
            held = rig.held()
            delivered = (path.read_bytes() for path in rig.mta.mail_dir.glob("*/Maildir/new/*"))
            found = count_numbers(chain(delivered, (message.read() for message in held)))
            log = rig.daemon.log()
            return run, {
                "quarantined": len(held),
                "lost": count - len(found),
                "duplicated": (found - Counter(set(found))).total(),
                "deferred or refused": run.refused + rig.mta.log().count("status=deferred"),
                "not scored": count - log.count(" verdict=ham ") - log.count(" verdict=spam "),
                "faults": log.count("fault="),
                "model swaps": log.count(" in use\n") - 1,
                "reloads": log.count("config reloaded"),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--connections", type=int, default=50)
    options = parser.parse_args()
    count, connections = max(options.messages, DISTURBANCES), options.connections
    files = sorted(corpus("spamassassin").glob("test/*am/*"), key=lambda path: path.name[::-1])
    mail = [path.read_bytes() for path in files]

    progress("a do-nothing pymilter")
    floor = with_idle_milter(mail, count, connections)
    progress("spamd-milter")
    ours, fates = with_daemon(mail, count, connections)

    print_table(
        f"{count:,} messages through Postfix on {connections} connections",
        ["milter", "messages a second", "of the floor", "its CPU ms a message", "PSS in MB after each tenth"],
        [
            (
                name,
                f"{count / run.seconds:.0f}",
                f"{floor.seconds / run.seconds:.0%}",
                f"{1000 * run.cpu / count:.2f}",
                " ".join(f"{size / MEGABYTE:.0f}" for size in run.memory),
            )
            for name, run in (("do-nothing pymilter", floor), ("spamd-milter", ours))
        ],
    )
    print_table("What became of them under spamd-milter", list(fates), [list(fates.values())])
    if any(fates[name] for name in ("lost", "duplicated", "deferred or refused", "not scored")):
        raise SystemExit("not every message was scored and accounted for once")


if __name__ == "__main__":
    main()
