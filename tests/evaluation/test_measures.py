import numpy as np
import pytest

from spamd.evaluation.measures import histogram, measures, reliability, roc, share_interval


def measured(cost, ham, spam, blocked_ham, passed_spam):
    counts = [ham - blocked_ham, blocked_ham, passed_spam, spam - passed_spam]
    return measures(np.repeat([-20, 20, -20, 20], counts), np.repeat([False, True], [ham, spam]), cost)


def test_measures_match_the_formulas():
    row = measured(9, ham=1000, spam=500, blocked_ham=2, passed_spam=32)
    assert row["tcr"] == 10
    assert row["recall"] == pytest.approx(468 / 500)
    assert row["precision"] == pytest.approx(468 / 470)
    assert row["weighted_accuracy"] == pytest.approx(1 - 50 / 9500)
    for name in ("tcr", "recall", "precision", "weighted_accuracy"):
        assert row[f"{name}_low"] < row[name] < row[f"{name}_high"]


def test_with_no_errors_there_is_a_bound_and_no_made_up_figure():
    row = measured(999, ham=100, spam=100, blocked_ham=0, passed_spam=0)
    assert (row["tcr"], row["tcr_high"]) == (None, None)
    assert row["tcr_low"] < 0.1


def test_with_nothing_blocked_there_is_no_precision():
    row = measured(1, ham=100, spam=100, blocked_ham=0, passed_spam=100)
    assert (row["precision"], row["precision_low"], row["tcr"]) == (None, None, 1)


def test_share_interval_is_clopper_and_pearsons():
    assert share_interval(0, 10) == pytest.approx((0, 1 - 0.025**0.1))
    assert share_interval(5, 10) == pytest.approx((0.1871, 0.8129), abs=1e-4)


@pytest.mark.parametrize("cost", [1, 9, 999])
def test_the_tcr_interval_covers_the_true_ratio(cost):
    random, true_tcr = np.random.default_rng(0), 500 / (cost * 1000 * 0.002 + 500 * 0.05)
    draws = zip(random.binomial(1000, 0.002, 500), random.binomial(500, 0.05, 500), strict=True)
    rows = [measured(cost, 1000, 500, blocked, passed) for blocked, passed in draws]
    assert np.mean([row["tcr_low"] <= true_tcr <= row["tcr_high"] for row in rows]) >= 0.95


def test_roc_moves_diagonally_through_a_tie():
    points = roc(np.array([3.0, 2, 2, 1]), np.array([True, True, False, False]))
    assert [tuple(point.values()) for point in points] == [(0, 0.5), (0.5, 1), (1, 1)]


def test_reliability_sets_the_prediction_beside_what_was_found():
    scores, is_spam = np.log([4, 4, 4, 4, 1e-6]), np.array([True, True, True, False, False])
    found = [
        (row["from"], row["messages"], row["predicted"], row["observed"])
        for row in reliability(scores, is_spam)
    ]
    assert found == [(0, 1, pytest.approx(1e-6), 0), (0.7, 4, pytest.approx(0.8), 0.75)]


def test_the_histogram_loses_no_message():
    bars = histogram(np.array([-500, -0.2, 0.3, 7]), np.array([False, False, False, True]))
    assert [tuple(bar.values()) for bar in bars] == [("ham", -20, 1), ("ham", 0, 2), ("spam", 7, 1)]
