"""Each way of selecting, on made-up data whose true model is known."""

import numpy as np
import pytest
from scipy.special import expit

from spamd.study.logistic.dataset import make_dataset, term_name
from spamd.study.logistic.experiment import run_experiment


def experiment_on(predictors, chance_of_spam, copies):
    """Each row stands for so many messages, with exactly the expected share of spam: there is no noise."""
    spam = np.round(chance_of_spam * copies).astype(int)
    counts = np.concatenate([spam, copies - spam])
    repeated = {name: np.repeat(np.tile(values, 2), counts) for name, values in predictors.items()}
    return run_experiment(make_dataset(repeated, np.repeat(np.repeat([True, False], len(spam)), counts)))


def terms(experiment, model):
    return [term_name(term) for term in experiment.models[model].fit.terms]


def steps(experiment, model):
    return [(step.action, term_name(step.term)) for step in experiment.models[model].steps]


def every_combination(count):
    return np.indices([2] * count).reshape(count, -1)


@pytest.mark.parametrize(
    "model", ["purposeful", "with interactions", "backward", "forward", "stepwise", "best subset"]
)
def test_every_method_finds_the_predictors_that_matter(model):
    a, b, noise = every_combination(3)
    experiment = experiment_on({"a": a, "b": b, "noise": noise}, expit(-1 + 2 * a + b), 100)
    assert terms(experiment, model) == ["a", "b"]


def test_an_interaction_is_found_and_measured():
    a, b, c = every_combination(3)
    experiment = experiment_on({"a": a, "b": b, "c": c}, expit(-2 + a + b + c + 1.5 * a * b), 1000)
    assert terms(experiment, "with interactions") == ["a", "b", "c", "a·b"]
    assert experiment.models["with interactions"].fit.coefficients == pytest.approx(
        [-2, 1, 1, 1, 1.5], abs=0.02
    )


def test_stepwise_drops_what_forward_keeps():
    a, b, noise = every_combination(3)
    experiment = experiment_on({"a": a, "b": b, "proxy": a + b + noise / 2}, expit(-1.5 + 1.5 * (a + b)), 200)
    assert terms(experiment, "forward") == ["a", "b", "proxy"]
    assert steps(experiment, "stepwise")[0] == ("added", "proxy")
    assert steps(experiment, "stepwise")[-1] == ("dropped", "proxy")
    assert terms(experiment, "stepwise") == ["a", "b"]


def test_purposeful_selection_keeps_a_confounder_that_backward_drops():
    a, b = every_combination(2)
    experiment = experiment_on({"a": a, "b": b}, expit(-1 + 1.2 * a + 0.7 * b), np.where(a == b, 110, 10))
    assert terms(experiment, "backward") == ["a"]
    assert terms(experiment, "purposeful") == ["a", "b"]
    assert steps(experiment, "purposeful") == [("kept as a confounder", "b")]


def test_purposeful_selection_retries_what_it_screened_out():
    a, hidden = every_combination(2)
    experiment = experiment_on(
        {"a": a, "hidden": hidden}, expit(-0.5 + 2 * a - hidden), np.where(a == hidden, 150, 50)
    )
    assert steps(experiment, "purposeful") == [("screened out", "hidden"), ("added", "hidden")]
