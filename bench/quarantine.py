"""A large quarantine: commands, replies to the MTA at the cap, housekeeping's memory, and digests.

The Maildir is written as an earlier release would have left it, so the daemon has to take it over. Each size
adds to the one before. It needs root, for Postfix, and about 9 KB of disk for each message.
"""

import argparse
import json
import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date
from io import BytesIO
from pathlib import Path

import psutil

from bench.milter_client import conversation, converse
from bench.tables import print_table, progress
from harness import samples
from harness.daemon import Daemon
from harness.postfix import Postfix
from harness.processes import scratch_folder, wait_until
from harness.site import Site
from spamd.config import Config, load_config
from spamd.config.fields import DAY
from spamd.engine import unscored
from spamd.metrics.decision_log import LoggedDecision, Particulars, keys_of, row_of
from spamd.quarantine import layout
from spamd.quarantine.index import Index, Selection
from spamd.quarantine.maildir import Record, encode_record, file_name
from spamd.quarantine.review import release
from spamd.quarantine.spool import Holder
from spamd.recipients import Directory
from spamd.store import digests, held
from spamd.store.database import reading, writing
from spamd.store.decisions import OutcomeCount, add_decisions, add_outcomes, add_search_keys

USERS, SENDERS = 2000, 5000
DECISIONS_A_MESSAGE = 10
DAYS = 25
ROUNDS = 5
REPLIES = 300
MAILING = 20
PAGE = 50
SLOW_SECONDS = 3600
USER, CATCH_ALL = "user7@example.org", "user0@example.org"
WORDS = "offer prize invoice urgent account parcel winner loan cheap verify bonus gift".split()

Figures = dict[str, str]


def recipient_of(number: int) -> str:
    """One user gets a tenth of all."""
    return CATCH_ALL if number % 10 == 0 else f"user{number // 10 % USERS}@example.org"


def add_messages(config: Config, numbers: range) -> None:
    layout.create(config)
    folder, now, chance = layout.root_of(config) / "new", time.time(), random.Random(numbers.start)
    for number in numbers:
        sender = f"shop{number % SENDERS}@example.net"
        record = Record(
            f"{chance.getrandbits(64):016x}",
            now - chance.random() * DAYS * DAY,
            "quarantine",
            sender,
            (recipient_of(number),),
            log_odds=chance.uniform(7, 30),
            client="192.0.2.25",
            queue_id=f"Q{number:X}",
        )
        content = encode_record(record) + samples.message(" ".join(chance.choices(WORDS, k=6)), sender=sender)
        (folder / file_name(record, len(content))).write_bytes(content)
    told = {entry.name.split(".")[1]: [0] for entry in layout.entries(folder)}
    (layout.ledger_of(config) / "digest").write_text(json.dumps({"last_round": 0, "told": told}))


def add_decision_rows(config: Config, count: int, since: float, until: float) -> None:
    """In order of time, from patterns that are encoded once."""
    chance, patterns = random.Random(count), []
    with closing(Directory(config)) as directory:
        for number in range(USERS * 10 + 1):
            sender = f"shop{number % SENDERS}@example.net"
            about = Particulars(
                sender, (recipient_of(number),), "192.0.2.25", f"Q{number:X}", sender, f"<{number}@x>"
            )
            logged = LoggedDecision("", 0, b"", unscored("NO_MODEL"), "accept", about)
            patterns.append((row_of(logged, about), list(keys_of(about, directory))))
    with writing(config.state_dir) as db:
        for start in range(0, count, 50_000):
            rows = []
            for number in range(start, min(start + 50_000, count)):
                row, keys = patterns[number % len(patterns)]
                identity, when = chance.randbytes(16), since + (until - since) * number / count
                rows.append((row._replace(id=identity[:8].hex(), time=when, identity=identity), keys))
            with db.transaction():
                add_decisions(db, [row for row, _ in rows])
                add_search_keys(db, [(key, row) for row, keys in rows for key in keys])
                days = Counter(str(date.fromtimestamp(row.time)) for row, _ in rows)
                add_outcomes(db, [OutcomeCount(day, "example.org", "accept", days[day]) for day in days])


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def typical(action: Callable[[], object]) -> float:
    return statistics.median(seconds(action) for _ in range(ROUNDS))


def command_seconds(site: Site, size: int) -> dict[str, float]:
    def run(*arguments: str, showing: str) -> None:
        done = site.ctl(*arguments, check=False)
        if size and showing not in done.stdout:
            raise RuntimeError(f"{arguments} did not show {showing!r}:\n{done.stdout[:500]}{done.stderr}")

    return {
        "list one user's mail": typical(lambda: run("quarantine", "list", "--recipient", USER, showing=USER)),
        "find": typical(lambda: run("find", "--from", "shop71@example.net", "--to", USER, showing="shop71")),
        "status": typical(lambda: run("status", showing="Quarantine")),
    }


def page_figures(config: Config) -> Figures:
    index = Index(config)

    def page(selection: Selection) -> str:
        taken = typical(
            lambda: (index.count(selection), list(index.entries(selection, "least certain", 0, PAGE)))
        )
        return f"{taken * 1000:.0f}"

    return {
        "a page and its count: one user, ms": page(Selection(owner=USER)),
        "  the user with a tenth of all": page(Selection(owner=CATCH_ALL)),
        "  that user, searched": page(Selection(owner=CATCH_ALL, search="nowhere")),
        "  everyone": page(Selection()),
        "  everyone, searched": page(Selection(search="nowhere")),
    }


def reply_milliseconds(site: Site, expected: bytes) -> str:
    """Spread over ten seconds, so that what is done only now and then shows."""
    packets, taken = conversation(samples.gtube()), []
    for _ in range(REPLIES):
        started = time.perf_counter()
        reply, _ = converse(Path(site.socket.removeprefix("unix:")), packets)[-1]
        taken.append(1000 * (time.perf_counter() - started))
        if reply != expected:
            raise RuntimeError(f"the milter answered {reply!r}")
        time.sleep(10 / REPLIES)
    return f"{statistics.median(taken):.1f} / {max(taken):.0f}"


def housekeeping_megabytes(daemon: Daemon) -> float:
    """Its peak. It is the process that serves the metrics."""
    for child in psutil.Process(daemon.process.pid).children():
        if any(
            each.laddr and each.laddr.port == daemon.site.metrics_port for each in child.net_connections()
        ):
            return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())[0]) / 1024
    raise RuntimeError("no process serves the metrics")


def digest_figures(site: Site, mta: Postfix, recipients: int) -> Figures:
    config, serial = load_config(site.config_path), time.time_ns()
    to = tuple(f"reader{number}@example.org" for number in range(recipients))
    ids = [f"{serial + number:016x}" for number in range(MAILING)]
    for message_id in ids:
        Holder(config).hold(Record(message_id, time.time(), "quarantine", "", to), BytesIO(samples.message()))
    wanted = Index(config).entries(Selection(owner=CATCH_ALL), limit=200)
    waiting, releases = [entry.id for entry in wanted], []
    with ThreadPoolExecutor(1) as pool:
        started = time.perf_counter()
        digesting = pool.submit(lambda: (site.ctl("quarantine", "digest").stdout, time.perf_counter()))
        while not digesting.done():
            time.sleep(0.5)
            if waiting:
                releases.append(seconds(lambda: release(config, waiting.pop())))
    said, ended = digesting.result()
    if said.count(f"told of {MAILING}\n") != recipients:
        raise RuntimeError(f"not all were told:\n{said[:500]}")
    mta.clear()
    slowest = f"{max(releases):.2f}" if releases else "-"
    name = f"digests for {MAILING} messages of {recipients:,} recipients / slowest release meanwhile, s"
    return {name: f"{ended - started:.1f} / {slowest}"}


def measure(site: Site, mta: Postfix, size: int, recipients: int, start_up: dict[str, float]) -> Figures:
    config, figures = load_config(site.config_path), Figures()
    started = time.time()

    def has_settled() -> bool:
        with reading(config.state_dir) as db:
            latest = digests.latest_round(db)
            return sum(held.totals(db)[0].values()) >= size and latest.finished and latest.started > started

    with writing(config.state_dir) as db:
        digests.set_round(db, digests.Round())
    with Daemon(site) as daemon:
        wait_until(has_settled, "the index and the day's round", SLOW_SECONDS)
        figures["indexing what was added, s"] = f"{time.time() - started:.0f}"
        commands = command_seconds(site, size)
        for name, taken in commands.items():
            start_up.setdefault(name, taken)
            figures[f"{name}, s (beyond the empty site's)"] = f"{taken:.2f} ({taken - start_up[name]:.2f})"
        figures |= page_figures(config)
        for count in (recipients // 2, recipients):
            figures |= digest_figures(site, mta, count)
        figures["reply when holding, median / slowest ms"] = reply_milliseconds(site, b"d")
        figures["housekeeping's peak memory, MB"] = f"{housekeeping_megabytes(daemon):.0f}"
    site.configure(quarantine={"max_megabytes": 0.01})
    with Daemon(site):
        figures["reply at the cap, median / slowest ms"] = reply_milliseconds(site, b"c")
    site.configure(quarantine={"max_megabytes": config.quarantine.max_megabytes})
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[50_000, 500_000], help="held messages")
    parser.add_argument("--recipients", type=int, default=1000, help="of each message that is digested")
    options = parser.parse_args()
    sizes, columns, start_up, now = [0, *sorted(options.sizes)], [], dict[str, float](), time.time()
    with scratch_folder() as folder:
        site = Site(folder, quarantine={"min_free_megabytes": 0})
        config = load_config(site.config_path)
        with Postfix(folder, [site.socket], release_port=site.release_port) as mta:
            for before, size in zip([0, *sizes], sizes, strict=False):
                progress(f"{size:,} held messages")
                add_messages(config, range(before, size))
                span = [now - DAYS * DAY * (1 - each / sizes[-1]) for each in (before, size)]
                add_decision_rows(config, (size - before) * DECISIONS_A_MESSAGE, *span)
                columns.append(measure(site, mta, size, options.recipients, start_up))
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    print_table("A large quarantine", ["held messages", *(f"{size:,}" for size in sizes)], rows)


if __name__ == "__main__":
    main()
