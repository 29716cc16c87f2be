"""The published 2×2 tables. Only they are public, so each signal is dealt out to the messages at random."""

import math

import numpy as np
import pytest

from spamd.study.logistic.crosstabs import crosstab
from spamd.study.logistic.dataset import make_dataset
from spamd.study.logistic.experiment import run_experiment

# real no, real yes, spam no, spam yes
TABLES = {
    "dollar": (143, 11, 72, 127),
    "winner": (147, 7, 58, 141),
    "password": (130, 24, 156, 43),
    "inherit": (154, 0, 198, 1),
    "attach": (101, 53, 197, 2),
    "multiple_sent": (113, 41, 25, 174),
    "cc": (112, 42, 199, 0),
    "prior_corr": (28, 126, 186, 13),
    "sender_spam": (130, 24, 21, 178),
    "format": (120, 34, 15, 184),
}
SPARSE = {"inherit": "has an empty cell", "cc": "has an empty cell", "attach": "nearly empty cell (2"}


@pytest.fixture(scope="module")
def experiment():
    shuffle = np.random.default_rng(1).permutation
    predictors = {
        name: [*shuffle(np.repeat([0, 1], cells[:2])), *shuffle(np.repeat([0, 1], cells[2:]))]
        for name, cells in TABLES.items()
    }
    return run_experiment(make_dataset(predictors, np.repeat([False, True], [154, 199])))


@pytest.mark.parametrize("name", TABLES)
def test_tables_are_counted_as_published(experiment, name):
    assert crosstab(experiment.data, (name,)) == TABLES[name]


@pytest.mark.parametrize("name", sorted(set(TABLES) - set(SPARSE)))
def test_a_fit_of_one_signal_gives_its_tables_odds_ratio_and_error(experiment, name):
    ham_no, ham_yes, spam_no, spam_yes = TABLES[name]
    fit = experiment.alone[name,]
    assert math.exp(fit.coefficients[1]) == pytest.approx(spam_yes * ham_no / (spam_no * ham_yes))
    assert fit.errors[1] == pytest.approx(math.sqrt(sum(1 / cell for cell in TABLES[name])), rel=1e-4)


def test_odds_ratio_has_a_wald_interval_unless_a_cell_is_empty(experiment):
    assert crosstab(experiment.data, ("winner",)).odds_ratio() == pytest.approx(
        (51.05, 22.54, 115.6), rel=1e-3
    )
    assert crosstab(experiment.data, ("cc",)).odds_ratio() == (None, None, None)


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_signals_are_reported_and_in_no_model(experiment, name):
    assert SPARSE[name] in experiment.refusals[name,]
    assert not any(name in term for fit, _ in experiment.models.values() for term in fit.terms)


def test_no_model_has_a_runaway_coefficient(experiment):
    assert max(fit.errors.max() for fit, _ in experiment.models.values()) < 10
