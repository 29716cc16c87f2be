"""What is trained on and what is tested, round by round, in a replay or a cross-validation.

Autolearned labels are never tested.
"""

from collections.abc import Sequence
from enum import StrEnum
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.errors import DataError
from spamd.training.fit import MIN_PER_CLASS
from spamd.training.fit.examples import Example
from spamd.training.fit.folds import assign_folds

FOLDS = 5
WARM_UP_SHARE = 0.2
STEP_SHARE = 0.1
# With less of either class, a replay mostly shows a filter that has only just started.
FEWEST_TO_REPLAY = 200
CURVE_SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
CURVE_TEST_SHARE = 0.2

Indices = NDArray[np.intp]


class Method(StrEnum):
    REPLAY = "replay"
    CROSS_VALIDATE = "cross-validate"


class Round(NamedTuple):
    train: Indices
    test: Indices


class Plan(NamedTuple):
    method: Method
    description: str
    rounds: Sequence[Round]
    curve_rounds: Sequence[Round]
    """For the learning curve: one test, after more and more training mail."""


def plan_replay(examples: Sequence[Example], warm_up: int | None = None, step: int | None = None) -> Plan:
    warm_up = min(warm_up or _usual_warm_up(examples), len(examples))
    step = step or max(ceil(len(examples) * STEP_SHARE), 1)
    totals = _class_totals(examples)
    before, after = totals[warm_up], totals[-1] - totals[warm_up]
    if before.min() < MIN_PER_CLASS or after.min() == 0:
        raise DataError(
            f"a replay needs {MIN_PER_CLASS} messages of each class to start from, and both classes after "
            f"them. In order of arrival, the first {warm_up} hold {before[0]} real and {before[1]} spam, "
            f"and the rest {after[0]} real and {after[1]} spam. "
            "Try another --warm-up, or --method cross-validate"
        )
    # The curve's test is the latest mail: a fifth of each class, or more.
    latest = int(np.flatnonzero((totals <= totals[-1] * (1 - CURVE_TEST_SHARE)).all(axis=1))[-1])
    return Plan(
        Method.REPLAY,
        f"Replayed in order of arrival: trained on the first {warm_up:,} messages, "
        f"then again after every {step:,}.",
        _replay(examples, warm_up, step),
        _curve_rounds(examples, _replay(examples, max(latest, warm_up), len(examples))[0]),
    )


def plan_cross_validation(examples: Sequence[Example], folds: int | None = None) -> Plan:
    rounds = cross_validation(examples, make_folds(examples, folds or FOLDS))
    description = f"Cross-validated in {len(rounds)} folds, with near-duplicates kept in one fold."
    return Plan(Method.CROSS_VALIDATE, description, rounds, _curve_rounds(examples, rounds[0]))


def suitable_method(examples: Sequence[Example]) -> Method:
    """Choose a replay, which is closer to life, if there is enough mail of both classes over one time."""
    totals = _class_totals(examples)
    most_is_tested = (2 * totals[_usual_warm_up(examples)] <= totals[-1]).all()
    return Method.REPLAY if totals[-1].min() >= FEWEST_TO_REPLAY and most_is_tested else Method.CROSS_VALIDATE


def _usual_warm_up(examples: Sequence[Example]) -> int:
    too_few = int((_class_totals(examples).min(axis=1) < MIN_PER_CLASS).sum())
    return min(max(too_few, ceil(len(examples) * WARM_UP_SHARE)), len(examples))


def _curve_rounds(examples: Sequence[Example], whole: Round) -> list[Round]:
    is_spam = np.array([example.is_spam for example in examples])
    if is_spam[whole.test].all() or not is_spam[whole.test].any():
        return []
    return [thinned(whole, is_spam, share) for share in CURVE_SHARES]


def _class_totals(examples: Sequence[Example]) -> NDArray[np.intp]:
    """Return, in row n, how many of the first n messages people have labelled as real and as spam."""
    kinds = [
        (example.trusted and not example.is_spam, example.trusted and example.is_spam) for example in examples
    ]
    return np.cumsum([(0, 0), *kinds], axis=0)


def make_folds(examples: Sequence[Example], count: int) -> Indices:
    ham, spam = _class_totals(examples)[-1]
    needed = ceil(MIN_PER_CLASS * count / (count - 1))
    if min(ham, spam) < needed:
        raise DataError(
            f"{count} folds need at least {needed} labelled messages of each class; "
            f"there are {ham} real and {spam} spam"
        )
    return assign_folds([each.features for each in examples], [each.is_spam for each in examples], count)


def cross_validation(examples: Sequence[Example], folds: Indices) -> list[Round]:
    trusted = np.array([example.trusted for example in examples])
    rounds = [
        Round(np.flatnonzero(folds != fold), np.flatnonzero((folds == fold) & trusted))
        for fold in np.unique(folds[trusted])
    ]
    for turn in rounds:
        ham, spam = _class_totals([examples[index] for index in turn.train])[-1]
        if min(ham, spam) < MIN_PER_CLASS:
            raise DataError(
                f"one fold leaves only {ham} real and {spam} spam to train on, and a model needs "
                f"{MIN_PER_CLASS} of each. Near-duplicates stay in one fold, so give more varied mail"
            )
    return rounds


def _replay(examples: Sequence[Example], warm_up: int, step: int) -> list[Round]:
    """Test each stretch of `step` messages, in order of arrival, by a model of all before it."""
    trusted = np.flatnonzero([example.trusted for example in examples])
    rounds = (
        Round(np.arange(start), trusted[(trusted >= start) & (trusted < start + step)])
        for start in range(warm_up, len(examples), step)
    )
    return [turn for turn in rounds if turn.test.size]


def thinned(turn: Round, is_spam: NDArray[np.bool_], share: float) -> Round:
    """Keep the test, and a random share of each class to train on. A larger share includes a smaller."""
    shuffled = np.random.default_rng(0).permutation(turn.train)
    classes = (shuffled[is_spam[shuffled]], shuffled[~is_spam[shuffled]])
    kept = np.concatenate([members[: ceil(share * len(members))] for members in classes])
    return Round(np.sort(kept), turn.test)
