"""Our own accuracy in depth: the members, calibration, padding, unfamiliar mail and lopsided training."""

from collections.abc import Sequence
from itertools import pairwise, repeat
from pathlib import Path
from statistics import fmean

from bench import padding
from bench.mail import Labelled, paths, prepared
from bench.scoring import (
    ACCURACY_COLUMNS,
    FOLDS,
    accuracy_cells,
    decide,
    figures,
    folds_of,
    ranking_error,
    trained_site,
)
from bench.tables import print_table, progress
from harness.processes import scratch_folder
from harness.site import Site
from spamd.engine import Decision
from spamd.policy.costs import threshold

BANDS = (0, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 1)
LOPSIDEDNESS = 50


def _of_class(mail: Sequence[Labelled], is_spam: bool) -> list[Labelled]:
    return [message for message in mail if message.is_spam == is_spam]


def _share(decisions: Sequence[Decision], cost: float, name: str = "log_odds") -> str:
    return f"{fmean(score > threshold(cost) for score in figures(decisions, name)):.1%}"


def members(decisions: Sequence[Decision], test: Sequence[Labelled]) -> None:
    rows = [
        ["the whole", *accuracy_cells(figures(decisions), test)],
        ["without the guard", *accuracy_cells(figures(decisions, "unguarded"), test)],
        *(
            [f"{name} alone", ranking_error(figures(decisions, name), test), "", "", ""]
            for name in ("bayes", "logistic")
        ),
    ]
    print_table("SpamAssassin corpus, train → test", ["", *ACCURACY_COLUMNS], rows)


def reliability(decisions: Sequence[Decision], test: Sequence[Labelled]) -> None:
    rows = []
    for low, high in pairwise(BANDS):
        band = [
            (probability, message.is_spam)
            for probability, message in zip(figures(decisions, "probability"), test, strict=True)
            if low < probability <= high
        ]
        expected, found = sum(probability for probability, _ in band), sum(is_spam for _, is_spam in band)
        rows.append([f"{low} – {high}", len(band), f"{expected:.1f}", found])
    print_table("Reliability", ["probability", "messages", "spam expected", "spam found"], rows)


def padded_spam(site: Site, train: Sequence[Labelled], test: Sequence[Labelled], caught: list[bytes]) -> None:
    rows = []
    for name, additions in (
        ("the most ham-like words", list(repeat(padding.most_ham_like(train), len(caught)))),
        ("prose from the site's real mail", padding.passages(test, len(caught))),
    ):
        shares = [
            _share(decide(site, map(padding.padded, caught, additions, repeat(hidden))), 9)
            for hidden in (False, True)
        ]
        rows.append([name, *shares])
    print_table(
        f"Still caught, of {len(caught)} spams, with {padding.WORDS} words added",
        ["", "in view", "hidden by HTML"],
        rows,
    )


def unfamiliar(site: Site, test: Sequence[Labelled], folder: Path) -> None:
    modern = prepared("modern", folder)
    folds = folds_of(modern)
    own_spam, own_ham = [], []
    for fold in range(FOLDS):
        held_out = [message for message, its_fold in zip(modern, folds, strict=True) if its_fold == fold]
        fold_site = trained_site(
            [message for message in modern if message not in held_out], folder / f"fold-{fold}"
        )
        own_spam += decide(fold_site, paths(_of_class(held_out, True)))
        own_ham += decide(fold_site, paths(_of_class(held_out, False)))
    cases = {
        "modern mail → SpamAssassin's real mail": decide(
            trained_site(modern, folder / "on-modern"), paths(_of_class(test, False))
        ),
        "SpamAssassin → modern real mail": decide(site, paths(_of_class(modern, False))),
        "modern, five-fold → its real mail": own_ham,
        "modern, five-fold → its spam": own_spam,
    }
    rows = [
        [
            name,
            len(found),
            _share(found, 9, "unguarded"),
            _share(found, 9),
            sum(each.action == "quarantine" for each in found),
        ]
        for name, found in cases.items()
    ]
    print_table(
        "The guard, under the default profile",
        ["trained on → scored", "messages", "called spam without the guard", "with it", "quarantined"],
        rows,
    )


def lopsided(train: Sequence[Labelled], test: Sequence[Labelled], folder: Path) -> None:
    ham, spam = _of_class(train, False), _of_class(train, True)
    few = len(spam) // LOPSIDEDNESS
    rows = []
    for ham_count, spam_count in ((few, few), (few, few * LOPSIDEDNESS), (few * LOPSIDEDNESS, few)):
        site = trained_site(
            ham[:ham_count] + spam[:spam_count], folder / f"lopsided-{ham_count}-{spam_count}"
        )
        rows.append(
            [
                f"{ham_count:,} real, {spam_count:,} spam",
                *accuracy_cells(figures(decide(site, paths(test))), test),
            ]
        )
    print_table("Lopsided training", ["trained on", *ACCURACY_COLUMNS], rows)


def main() -> None:
    with scratch_folder() as folder:
        train, test = (prepared(f"spamassassin/{split}", folder) for split in ("train", "test"))
        progress("training on the SpamAssassin corpus")
        site = trained_site(train, folder / "site")
        decisions = decide(site, paths(test))
        members(decisions, test)
        reliability(decisions, test)
        caught = [
            message.path.read_bytes()
            for message, decision in zip(test, decisions, strict=True)
            if message.is_spam and decision.verdict == "spam"
        ]
        padded_spam(site, train, test, caught)
        unfamiliar(site, test, folder)
        lopsided(train, test, folder)


if __name__ == "__main__":
    main()
