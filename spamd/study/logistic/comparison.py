"""Every measure of each model, and of the published one with its coefficients as printed."""

from math import exp
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from spamd.policy.ranking import auc
from spamd.study.logistic import published
from spamd.study.logistic.crosstabs import WALD_95
from spamd.study.logistic.dataset import Dataset, Floats, term_name
from spamd.study.logistic.experiment import LogisticExperiment
from spamd.study.logistic.fitting import (
    ChiSquared,
    Fit,
    NoEstimateError,
    chi_squared,
    fit_terms,
    likelihood_ratio,
)

AS_PUBLISHED = "published, as printed"
# A predictor in tiny units can have an odds ratio too large for a float.
LARGEST_EXPONENT = 700

GROUPS = 10
# One Newton step is off by about the square of its length, so only long steps are worth a new fit.
LONGEST_TRUSTED_STEP = 0.1
MOST_REFITS = 100


class ComparedModel(NamedTuple):
    """A model's measures, and its log odds for each message."""

    row: dict[str, Any]
    fitted: Floats
    left_out: Floats


def score_models(experiment: LogisticExperiment) -> list[ComparedModel]:
    data = experiment.data
    fits = {selection.fit.terms: selection.fit for selection in experiment.models.values()}
    left_out = {terms: leave_one_out(data, fit) for terms, fit in fits.items()}
    scored = []
    for name, (fit, _) in experiment.models.items():
        statistic, freedom, p = likelihood_ratio(fit, experiment.empty)
        row = {
            "model": name,
            "terms": [term_name(term) for term in fit.terms],
            "aic": fit.aic,
            "likelihood_ratio": statistic,
            "likelihood_ratio_df": freedom,
            "likelihood_ratio_p": p,
        }
        scored.append(_score(data, row, fit.log_odds, left_out[fit.terms]))
    if terms := published.available_terms(data):
        row = dict.fromkeys(row) | {"model": AS_PUBLISHED, "terms": [term_name(term) for term in terms]}
        # It never saw these messages, so each is left out already.
        scored.append(_score(data, row, published.log_odds(data), published.log_odds(data)))
    return scored


def _score(data: Dataset, row: dict[str, Any], fitted: Floats, left_out: Floats) -> ComparedModel:
    cox_snell, nagelkerke = r_squared(data, fitted)
    statistic, freedom, p = hosmer_lemeshow(data, fitted, fitted_here=row["model"] != AS_PUBLISHED)
    each_fitted, each_left_out = np.repeat(fitted, data.counts), np.repeat(left_out, data.counts)
    measures = {
        "log_likelihood": log_likelihood(data, fitted),
        "cox_snell_r2": cox_snell,
        "nagelkerke_r2": nagelkerke,
        "hosmer_lemeshow": statistic,
        "hosmer_lemeshow_df": freedom,
        "hosmer_lemeshow_p": p,
        "auc": auc(each_fitted, data.labels),
        "leave_one_out_auc": auc(each_left_out, data.labels),
    }
    return ComparedModel(row | measures, each_fitted, each_left_out)


def coefficient_rows(model: str, fit: Fit) -> list[dict[str, Any]]:
    names = ["intercept", *map(term_name, fit.terms)]
    estimates = np.column_stack([fit.coefficients, fit.errors, fit.wald_p]).tolist()
    return [
        {
            "model": model,
            "term": name,
            "coefficient": coefficient,
            "standard_error": error,
            "wald_p": p,
            "odds_ratio": _odds(coefficient),
            "odds_ratio_low": _odds(coefficient - WALD_95 * error),
            "odds_ratio_high": _odds(coefficient + WALD_95 * error),
        }
        for name, (coefficient, error, p) in zip(names, estimates, strict=True)
    ]


def _odds(log_odds: float) -> float | None:
    return exp(log_odds) if log_odds < LARGEST_EXPONENT else None


def log_likelihood(data: Dataset, log_odds: Floats) -> float:
    return float(data.counts @ log_expit(np.where(data.is_spam, log_odds, -log_odds)))


def r_squared(data: Dataset, log_odds: Floats) -> tuple[float, float]:
    """Return Cox and Snell's R², and Nagelkerke's."""
    base_rate = np.full(len(log_odds), np.log(data.spam / (data.messages - data.spam)))
    empty = log_likelihood(data, base_rate)
    cox_snell = 1 - exp(2 * (empty - log_likelihood(data, log_odds)) / data.messages)
    return cox_snell, cox_snell / (1 - exp(2 * empty / data.messages))


def hosmer_lemeshow(data: Dataset, log_odds: Floats, *, fitted_here: bool) -> ChiSquared:
    """Test the fit over deciles of risk. Equal scores stay in one group, so there may be fewer."""
    cuts = np.quantile(log_odds, np.arange(1, GROUPS) / GROUPS, weights=data.counts, method="inverted_cdf")
    _, groups = np.unique(np.searchsorted(cuts, log_odds), return_inverse=True)
    statistic = 0.0
    for in_class, chance in ((data.is_spam, expit(log_odds)), (~data.is_spam, expit(-log_odds))):
        observed, expected = (np.bincount(groups, data.counts * share) for share in (in_class, chance))
        statistic += float(((observed - expected) ** 2 / expected.clip(min=1e-100)).sum())
    freedom = max(int(groups.max()) + 1 - (2 if fitted_here else 0), 0)
    return chi_squared(statistic, freedom)


def leave_one_out(data: Dataset, fit: Fit) -> Floats:
    """Return, for each row, the log odds of one such message from the model fitted without it.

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
