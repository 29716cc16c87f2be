"""Two Postfix hosts as one site on PostgreSQL: its cost, and what becomes of mail when all goes wrong.

While mail flows, it kills processes, stops or crashes the database, cuts hosts off, sets a clock a year
ahead, and restores older dumps. Both hosts keep releasing the same messages. Then it looks for every message
by its number. For the cost, a site on SQLite and one on PostgreSQL take turns.
"""

import argparse
import math
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count as count_from
from pathlib import Path
from shutil import copytree
from typing import NamedTuple

from bench.tables import print_ratios, print_table, progress
from bench.usage import tree_cpu
from harness import samples
from harness.clock import Clock
from harness.corpora import corpus
from harness.daemon import Daemon
from harness.mta import DOMAIN, SENDER, delivered_to
from harness.postgres import Line, Postgres
from harness.processes import scratch_folder, wait_until
from harness.rig import Rig, rigged
from harness.site import Site
from harness.traffic import number_of, send_many
from spamd.cluster.held_mail import last_reconciled
from spamd.cluster.sharing import Sharing
from spamd.config import Config, load_config
from spamd.config.fields import DAY
from spamd.errors import SpamdError
from spamd.model.folder import ModelFolder
from spamd.quarantine import layout, review
from spamd.quarantine.index import Index, Selection
from spamd.quarantine.states import MESSAGE_STATES
from spamd.store import held_mail
from spamd.store.database import reading
from spamd.store.hosts import incarnation

# Each host's mail goes to one of them, so a number and a recipient name one message.
RECIPIENTS = (f"alice@{DOMAIN}", f"bob@{DOMAIN}")
ROLES = ("supervisor", "front", "scorer", "keeper")
RELEASED = b"(spamd-milter) id"
STATUS = re.compile(rb"^X-Spam-Status: .* probability=", re.MULTILINE)
# With these, a clock that was believed to be a year ahead would delete all held mail.
QUARANTINE = {"max_megabytes": 100_000, "keep_unreviewed_days": 30, "digest": False}
SETTLE_SECONDS = 3600
IDLE_SECONDS = 10
WARM_UP = 1000
ROUNDS = 4
# PostgreSQL's default, and what its superuser, our commands and the web page may need of it.
CONNECTIONS, CONNECTIONS_FOR_OTHERS = 100, 20
PEAK = 10
# One trouble in this many is a wrong clock or a lost database.
RARELY = 8


class Round(NamedTuple):
    """Seconds of CPU: the daemons' on each database, and the server's."""

    sqlite: float
    postgres: float
    server: float


class Host(NamedTuple):
    rig: Rig
    config: Config
    line: Line | None

    def is_caught_up(self) -> bool:
        if any(layout.spooled_files(self.config)) or any(self.config.state_dir.glob("backlog/[0-9]*")):
            return False
        with suppress(SpamdError), reading(self.config) as db:
            return not self.line or last_reconciled(self.config) == incarnation(db)
        return False


@contextmanager
def two_hosts(trained: Path, server: Postgres | None) -> Iterator[list[Host]]:
    """Without a server, each is a site of its own on SQLite."""
    url, hosts = server and server.empty_database(), list[Host]()
    with ExitStack() as running:
        for _ in RECIPIENTS:
            site = Site(running.enter_context(scratch_folder()), quarantine=QUARANTINE)
            line = running.enter_context(Line(server)) if server else None
            if not (server and hosts):
                copytree(trained, site.state_dir)
            if line and url:
                site.configure(database=line.url(url))
                if not hosts:
                    site.ctl("move")
            rig = running.enter_context(rigged(site))
            rig.await_log(" in use")
            hosts.append(Host(rig, load_config(site.config_path), line))
        yield hosts


def send(hosts: Sequence[Host], mail: Sequence[bytes], count: int, connections: int) -> int:
    """Half through each. Gives how many were not accepted."""

    def through(host: Host, recipient: str) -> int:
        replies = send_many(host.rig.mta, mail, count // 2, connections, recipients=[recipient])
        return sum(reply.code != 250 for reply in replies.values())

    with ThreadPoolExecutor() as pool:
        return sum(pool.map(through, hosts, RECIPIENTS))


def settle(hosts: Sequence[Host]) -> None:
    for host in hosts:
        host.rig.mta.wait_idle(SETTLE_SECONDS)
    time.sleep(2)  # Housekeeping writes once a second.
    wait_until(lambda: all(host.is_caught_up() for host in hosts), "the hosts to catch up", SETTLE_SECONDS)


def daemon_cpu(hosts: Sequence[Host]) -> float:
    return tree_cpu(*(host.rig.daemon.process.pid for host in hosts))


def cost(trained: Path, server: Postgres, mail: Sequence[bytes], count: int, connections: int) -> None:
    """Both kinds of site run at once and take turns, so that a busy moment falls on both."""
    batch = count // (2 * ROUNDS)
    with two_hosts(trained, None) as single, two_hosts(trained, server) as shared:
        for hosts in (single, shared):
            send(hosts, mail, min(WARM_UP, batch), connections)
            settle(hosts)
        idle = tree_cpu(server.process.pid)
        time.sleep(IDLE_SECONDS)
        idle = (tree_cpu(server.process.pid) - idle) / IDLE_SECONDS / len(shared)

        query = "SELECT pg_database_size('spamd'), pg_current_wal_lsn() - '0/0'"
        before, rounds = server.ask(query)[0], []
        for _ in range(ROUNDS):
            first, second, third, last = (
                used_by(hosts, server, mail, batch, connections) for hosts in (single, shared, shared, single)
            )
            rounds.append(Round(first[0] + last[0], second[0] + third[0], second[1] + third[1]))
        size, log = (float(new - old) for old, new in zip(before, server.ask(query)[0], strict=True))
        ((connected,),) = server.ask("SELECT count(*) FROM pg_stat_activity WHERE usename = 'spamd'")
        held = Index(shared[0].config).count(Selection()) / (count + min(WARM_UP, batch))
        delays = spreading(*shared)
        rate = catching_up(shared, mail, count, connections)

    total = Round(*map(sum, zip(*rounds, strict=True)))
    rows = [("SQLite", total.sqlite, 0.0), ("PostgreSQL", total.postgres, total.server)]
    print_table(
        f"CPU for each of {count:,} messages, of which {held:.0%} are held",
        ["database", "the daemons, ms", "the server, ms"],
        [(name, *(f"{1000 * cpu / count:.2f}" for cpu in cpus)) for name, *cpus in rows],
    )
    ratios = {
        "the daemons' CPU": [each.postgres / each.sqlite for each in (total, *rounds)],
        "with the server's": [(each.postgres + each.server) / each.sqlite for each in (total, *rounds)],
    }
    aims = [
        (f"{name}, against SQLite ({min(each):.2f} to {max(each):.2f} in {ROUNDS} rounds)", overall, 1.15)
        for name, (overall, *each) in ratios.items()
    ]
    print_ratios("Two hosts on PostgreSQL", [*aims, *delays])
    hosts_served = (CONNECTIONS - CONNECTIONS_FOR_OTHERS) // math.ceil(connected / len(shared))
    load = {
        "connections a host": f"{connected / len(shared):g}",
        f"hosts on {CONNECTIONS} connections, with {CONNECTIONS_FOR_OTHERS} left for others": hosts_served,
        "an idle host, share of a core": f"{idle:.2%}",
        "tables, kB a message, or GB a million": f"{size / count / 1e3:.1f}",
        "WAL, kB a message": f"{log / count / 1e3:.1f}",
        "messages a second that one core of the server could take": f"{count / total.server:,.0f}",
        "messages a second from a backlog": f"{rate:,.0f}",
        f"messages a day, with peaks of {PEAK} times the mean": f"{rate * DAY / PEAK:,.0f}",
    }
    print_table("The load on the server", ["", "measured"], load.items())


def used_by(
    hosts: Sequence[Host], server: Postgres, mail: Sequence[bytes], count: int, connections: int
) -> tuple[float, float]:
    """The CPU of their daemons and of the server, until all this mail is in the database."""
    ours, theirs = daemon_cpu(hosts), tree_cpu(server.process.pid)
    if send(hosts, mail, count, connections):
        raise RuntimeError("Postfix did not accept every message")
    settle(hosts)
    return daemon_cpu(hosts) - ours, tree_cpu(server.process.pid) - theirs


def spreading(one: Host, other: Host) -> list[tuple[str, float, float]]:
    """Seconds from the end of a command on one host, until the other's mail shows it."""

    def until(shown: str, raw: bytes) -> float:
        started = time.perf_counter()
        wait_until(lambda: shown.encode() in b"".join(other.rig.deliver(raw).split()), shown, 60)
        return time.perf_counter() - started

    for host in (one, other):
        host.rig.mta.clear()
    site, models, raw = one.rig.site, ModelFolder(one.config.state_dir), samples.message()
    site.ctl("allow", "add", SENDER)
    delays = {"a list entry": until("ALLOW_LIST", raw)}
    site.ctl("learn", "ham", "--user", RECIPIENTS[0], "-", input=raw)
    delays["a correction"] = until("CORRECTED_HAM", raw)
    site.ctl("model", "activate", version := models.publish(models.load(models.versions()[0])))
    delays["a new model"] = until(f"model={version}", raw)
    # Or no later mail would be held.
    site.ctl("allow", "remove", SENDER)
    ham = samples.ham(1)[0]
    wait_until(
        lambda: all(b"ALLOW_LIST" not in host.rig.deliver(ham) for host in (one, other)),
        "the entry to go",
        60,
    )
    return [(f"seconds until {what} holds on the other host", each, 10) for what, each in delays.items()]


def catching_up(hosts: Sequence[Host], mail: Sequence[bytes], count: int, connections: int) -> float:
    """Messages a second from a backlog. Hosts take turns to write, so more of them would get no more in."""
    with ExitStack() as cuts:
        for host in hosts:
            assert host.line
            cuts.enter_context(host.line.cut())
        send(hosts, mail, count, connections)
        for host in hosts:
            host.rig.daemon.stop()
    if not all(any(layout.spooled_files(host.config)) for host in hosts):
        raise RuntimeError("the backlog holds no mail")
    started = time.perf_counter()
    for host in hosts:
        Sharing().flush(host.config)
    return count / (time.perf_counter() - started)


class Trouble:
    """Goes on beside the mail, until `ended` is set."""

    def __init__(self, hosts: Sequence[Host], server: Postgres, seed: int, pause: float) -> None:
        self._hosts, self._server, self._seed, self._pause = hosts, server, seed, pause
        self.ended = threading.Event()
        self.done = Counter[str]()
        self.asked: set[str] = set()
        self._in_doubt: set[str] = set()

    def upset_daemons(self) -> None:
        dice = random.Random(f"daemons {self._seed}")
        for turn in count_from(1):
            if self.ended.wait(dice.uniform(0, 2 * self._pause)):
                return
            rig = dice.choice(self._hosts).rig
            if turn % RARELY == 2:
                self._run_a_year_ahead(rig)
            else:
                rig.kill(dice.choice(ROLES))
                self.done["processes killed"] += 1

    def _run_a_year_ahead(self, rig: Rig) -> None:
        (clock := Clock(is_wrong=True)).advance(365 * DAY)
        rig.daemon.stop()
        with Daemon(rig.site, env=clock.env):
            self.ended.wait(self._pause)
        rig.daemon.start()
        self.done["spells with a host's clock a year ahead"] += 1

    def _lose_database(self, seconds: float) -> None:
        """What came after the dump is then only on the hosts."""
        with scratch_folder() as folder:
            dump = self._server.dump(folder / "dump")
            self.ended.wait(seconds)
            self._server.empty_database()
            self.ended.wait(seconds)
            self._server.load(dump)
        self.done["databases emptied, and restored from an older dump"] += 1

    def upset_database(self) -> None:
        dice = random.Random(f"database {self._seed}")
        for turn in count_from(1):
            if self.ended.wait(dice.uniform(0, 2 * self._pause)):
                return
            line, seconds = dice.choice(self._hosts).line, dice.uniform(0, 2 * self._pause)
            if turn % RARELY == 2:
                self._lose_database(self._pause)
            elif line and dice.random() < 0.5:
                with line.cut():
                    self.ended.wait(seconds)
                self.done["hosts cut off"] += 1
            else:
                dice.choice([self._server.stop, self._server.crash])()
                self.ended.wait(seconds / 4)
                self._server.start()
                self.done["database restarts"] += 1

    def release(self, host: Host) -> None:
        """Each host tries the oldest held messages, so they keep meeting at the same one."""
        while not self.ended.wait(0.2):
            with suppress(SpamdError):
                for entry in list(Index(host.config).entries(Selection(), limit=5 + len(self._in_doubt))):
                    if "releasing" in entry.states.values():
                        self._in_doubt.add(entry.id)
                    else:
                        self.asked.add(entry.id)
                        with suppress(SpamdError, FileNotFoundError):
                            review.release(host.config, entry.id)


def copies_in(hosts: Sequence[Host]) -> Iterator[bytes]:
    for host in hosts:
        yield from map(Path.read_bytes, host.rig.mta.mail_dir.glob("*/Maildir/new/*"))


def finish_releases(hosts: Sequence[Host], asked: set[str]) -> int:
    """Ask again on every host, and insist on what may have been delivered but has not come.

    Return how many releases were in doubt.
    """
    arrived = {(delivered_to(copy), number_of(copy)) for copy in copies_in(hosts) if RELEASED in copy}
    in_doubt = 0
    for message_id in asked:
        outcomes = [review.release(host.config, message_id) for host in hosts]
        for recipient in outcomes[-1].in_doubt:
            in_doubt += 1
            if (recipient, number_of(Index(hosts[0].config).message(message_id).read())) not in arrived:
                review.release(hosts[0].config, message_id, again=True)
    return in_doubt


def chaos(
    trained: Path,
    server: Postgres,
    mail: Sequence[bytes],
    is_spam: Sequence[bool],
    count: int,
    options: argparse.Namespace,
) -> bool:
    with two_hosts(trained, server) as hosts, ThreadPoolExecutor(4) as pool:
        trouble = Trouble(hosts, server, options.seed, options.pause)
        makers = [pool.submit(trouble.upset_daemons), pool.submit(trouble.upset_database)]
        makers += [pool.submit(trouble.release, host) for host in hosts]
        started = time.monotonic()
        try:
            refused = send(hosts, mail, count, options.connections)
        finally:
            trouble.ended.set()
        seconds = time.monotonic() - started
        progress("accounting for every message")
        for maker in makers:
            maker.result()
        settle(hosts)
        time.sleep(2)  # Each host says within a second that it has caught up.
        in_doubt = finish_releases(hosts, trouble.asked)
        settle(hosts)

        delivered, released, kept = (Counter[tuple[str, int]]() for _ in range(3))
        unfiltered = 0
        for copy in copies_in(hosts):
            unfiltered += RELEASED not in copy and not STATUS.search(copy)
            (released if RELEASED in copy else delivered)[delivered_to(copy), number_of(copy)] += 1
        with reading(hosts[0].config) as db:
            for stored in held_mail.all_mail(db):
                recipient = next(each for each in RECIPIENTS if f"-To: {each}".encode() in stored.envelope)
                kept[recipient, number_of(next(held_mail.content_of(db, stored)))] += 1
        logs = "".join(host.rig.mta.log() for host in hosts)
        must_be_none = {
            "lost": count - len(delivered.keys() | kept.keys()),
            "real mail held": sum(not is_spam[number % len(mail)] for _, number in kept),
            "released twice": released.total() - len(released),
            "released, but never came": len(trouble.asked) - len(released),
            "delivered or held twice": (delivered.total() - len(delivered)) + (kept.total() - len(kept)),
            "held, but not listed": len(kept) - Index(hosts[1].config).count(Selection(MESSAGE_STATES)),
            "deferred or refused": refused + logs.count("status=deferred"),
        }
    facts = {
        "delivered": len(delivered),
        "of those unfiltered, as their daemon was down": unfiltered,
        "held": len(kept),
        "released": len(released),
        "of those in doubt, as the database or the MTA's answer was lost": in_doubt,
        "delivered too, as its daemon died": len(delivered.keys() & kept.keys()),
    }
    print_table(
        f"{count:,} messages in {seconds:.0f} s, with seed {options.seed}",
        ["", "count"],
        trouble.done.items(),
    )
    print_table("What became of them", ["", "messages"], (facts | must_be_none).items())
    if not (kept and released):
        raise SystemExit("no mail was held and released, so this run shows nothing")
    return not any(must_be_none.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=200_000, help="amid the trouble; 0 leaves that out")
    parser.add_argument("--timed", type=int, default=20_000, help="for the cost; 0 leaves that out")
    parser.add_argument("--connections", type=int, default=8, help="to each host")
    parser.add_argument("--pause", type=float, default=15, help="mean seconds between two troubles of a kind")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--state", type=Path, help="a trained state folder, in place of training one")
    options = parser.parse_args()
    mail_dir = corpus("spamassassin")
    paths = sorted(mail_dir.glob("test/*am/*"), key=lambda path: path.name[::-1])
    mail, is_spam = [path.read_bytes() for path in paths], [path.parent.name == "spam" for path in paths]

    with scratch_folder() as folder, Postgres(folder, durable=True) as server:
        if not options.state:
            progress("training")
            Site(folder).run(
                "spamd-train", "--ham", mail_dir / "train/ham", "--spam", mail_dir / "train/spam"
            )
        trained = options.state or folder / "state"
        if timed := options.timed - options.timed % (4 * ROUNDS):
            progress("the cost")
            cost(trained, server, mail, timed, options.connections)
        if count := options.messages // 2 * 2:
            progress("the trouble")
            if not chaos(trained, server, mail, is_spam, count, options):
                raise SystemExit("not every message was accounted for once")


if __name__ == "__main__":
    main()
