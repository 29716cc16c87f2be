from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit
from statsmodels.discrete.discrete_model import Logit

from spamd.study.logistic import published
from spamd.study.logistic.comparison import hosmer_lemeshow, leave_one_out, r_squared
from spamd.study.logistic.dataset import make_dataset
from spamd.study.logistic.fitting import Fitter, NoEstimateError, fit_terms, likelihood_ratio, score_statistic
from spamd.study.logistic.subsets import best_subsets

TERMS = [("a",), ("b",), ("size",)]


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    design = np.column_stack([np.ones(200), random.random((200, 2)) < 0.4, random.poisson(3, 200)])
    return design, random.random(200) < expit(design @ [-2, 2, -1, 0.5])


@pytest.fixture(scope="module")
def data(rows):
    design, is_spam = rows
    return make_dataset(dict(zip(("a", "b", "size"), design.T[1:], strict=True)), is_spam)


def test_grouped_rows_give_the_fit_of_the_plain_rows(rows, data):
    design, is_spam = rows
    plain, fit = Logit(is_spam, design).fit(disp=False), fit_terms(data, TERMS)
    assert len(data.counts) < 100
    assert fit.coefficients == pytest.approx(plain.params)
    assert fit.wald_p == pytest.approx(plain.pvalues, rel=1e-2)
    assert fit.aic == pytest.approx(plain.aic)
    assert likelihood_ratio(fit, fit_terms(data, [])) == pytest.approx((plain.llr, 3, plain.llr_pvalue))
    cox_snell = 1 - np.exp(-plain.llr / 200)
    assert r_squared(data, fit.log_odds) == pytest.approx(
        (cox_snell, cox_snell / (1 - np.exp(plain.llnull / 100)))
    )


def test_score_statistic_agrees_with_statsmodels(rows, data):
    design, is_spam = rows
    expected = Logit(is_spam.astype(float), design[:, :3]).fit(disp=False).score_test(design[:, 3:])[0]
    assert score_statistic(data, fit_terms(data, TERMS[:2]), ("size",)) == pytest.approx(
        expected.item(), rel=1e-4
    )


def test_leave_one_out_agrees_with_refitting_for_every_row(data):
    design, expected = data.design(TERMS), []
    for row in range(len(data.counts)):
        others = np.delete(np.repeat(np.arange(len(data.counts)), data.counts), data.counts[:row].sum())
        expected.append(Logit(data.is_spam[others], design[others]).fit(disp=False).params @ design[row])
    fit = fit_terms(data, TERMS)
    assert leave_one_out(data, fit) == pytest.approx(expected, abs=0.005)
    assert np.abs(fit.log_odds - expected).max() > 0.1


def test_a_message_that_alone_prevents_separation_is_misjudged_when_left_out():
    data = make_dataset({"size": [*range(20), 3.5]}, [*[False] * 10, *[True] * 11])
    left_out = leave_one_out(data, fit_terms(data, [("size",)]))
    assert left_out[data.predictors["size"] == 3.5] == -np.inf


def test_hosmer_lemeshow_keeps_ties_together():
    spam_counts = (2, 12, 16)
    is_spam = [message < spam for spam in spam_counts for message in range(20)]
    data = make_dataset({"risk": np.repeat([0.2, 0.5, 0.8], 20)}, is_spam)
    risk = data.predictors["risk"]
    test = hosmer_lemeshow(data, np.log(risk / (1 - risk)), fitted_here=True)
    assert test[:2] == pytest.approx((2**2 / (20 * 0.2 * 0.8) + 2**2 / (20 * 0.5 * 0.5), 1))


def test_hosmer_lemeshow_has_ten_groups():
    data = make_dataset({"size": np.arange(100)}, np.arange(100) % 3 == 0)
    assert hosmer_lemeshow(data, data.predictors["size"] / 100, fitted_here=True).df == 8


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (lambda first, is_spam: first * 2 + 1, "collinearity"),
        (lambda first, is_spam: np.arange(60) + 100 * is_spam, "separation"),
        (lambda first, is_spam: first + is_spam, "separation"),
        (lambda first, is_spam: is_spam & (np.arange(60) < 12), "separation"),
    ],
    ids=["a copy", "alone", "only beside the first", "in part"],
)
def test_a_model_with_no_finite_estimate_is_refused(second, cause):
    first, is_spam = np.arange(60) % 5, np.arange(60) % 2 == 0
    data = make_dataset({"a": first, "b": second(first, is_spam)}, is_spam)
    with pytest.raises(NoEstimateError, match=cause):
        fit_terms(data, [("a",), ("b",)])
    fitter = Fitter(data)
    assert len(fitter.together([("a",), ("b",)]).terms) == 1
    assert any(cause in refusal for refusal in fitter.refusals.values())


def test_best_subsets_agree_with_trying_every_one():
    random = np.random.default_rng(2)
    values = random.normal(size=(300, 8)) @ random.normal(size=(8, 8))
    is_spam = random.random(300) < expit(values @ random.normal(size=8) / 3)
    data = make_dataset({f"x{place}": column for place, column in enumerate(values.T)}, is_spam)

    def score(places):
        centred, residuals = (values - values.mean(axis=0))[:, places], is_spam - is_spam.mean()
        gradient = centred.T @ residuals
        return gradient @ np.linalg.solve(is_spam.var() * centred.T @ centred, gradient)

    found = best_subsets(data, [(name,) for name in data.predictors])
    for size, subset in zip(range(1, 9), found, strict=True):
        best = max(combinations(range(8), size), key=score)
        assert subset.terms == tuple((f"x{place}",) for place in best)
        assert subset.score == pytest.approx(score(best))


@pytest.mark.parametrize(
    ("signals", "expected"),
    [
        ({"dollar": 3}, -4.2914),
        ({"dollar": 3, "format": 1}, -4.2914 + 1.4485),
        ({"winner": 2, "multiple_sent": 1, "prior_corr": 1, "sender_spam": 1}, 4.923),
    ],
)
def test_the_published_model_is_scored_as_printed(signals, expected):
    data = make_dataset({name: [value] * 20 for name, value in signals.items()}, [False, True] * 10)
    assert published.log_odds(data) == pytest.approx([expected] * 2)
