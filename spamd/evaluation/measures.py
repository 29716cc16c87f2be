"""The cost measures of a filter's verdicts, each with a 95% interval, as a row for a report."""

from typing import Any

from scipy.special import betaincinv

from spamd.policy.costs import Confusion

TAIL = 0.025


def share_interval(hits: int, trials: int) -> tuple[float, float]:
    """Clopper and Pearson's exact interval, which still holds at no hits or no misses."""
    low = betaincinv(hits, trials - hits + 1, TAIL) if hits else 0
    high = betaincinv(hits + 1, trials - hits, 1 - TAIL) if hits < trials else 1
    return float(low), float(high)


def loss_interval(counts: Confusion, cost: float) -> tuple[float, float]:
    """For λ·blocked real mail + passed spam. Both counts are at their bounds, so it errs on the wide side."""
    blocked, _ = share_interval(counts.blocked_ham, counts.ham)
    passed, _ = share_interval(counts.passed_spam, counts.spam)
    floor = counts.tcr_floor(cost)
    assert floor is not None
    return cost * blocked * counts.ham + passed * counts.spam, counts.spam / floor


def measures(counts: Confusion, cost: float) -> dict[str, Any]:
    """For mail of both classes. With no errors, TCR and its upper end are None."""
    caught = counts.spam - counts.passed_spam
    blocked = caught + counts.blocked_ham
    least, most = loss_interval(counts, cost)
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


def _estimate(name: str, value: float | None, low: float | None, high: float | None) -> dict[str, Any]:
    return {name: value, f"{name}_low": low, f"{name}_high": high}
