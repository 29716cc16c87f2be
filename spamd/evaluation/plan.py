"""Chooses between replay and cross-validation, and lays out the rounds."""

from collections.abc import Sequence
from enum import StrEnum
from math import ceil
from typing import NamedTuple

import numpy as np

from spamd.errors import DataError
from spamd.evaluation.rounds import Round, class_totals, cross_validation, make_folds, replay, thinned
from spamd.training.fit import MIN_PER_CLASS
from spamd.training.fit.examples import Example

FOLDS = 5
WARM_UP_SHARE = 0.2
STEP_SHARE = 0.1
# With less of either class, a replay mostly shows a filter that has only just started.
FEWEST_TO_REPLAY = 200
CURVE_SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
CURVE_TEST_SHARE = 0.2


class Method(StrEnum):
    REPLAY = "replay"
    CROSS_VALIDATE = "cross-validate"


class Plan(NamedTuple):
    method: Method
    description: str
    rounds: Sequence[Round]
    curve_rounds: Sequence[Round]
    """For the learning curve: one test, after more and more training mail."""


def plan_replay(examples: Sequence[Example], warm_up: int | None = None, step: int | None = None) -> Plan:
    warm_up = min(warm_up or _usual_warm_up(examples), len(examples))
    step = step or max(ceil(len(examples) * STEP_SHARE), 1)
    totals = class_totals(examples)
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
        replay(examples, warm_up, step),
        _curve_rounds(examples, replay(examples, max(latest, warm_up), len(examples))[0]),
    )


def plan_cross_validation(examples: Sequence[Example], folds: int | None = None) -> Plan:
    rounds = cross_validation(examples, make_folds(examples, folds or FOLDS))
    description = f"Cross-validated in {len(rounds)} folds, with near-duplicates kept in one fold."
    return Plan(Method.CROSS_VALIDATE, description, rounds, _curve_rounds(examples, rounds[0]))


def suitable_method(examples: Sequence[Example]) -> Method:
    """A replay is closer to life, if there is enough mail and both classes arrived over the same time."""
    totals = class_totals(examples)
    most_is_tested = (2 * totals[_usual_warm_up(examples)] <= totals[-1]).all()
    return Method.REPLAY if totals[-1].min() >= FEWEST_TO_REPLAY and most_is_tested else Method.CROSS_VALIDATE


def _usual_warm_up(examples: Sequence[Example]) -> int:
    too_few = int((class_totals(examples).min(axis=1) < MIN_PER_CLASS).sum())
    return min(max(too_few, ceil(len(examples) * WARM_UP_SHARE)), len(examples))


def _curve_rounds(examples: Sequence[Example], whole: Round) -> list[Round]:
    is_spam = np.array([example.is_spam for example in examples])
    if is_spam[whole.test].all() or not is_spam[whole.test].any():
        return []
    return [thinned(whole, is_spam, share) for share in CURVE_SHARES]
