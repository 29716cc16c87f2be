"""Maximum-likelihood fits, by statsmodels. A model that has no finite estimate is refused, with the cause."""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit
from scipy.stats import chi2
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from spamd.study.logistic.dataset import Dataset, Floats, Term

# Under separation, the standard errors of columns scaled to 1 run into the thousands.
SUSPECT_ERROR = 30
SEPARATION = (
    "it splits spam from real mail perfectly, at least in part, so no finite estimate exists (separation)"
)


class NoEstimateError(Exception):
    pass


class ChiSquared(NamedTuple):
    statistic: float
    df: int
    p: float | None


class Fit(NamedTuple):
    terms: tuple[Term, ...]
    coefficients: Floats
    """The intercept, then one for each term."""
    covariance: Floats
    log_likelihood: float
    log_odds: Floats
    """For each row of the data."""

    @property
    def errors(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @property
    def wald_p(self) -> Floats:
        p_values: Floats = chi2.sf((self.coefficients / self.errors) ** 2, 1)
        return p_values

    @property
    def aic(self) -> float:
        return 2 * len(self.coefficients) - 2 * self.log_likelihood

    def by_term(self, values: Floats) -> dict[Term, float]:
        return dict(zip(self.terms, values[1:].tolist(), strict=True))


def fit_terms(data: Dataset, terms: Sequence[Term]) -> Fit:
    present = data.counts > 0
    design = data.design(terms)
    # Columns of one size keep the solver's tolerances meaningful.
    scale = np.abs(design).max(axis=0).clip(min=np.finfo(float).tiny)
    scaled, is_spam = (design / scale)[present], data.is_spam[present]
    if np.linalg.matrix_rank(scaled) < scaled.shape[1]:
        raise NoEstimateError("it repeats what other predictors say (collinearity)")
    with warnings.catch_warnings(action="ignore"):  # Its warnings are hints at what is tested for below.
        result = GLM(is_spam.astype(float), scaled, Binomial(), freq_weights=data.counts[present]).fit()
        covariance, log_likelihood = result.cov_params(), float(result.llf)
    doubtful = not result.converged or not (np.diag(covariance) < SUSPECT_ERROR**2).all()
    if doubtful and _separated(scaled * np.where(is_spam, 1, -1)[:, None]):
        raise NoEstimateError(SEPARATION)
    if not result.converged:
        raise NoEstimateError("the fit does not converge")
    coefficients = result.params / scale
    return Fit(
        tuple(terms), coefficients, covariance / np.outer(scale, scale), log_likelihood, design @ coefficients
    )


def _separated(signed_rows: Floats) -> bool:
    """Tell whether some coefficients put no message on the wrong side and some on the right (Konis)."""
    best = linprog(-signed_rows.sum(axis=0), -signed_rows, np.zeros(len(signed_rows)), bounds=(-1, 1))
    return bool(best.success and -best.fun > 1e-6)


def chi_squared(statistic: float, freedom: int) -> ChiSquared:
    return ChiSquared(statistic, freedom, float(chi2.sf(statistic, freedom)) if freedom else None)


def likelihood_ratio(larger: Fit, smaller: Fit) -> ChiSquared:
    statistic = max(2 * (larger.log_likelihood - smaller.log_likelihood), 0.0)
    return chi_squared(statistic, len(larger.terms) - len(smaller.terms))


def score_statistic(data: Dataset, fit: Fit, term: Term) -> float:
    """Return Rao's χ², with one degree of freedom, for adding a term. It takes no new fit."""
    probabilities, values = expit(fit.log_odds), data.values(term)
    weighted = data.counts * probabilities * (1 - probabilities) * values
    shared = weighted @ data.design(fit.terms)
    information = weighted @ values - shared @ fit.covariance @ shared
    score = (data.counts * (data.is_spam - probabilities)) @ values
    return float(score**2 / information) if information > 1e-7 * (weighted @ values) else 0.0


class Fitter:
    """Fits each set of terms once, and remembers which terms could not join a model, and why."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self.refusals: dict[Term, str] = {}
        self._fits: dict[tuple[Term, ...], Fit] = {}

    def fit(self, terms: Iterable[Term]) -> Fit:
        """Fit terms that are known to have an estimate, as any part of a fitted model has."""
        order = list(self.data.predictors)
        key = tuple(sorted(terms, key=lambda term: (len(term), [order.index(name) for name in term])))
        if key not in self._fits:
            self._fits[key] = fit_terms(self.data, key)
        return self._fits[key]

    def adding(self, fit: Fit, term: Term) -> Fit | None:
        try:
            return self.fit((*fit.terms, term))
        except NoEstimateError as refusal:
            self.refusals.setdefault(term, f"{'beside other terms, ' if fit.terms else ''}{refusal}")
            return None

    def without(self, fit: Fit, term: Term) -> Fit:
        return self.fit(other for other in fit.terms if other != term)

    def together(self, terms: Iterable[Term]) -> Fit:
        """Fit as many of the terms as have an estimate together. The strongest go in first."""
        fit = empty = self.fit(())
        for term in sorted(terms, key=lambda term: -score_statistic(self.data, empty, term)):
            fit = self.adding(fit, term) or fit
        return fit
