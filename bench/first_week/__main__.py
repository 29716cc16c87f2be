"""A new site's first week: spam caught and real mail tagged by day, beside bogofilter.

Each option that picks scenarios may be repeated, and takes all its values if it is left out.
"""

import itertools
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from bench.first_week import baseline, plot, report, site
from bench.first_week.plan import (
    HELD_OUT_GROUPS,
    OLD_SOURCE,
    SIZES,
    SORTERS,
    WEEKS_SOURCES,
    Plan,
    Scenario,
    planned,
)
from bench.first_week.report import Result
from bench.milter_client import Fate
from bench.refit import variables_without
from bench.replay import messages
from bench.tables import progress
from harness.commands import COMMANDS
from harness.processes import scratch_folder

_MAILBOXES = ("empty", "old")


@click.command(help=__doc__)
@click.option(
    "--users", type=click.Choice(list(map(str, SIZES))), multiple=True, default=list(map(str, SIZES))
)
@click.option(
    "--junk", type=click.Choice(list(SORTERS)), multiple=True, default=list(SORTERS), help="Who uses Junk."
)
@click.option(
    "--mailboxes", type=click.Choice(_MAILBOXES), multiple=True, default=_MAILBOXES, help="At setup."
)
@click.option("--seed", "seeds", type=int, multiple=True, default=[1], help="Several seeds are added up.")
@click.option("--days", type=click.IntRange(min=2), default=8, help="Spread the mail over this many days.")
@click.option(
    "--weights",
    type=click.Choice(["held-out", "shipped"]),
    default="held-out",
    help="The shipped weights have seen this mail, but take one run instead of three.",
)
@click.option("--by-source", is_flag=True, help="Break the last two days down by source.")
@click.option(
    "--real-servers", is_flag=True, help="Send the mail through Postfix and Dovecot, and sort it over IMAP."
)
@click.option("--keep", type=click.Path(path_type=Path), help="Leave each site's folder in this one.")
@click.option(
    "--plot", "picture", type=click.Path(path_type=Path), help="Draw the first scenario in this file."
)
@click.option(
    "--upgrade-from",
    type=(click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path), click.IntRange(min=1)),
    metavar="CHECKOUT DAYS",
    help="Use the commands of another checkout for the first days.",
)
def main(
    users: Sequence[str],
    junk: Sequence[str],
    mailboxes: Sequence[str],
    seeds: Sequence[int],
    days: int,
    weights: str,
    by_source: bool,
    real_servers: bool,
    keep: Path | None,
    picture: Path | None,
    upgrade_from: tuple[Path, int] | None,
) -> None:
    mail = {source: messages(source) for source in (*WEEKS_SOURCES, OLD_SOURCE)}
    checkout, old_days = upgrade_from or (Path(), 0)
    commands = [checkout / ".venv/bin" if day < old_days else COMMANDS for day in range(days)]
    results: dict[Scenario, list[Result]] = {}
    for count, sorters, at_setup in itertools.product(users, junk, mailboxes):
        if (count, sorters) == ("1", "third"):
            continue
        scenario = Scenario(int(count), sorters, at_setup == "old")
        results[scenario] = []
        for seed in seeds:
            progress(f"{scenario}, seed {seed}")
            plan = planned(scenario, mail, days, seed)
            for reported, variables in _runs(weights, scenario):
                name = f"{count}-{sorters}-{at_setup}-{seed}" + (
                    f"-without-{reported[0]}" if variables else ""
                )
                with _folder(keep and keep / name) as folder:
                    fates = site.fates(plan, folder, commands, variables, real_servers)
                results[scenario] += [each for each in _results(plan, fates) if each.source in reported]
        report.print_days(scenario, results[scenario])
        if by_source:
            report.print_sources(scenario, results[scenario])
    report.print_summary(results)
    if picture:
        plot.draw(next(iter(results.values())), picture)


def _runs(weights: str, scenario: Scenario) -> list[tuple[Sequence[str], dict[str, str]]]:
    """Return for each run the sources whose figures it gives, and the environment that picks its weights."""
    if weights == "shipped":
        return [(WEEKS_SOURCES, {})]
    # Weights that knew the old mail would know which of it is missed spam.
    old = [OLD_SOURCE] * scenario.has_old_mail
    return [(group, variables_without(*group, *old)) for group in HELD_OUT_GROUPS]


@contextmanager
def _folder(kept: Path | None) -> Iterator[Path]:
    """Yield a place for a new site. A kept one replaces that of an earlier run."""
    if kept and (kept / "train.log").exists():
        shutil.rmtree(kept)
    with scratch_folder() as scratch:
        yield kept.resolve() if kept else scratch / "site"


def _results(plan: Plan, ours: Sequence[Fate]) -> list[Result]:
    return [
        Result(copy.day, copy.message.source, copy.message.is_spam, *both)
        for copy, *both in zip(itertools.chain(*plan.days), ours, baseline.fates(plan), strict=True)
    ]


main()
