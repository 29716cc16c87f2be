"""Labelled mail in; a model, and how it did on mail that it had not seen, out.

The members are fitted once for each fold and once on everything. The formula's numbers are fitted on
the out-of-fold votes alone. The same mail always gives the same model.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.errors import DataError
from spamd.features import TOKENIZER_VERSION
from spamd.features.tokens import CHANNEL_STARTS, Channel
from spamd.model import Manifest, Model, Score, shipped_model
from spamd.model.ensemble import views_of
from spamd.model.formula import conclude
from spamd.model.manifest import Formula, Holdout
from spamd.model.members import View, Weights
from spamd.model.shipped import REAL_SHARES
from spamd.model.signals import signals_of
from spamd.policy.costs import COSTS, confusion
from spamd.policy.ranking import auc
from spamd.training.fit.calibration import HeldOut, fit_formula
from spamd.training.fit.examples import Example, learned_tokens
from spamd.training.fit.folds import count_distinct, deal_groups, near_duplicate_groups
from spamd.training.fit.member_fit import STEPS, fit_members
from spamd.training.fit.token_matrix import choose_vocabulary, presence_matrix

MIN_PER_CLASS = 20
_FOLDS = 7
_FEW_FOLDS = 3
_MUCH_MAIL = 20_000
_FEWEST_KINDS = 7
_MOST_COPIES = 4


class Fitted(NamedTuple):
    model: Model
    held_out: list[Score]


def _require_both_classes(examples: Sequence[Example]) -> None:
    counts = Counter(example.is_spam for example in examples if example.trusted)
    missing = [
        f"{MIN_PER_CLASS - counts[is_spam]} more {name} (there are {counts[is_spam]})"
        for is_spam, name in ((False, "real messages"), (True, "spam messages"))
        if counts[is_spam] < MIN_PER_CLASS
    ]
    if missing:
        raise DataError(
            f"a model needs {MIN_PER_CLASS} messages each of ham and spam: add {' and '.join(missing)}"
        )


def _groups(examples: Sequence[Example], is_spam: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Group near-duplicates, unless a class has too few kinds of mail to fill the folds."""
    groups = near_duplicate_groups([example.features for example in examples])
    for in_class in (is_spam, ~is_spam):
        if len(np.unique(groups[in_class])) < _FEWEST_KINDS:
            groups[in_class] = groups.max() + 1 + np.arange(in_class.sum())
    return groups


def _learning_weights(examples: Sequence[Example], groups: NDArray[np.intp]) -> dict[int, float]:
    """Return the weight of each example to learn from. Near-duplicates together count as at most two."""
    copies: defaultdict[tuple[int, bool], list[int]] = defaultdict(list)
    for index, (example, group) in enumerate(zip(examples, groups.tolist(), strict=True)):
        copies[group, example.is_spam].append(index)
    learned: dict[int, float] = {}
    for indexes in copies.values():
        kept = sorted(indexes, key=lambda index: examples[index].trusted)[-_MOST_COPIES:]
        learned |= {index: examples[index].weight / math.sqrt(len(kept)) for index in kept}
    return dict(sorted(learned.items()))


def fit(examples: Sequence[Example], now: float, progress: Callable[[float], None] | None = None) -> Fitted:
    """Fit a model on examples that come oldest first. `progress` is told what share of the work is done."""
    _require_both_classes(examples)
    is_spam = np.array([example.is_spam for example in examples])
    groups = _groups(examples, is_spam)
    learned = _learning_weights(examples, groups)
    fold_count = _FEW_FOLDS if len(learned) > _MUCH_MAIL else _FOLDS
    folds = deal_groups(groups, is_spam, fold_count)
    shares_done = iter(np.linspace(0, 1, STEPS + fold_count + 1)[1:].tolist())

    def tick() -> None:
        if progress:
            progress(next(shares_done))

    shipped, chosen = shipped_model(), list(learned)
    tokens = learned_tokens([examples[index] for index in chosen])
    vocabulary, fewest = choose_vocabulary(tokens, shipped.vocabulary.tokens[1:])
    shipped_rows = shipped.vocabulary.rows(vocabulary.tokens)
    inherited, real_shares = shipped.weights[shipped_rows], shipped.tables[REAL_SHARES][shipped_rows]
    # The last column holds nothing out: it is the model itself.
    weights = (folds[chosen, None] != np.arange(fold_count + 1)) * np.array(list(learned.values()))[:, None]
    in_header = vocabulary.tokens < CHANNEL_STARTS[Channel.STRUCTURE]
    members = fit_members(
        presence_matrix(vocabulary, tokens), is_spam[chosen], weights, fewest, in_header, real_shares, tick
    )

    def table_of(fold: int) -> Weights:
        table: Weights = inherited.copy()
        for column, values in members.items():
            table[:, column] = values[:, fold]
        return table

    views: dict[int, list[View]] = {}
    for fold in range(fold_count):
        table = table_of(fold)
        for index in np.flatnonzero(folds == fold).tolist():
            views[index] = views_of(vocabulary, table, examples[index].features)
        tick()

    signals = [
        signals_of(each.features, each.history, each.evidence, views[index][0].shipped)
        for index, each in enumerate(examples)
    ]
    mail = [
        HeldOut(views[index][0], signals[index], examples[index].is_spam, weight)
        for index, weight in learned.items()
        if examples[index].trusted
    ]
    formula = fit_formula(mail, shipped.manifest.formula)
    held_out = [conclude(formula, views[index], signals[index]) for index in range(len(examples))]
    manifest = _manifest(examples, held_out, formula, now)
    return Fitted(Model(manifest, vocabulary, table_of(fold_count)), held_out)


def _manifest(examples: Sequence[Example], held_out: list[Score], formula: Formula, now: float) -> Manifest:
    tested = [index for index, example in enumerate(examples) if example.trusted and example.confirmed]
    log_odds = [held_out[index].log_odds for index in tested]
    labels = [examples[index].is_spam for index in tested]
    tested_ham = [examples[index].features for index in tested if not examples[index].is_spam]
    spam = sum(example.is_spam for example in examples)
    return Manifest(
        tokenizer_version=TOKENIZER_VERSION,
        created=now,
        taught=max(example.taught or now for example in examples if example.trusted),
        ham=len(examples) - spam,
        spam=spam,
        tested_ham=count_distinct(tested_ham) if tested_ham else 0,
        holdout=tuple(Holdout(cost, *confusion(log_odds, labels, cost)) for cost in COSTS),
        holdout_auc=auc(log_odds, labels) if len(set(labels)) == 2 else None,
        formula=formula,
    )
