"""A score and one user's rules in, the action that they earn out. The engine caps it."""

import math
from typing import Literal, NamedTuple

from spamd.config import Config
from spamd.config.policy import Costs
from spamd.odds import LIKELY
from spamd.policy.actions import Action, harshest
from spamd.policy.costs import threshold
from spamd.policy.rulebook import UserRules

REASONS = {
    "GTUBE": "holds the GTUBE test string",
    "ALLOW_LIST": "the sender is on an allow list",
    "ALLOW_IGNORED": "the sender is on an allow list, but the message shows signs of forgery",
    "BLOCK_LIST": "the sender is on a block list",
    "OWN_LIST": "that list is the recipient's own",
    "SPAM_TRAP": "sent to a spam trap",
    "NEVER_FILTER": "sent to an address whose mail is never filtered",
    "SHADOW": "delivered whatever the verdict, since the filter was in shadow mode",
    "CORRECTED_HAM": "the recipient marked a message like this as real",
    "CORRECTED_SPAM": "the recipient marked a message like this as spam",
}


class Ruling(NamedTuple):
    action: Action
    # The log odds above which this user's mail is tagged.
    required: float
    reasons: tuple[str, ...] = ()
    # Whatever goes beyond a tag rests on the score alone, and so on the model being trusted.
    by_score: bool = False


def action_for(log_odds: float, costs: Costs) -> Action:
    for action, cost in (
        (Action.REJECT, costs.reject),
        (Action.QUARANTINE, costs.quarantine),
        (Action.TAG, costs.tag),
    ):
        if cost != "never" and log_odds > threshold(cost):
            return action
    return Action.ACCEPT


def rule(
    config: Config,
    rules: UserRules,
    log_odds: float | None,
    correction: Literal["ham", "spam"] | None = None,
    gtube: bool = False,
    *,
    has_model: bool = True,
) -> Ruling:
    """`correction` is what this user lately said of a message like this one."""
    costs = config.profiles.named(rules.profile)
    # Much real mail has some flaw that the sender checks alone rate a little above even odds.
    least = 0 if has_model else LIKELY
    required = max(threshold(costs.tag), least) if costs.tag != "never" else math.inf
    own = ("OWN_LIST",) if rules.own else ()
    if rules.listed == "unfiltered":
        return Ruling(Action.ACCEPT, required, ("NEVER_FILTER",))
    if gtube:
        return Ruling(action_for(math.inf, costs), required, ("GTUBE",))
    if rules.listed == "trap":
        return Ruling(action_for(math.inf, costs), required, ("SPAM_TRAP",))
    if rules.listed == "block":
        return Ruling(action_for(math.inf, costs), required, ("BLOCK_LIST", *own))
    if correction == "ham":
        return Ruling(Action.ACCEPT, required, ("CORRECTED_HAM",))
    if rules.listed == "allow":
        # The user's own word weighs more than the site's list.
        if correction == "spam" and not rules.own:
            return Ruling(Action.TAG, required, ("CORRECTED_SPAM",))
        return Ruling(Action.ACCEPT, required, ("ALLOW_LIST", *own))

    earned = action_for(log_odds, costs) if log_odds is not None and log_odds > least else Action.ACCEPT
    ignored = ("ALLOW_IGNORED",) if rules.allow_ignored else ()
    if correction == "spam":
        return Ruling(harshest(earned, Action.TAG), required, ("CORRECTED_SPAM", *ignored), by_score=True)
    return Ruling(earned, required, ignored, by_score=True)
