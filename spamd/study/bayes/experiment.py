"""The whole method: the sweep over attribute counts, the learning curve and the baselines."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spamd.evaluation.measures import Labels, Scores, measures
from spamd.evaluation.plan import Round, cross_validation, thinned
from spamd.evaluation.report import Row
from spamd.evaluation.scoring import score_rounds, tracked
from spamd.policy.costs import COSTS
from spamd.study.bayes.corpus import BARE, Corpus
from spamd.study.bayes.filters import ATTRIBUTE_COUNTS, picked_rules_block, sweep

ENSEMBLE, PICKED_RULES, FIXED_PHRASES = "our ensemble", "picked keywords", "fixed phrases"
TRAINING_SHARES = tuple(tenths / 10 for tenths in range(1, 11))

Classifier = Callable[[csr_array, Labels, csr_array], NDArray[Any]]


class BayesExperiment(NamedTuple):
    """Each row has the name of a filter, a λ and its measures, with the errors of all folds added up."""

    sweep: Sequence[Row]
    best: Sequence[Row]
    """The best of the sweep for each variant and λ."""
    others: Sequence[Row]
    learning_curve: Sequence[Row]


def loss(row: Row) -> float:
    return float(row["lambda"] * row["blocked_ham"] + row["passed_spam"])


def best_for_each_cost(rows: Sequence[Row]) -> list[Row]:
    return [min((row for row in rows if row["lambda"] == cost), key=loss) for cost in COSTS]


def run_experiment(corpus: Corpus, on_progress: Callable[[float], None]) -> BayesExperiment:
    is_spam = corpus.is_spam
    rounds = cross_validation(corpus.examples, corpus.folds)

    def row(name: str, log_odds: Scores, cost: float, **more: float | None) -> Row:
        return {"filter": name, "attributes": None, **more, **measures(log_odds, is_spam, cost)}

    @cache
    def bayes_scores(variant: str, share: float) -> dict[int, Scores]:
        smaller = [thinned(turn, is_spam, share) for turn in rounds]
        scores = _out_of_fold(sweep, corpus.variants[variant], is_spam, smaller)
        return dict(zip(ATTRIBUTE_COUNTS, scores.T, strict=True))

    def bayes_row(variant: str, cost: float, attributes: int, share: float = 1.0) -> Row:
        return row(
            variant, bayes_scores(variant, share)[attributes], cost, attributes=attributes, share=share
        )

    sweeps = [
        [bayes_row(variant, cost, attributes) for attributes in ATTRIBUTE_COUNTS]
        for cost in COSTS
        for variant in corpus.variants
    ]
    best = [min(rows, key=loss) for rows in sweeps]
    blocked = {
        PICKED_RULES: _out_of_fold(picked_rules_block, corpus.variants[BARE], is_spam, rounds),
        FIXED_PHRASES: corpus.has_spam_phrase,
    }
    # A rule is certain, so it blocks the same mail at every λ.
    others = {name: np.where(hits, np.inf, -np.inf) for name, hits in blocked.items() if hits is not None}
    others[ENSEMBLE] = score_rounds(corpus.examples, tracked(rounds, on_progress), time.time()).log_odds
    return BayesExperiment(
        [found for rows in sweeps for found in rows],
        best,
        [row(name, log_odds, cost) for cost in COSTS for name, log_odds in others.items()],
        [
            bayes_row(winner["filter"], winner["lambda"], winner["attributes"], share)
            for winner in best_for_each_cost(best)
            for share in TRAINING_SHARES
        ],
    )


def _out_of_fold(
    classify: Classifier, words: csr_array, is_spam: Labels, rounds: Sequence[Round]
) -> NDArray[Any]:
    """Return the results of all rounds, in the order of the messages."""
    results = np.concatenate([classify(words[train], is_spam[train], words[test]) for train, test in rounds])
    return results[np.concatenate([turn.test for turn in rounds]).argsort()]
