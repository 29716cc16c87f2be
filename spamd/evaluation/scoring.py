"""Trains the filter for each round, as spamd-train would, and scores the mail that it held back."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from spamd.evaluation.measures import Labels, Scores, measures
from spamd.evaluation.plan import Indices, Round
from spamd.evaluation.report import Row
from spamd.odds import LIKELY
from spamd.policy.rules import demands_tag, raised_to
from spamd.training.fit import fit
from spamd.training.fit.examples import Example

ENSEMBLE = "ensemble"


class Tested(NamedTuple):
    """Log odds for each tested message, in the order of the examples."""

    indices: Indices
    is_spam: Labels
    log_odds: Scores
    unguarded: Scores
    bayes: Scores
    logistic: Scores
    out_of_fold: Mapping[int, float]
    """By example, tested or not: its unguarded log odds from the latest model that had not seen it."""

    def at_cost(self, cost: float, part: slice = slice(None)) -> Row:
        return measures(self.log_odds[part], self.is_spam[part], cost)

    def by_model(self) -> dict[str, Scores]:
        return {ENSEMBLE: self.log_odds, "Bayes": self.bayes, "logistic": self.logistic}


def tracked(rounds: Sequence[Round], on_progress: Callable[[float], None]) -> Iterator[Round]:
    """Yield the rounds, and report before each what share of the work is done."""
    done, whole = 0, sum(len(turn.train) for turn in rounds)
    for turn in rounds:
        on_progress(done / whole)
        yield turn
        done += len(turn.train)


def score_rounds(examples: Sequence[Example], rounds: Iterable[Round], now: float) -> Tested:
    scores: dict[int, tuple[float, ...]] = {}
    out_of_fold: dict[int, float] = {}
    for turn in rounds:
        model, held_out = fit([examples[index] for index in turn.train], now)
        trained = zip(turn.train.tolist(), held_out, strict=True)
        known = {index: score for index, score in trained if examples[index].trusted}
        labels = np.array([examples[index].is_spam for index in known])
        bayes = calibrator(np.array([score.view.bayes for score in known.values()]), labels)
        logistic = calibrator(np.array([score.view.logistic for score in known.values()]), labels)
        out_of_fold |= {index: score.unguarded for index, score in known.items()}
        for index in turn.test.tolist():
            example = examples[index]
            score = model.score(example.features, example.history, example.evidence)
            # The engine does the same under the default profile.
            must_tag = demands_tag(score.signals, is_contact=False)
            log_odds = raised_to(LIKELY, score.log_odds) if must_tag else score.log_odds
            scores[index] = log_odds, score.unguarded, bayes(score.view.bayes), logistic(score.view.logistic)
            out_of_fold[index] = score.unguarded
    order = sorted(scores)
    log_odds, unguarded, by_bayes, by_logistic = np.array([scores[index] for index in order]).T
    is_spam = np.array([examples[index].is_spam for index in order])
    return Tested(np.array(order), is_spam, log_odds, unguarded, by_bayes, by_logistic, out_of_fold)


def calibrator(scores: Scores, is_spam: Labels) -> Callable[[float], float]:
    """Fit Platt's scaling: a member's own score is no probability, so thresholds would be unfair to it."""
    spam, ham = is_spam.sum(), (~is_spam).sum()
    targets = np.where(is_spam, (spam + 1) / (spam + 2), 1 / (ham + 2))
    design = np.column_stack([np.ones(len(scores)), scores])

    def loss(line: Scores) -> tuple[float, Scores]:
        log_odds = design @ line
        fit_to_targets = targets @ log_expit(log_odds) + (1 - targets) @ log_expit(-log_odds)
        return -fit_to_targets, (expit(log_odds) - targets) @ design

    intercept, slope = minimize(loss, np.zeros(2), jac=True).x
    return lambda score: float(intercept + slope * score)
