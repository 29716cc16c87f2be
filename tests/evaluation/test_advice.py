import numpy as np
import pytest

from spamd.config.policy import Costs, Profiles
from spamd.evaluation.advice import advice, judge_profiles, recommended

# Scores that pass no threshold, and those of λ = 1, 9 and 999.
CLEAN, DOUBTFUL, LIKELY, SURE = -5, 1, 4, 10


def judged(ham, spam, tagged_cost=9, **profiles):
    scores = np.repeat([*ham, *spam], [*ham.values(), *spam.values()])
    is_spam = np.repeat([False, True], [sum(ham.values()), sum(spam.values())])
    return judge_profiles(Profiles(**profiles), scores, is_spam, tagged_cost)


def test_each_profile_is_charged_for_its_own_errors():
    found = judged(
        {CLEAN: 90, DOUBTFUL: 4, LIKELY: 2, SURE: 1}, {CLEAN: 5, DOUBTFUL: 10, LIKELY: 20, SURE: 40}
    )
    assert [outcome[:6] for outcome in found] == [
        ("cautious", 35, 0, 1, 0, 35 + 9),
        ("average", 15, 40, 2, 1, 15 + 2 * 9 + 999),
        ("aggressive", 5, 60, 4, 3, 5 + 4 * 9 + 3 * 999),
    ]


@pytest.mark.parametrize(
    ("ham", "spam", "profile", "reason"),
    [
        ({CLEAN: 5000}, {DOUBTFUL: 50, SURE: 500}, "aggressive", "aggressive 0;"),
        ({CLEAN: 500}, {DOUBTFUL: 50, LIKELY: 5}, "average", "it takes 3,000 tested real messages"),
        ({CLEAN: 5000, LIKELY: 1}, {DOUBTFUL: 5, LIKELY: 50, SURE: 500}, "average", "aggressive 999;"),
        ({CLEAN: 5000, SURE: 1}, {LIKELY: 50, SURE: 500}, "cautious", "harshest_action set to tag"),
        ({CLEAN: 5000}, {SURE: 500}, "cautious", "cautious 0,"),
        ({CLEAN: 50, SURE: 50}, {CLEAN: 50}, "cautious", "no better than having no filter"),
    ],
)
def test_the_recommendation_and_its_reason(ham, spam, profile, reason):
    found = judged(ham, spam)
    assert recommended(found).profile == profile
    assert reason in " ".join(advice(found, sum(spam.values()), 9))


def test_the_cost_of_a_wrong_tag_decides_between_profiles():
    ham, spam = {CLEAN: 500, LIKELY: 2}, {LIKELY: 50, SURE: 100}
    assert recommended(judged(ham, spam, 9)).profile == "average"
    assert recommended(judged(ham, spam, 50)).profile == "cautious"


def test_the_configs_own_thresholds_are_used():
    idle = Costs(tag="never", quarantine="never", reject="never")
    assert judged({CLEAN: 5}, {SURE: 7}, cautious=idle)[0].passed_spam == 7
