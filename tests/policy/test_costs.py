import math

import pytest
from scipy.stats import chi2

from spamd.policy.costs import Confusion, confusion
from spamd.policy.ranking import auc


def test_measures_by_hand():
    counts = Confusion(ham=200, spam=100, blocked_ham=2, passed_spam=7)
    assert counts.tcr(9) == 100 / 25
    assert counts.weighted_accuracy(9) == pytest.approx(1 - 25 / 1900)
    assert (counts.recall, counts.precision) == pytest.approx((0.93, 93 / 95))


def test_no_errors_give_a_bound_and_no_ratio():
    counts = Confusion(ham=2000, spam=1000, blocked_ham=0, passed_spam=0)
    exact_ceiling = chi2.ppf(0.975, 2) / 2
    assert counts.tcr(9) is None
    assert counts.tcr_floor(9) == pytest.approx(1000 / (10 * exact_ceiling), rel=0.01)
    assert Confusion(10, 0, 0, 0).tcr_floor(9) is None


def test_a_score_must_pass_the_threshold():
    assert confusion([math.log(9), 2.2, 2.2, -1], [True, True, False, False], 9) == (2, 2, 1, 1)


def test_auc_counts_a_tie_as_half():
    assert auc([1, 2, 2, 3], [False, False, True, True]) == 3.5 / 4
