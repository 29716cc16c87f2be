"""What a thousand rules add to a message's CPU time, in the daemon without DNS and in the engine alone.

The rules are of ten kinds in equal shares, and are made of the mail's own words. Two daemons, one with the
rules, get each message in turn.
"""

import os
import random
import re
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click
import msgspec

from bench.filters.interface import SETTLE_SECONDS
from bench.filters.ours import refuse_faults
from bench.mail import paths, prepared
from bench.milter_client import Packet, converse
from bench.tables import print_table, progress
from bench.usage import tree_cpu
from bench.workload import workload
from harness.daemon import Daemon
from harness.network import private_network
from harness.processes import scratch_folder
from harness.site import Site
from spamd.config import load_config
from spamd.config.rules import Rule
from spamd.engine import Engine, Envelope
from spamd.features import extract
from spamd.policy.admin_rules import rule_from
from spamd.store.database import writing
from spamd.store.rules import RuleRow, put_rule

AIM = 0.2
_CORPORA = ("modern", "list", "spamassassin/test")
_ENVELOPE = Envelope("bounce@example.net", ("ann@example.org",), "192.0.2.7")


def invented_rules(count: int, words: Sequence[str]) -> list[Rule]:
    """Ten kinds in equal shares, a fifth of them patterns. They use the mail's own words."""
    dice = random.Random(0)

    def conditions(number: int) -> dict[str, list[str]]:
        one, two, three = dice.sample(words, 3)
        kinds = (
            {"subject": f"{one} {two}"},
            {"subject": rf"/{one}\s+(no\.|#)?\d+.*{two}/"},
            {"body": f"{one} {two} {three}"},
            {"body": f"{one} {two}", "to": f"{three}@example.org"},
            {"body": rf"/\b{one} (your|the) {two}.{{0,40}}{three}/"},
            {"header": f"{dice.choice(('X-Mailer', 'Reply-To', 'List-Id', 'Received'))}: {one}-{two}"},
            {"from": dice.choice((f"{one} {two}", f"{one}@{two}.example", f"*.{one}.example"))},
            {"link": f"{one}-{two}.example"},
            {"attachment": f"{one}*.{dice.choice(('iso', 'exe', 'zip', 'html'))}"},
            {"client": f"10.{dice.randrange(256)}.{dice.randrange(256)}.0/{dice.choice((16, 20, 24))}"},
        )
        return {key: [text] for key, text in kinds[number % len(kinds)].items()}

    return [rule_from("quarantine", conditions(number)) for number in range(count)]


def _own_seconds() -> float:
    """With the CPU time of the children, which open archives."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _in_daemons(sites: Sequence[Site], files: Sequence[Path], rounds: int) -> list[float]:
    """The two get each message in turn, so that other work on the machine slows them alike."""
    conversations = workload([], files).conversations
    with Daemon(sites[0]) as plain, Daemon(sites[1]) as ruled:

        def seconds_after(mail: Sequence[list[Packet]]) -> list[float]:
            for packets in mail:
                for site in sites:
                    converse(Path(site.socket.removeprefix("unix:")), packets)
            time.sleep(SETTLE_SECONDS)
            return [tree_cpu(daemon.process.pid) for daemon in (plain, ruled)]

        before, after = seconds_after(conversations), seconds_after(list(conversations) * rounds)
        refuse_faults(plain)
        refuse_faults(ruled)
    return [(end - start) / len(files) / rounds for start, end in zip(before, after, strict=True)]


def _in_engines(engines: Sequence[Engine], mail: Sequence[bytes], rounds: int) -> list[float]:
    seconds = [0.0, 0.0]
    for turn in range(-len(mail), len(mail) * rounds):
        for index, engine in enumerate(engines):
            # They share this process's caches, so neither gets the message that the other has just read.
            raw, started = mail[(turn + index * len(mail) // 2) % len(mail)], _own_seconds()
            engine.decide(raw, _ENVELOPE)
            seconds[index] += (_own_seconds() - started) * (turn >= 0)
    return [each / len(mail) / rounds for each in seconds]


def _cells(without: float, ruled: float) -> list[str]:
    added = ruled / without - 1
    return [
        f"{without * 1000:.2f}",
        f"{ruled * 1000:.2f}",
        f"{added:.0%}",
        "yes" if added <= AIM else "**no**",
    ]


def measure(name: str, folder: Path, count: int, limit: int, rounds: int) -> list[list[str]]:
    progress(name)
    files = paths(prepared(name, folder, limit))
    mail = [path.read_bytes() for path in files]
    text = b" ".join(extract(raw).terms.text for raw in mail).decode()
    plain, ruled = sites = [Site(folder / name / kind) for kind in ("plain", "ruled")]
    config = load_config(ruled.config_path)
    rules = invented_rules(count, sorted(set(re.findall(r"\b[a-z]{4,12}\b", text))))
    with writing(config) as db, db.transaction():
        for number, rule in enumerate(rules):
            put_rule(db, RuleRow(f"rule-{number}", msgspec.json.encode(rule).decode(), time.time()))

    in_daemon = _cells(*_in_daemons(sites, files, rounds))
    with (
        closing(Engine(load_config(plain.config_path), None)) as bare,
        closing(Engine(config, None)) as engine,
    ):
        in_engine = _cells(*_in_engines((bare, engine), mail, rounds))
        matched = sum(bool(engine.decide(raw, _ENVELOPE).rules) for raw in mail)
    corpus = f"{name}: {len(mail)} messages, {matched} matched"
    return [[corpus, "daemon", *in_daemon], ["", "engine", *in_engine]]


@click.command(help=__doc__)
@click.option("--rules", "count", type=click.IntRange(min=1), default=1000, show_default=True)
@click.option(
    "--limit", type=click.IntRange(min=1), default=300, envvar="LIMIT", help="Messages of each corpus."
)
@click.option("--rounds", type=click.IntRange(min=1), default=3, envvar="ROUNDS", show_default=True)
def main(count: int, limit: int, rounds: int) -> None:
    with scratch_folder() as folder, private_network():
        rows = [row for name in _CORPORA for row in measure(name, folder, count, limit, rounds)]
    columns = ["mail", "in the", "ms without", "ms with", "added", f"≤ {AIM:.0%}"]
    print_table(f"CPU time of a message, with {count:,} rules", columns, rows)


if __name__ == "__main__":
    main()
