"""The ROC curve, the reliability table and the histogram of scores, as rows for a report."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from spamd.evaluation.measures import share_interval

Scores = NDArray[np.float64]
Labels = NDArray[np.bool_]

ROC_POINTS = 120
# The profiles' thresholds are among the edges, so each band has one action.
PROBABILITY_EDGES = (0, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999, 1)
HISTOGRAM_REACH = 20


def roc(scores: Scores, is_spam: Labels) -> list[dict[str, Any]]:
    """Points of the curve, closest together where little real mail is blocked. Equal scores go together."""
    ham, spam = np.sort(scores[~is_spam]), np.sort(scores[is_spam])
    ranks = np.geomspace(1, len(ham), ROC_POINTS).round().astype(int)
    points = {}
    for cut in np.unique(ham[-ranks])[::-1]:
        # Blocking what scores above this real message, and then the message too.
        for side in ("right", "left"):
            blocked = len(ham) - int(ham.searchsorted(cut, side))
            caught = len(spam) - int(spam.searchsorted(cut, side))
            points[blocked, caught] = {"ham_blocked": blocked / len(ham), "spam_caught": caught / len(spam)}
    return list(points.values())


def reliability(log_odds: Scores, is_spam: Labels) -> list[dict[str, Any]]:
    """For each band of probability that holds mail: the share of spam predicted, and the share found."""
    probabilities = expit(log_odds)
    bands = np.searchsorted(PROBABILITY_EDGES[1:-1], probabilities)
    rows = []
    for band in np.unique(bands):
        inside = bands == band
        messages, spam = int(inside.sum()), int(is_spam[inside].sum())
        low, high = share_interval(spam, messages)
        rows.append(
            {
                "from": PROBABILITY_EDGES[band],
                "to": PROBABILITY_EDGES[band + 1],
                "messages": messages,
                "predicted": float(probabilities[inside].mean()),
                "observed": spam / messages,
                "observed_low": low,
                "observed_high": high,
            }
        )
    return rows


def histogram(log_odds: Scores, is_spam: Labels) -> list[dict[str, Any]]:
    """Messages of each class by whole score. The two outer bars take in all that lies beyond."""
    bars = np.clip(log_odds, -HISTOGRAM_REACH, HISTOGRAM_REACH).round()
    return [
        {"label": label, "score": int(score), "messages": int(messages)}
        for label, members in (("ham", ~is_spam), ("spam", is_spam))
        for score, messages in zip(*np.unique(bars[members], return_counts=True), strict=True)
    ]
