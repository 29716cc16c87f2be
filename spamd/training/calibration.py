"""Fits the stacker and the guard on out-of-fold evidence."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spamd.features import SIGNAL_NAMES, History
from spamd.features.signals import TRICKS
from spamd.model.manifest import Guard, Stacker
from spamd.model.members import Evidence
from spamd.model.stacker import MEMBERS
from spamd.training.logistic import sigmoid

Vector = NDArray[np.float64]

_SIGNALS = (*SIGNAL_NAMES, *History._fields)
_MEMBER_PENALTY = 1.0
_SIGNAL_PENALTY = 4.0
_INTERCEPT_PENALTY = 0.3
# The odds of spam that we assume before reading a message stay in this range, whatever the folders' sizes.
_PRIOR_ODDS = (0.5, 1.0)


def _regress(inputs: Vector, is_spam: NDArray[np.bool_], weights: Vector, penalties: Vector) -> Vector:
    """Ridge logistic regression by Newton's method."""
    coefficients = np.zeros(inputs.shape[1])
    for _ in range(50):
        chance = sigmoid(inputs @ coefficients)
        gradient = inputs.T @ (weights * (chance - is_spam)) + penalties * coefficients
        curvature = (inputs.T * (weights * chance * (1 - chance))) @ inputs + np.diag(penalties)
        step = np.linalg.solve(curvature, gradient)
        largest = np.abs(step).max()
        coefficients -= step / max(largest, 1)
        if largest < 1e-4:
            break
    return coefficients


def _balanced(weights: Vector, is_spam: NDArray[np.bool_]) -> Vector:
    """The larger class is weighed down: weighing the smaller one up would invent evidence."""
    odds = weights[is_spam].sum() / weights[~is_spam].sum()
    factor = np.clip(odds, *_PRIOR_ODDS) / odds
    return weights * np.where(is_spam, min(factor, 1), min(1 / factor, 1))


def fit_stacker(
    evidence: Sequence[Evidence],
    signals: Sequence[dict[str, float]],
    is_spam: NDArray[np.bool_],
    weights: Vector,
) -> Stacker:
    names = (*MEMBERS, *_SIGNALS, "intercept")
    column = {name: index for index, name in enumerate(names)}
    inputs = np.zeros((len(evidence), len(names)))
    inputs[:, -1] = 1
    for name in MEMBERS:
        inputs[:, column[name]] = [getattr(each, name) for each in evidence]
    for row, values in zip(inputs, signals, strict=True):
        for name, value in values.items():
            row[column[name]] = value

    penalties = np.array(
        [_MEMBER_PENALTY] * len(MEMBERS) + [_SIGNAL_PENALTY] * len(_SIGNALS) + [_INTERCEPT_PENALTY]
    )
    never_negative = np.isin(names, (*MEMBERS, *TRICKS))
    weights = _balanced(weights, is_spam)
    while True:
        coefficients = _regress(inputs, is_spam, weights, penalties)
        wrong_way = never_negative & (coefficients < 0)
        if not wrong_way.any():
            break
        inputs[:, wrong_way] = 0
    fitted = dict(zip(names, coefficients.tolist(), strict=True))
    return Stacker(
        fitted["intercept"],
        {name: fitted[name] for name in MEMBERS},
        {name: fitted[name] for name in _SIGNALS},
    )


def fit_guard(evidence: Sequence[Evidence], is_spam: NDArray[np.bool_], weights: Vector) -> Guard:
    lowest, usual = np.quantile([each.familiarity for each in evidence], (0.05, 0.5)).tolist()
    return Guard(usual, lowest)
