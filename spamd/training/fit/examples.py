"""What a model is fitted on, and which of an example's tokens it learns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.config.fields import DAY
from spamd.features import Features
from spamd.features.tokens import CHANNEL_STARTS, Channel, Tokens
from spamd.model.history import NO_HISTORY, History
from spamd.sender.evidence import UNKNOWN, Evidence

_SAME_TIME = 30 * DAY
# A time has enough real mail with so many messages, or with one for every so many spams.
_ENOUGH_REAL = 20
_SPAM_TO_REAL = 4


class Example(NamedTuple):
    features: Features
    is_spam: bool
    history: History = NO_HISTORY
    weight: float = 1.0
    # False for an autolearned label, which is learned from but never counts as truth.
    trusted: bool = True
    # When we were given the label, if that was before this training.
    taught: float | None = None
    evidence: Evidence = UNKNOWN
    # False where no person gave or confirmed the label. It calibrates, but is in no published figure.
    confirmed: bool = True
    arrived: float = 0.0
    # For reports: where the message was found, and what `spamdctl learn` knows its stored label by.
    source: str = ""
    id: str = ""


def learned_tokens(examples: Sequence[Example]) -> list[Tokens]:
    """Return each example's tokens. Of spam that has no real mail of its time, return only the text's.

    Headers and markup change with the years. A model that knows today's mail from spam reports alone would
    take today's headers for a sign of spam.
    """
    tokens = [example.features.tokens for example in examples]
    for index in np.flatnonzero(_is_lone(examples)).tolist():
        tokens[index] = tokens[index][tokens[index].searchsorted(CHANNEL_STARTS[Channel.WORD]) :]
    return tokens


def _is_lone(examples: Sequence[Example]) -> NDArray[np.bool_]:
    """Return which are spam that is newer than most real mail, and has next to none of its own time."""
    arrivals = np.array([example.arrived for example in examples])
    is_spam = np.array([example.is_spam for example in examples])

    def count_near(others: NDArray[np.float64]) -> NDArray[np.intp]:
        others = np.sort(others)
        first, last = others.searchsorted(arrivals - _SAME_TIME), others.searchsorted(arrivals + _SAME_TIME)
        counts: NDArray[np.intp] = last - first
        return counts

    enough = np.minimum(count_near(arrivals[is_spam]) / _SPAM_TO_REAL, _ENOUGH_REAL)
    is_newer = arrivals > np.median(arrivals[~is_spam])
    is_lone: NDArray[np.bool_] = is_spam & is_newer & (count_near(arrivals[~is_spam]) < enough)
    return is_lone
