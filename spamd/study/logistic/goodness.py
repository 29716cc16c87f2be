"""How well a model's log odds fit the data, and how well they hold for a message that was left out."""

from math import exp
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit
from scipy.stats import chi2

from spamd.study.logistic.dataset import Dataset, Floats
from spamd.study.logistic.fitting import Fit, NoEstimateError, fit_terms

GROUPS = 10
# One Newton step is off by about the square of its length, so only long steps are worth a new fit.
LONGEST_TRUSTED_STEP = 0.1
MOST_REFITS = 100


class HosmerLemeshow(NamedTuple):
    statistic: float
    freedom: int
    p: float | None


def log_likelihood(data: Dataset, log_odds: Floats) -> float:
    return float(data.counts @ log_expit(np.where(data.is_spam, log_odds, -log_odds)))


def r_squared(data: Dataset, log_odds: Floats) -> tuple[float, float]:
    """Cox and Snell's, then Nagelkerke's."""
    base_rate = np.full(len(log_odds), np.log(data.spam / (data.messages - data.spam)))
    empty = log_likelihood(data, base_rate)
    cox_snell = 1 - exp(2 * (empty - log_likelihood(data, log_odds)) / data.messages)
    return cox_snell, cox_snell / (1 - exp(2 * empty / data.messages))


def hosmer_lemeshow(data: Dataset, log_odds: Floats, *, fitted_here: bool) -> HosmerLemeshow:
    """Over deciles of risk. Equal scores stay in one group, so there may be fewer than ten."""
    cuts = np.quantile(log_odds, np.arange(1, GROUPS) / GROUPS, weights=data.counts, method="inverted_cdf")
    _, groups = np.unique(np.searchsorted(cuts, log_odds), return_inverse=True)
    statistic = 0.0
    for in_class, chance in ((data.is_spam, expit(log_odds)), (~data.is_spam, expit(-log_odds))):
        observed, expected = (np.bincount(groups, data.counts * share) for share in (in_class, chance))
        statistic += float(((observed - expected) ** 2 / expected.clip(min=1e-100)).sum())
    freedom = max(int(groups.max()) + 1 - (2 if fitted_here else 0), 0)
    return HosmerLemeshow(statistic, freedom, float(chi2.sf(statistic, freedom)) if freedom else None)


def leave_one_out(data: Dataset, fit: Fit) -> Floats:
    """For each row, the log odds that the model gives to one such message when fitted without it.

    The rows that weigh most on the fit are refitted; the rest take one Newton step from it (Pregibon).
    """
    design, probabilities = data.design(fit.terms), expit(fit.log_odds)
    variance = ((design @ fit.covariance) * design).sum(axis=1)
    leverage = probabilities * (1 - probabilities) * variance
    steps = (probabilities - data.is_spam) * variance / (1 - leverage).clip(min=1e-9)
    log_odds: Floats = fit.log_odds + steps
    for row in np.argsort(-np.abs(steps))[:MOST_REFITS]:
        if abs(steps[row]) < LONGEST_TRUSTED_STEP:
            break
        counts = data.counts.copy()
        counts[row] -= 1
        try:
            log_odds[row] = fit_terms(data._replace(counts=counts), fit.terms).log_odds[row]
        except NoEstimateError:
            # This message alone stood in the way of separation: without it, the model is sure and wrong.
            log_odds[row] = np.copysign(np.inf, steps[row])
    return log_odds
