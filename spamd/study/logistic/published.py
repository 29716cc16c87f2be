"""The final model as Englesson published it, fitted to 353 private messages."""

import numpy as np

from spamd.study.logistic.dataset import Dataset, Floats, Term

INTERCEPT = -4.2914
COEFFICIENTS: dict[Term, float] = {
    ("winner",): 5.1466,
    ("multiple_sent",): 4.7618,
    ("prior_corr",): -5.5648,
    ("sender_spam",): 4.8708,
    ("dollar", "format"): 1.4485,
}
AUC = 0.9969
LEAVE_ONE_OUT_AUC = 0.9938
AIC = 57.476
JUNK_COST = 19
"""The author would junk a message at 95%, which is the threshold of this λ."""


def missing_signals(data: Dataset) -> list[str]:
    return [name for term in COEFFICIENTS for name in term if name not in data.predictors]


def available_terms(data: Dataset) -> list[Term]:
    return [term for term in COEFFICIENTS if set(term) <= set(data.predictors)]


def log_odds(data: Dataset) -> Floats:
    """Score each row by the published coefficients. A signal that the data lacks counts as no."""
    terms = available_terms(data)
    scores: Floats = data.design(terms) @ np.array([INTERCEPT, *(COEFFICIENTS[term] for term in terms)])
    return scores
