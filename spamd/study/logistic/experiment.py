"""The whole method: leave out what cannot be fitted, then build a model in each of the published ways.

A term enters a model by the score test, and leaves by Wald's.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from scipy.stats import chi2

from spamd.study.logistic import published
from spamd.study.logistic.crosstabs import sparseness
from spamd.study.logistic.dataset import Dataset, Term
from spamd.study.logistic.fitting import Fit, Fitter, likelihood_ratio, score_statistic
from spamd.study.logistic.subsets import best_subsets

FULL = "all predictors"
PURPOSEFUL = "purposeful"
INTERACTIONS = "with interactions"

LEVEL = 0.10
SCREENING_LEVEL = 0.25
# Stricter, because there are so many pairs to try.
INTERACTION_LEVEL = 0.01
CONFOUNDING_CHANGE = 0.20


class Step(NamedTuple):
    action: str
    term: Term
    test: str
    p: float | None


class ChosenModel(NamedTuple):
    fit: Fit
    steps: tuple[Step, ...] = ()

    def then(self, step: Step, fit: Fit) -> "ChosenModel":
        return ChosenModel(fit, (*self.steps, step))


class LogisticExperiment(NamedTuple):
    data: Dataset
    empty: Fit
    alone: Mapping[Term, Fit]
    """Each predictor that can be fitted, by itself."""
    models: Mapping[str, ChosenModel]
    subsets: Sequence[tuple[float, Fit]]
    """The best of each size, with its score statistic."""
    refusals: Mapping[Term, str]


def run_experiment(data: Dataset) -> LogisticExperiment:
    fitter = Fitter(data)
    empty = fitter.fit(())
    alone: dict[Term, Fit] = {}
    for term in ((name,) for name in data.predictors):
        if cause := sparseness(data, term):
            fitter.refusals[term] = cause
        elif fit := fitter.adding(empty, term):
            alone[term] = fit
    candidates = list(alone)
    full = fitter.together(candidates)
    main_effects = _purposeful(fitter, candidates)
    subsets = [(subset.score, fitter.fit(subset.terms)) for subset in best_subsets(data, full.terms)]
    usable_published = [term for term in published.available_terms(data) if not sparseness(data, term)]
    models = {
        FULL: ChosenModel(full),
        PURPOSEFUL: main_effects,
        INTERACTIONS: _with_interactions(fitter, main_effects.fit, candidates),
        "backward": _prune(fitter, ChosenModel(full), candidates, LEVEL),
        "forward": _forward(fitter, ChosenModel(empty), candidates),
        "stepwise": _stepwise(fitter, ChosenModel(empty), candidates, LEVEL),
        "best subset": ChosenModel(min([empty, *(fit for _, fit in subsets)], key=lambda fit: fit.aic)),
        "published, refitted": ChosenModel(fitter.together(usable_published)),
    }
    return LogisticExperiment(data, empty, alone, models, subsets, fitter.refusals)


def _purposeful(fitter: Fitter, candidates: Sequence[Term]) -> ChosenModel:
    """Choose the main effects as Hosmer and Lemeshow do: screen, fit, drop all but confounders, retry."""
    empty = fitter.fit(())
    alone = {term: likelihood_ratio(fitter.fit([term]), empty).p or 0.0 for term in candidates}
    screened_out = [term for term, p in alone.items() if p >= SCREENING_LEVEL]
    chosen = ChosenModel(
        fitter.together(term for term in candidates if term not in screened_out),
        tuple(Step("screened out", term, "likelihood ratio", alone[term]) for term in screened_out),
    )
    undecided = set(chosen.fit.terms)
    while step := _weakest(chosen.fit, undecided, LEVEL):
        undecided.remove(step.term)
        smaller = fitter.without(chosen.fit, step.term)
        if _moves_a_coefficient(chosen.fit, smaller):
            chosen = chosen.then(step._replace(action="kept as a confounder"), chosen.fit)
        else:
            chosen = chosen.then(step, smaller)
    return _forward(fitter, chosen, screened_out)


def _forward(fitter: Fitter, chosen: ChosenModel, candidates: Sequence[Term]) -> ChosenModel:
    while larger := _enter(fitter, chosen, candidates, LEVEL):
        chosen = larger
    return chosen


def _with_interactions(fitter: Fitter, main_effects: Fit, candidates: Sequence[Term]) -> ChosenModel:
    """Add products of any two predictors, as the published model has one without its main effects."""
    pairs = [first + second for first, second in combinations(candidates, 2)]
    fitter.refusals.update({pair: cause for pair in pairs if (cause := sparseness(fitter.data, pair))})
    usable = [pair for pair in pairs if pair not in fitter.refusals]
    return _stepwise(fitter, ChosenModel(main_effects), usable, INTERACTION_LEVEL)


def _stepwise(fitter: Fitter, chosen: ChosenModel, candidates: Sequence[Term], level: float) -> ChosenModel:
    """Add one and drop the weak, until nothing enters or a model comes round again."""
    seen = set()
    while chosen.fit.terms not in seen:
        seen.add(chosen.fit.terms)
        if larger := _enter(fitter, chosen, candidates, level):
            chosen = _prune(fitter, larger, candidates, level)
    return chosen


def _enter(
    fitter: Fitter, chosen: ChosenModel, candidates: Sequence[Term], level: float
) -> ChosenModel | None:
    outside = [term for term in candidates if term not in chosen.fit.terms]
    statistics = {term: score_statistic(fitter.data, chosen.fit, term) for term in outside}
    for term in sorted(outside, key=statistics.__getitem__, reverse=True):
        p = float(chi2.sf(statistics[term], 1))
        if p >= level:
            break
        if larger := fitter.adding(chosen.fit, term):
            return chosen.then(Step("added", term, "score", p), larger)
    return None


def _prune(fitter: Fitter, chosen: ChosenModel, droppable: Sequence[Term], level: float) -> ChosenModel:
    while step := _weakest(chosen.fit, droppable, level):
        chosen = chosen.then(step, fitter.without(chosen.fit, step.term))
    return chosen


def _weakest(fit: Fit, droppable: Iterable[Term], level: float) -> Step | None:
    wald = fit.by_term(fit.wald_p)
    p, term = max(((wald[term], term) for term in droppable if term in wald), default=(0.0, ()))
    return Step("dropped", term, "Wald", p) if p > level else None


def _moves_a_coefficient(larger: Fit, smaller: Fit) -> bool:
    before = larger.by_term(larger.coefficients)
    return any(
        abs(after - before[term]) > CONFOUNDING_CHANGE * abs(before[term])
        for term, after in smaller.by_term(smaller.coefficients).items()
    )
