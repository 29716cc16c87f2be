"""How well scores put spam above real mail, whatever the threshold."""

import numpy as np
from numpy.typing import ArrayLike


def auc(scores: ArrayLike, is_spam: ArrayLike) -> float:
    """Return the chance that a spam outscores a real message (a tie is half), or NaN with one class."""
    values, spam = np.asarray(scores, float), np.asarray(is_spam, bool)
    ham_scores, spam_scores = np.sort(values[~spam]), values[spam]
    if not len(ham_scores) or not len(spam_scores):
        return float("nan")
    beaten = ham_scores.searchsorted(spam_scores, "left") + ham_scores.searchsorted(spam_scores, "right")
    return float(beaten.mean() / (2 * len(ham_scores)))
