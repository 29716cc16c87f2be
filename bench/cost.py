"""CPU, latency and memory of every filter on modern and on old mail, and our ratios to the peers.

This process must not import numpy: sharing its pages with our daemon would flatter the daemon's PSS.

Each filter is trained on the SpamAssassin train split and half of the modern corpus. Messages are sent one by
one, each on its own connection. The filters take turns, with empty caches, and each one's median round
counts. A server's CPU and PSS are summed over its processes after a warm-up; the DNS server's are left out. A
command's CPU is that of a run on all the files, less that of the warm-up. Its latency includes start-up.
"""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from bench.filters import FILTERS, US, bogofilter, filter_option, limit_option, ours, rspamd
from bench.filters.interface import Cost, Trained, milter_cost
from bench.idle_milter import idle_milter
from bench.mail import paths, prepared
from bench.tables import print_ratios, print_table, progress
from bench.workload import Workload, workload
from harness.dns import DnsServer
from harness.network import private_network
from harness.processes import scratch_folder
from harness.samples import write_folder

FLOOR = "do-nothing pymilter"
WARM_UP_MESSAGES = 50
# They need the libraries that we import on first use, which is a cost of starting and not of a message.
RARE_MAIL = (
    b"Content-Type: text/calendar\n\nBEGIN:VCALENDAR\nBEGIN:VEVENT\nSUMMARY:Tea\nEND:VEVENT\nEND:VCALENDAR\n",
    "Content-Type: text/html\n\n<font color=teal>Здравствуйте, это письмо без кодировки".encode("koi8-r"),
)
MODERN, OLD = "modern mail", "old mail"
# Ours, the peer, the mail, and the most that the ratio of their CPU should be.
AIMS = (
    (ours.DAEMON, rspamd.SHIPPED, MODERN, 0.45),
    (ours.WITHOUT_DNS, rspamd.BAYES, MODERN, 0.4),
    (ours.WITHOUT_DNS, rspamd.BAYES, OLD, 0.5),
    (ours.BULK, bogofilter.BULK, MODERN, 0.9),
    (ours.BULK, bogofilter.BULK, OLD, 1.5),
)

Costs = dict[str, Cost]


@click.command(help=__doc__.partition("\n")[0])
@filter_option
@limit_option
@click.option("--rounds", type=click.IntRange(min=1), default=3, envvar="ROUNDS", show_default=True)
def main(names: Sequence[str], limit: int | None, rounds: int) -> None:
    with scratch_folder() as folder, ExitStack() as homes:
        # The limit is for the timed mail alone, since memory grows with what a filter has learned.
        old, modern = prepared("spamassassin/train", folder), prepared("modern", folder)
        train = old + modern[::2]
        filters = {}
        for name in names:
            progress(f"training {name}")
            filters[name] = homes.enter_context(FILTERS[name](train, homes.enter_context(scratch_folder())))
        warm_up = [*paths(old[:WARM_UP_MESSAGES]), *write_folder(folder / "rare", RARE_MAIL).iterdir()]
        costs = {}
        for kind, timed in ((MODERN, modern[:limit]), (OLD, prepared("spamassassin/test", folder, limit))):
            mail = workload(warm_up, paths(timed))
            runs = []
            for number in range(rounds):
                progress(f"timing {kind}, round {number + 1}")
                runs.append(_round(filters.values(), mail, folder))
            costs[kind] = {name: _median([run[name] for run in runs]) for name in runs[0]}
            print_table(
                f"Cost of scoring {len(timed):,} messages of {kind}",
                ["", "CPU a message (ms)", "median latency (ms)", "99th percentile (ms)", "PSS (MB)"],
                (_row(name, cost) for name, cost in costs[kind].items()),
            )
    training = {name: trained.training_cpu for name, trained in filters.items()}
    print_table(
        f"Cost of a first training on {len(train):,} messages",
        ["", "CPU (s)"],
        ([name, f"{seconds:.1f}"] for name, seconds in training.items()),
    )
    if US in names:
        print_ratios("Our cost beside the peers'", _ratios(costs, training))


def _round(filters: Iterable[Trained], mail: Workload, folder: Path) -> Costs:
    costs: Costs = {}
    with private_network(), DnsServer(folder, mail.records) as dns:
        for trained in filters:
            costs |= trained.costs(mail._replace(resolver=dns.address))
        with idle_milter(folder) as (process, socket):
            return costs | {FLOOR: milter_cost([process.pid], socket, mail)}


def _median(costs: list[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.cpu_per_message)[len(costs) // 2]


def _row(name: str, cost: Cost) -> list[str]:
    percentiles = statistics.quantiles(cost.latencies, n=100, method="inclusive")
    times = (cost.cpu_per_message, percentiles[49], percentiles[98])
    return [name, *(f"{seconds * 1000:.2f}" for seconds in times), f"{cost.pss / 1e6:.0f}"]


def _ratios(costs: dict[str, Costs], training: dict[str, float]) -> Iterator[tuple[str, float, float]]:
    for us, peer, kind, aim in AIMS:
        if peer in costs[kind]:
            yield (
                f"CPU on {kind}: {us} / {peer}",
                costs[kind][us].cpu_per_message / costs[kind][peer].cpu_per_message,
                aim,
            )
    modern = costs[MODERN]
    if rspamd.SHIPPED in modern:
        yield (
            f"memory: {ours.DAEMON} / {rspamd.SHIPPED}",
            modern[ours.DAEMON].pss / modern[rspamd.SHIPPED].pss,
            0.5,
        )
        yield f"first training's CPU / {rspamd.BAYES}", training[US] / training["rspamd"], 0.5
    check = modern[ours.BULK]
    importing, one_check = statistics.median(check.yardstick), statistics.median(check.latencies)
    yield f"one `check` / importing numpy ({importing * 1000:.0f} ms)", one_check / importing, 2


if __name__ == "__main__":
    main()
