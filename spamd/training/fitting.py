"""Labelled mail in; a model, and how it did on mail that it had not seen, out.

The members are fitted once for each fold and once on everything. The stacker and the guard are fitted on
the out-of-fold evidence alone. The same mail always gives the same model.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.errors import DataError
from spamd.features import TOKENIZER_VERSION
from spamd.features.tokens import Tokens
from spamd.model import Manifest, Model, Score
from spamd.model.ensemble import conclude
from spamd.model.manifest import Holdout
from spamd.model.members import Evidence, weigh
from spamd.model.stacker import signal_values
from spamd.policy.costs import COSTS, confusion
from spamd.policy.ranking import auc
from spamd.training.calibration import fit_guard, fit_stacker
from spamd.training.examples import Example
from spamd.training.folds import deal_groups, near_duplicate_groups
from spamd.training.member_fit import STEPS, fit_members
from spamd.training.padding import padded_copies
from spamd.training.token_matrix import choose_vocabulary, token_matrix

MIN_PER_CLASS = 20
_FOLDS = 7
_FEW_FOLDS = 3
_MUCH_MAIL = 20_000
_MOST_COPIES = 4
_MOST_PADDED = 4000
_PADDED_WEIGHT = 0.5
_PADDED_STACKER_WEIGHT = 0.2


class Fitted(NamedTuple):
    model: Model
    held_out: list[Score]


class _Lessons(NamedTuple):
    """The messages that the members learn from: the chosen examples, then padded copies of some of them."""

    tokens: list[Tokens]
    origins: NDArray[np.intp]
    weights: NDArray[np.float64]
    genuine: int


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


def _lessons(examples: Sequence[Example], groups: NDArray[np.intp], is_spam: NDArray[np.bool_]) -> _Lessons:
    """Of many near-copies only the last few are kept, and together they count as at most two messages."""
    kinds = 2 * groups + is_spam
    seen: Counter[int] = Counter()
    kept = []
    for index in sorted(range(len(examples)), key=lambda index: (not examples[index].trusted, -index)):
        seen[kinds[index]] += 1
        if seen[kinds[index]] <= _MOST_COPIES:
            kept.append(index)
    chosen = np.array(sorted(kept))
    weights = np.array([examples[index].weight for index in chosen]) / np.sqrt(
        np.bincount(kinds[chosen])[kinds[chosen]]
    )
    tokens = [examples[index].features.tokens for index in chosen]

    spam, ham = np.flatnonzero(is_spam[chosen]), np.flatnonzero(~is_spam[chosen])
    to_pad = spam[:: len(spam) // _MOST_PADDED + 1]
    copies = padded_copies(*([tokens[index] for index in some] for some in (to_pad, ham, spam)))
    return _Lessons(
        tokens + copies,
        np.concatenate((chosen, chosen[to_pad])),
        np.concatenate((weights, weights[to_pad] * _PADDED_WEIGHT)),
        len(chosen),
    )


def fit(examples: Sequence[Example], now: float, progress: Callable[[float], None] | None = None) -> Fitted:
    """`examples` are best given oldest first."""
    _require_both_classes(examples)
    is_spam = np.array([example.is_spam for example in examples])
    trusted = np.array([example.trusted for example in examples])
    groups = near_duplicate_groups([example.features for example in examples])
    lessons = _lessons(examples, groups, is_spam)
    fold_count = _FEW_FOLDS if lessons.genuine > _MUCH_MAIL else _FOLDS
    folds = deal_groups(groups, is_spam, fold_count)
    ticks = iter(np.linspace(0, 1, STEPS + fold_count + 1)[1:].tolist())

    def tick() -> None:
        if progress:
            progress(next(ticks))

    vocabulary, fewest = choose_vocabulary(lessons.tokens[: lessons.genuine])
    is_padded = np.arange(len(lessons.tokens)) >= lessons.genuine
    # The last column holds nothing out: it is the model itself.
    trained_on = folds[lessons.origins, None] != np.arange(fold_count + 1)
    members = fit_members(
        token_matrix(vocabulary, lessons.tokens),
        is_spam[lessons.origins],
        is_padded,
        lessons.weights[:, None] * trained_on,
        fewest,
        tick,
    )

    views: dict[int, list[Evidence]] = {}
    padded: dict[int, Evidence] = {}
    for fold in range(fold_count):
        table = members.table(fold)
        for index in np.flatnonzero(folds == fold).tolist():
            features = examples[index].features
            views[index] = [
                weigh(vocabulary, table, tokens) for tokens in (features.tokens, *features.excerpts)
            ]
        for lesson in np.flatnonzero(is_padded & ~trained_on[:, fold]).tolist():
            padded[lesson] = weigh(vocabulary, table, lessons.tokens[lesson])
        tick()

    signals = [signal_values(example.features.signals, example.history) for example in examples]
    truth = np.flatnonzero(trusted[lessons.origins])
    origins = lessons.origins[truth]
    evidence = [padded.get(lesson) or views[origin][0] for lesson, origin in zip(truth, origins, strict=True)]
    weights = (lessons.weights * np.where(is_padded, _PADDED_STACKER_WEIGHT, 1))[truth]
    stacker = fit_stacker(evidence, [signals[origin] for origin in origins], is_spam[origins], weights)
    guard = fit_guard(evidence, is_spam[origins], weights)
    held_out = [conclude(stacker, guard, views[index], signals[index]) for index in range(len(examples))]

    log_odds, labels = np.array([score.log_odds for score in held_out])[trusted], is_spam[trusted]
    manifest = Manifest(
        tokenizer_version=TOKENIZER_VERSION,
        created=now,
        ham=int((~is_spam).sum()),
        spam=int(is_spam.sum()),
        tested_ham=int((~labels).sum()),
        holdout=tuple(Holdout(cost, *confusion(log_odds, labels, cost)) for cost in COSTS),
        holdout_auc=auc(log_odds, labels),
        stacker=stacker,
        guard=guard,
    )
    fit.debug = (views, padded, lessons, folds)  # type: ignore[attr-defined]
    return Fitted(Model(manifest, vocabulary, members.table(fold_count)), held_out)
