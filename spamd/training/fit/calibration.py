"""Fits the stacker and the guard on out-of-fold votes."""

from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from spamd.features import SIGNAL_NAMES
from spamd.features.signals import TRICKS
from spamd.features.tokens import Region
from spamd.model.manifest import Guard, Regression, Stacker
from spamd.model.members import Vector, View
from spamd.model.sender_prior import RANGES
from spamd.model.stacker import STARTING_WEIGHTS
from spamd.odds import LIKELY
from spamd.sender.evidence import SIGNALS as SENDER_SIGNALS


class Recipe(NamedTuple):
    votes: str
    # Added to the fitted log odds. The highest regression counts, so each must allow for the others' errors.
    offset: float
    # Where even weak spam scores far above a tag, this share of the room is taken away. It goes to real mail
    # from new sources, whose headers may so far have come only with spam.
    room_given_up: float = 0.0
    # How firmly the votes are drawn towards equal weights, which keeps many votes sane on little mail.
    vote_penalty: float = 2.0
    # Signals that may not speak for a message: by default, all that its sender controls.
    never_favourable: tuple[str, ...] = SIGNAL_NAMES


_PLAIN = Recipe(
    "bayes_header bayes_structure bayes_opening bayes_words bayes_pairs "
    "spam_text logistic_header logistic_body markup",
    offset=-0.8,
    vote_penalty=10.0,
    never_favourable=TRICKS,
)
_PARTIAL = {
    "opening": Recipe("bounded_header spam_core bayes_opening", offset=0.1, room_given_up=1),
    # This one alone stands against padding before the text, so it keeps some room.
    "headers": Recipe("bayes_beside_subject bounded_core bounded_structure", offset=-1.5, room_given_up=0.5),
    "text": Recipe("bounded_core bayes_text", offset=-0.3, room_given_up=1),
}
_WEAK_SPAM_QUANTILE = 0.05
_USUAL_VOTE_WEIGHT = 0.45
_SIGNAL_PENALTY = 2.0
_INTERCEPT_PENALTY = 0.1
# Labels count as sound until many say otherwise: a few confident errors must still lower the confidence.
_MISFILED_PENALTY = 50.0
_MISFILED_RANGE = (1e-9, 0.1)
# The odds of spam that we assume before reading a message stay in this range, whatever the folders' sizes.
_PRIOR_ODDS = (0.5, 1.0)
# Trust is a half with this many real messages, and whole from the second figure on.
_HALF_TRUST_HAM = 18.5
_FULL_TRUST_HAM = 500
_HALF_DOUBT_HAM = 25
# Mail from programs has these. Where next to no real mail did, the model has learned none of that kind.
_BULK_FIELDS = (Region.DKIM_SIGNATURE, Region.LIST_UNSUBSCRIBE)
_FEWEST_WITH_FIELD = 10


class OutOfFold(NamedTuple):
    """A message, as seen by members that were fitted without it."""

    view: View
    signals: dict[str, float]
    is_spam: bool
    weight: float


def _regress(
    inputs: Vector,
    is_spam: NDArray[np.bool_],
    weights: Vector,
    penalties: Vector,
    centre: Vector,
    limits: Vector,
) -> Vector:
    """Ridge logistic regression that also estimates what share of each class is in the wrong folder.

    Under the plain log loss, 2% of wrong labels would keep every probability between 0.02 and 0.98.
    """
    signs = np.where(is_spam, 1.0, -1.0)
    own, other = is_spam.astype(int), (~is_spam).astype(int)
    # The solver needs every unknown on about the same scale.
    scale = np.append((0.02 * weights @ inputs**2 + penalties) ** -0.5, [0.1 * weights.sum() ** -0.5] * 2)

    def loss(scaled: Vector) -> tuple[float, Vector]:
        coefficients, misfiled = np.split(scaled * scale, [-2])
        right = expit(signs * (inputs @ coefficients))
        kept, strayed = 1 - misfiled[own], misfiled[other]
        likelihood = kept * right + strayed * (1 - right)
        pull, moved = weights / likelihood, coefficients - centre
        value = penalties @ moved**2 / 2 + _MISFILED_PENALTY * misfiled.sum() - weights @ np.log(likelihood)
        by_coefficient = penalties * moved - (pull * (kept - strayed) * signs * right * (1 - right)) @ inputs
        by_share = np.bincount(own, pull * right, 2) - np.bincount(other, pull * (1 - right), 2)
        return value, np.append(by_coefficient, by_share + _MISFILED_PENALTY) * scale

    bounds = Bounds(*(np.vstack((limits, [_MISFILED_RANGE] * 2)).T / scale))
    start = np.append(centre, [_MISFILED_RANGE[1] / 10] * 2) / scale
    fitted: Vector = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x * scale
    return fitted[:-2]


def _balanced(weights: Vector, is_spam: NDArray[np.bool_]) -> Vector:
    """The larger class is weighed down: weighing the smaller one up would invent evidence."""
    odds = weights[is_spam].sum() / weights[~is_spam].sum()
    factor = np.clip(odds, *_PRIOR_ODDS) / odds
    return weights * np.where(is_spam, min(factor, 1), min(1 / factor, 1))


def _limits(signal: str, never_favourable: tuple[str, ...]) -> tuple[float, float]:
    if signal in SENDER_SIGNALS:
        return RANGES.get(signal, (0, np.inf))
    return (0 if signal in never_favourable or STARTING_WEIGHTS.get(signal, 0) > 0 else -np.inf), np.inf


def _fit_regression(recipe: Recipe, mail: list[OutOfFold]) -> Regression:
    votes = [*recipe.votes.split(), "sender"]
    signals = sorted({name for message in mail for name in message.signals})
    column = {name: index for index, name in enumerate(signals, len(votes))}
    inputs = np.zeros((len(mail), len(votes) + len(signals) + 1))
    inputs[:, -1] = 1
    inputs[:, : len(votes)] = list(map(itemgetter(*votes), [message.view.votes for message in mail]))
    for row, message in zip(inputs, mail, strict=True):
        for name, value in message.signals.items():
            row[column[name]] = value
    is_spam = np.array([message.is_spam for message in mail])
    weights = _balanced(np.array([message.weight for message in mail]), is_spam)

    # For each coefficient: its penalty, its centre, and its limits.
    priors = np.array(
        [
            *[(recipe.vote_penalty, _USUAL_VOTE_WEIGHT, 0, np.inf)] * len(votes),
            *[
                (_SIGNAL_PENALTY, STARTING_WEIGHTS.get(name, 0), *_limits(name, recipe.never_favourable))
                for name in signals
            ],
            (_INTERCEPT_PENALTY, 0, -np.inf, np.inf),
        ]
    )
    coefficients = _regress(inputs, is_spam, weights, priors[:, 0], priors[:, 1], priors[:, 2:])
    *fitted, intercept = coefficients.tolist()
    weak_spam = float(np.quantile(inputs[is_spam] @ coefficients, _WEAK_SPAM_QUANTILE)) + recipe.offset
    return Regression(
        intercept + recipe.offset - recipe.room_given_up * max(weak_spam - LIKELY, 0),
        dict(zip(votes, fitted, strict=False)),
        {name: fitted[index] for name, index in column.items()},
    )


def fit_stacker(mail: list[OutOfFold]) -> Stacker:
    partial = {name: _fit_regression(recipe, mail) for name, recipe in _PARTIAL.items()}
    return Stacker(_fit_regression(_PLAIN, mail), partial)


def _doubt(ham: float, half_at: float) -> float:
    return 1 / (1 + (ham / half_at) ** 2)


def fit_guard(mail: list[OutOfFold]) -> Guard:
    spam, ham = ([message.view for message in mail if message.is_spam == side] for side in (True, False))
    rich = sum(view.is_rich for view in ham)
    with_field = np.count_nonzero([view.sizes for view in ham], axis=0)
    return Guard(
        field_familiarity=float(np.median([view.field_familiarity for view in spam])),
        known_headers=0.88 * float(np.quantile([view.known_headers for view in spam], 0.02)),
        trust=1 if len(ham) >= _FULL_TRUST_HAM else 1 - _doubt(len(ham), _HALF_TRUST_HAM),
        plain_doubt=_doubt(len(ham) - rich, _HALF_DOUBT_HAM),
        rich_doubt=_doubt(rich, _HALF_DOUBT_HAM),
        unseen_fields=frozenset(
            field.value for field in _BULK_FIELDS if with_field[field] < _FEWEST_WITH_FIELD
        ),
    )
