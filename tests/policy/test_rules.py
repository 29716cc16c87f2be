import math

import pytest

from spamd.config import Config
from spamd.policy.rulebook import UserRules
from spamd.policy.rules import rule

CERTAIN = 20.0


@pytest.mark.parametrize(
    ("profile", "actions"),
    [
        ("cautious", "accept accept accept tag"),
        ("average", "accept accept tag quarantine"),
        ("aggressive", "accept tag quarantine reject"),
    ],
)
def test_profiles(profile, actions):
    scores = [math.log(chance / (1 - chance)) for chance in (0.5, 0.89, 0.998, 0.9991)]
    assert [rule(Config(), UserRules(profile), score).action for score in scores] == actions.split()
    assert rule(Config(), UserRules(profile), None, gtube=True).action == actions.split()[-1]


@pytest.mark.parametrize(
    ("terms", "score", "correction", "expected", "by_score"),
    [
        ({}, CERTAIN, None, "quarantine", True),
        ({}, None, None, "accept", True),
        ({}, -9.0, "spam", "tag CORRECTED_SPAM", True),
        ({}, CERTAIN, "spam", "quarantine CORRECTED_SPAM", True),
        ({}, CERTAIN, "ham", "accept CORRECTED_HAM", False),
        ({"listed": "allow"}, CERTAIN, None, "accept ALLOW_LIST", False),
        ({"listed": "allow"}, CERTAIN, "spam", "tag CORRECTED_SPAM", False),
        ({"listed": "allow", "own": True}, CERTAIN, "spam", "accept ALLOW_LIST OWN_LIST", False),
        ({"allow_ignored": True}, CERTAIN, None, "quarantine ALLOW_IGNORED", True),
        ({"listed": "block"}, None, "ham", "quarantine BLOCK_LIST", False),
        ({"listed": "block", "own": True}, -9.0, None, "quarantine BLOCK_LIST OWN_LIST", False),
        ({"listed": "trap"}, -9.0, "ham", "quarantine SPAM_TRAP", False),
        ({"listed": "unfiltered"}, CERTAIN, "spam", "accept NEVER_FILTER", False),
    ],
)
def test_lists_and_corrections(terms, score, correction, expected, by_score):
    ruling = rule(Config(), UserRules("average", **terms), score, correction)
    assert [ruling.action, *ruling.reasons] == expected.split()
    assert ruling.by_score is by_score


@pytest.mark.parametrize(("score", "action"), [(1.5, "accept"), (2.5, "quarantine")])
def test_with_no_model_even_the_aggressive_profile_needs_likely_spam(score, action):
    ruling = rule(Config(), UserRules("aggressive"), score, has_model=False)
    assert (ruling.action, round(ruling.required, 1)) == (action, 2.2)
