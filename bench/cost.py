"""CPU, latency and memory of every filter on the SpamAssassin corpus, and our ratios to the peers.

This process must not import numpy: sharing its pages with our daemon would flatter the daemon's PSS.
"""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from bench.filters import FILTERS, US, bogofilter, filter_option, limit_option, ours, rspamd
from bench.filters.interface import Cost, milter_cost
from bench.idle_milter import idle_milter
from bench.mail import paths, prepared
from bench.tables import print_ratios, print_table, progress
from harness.processes import scratch_folder

FLOOR = "do-nothing pymilter"


@click.command(help=__doc__.partition("\n")[0])
@filter_option
@limit_option
def main(names: Sequence[str], limit: int | None) -> None:
    costs: dict[str, Cost] = {}
    training: dict[str, float] = {}
    with scratch_folder() as folder:
        train = prepared("spamassassin/train", folder, limit)
        test = paths(prepared("spamassassin/test", folder, limit))
        for name in names:
            progress(f"training and timing {name}")
            with scratch_folder() as home, FILTERS[name](train, home) as trained:
                training[name] = trained.training_cpu
                costs |= trained.costs(test)
        costs[FLOOR] = _floor(folder, test)
    print_table(
        f"Cost of scoring {len(test):,} messages",
        ["", "CPU a message (ms)", "median latency (ms)", "99th percentile (ms)", "PSS (MB)"],
        (_row(name, cost) for name, cost in costs.items()),
    )
    print_table(
        f"Cost of a first training on {len(train):,} messages",
        ["", "CPU (s)"],
        ([name, f"{seconds:.1f}"] for name, seconds in training.items()),
    )
    if US in names:
        print_ratios("Our cost beside the peers'", _ratios(costs, training))


def _floor(folder: Path, files: Sequence[Path]) -> Cost:
    with idle_milter(folder) as (process, socket):
        return milter_cost([process.pid], socket, files)


def _row(name: str, cost: Cost) -> list[str]:
    percentiles = statistics.quantiles(cost.latencies, n=100, method="inclusive")
    times = (cost.cpu_per_message, percentiles[49], percentiles[98])
    return [name, *(f"{seconds * 1000:.2f}" for seconds in times), f"{cost.pss / 1e6:.0f}"]


def _ratios(costs: dict[str, Cost], training: dict[str, float]) -> Iterator[tuple[str, float, float]]:
    daemon, check = costs[ours.DAEMON], costs[ours.BULK]
    if peer := costs.get(rspamd.MILTER):
        yield "daemon's CPU / rspamd + Redis", daemon.cpu_per_message / peer.cpu_per_message, 1 / 3
        yield "daemon's memory / rspamd + Redis", daemon.pss / peer.pss, 0.5
        yield "first training's CPU / rspamd + Redis", training[US] / training["rspamd"], 0.5
    if peer := costs.get(bogofilter.BULK):
        yield "bulk `check`'s CPU / bogofilter's", check.cpu_per_message / peer.cpu_per_message, 1.5
    importing, one_check = statistics.median(check.yardstick), statistics.median(check.latencies)
    yield f"one `check` / importing numpy ({importing * 1000:.0f} ms)", one_check / importing, 2


if __name__ == "__main__":
    main()
