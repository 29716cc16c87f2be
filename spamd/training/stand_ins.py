"""Stand-ins for real mail, where the labels of a time are all spam.

A model that knows today's mail from spam reports alone learns that today's headers and markup are spam, and
tags today's real mail. So each such report is matched by a message that has its headers and markup, and the
words of a real one. What is left to learn from the report is its text.
"""

import random
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spamd.config.fields import DAY
from spamd.features import Features
from spamd.features.tokens import CHANNEL_STARTS, Channel
from spamd.training.fit import MIN_PER_CLASS
from spamd.training.fit.examples import Example

_SAME_TIME = 30 * DAY
_SPAM_TO_REAL = 4
_MOST = 2000


def stand_ins(examples: Sequence[Example], arrivals: Sequence[float]) -> list[Example]:
    """They are learned from, and never count in a test."""
    real, dice = [each.features for each in examples if not each.is_spam], random.Random(0)
    alone = _without_real_mail(np.array(arrivals), np.array([each.is_spam for each in examples], bool))
    return [
        Example(_with_words_of(dice.choice(real), spam.features), False, weight=spam.weight, trusted=False)
        for spam in map(examples.__getitem__, alone[-_MOST:])
    ]


def _without_real_mail(arrivals: NDArray[np.float64], is_spam: NDArray[np.bool_]) -> list[int]:
    """The spam that is newer than most real mail, and has next to none from its own time."""
    if is_spam.all():
        return []

    def count_near(others: NDArray[np.float64]) -> NDArray[np.intp]:
        others = np.sort(others)
        return others.searchsorted(arrivals + _SAME_TIME) - others.searchsorted(arrivals - _SAME_TIME)

    enough = np.minimum(count_near(arrivals[is_spam]) / _SPAM_TO_REAL, MIN_PER_CLASS)
    is_newer = arrivals > np.median(arrivals[~is_spam])
    return np.flatnonzero(is_spam & is_newer & (count_near(arrivals[~is_spam]) < enough)).tolist()


def _with_words_of(real: Features, spam: Features) -> Features:
    end, start = (int(each.tokens.searchsorted(CHANNEL_STARTS[Channel.WORD])) for each in (spam, real))
    tokens = np.concatenate((spam.tokens[:end], real.tokens[start:]))
    regions = np.concatenate((spam.regions_of(spam.tokens)[:end], real.regions_of(real.tokens)[start:]))
    return Features(tokens, real.signals, regions=regions)
