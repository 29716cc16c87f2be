"""What each filter makes of sources of mail that it has never met, with all that it ships.

The shipped weights are refitted without the source that a figure is about. Held and rejected mail counts as
called spam. The peers need 200 messages of each class before they use what they have learned, so only spamd
is also measured after training on the modern corpus.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import click

from bench.filters import FILTERS, US, filter_option
from bench.filters.interface import remembered
from bench.filters.ours import judged, stored_copies
from bench.internet import Arrival, zone
from bench.mail import Labelled
from bench.milter_client import Fate
from bench.refit import weights_without
from bench.replay import OTHER_SITES, Message, messages, replayed
from bench.scoring import FOLDS, folds_of
from bench.tables import print_table, progress, share
from harness.dns import DnsServer
from harness.network import private_network
from harness.processes import scratch_folder
from harness.site import Site

# The list is large and much alike, and SpamAssassin is slow.
_EVERY_NTH_POST = 5
_COST = 9
_PARTS = ("day-one", "trained", "own-mail")

Fates = dict[Message, Fate]
Found = TypeVar("Found")


class Tally(NamedTuple):
    messages: int
    flagged: int
    held: int

    def __str__(self) -> str:
        return f"{self.flagged} ({share(self.flagged, self.messages)})"


@click.command(help=__doc__)
@filter_option
@click.option(
    "--part", "parts", type=click.Choice(_PARTS), multiple=True, default=_PARTS, help="May be repeated."
)
def main(names: Sequence[str], parts: Sequence[str]) -> None:
    modern = messages("modern")
    others = {source: messages(source) for source in OTHER_SITES} | {
        "list": messages("list")[::_EVERY_NTH_POST]
    }
    columns: dict[str, Fates] = {}
    if "day-one" in parts:
        # bogofilter ships with no knowledge.
        for name in (name for name in names if name != "bogofilter"):
            columns[f"{name}, day one"] = _day_one(name, {"modern": modern, **others})
    if US in names and "trained" in parts:
        columns[f"{US}, trained on `modern`"] = _trained(modern, others)
    if columns:
        _print_sources(columns, is_spam=True)
        _print_sources(columns, is_spam=False)
    if US in names and "own-mail" in parts:
        _print_own_mail(modern)


def tally(fates: Fates, is_spam: bool, source: str | None = None) -> Tally:
    chosen = [
        fate for each, fate in fates.items() if each.is_spam == is_spam and source in (None, each.source)
    ]
    return Tally(len(chosen), len(chosen) - chosen.count(Fate.PASSED), chosen.count(Fate.HELD))


def mean_of_sources(fates: Fates, is_spam: bool) -> float:
    """Return the share that is flagged, with each source counting the same."""
    tallies = [
        tally(fates, is_spam, source) for source in {each.source for each in fates if each.is_spam == is_spam}
    ]
    return sum(each.flagged / each.messages for each in tallies) / len(tallies)


def _day_one(name: str, sources: dict[str, list[Message]]) -> Fates:
    fates: Fates = {}
    if name == US:
        for source, mail in sources.items():
            fates |= _ours(source, [], mail)
        return fates
    progress(f"{name} as it ships")
    mail = [message for each in sources.values() for message in each]
    arrivals = list(map(replayed, mail))

    def judge() -> list[Fate]:
        with scratch_folder() as home, FILTERS[name]([], home) as peer:
            return _sent(arrivals, peer.judge)

    return dict(zip(mail, remembered(name, arrivals, judge), strict=True))


def _trained(train: Sequence[Message], sources: dict[str, list[Message]]) -> Fates:
    return {
        each: fate for source, mail in sources.items() for each, fate in _ours(source, train, mail).items()
    }


def _ours(source: str, train: Sequence[Message], test: Sequence[Message]) -> Fates:
    """The shipped weights are refitted without `source`, and the site then learns `train`."""
    progress(f"{US} on {source}, having learned {len(train)} messages")
    with weights_without(source), scratch_folder() as folder:
        site = Site(folder / "site")
        if train:
            copies = _sent(list(map(replayed, train)), partial(stored_copies, Site(folder / "earlier")))
            ham, spam = (
                [raw for raw, each in zip(copies, train, strict=True) if each.is_spam == kind]
                for kind in (False, True)
            )
            site.train(ham, spam)
        return dict(zip(test, _sent(list(map(replayed, test)), partial(judged, site)), strict=True))


def _sent(arrivals: Sequence[Arrival], receive: Callable[[Sequence[Arrival], str], Found]) -> Found:
    with scratch_folder() as folder, private_network(), DnsServer(folder, zone(arrivals)) as dns:
        return receive(arrivals, dns.address)


def _print_sources(columns: dict[str, Fates], is_spam: bool) -> None:
    everything = {each: fate for fates in columns.values() for each, fate in fates.items()}
    rows: list[list[object]] = []
    for source in dict.fromkeys(each.source for each in everything if each.is_spam == is_spam):
        tallies = (tally(fates, is_spam, source) for fates in columns.values())
        size = tally(everything, is_spam, source).messages
        rows.append([f"`{source}`", size, *(each if each.messages else "" for each in tallies)])
    rows.append(["all", "", *(tally(fates, is_spam) for fates in columns.values())])
    rows.append(
        ["mean of the sources", "", *(f"{mean_of_sources(fates, is_spam):.1%}" for fates in columns.values())]
    )
    rows.append(["held or rejected", "", *(tally(fates, is_spam).held for fates in columns.values())])
    print_table("Spam caught" if is_spam else "Real mail called spam", ["source", "messages", *columns], rows)


def _print_own_mail(modern: Sequence[Message]) -> None:
    folds = dict(zip(modern, folds_of([Labelled(each.path, each.is_spam) for each in modern]), strict=True))
    by_folds: Fates = {}
    for fold in range(FOLDS):
        by_folds |= _ours(
            "modern",
            [each for each in modern if folds[each] != fold],
            [each for each in modern if folds[each] == fold],
        )
    by_split = _ours("spamassassin", messages("spamassassin/train"), messages("spamassassin/test"))
    rows = []
    for name, fates in ((f"`modern`, in {FOLDS} folds", by_folds), ("`spamassassin`, test split", by_split)):
        spam, real = tally(fates, is_spam=True), tally(fates, is_spam=False)
        loss = _COST * real.flagged + spam.messages - spam.flagged
        rows.append([name, spam, real, real.held, f"{spam.messages / loss:.3g}" if loss else "no error"])
    header = ["source", "spam caught", "real mail called spam", "real mail held", f"TCR at λ = {_COST}"]
    print_table("spamd, trained on other mail of the same source", header, rows)


if __name__ == "__main__":
    main()
