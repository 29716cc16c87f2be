"""Fits the formula's numbers on out-of-fold votes, starting from the shipped weights."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.features import SIGNAL_NAMES
from spamd.model.formula import WHOLE
from spamd.model.manifest import HANDICAP, Formula, Reading
from spamd.model.members import Vector, View
from spamd.model.signals import SIGNALS
from spamd.training.fit.regression import Prior, columns_of, regress

_WHOLE_VOTES = "bayes_header bayes_structure bayes_text spam_text logistic_header logistic_body".split()
# Each of these leaves out what could have been added to some part of a message.
_PARTIAL_VOTES = {
    "opening": ["bounded_header", "bayes_opening"],
    "headers": ["bayes_beside_subject", "bounded_core", "bounded_structure"],
}
_HEADER_VOTES = ("bayes_header", "logistic_header")
# So much of each message counts as if its headers said nothing, as those of a new sender do. Headers alone
# often part the classes, and the text would then get no weight.
_NEW_SENDER_SHARE = 0.2
# A partial reading starts so low that the site's median spam gets at most these log odds from it. Any more
# would only tag real mail from new sources.
_AMPLE_LOG_ODDS = 9.0
# The tokens show much of what the reader's signals do, so those start at this share of their shipped weight.
_BESIDE_TOKENS = 0.7
_VOTE = Prior(0.8, firmness=5, least=0)
_PARTIAL_VOTE = Prior(1.0, firmness=2, least=0)
_SIGNAL_FIRMNESS = 2.0
_START_FIRMNESS = 1.0
# The odds of spam that we assume before reading a message stay in this range, whatever the folders' sizes.
_PRIOR_ODDS = (0.5, 1.0)
# The guard finds so large a share of the site's own spam unfamiliar.
_UNFAMILIAR_SHARE = 0.02
# Fewer real messages than this leave out kinds that make up over 1% of a site's mail.
_ENOUGH_REAL = 100


class HeldOut(NamedTuple):
    """A message, as seen by members that were fitted without it."""

    view: View
    signals: dict[str, float]
    is_spam: bool
    weight: float


def fit_formula(mail: list[HeldOut], shipped: Formula) -> Formula:
    is_spam = np.array([message.is_spam for message in mail])
    weights = _balanced(np.array([message.weight for message in mail]), is_spam)
    votes = [message.view.votes for message in mail]
    names = sorted({name for message in mail for name in message.signals})
    signals = columns_of([message.signals for message in mail], names)
    start, ones = Prior(shipped.shipped.start, _START_FIRMNESS), np.ones(len(mail))

    # The site's mail may be among that of the shipped weights, so their votes can lose weight but gain none.
    priors = dict.fromkeys(_WHOLE_VOTES, _VOTE) | {
        name: Prior(weight, _VOTE.firmness, 0, weight) for name, weight in shipped.shipped.votes.items()
    }
    inputs = np.column_stack((ones, columns_of(votes, list(priors)), signals))
    without_headers = inputs * np.isin(["", *priors, *names], _HEADER_VOTES, invert=True)
    fitted = regress(
        np.vstack((inputs, without_headers)),
        np.tile(is_spam, 2),
        np.outer((1 - _NEW_SENDER_SHARE, _NEW_SENDER_SHARE), weights).ravel(),
        [start, *priors.values(), *(_signal_prior(name, shipped) for name in names)],
    )
    whole, signal_weights = np.split(fitted, [1 + len(priors)])
    readings = {WHOLE: _reading(list(priors), whole)}

    by_signals = signals @ signal_weights
    for name, read in _PARTIAL_VOTES.items():
        inputs = np.column_stack((ones, columns_of(votes, read)))
        part = regress(inputs, is_spam, weights, [start, *[_PARTIAL_VOTE] * len(read)], by_signals)
        median = float(np.median((inputs @ part + by_signals)[is_spam]))
        readings[name] = _reading(read, part, max(HANDICAP, median - _AMPLE_LOG_ODDS))

    spam = [message.view for message in mail if message.is_spam]
    return Formula(
        shipped_signals=shipped.shipped_signals,
        shipped=shipped.shipped,
        signals=dict(zip(names, signal_weights.tolist(), strict=True)),
        readings=readings,
        fewest_known=float(np.quantile([view.known for view in spam], _UNFAMILIAR_SHARE)),
        experience=min(sum(message.weight for message in mail if not message.is_spam) / _ENOUGH_REAL, 1.0),
    )


def _signal_prior(name: str, shipped: Formula) -> Prior:
    centre = shipped.shipped_signals.get(name, 0.0) * (_BESIDE_TOKENS if name in SIGNAL_NAMES else 1)
    return Prior(centre, _SIGNAL_FIRMNESS, *SIGNALS[name].effect.value)


def _reading(votes: list[str], coefficients: Vector, handicap: float = 0.0) -> Reading:
    start, *weights = coefficients.tolist()
    return Reading(start - handicap, dict(zip(votes, weights, strict=True)))


def _balanced(weights: Vector, is_spam: NDArray[np.bool_]) -> Vector:
    """Weigh the larger class down. Weighing the smaller one up would invent evidence."""
    odds = weights[is_spam].sum() / weights[~is_spam].sum()
    factor = np.clip(odds, *_PRIOR_ODDS) / odds
    return weights * np.where(is_spam, min(factor, 1), min(1 / factor, 1))
