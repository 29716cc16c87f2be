"""The measures of a filter's scores, with 95% intervals, as rows for a report."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, expit

from spamd.evaluation.report import Row
from spamd.policy.costs import confusion

TAIL = 0.025

Scores = NDArray[np.float64]
Labels = NDArray[np.bool_]

ROC_POINTS = 120
# The profiles' thresholds are among the edges, so each band has one action.
PROBABILITY_EDGES = (0, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999, 1)
HISTOGRAM_REACH = 20


def share_interval(hits: int, trials: int) -> tuple[float, float]:
    """Return Clopper and Pearson's exact interval, which still holds at no hits or no misses."""
    low = betaincinv(hits, trials - hits + 1, TAIL) if hits else 0
    high = betaincinv(hits + 1, trials - hits, 1 - TAIL) if hits < trials else 1
    return float(low), float(high)


def measures(log_odds: Scores, is_spam: Labels, cost: float) -> Row:
    """Judge the verdicts at one λ on mail of both classes. With no errors, TCR and its top are None."""
    counts = confusion(log_odds.tolist(), is_spam.tolist(), cost)
    caught = counts.spam - counts.passed_spam
    blocked = caught + counts.blocked_ham
    # Both error counts are taken at their bounds, so the interval of their cost errs on the wide side.
    least_blocked, _ = share_interval(counts.blocked_ham, counts.ham)
    least_passed, _ = share_interval(counts.passed_spam, counts.spam)
    floor = counts.tcr_floor(cost)
    assert floor is not None
    least, most = cost * least_blocked * counts.ham + least_passed * counts.spam, counts.spam / floor
    total = cost * counts.ham + counts.spam
    return {
        "lambda": cost,
        **counts._asdict(),
        "caught_spam": caught,
        "passed_ham": counts.ham - counts.blocked_ham,
        **_estimate("recall", counts.recall, *share_interval(caught, counts.spam)),
        **_estimate(
            "precision", counts.precision, *(share_interval(caught, blocked) if blocked else (None, None))
        ),
        **_estimate("weighted_accuracy", counts.weighted_accuracy(cost), 1 - most / total, 1 - least / total),
        **_estimate("tcr", counts.tcr(cost), counts.spam / most, counts.spam / least if least else None),
    }


def _estimate(name: str, value: float | None, low: float | None, high: float | None) -> Row:
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def roc(scores: Scores, is_spam: Labels) -> list[Row]:
    """Return points of the curve, closest together where little real mail is blocked."""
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


def reliability(log_odds: Scores, is_spam: Labels) -> list[Row]:
    """Return the share of spam predicted and the share found, for each band of probability with mail."""
    probabilities = expit(log_odds)
    bands = np.searchsorted(PROBABILITY_EDGES[1:-1], probabilities)
    rows: list[Row] = []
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


def histogram(log_odds: Scores, is_spam: Labels) -> list[Row]:
    """Count the messages of each class by whole score. The two outer bars take in all beyond them."""
    bars = np.clip(log_odds, -HISTOGRAM_REACH, HISTOGRAM_REACH).round()
    return [
        {"label": label, "score": int(score), "messages": int(messages)}
        for label, members in (("ham", ~is_spam), ("spam", is_spam))
        for score, messages in zip(*np.unique(bars[members], return_counts=True), strict=True)
    ]
