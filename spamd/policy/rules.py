"""Turns a score and one user's profile and lists into an action, which the engine then caps."""

import math
from collections.abc import Collection, Iterable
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
    "RAISED_TO_TAG": "a forgery, a stranger's program, or a false name with a link to a little-known site, "
    "is tagged whatever its words say",
    "CORRECTED_HAM": "the recipient or the admin marked a message like this as real",
    "CORRECTED_SPAM": "the recipient or the admin marked a message like this as spam",
    "STAFF_ONLY": "the admin has ruled such mail out: if it is held, only staff can see and release it",
    "FILES_UNREAD": "not all of its files could be listed, so it is taken to hold those that the rule names",
    "CAPPED": "milder than the rule asks, since the config lets rules go no further",
}
# The reason code of an admin's rule is this and its name.
RULE_PREFIX = "RULE:"
# The owner of the domain in From disowns such mail.
_FORGERIES = frozenset(("own_domain_forged", "dmarc_enforced"))
_FALSE_NAMES = frozenset(("own_domain_in_name", "brand_in_name"))
_ACQUAINTANCE = frozenset(("prior_corr", "reply_to_us"))
_IMPOSTURE = frozenset(("dmarc_fail", "unusually_unsigned"))
_KNOWN_FOR_SPAM = frozenset(("sender_spam", "domain_spam"))
_ABOVE_THE_TAG = 0.1


class Ruling(NamedTuple):
    action: Action
    # The score, as it stands for this user.
    log_odds: float
    # The log odds above which this user's mail is tagged.
    required: float
    reasons: tuple[str, ...] = ()
    # No list decided it, so more than a tag needs a model that the guard trusts.
    by_score: bool = False


class RuleVerdict(NamedTuple):
    """What the admin's rules say of one message for one recipient."""

    action: Action
    names: tuple[str, ...]
    # They match only if the files that could not be listed are what they ask for.
    is_guess: bool = False
    # An accept rule might have overruled them, had the resolver worked.
    awaits_proof: bool = False


def rules_named(reasons: Iterable[str]) -> list[str]:
    return [reason.removeprefix(RULE_PREFIX) for reason in reasons if reason.startswith(RULE_PREFIX)]


def action_for(log_odds: float, costs: Costs) -> Action:
    for action, cost in (
        (Action.REJECT, costs.reject),
        (Action.QUARANTINE, costs.quarantine),
        (Action.TAG, costs.tag),
    ):
        if cost != "never" and log_odds > threshold(cost):
            return action
    return Action.ACCEPT


def demands_tag(signals: Collection[str], is_contact: bool) -> bool:
    """Return whether these signals tag a message whatever its words. A contact may send programs."""
    is_known = (is_contact or not _ACQUAINTANCE.isdisjoint(signals)) and _IMPOSTURE.isdisjoint(signals)
    is_phishing = "link_unknown" in signals and not _FALSE_NAMES.isdisjoint(signals)
    is_dangerous = is_phishing or "attach_executable" in signals
    return not _FORGERIES.isdisjoint(signals) or (is_dangerous and not is_known)


def is_unblemished(signals: Collection[str]) -> bool:
    """Return whether the sender is a proven, widely used domain that has not sent us only spam.

    Such senders' marketing is the real mail that scores highest, until the site has labelled some.
    """
    return "established_sender" in signals and _KNOWN_FOR_SPAM.isdisjoint(signals)


def raised_to(required: float, log_odds: float) -> float:
    return log_odds if log_odds > required else required + _ABOVE_THE_TAG


def rule(
    config: Config,
    rules: UserRules,
    log_odds: float,
    correction: Literal["ham", "spam"] | None = None,
    gtube: bool = False,
    *,
    has_model: bool = True,
    must_tag: bool = False,
) -> Ruling:
    """Return one user's ruling. `correction` is the label that they lately gave a similar message."""
    costs = config.profiles.named(rules.profile)
    # Much real mail has some flaw that the shipped weights rate a little above even odds.
    least = 0 if has_model else LIKELY
    required = max(threshold(costs.tag), least) if costs.tag != "never" else math.inf
    own = ("OWN_LIST",) if rules.own else ()
    if rules.listed == "unfiltered":
        return Ruling(Action.ACCEPT, log_odds, required, ("NEVER_FILTER",))
    if gtube:
        return Ruling(action_for(math.inf, costs), log_odds, required, ("GTUBE",))
    if rules.listed == "trap":
        return Ruling(action_for(math.inf, costs), log_odds, required, ("SPAM_TRAP",))
    if rules.listed == "binding block":
        action = harshest(action_for(math.inf, costs), Action.QUARANTINE)
        return Ruling(action, log_odds, required, ("BLOCK_LIST", "STAFF_ONLY"))
    if rules.listed == "block":
        return Ruling(action_for(math.inf, costs), log_odds, required, ("BLOCK_LIST", *own))
    if correction == "ham":
        return Ruling(Action.ACCEPT, log_odds, required, ("CORRECTED_HAM",))
    if rules.listed == "allow":
        # The user's own label outranks the site's list.
        if correction == "spam" and not rules.own:
            return Ruling(Action.TAG, log_odds, required, ("CORRECTED_SPAM",))
        return Ruling(Action.ACCEPT, log_odds, required, ("ALLOW_LIST", *own))

    reasons: tuple[str, ...] = ("ALLOW_IGNORED",) if rules.allow_ignored else ()
    if must_tag and log_odds <= required < math.inf:
        log_odds, reasons = raised_to(required, log_odds), (*reasons, "RAISED_TO_TAG")
    earned = action_for(log_odds, costs) if log_odds > least else Action.ACCEPT
    if correction == "spam":
        earned, reasons = harshest(earned, Action.TAG), ("CORRECTED_SPAM", *reasons)
    return Ruling(earned, log_odds, required, reasons, by_score=True)
