"""The accuracy of every filter, trained and tested on the same mail.

spamd acts above a probability of λ/(1+λ). The peers' scores are not calibrated, so they also get their best
threshold for each λ, chosen on out-of-fold scores of the training split. The modern corpus is tested in five
folds that keep near-duplicates together.
"""

import hashlib
import inspect
import json
import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import click

from bench.filters import FILTERS, US, filter_option, limit_option
from bench.mail import Labelled, paths, prepared
from bench.refit import weights_without
from bench.scoring import FOLDS, folds_of
from bench.tables import print_ratios, print_table, progress
from harness import CHECKOUT
from harness.cache import cached_folder
from harness.processes import scratch_folder
from spamd.policy.costs import COSTS, Confusion, confusion, threshold
from spamd.policy.ranking import auc

PEER_SCORES = CHECKOUT / ".cache" / "peer-scores"
THRESHOLD_FOLDS = 3
LAMBDAS = " / ".join(map(str, COSTS))


@click.command(help=__doc__)
@filter_option
@limit_option
def main(names: Sequence[str], limit: int | None) -> None:
    with scratch_folder() as folder:
        train = prepared("spamassassin/train", folder, limit)
        with weights_without("spamassassin"):
            _compare_on_split(names, train, prepared("spamassassin/test", folder, limit))
        with weights_without("modern"):
            _compare_on_folds(names, prepared("modern", folder, limit))


def _compare_on_split(names: Sequence[str], train: Sequence[Labelled], test: Sequence[Labelled]) -> None:
    truth = _truth(test)
    rows = []
    for name in names:
        progress(f"{name} on the SpamAssassin corpus")
        scores = _scores(name, train, test)
        tuned = "" if name == US else _tcrs(scores, truth, _best_thresholds(name, train))
        rows.append([name, f"{_ranking_error(scores, truth):.3f}", _tcrs(scores, truth), tuned])
    print_table(
        f"SpamAssassin corpus: trained on {len(train):,} messages, tested on {len(test):,}",
        ["", "(1−AUC)%", f"TCR at λ = {LAMBDAS}", "TCR at its best thresholds"],
        rows,
    )


def _compare_on_folds(names: Sequence[str], mail: Sequence[Labelled]) -> None:
    truth, folds = _truth(mail), folds_of(mail)
    rows, errors = [], {}
    for name in names:
        progress(f"{name} on modern mail")
        scores = _out_of_fold_scores(name, mail, folds)
        errors[name] = _ranking_error(scores, truth)
        rows.append([name, f"{errors[name]:.2f}", _tcrs(scores, truth)])
    print_table(
        f"Modern mail: {len(mail):,} messages in {FOLDS} folds",
        ["", "(1−AUC)%", f"TCR at λ = {LAMBDAS}"],
        rows,
    )
    if US in errors and len(errors) > 1:
        ratio = errors.pop(US) / min(errors.values())
        print_ratios("Modern mail beside the peers", [("our 1−AUC / the best peer's", ratio, 0.75)])


def _scores(name: str, train: Sequence[Labelled], test: Sequence[Labelled]) -> list[float]:
    """Log odds for `test`. A peer's are kept, by its set-up and the mail, since the slowest takes minutes."""

    def score() -> list[float]:
        with scratch_folder() as home, FILTERS[name](train, home) as trained:
            return trained.log_odds(paths(test))

    def save(folder: Path) -> None:
        (folder / "scores.json").write_text(json.dumps(score()))

    if name == US:
        return score()
    key = hashlib.sha256(Path(inspect.getfile(inspect.unwrap(FILTERS[name]))).read_bytes())
    key.update(repr((_truth(train), _truth(test))).encode())
    for path in paths([*train, *test]):
        key.update(path.read_bytes())
    kept = cached_folder(PEER_SCORES / f"{name}-{key.hexdigest()[:16]}", save)
    return list(json.loads((kept / "scores.json").read_text()))


def _out_of_fold_scores(name: str, mail: Sequence[Labelled], folds: Sequence[int]) -> list[float]:
    scores: dict[Labelled, float] = {}
    for fold in sorted(set(folds)):
        train = [message for message, its_fold in zip(mail, folds, strict=True) if its_fold != fold]
        test = [message for message, its_fold in zip(mail, folds, strict=True) if its_fold == fold]
        scores.update(zip(test, _scores(name, train, test), strict=True))
    return [scores[message] for message in mail]


def _best_thresholds(name: str, train: Sequence[Labelled]) -> list[float]:
    scores = _out_of_fold_scores(name, train, [number % THRESHOLD_FOLDS for number in range(len(train))])
    return [best_threshold(scores, _truth(train), cost) for cost in COSTS]


def best_threshold(scores: Sequence[float], truth: Sequence[bool], cost: float) -> float:
    """The cheapest place to cut, midway between two scores; infinite if blocking nothing is cheapest."""
    best, least_loss = math.inf, 0.0
    loss = 0.0
    for (score, is_spam), (lower, _) in pairwise(sorted(zip(scores, truth, strict=True), reverse=True)):
        loss += -1 if is_spam else cost
        if score > lower and loss < least_loss:
            best, least_loss = (score + lower) / 2, loss
    return best


def _tcrs(scores: Sequence[float], truth: Sequence[bool], cuts: Sequence[float] | None = None) -> str:
    cells = []
    for cost, cut in zip(COSTS, cuts or [threshold(cost) for cost in COSTS], strict=True):
        cells.append(_tcr(confusion((score - cut + threshold(cost) for score in scores), truth, cost), cost))
    return " / ".join(cells)


def _tcr(counts: Confusion, cost: float) -> str:
    tcr = counts.tcr(cost)
    return "no error" if tcr is None else f"{tcr:.3g}"


def _ranking_error(scores: Sequence[float], truth: Sequence[bool]) -> float:
    return 100 * (1 - auc(scores, truth))


def _truth(mail: Sequence[Labelled]) -> list[bool]:
    return [message.is_spam for message in mail]


if __name__ == "__main__":
    main()
