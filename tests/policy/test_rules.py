import math

import pytest

from spamd.config import Config
from spamd.config.policy import PolicySection, RecipientRules
from spamd.policy.actions import Action
from spamd.policy.rules import Case, rule

CERTAIN = Case(20.0, "news+a@example.net")


def with_policy(**keys):
    return Config(policy=PolicySection(**keys))


@pytest.mark.parametrize(
    ("profile", "actions"),
    [
        ("cautious", "accept accept accept tag"),
        ("average", "accept accept tag quarantine"),
        ("aggressive", "accept tag quarantine reject"),
    ],
)
def test_profiles(profile, actions):
    config = Config(profile=profile)
    cases = [Case(math.log(chance / (1 - chance))) for chance in (0.5, 0.89, 0.998, 0.9991)]
    assert [rule(config, case).action for case in cases] == actions.split()
    assert rule(config, Case(None, gtube=True, cap=Action.TAG)).action == actions.split()[-1]


def test_a_capped_action_is_still_a_tag():
    ruling = rule(Config(), CERTAIN._replace(cap=Action.TAG))
    assert (ruling.action, ruling.capped) == ("tag", True)
    assert rule(with_policy(harshest_action="tag"), CERTAIN).action == "tag"


@pytest.mark.parametrize("entry", ["news+a@example.net", "news@example.net", "@example.net"])
def test_an_allow_list_softens_and_passes_only_what_is_authenticated(entry):
    config = with_policy(allow=(entry,))
    assert rule(config, CERTAIN).action == "tag"
    assert rule(config, CERTAIN._replace(authenticated=True)).action == "accept"
    assert rule(config, CERTAIN._replace(sender="news@notexample.net")).action == "quarantine"


def test_the_most_specific_rule_wins():
    config = with_policy(
        block=("@example.net",),
        allow=("friend@example.net",),
        recipients={
            "@example.org": RecipientRules(profile="cautious"),
            "b@example.org": RecipientRules(profile="aggressive", allow=("@example.net",)),
        },
    )
    real = Case(-9.0, "a@example.net")
    assert [
        rule(config, real, to).action for to in ("x@example.com", "a@example.org", "B+x@example.org")
    ] == [
        "quarantine",
        "tag",
        "accept",
    ]
    assert rule(config, real._replace(sender="friend@example.net")).action == "accept"


def test_a_correction_tags_or_passes_but_never_holds():
    assert rule(Config(), Case(-9.0), correction="spam").action == "tag"
    assert rule(Config(), CERTAIN, correction="ham").action == "accept"
