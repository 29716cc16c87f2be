"""An outcome for each recipient of one transaction: who stays in it, who gets a copy, for whom it is held.

The mildest outcome stays with the MTA, so real mail never takes the longer way.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from spamd.engine import Decision
from spamd.milter.transaction import Recipient
from spamd.policy.actions import Action
from spamd.quarantine.maildir import Record


class Split(NamedTuple):
    staying: list[Recipient]
    # Those who get a tagged copy, while it passes untagged for others.
    tagged: list[Recipient]
    held: list[Recipient]


def split(decision: Decision, recipients: Sequence[Recipient]) -> Split:
    actions = {outcome.recipient: outcome.action for outcome in decision.outcomes}
    parts = Split([], [], [])
    for recipient in recipients:
        action = actions.get(recipient.text, decision.action)
        if action.severity > Action.TAG.severity:
            parts.held.append(recipient)
        else:
            (parts.staying if action is decision.action else parts.tagged).append(recipient)
    return parts


def softened(decision: Decision, action: Action, *reasons: str) -> Decision:
    """Return the decision with no outcome harsher than `action`. Those that change get the reasons."""
    if decision.action.severity > action.severity:
        decision = replace(decision, action=action, reasons=(*decision.reasons, *reasons))
    if all(outcome.action.severity <= action.severity for outcome in decision.outcomes):
        return decision
    outcomes = (
        replace(outcome, action=action, reasons=(*outcome.reasons, *reasons))
        if outcome.action.severity > action.severity
        else outcome
        for outcome in decision.outcomes
    )
    return replace(decision, outcomes=tuple(outcomes))


def as_shown_to(decision: Decision, recipients: Sequence[Recipient]) -> Decision:
    """Return the decision for a copy that these recipients share.

    It has only the reasons that hold for all of them, since any other would show that there is a Bcc.
    """
    if len(decision.outcomes) < 2:
        return decision
    addresses = {recipient.text for recipient in recipients}
    outcomes = [outcome for outcome in decision.outcomes if outcome.recipient in addresses]
    first = min(outcomes, key=lambda outcome: outcome.log_odds or 0)
    shared = set(first.reasons).intersection(*(outcome.reasons for outcome in outcomes))
    return decision.for_outcome(
        replace(first, reasons=tuple(each for each in first.reasons if each in shared))
    )


def with_notices(record: Record, decision: Decision, held: Sequence[Recipient]) -> Record:
    """Note the recipients whose own digest is not to list the message."""
    reasons = {outcome.recipient: outcome.reasons for outcome in decision.outcomes}

    def having(*codes: str) -> tuple[str, ...]:
        return tuple(to.address for to in held if any(code in reasons.get(to.text, ()) for code in codes))

    declined = having("SPAM_TRAP", "OWN_LIST")
    return record._replace(
        unannounced=declined,
        for_postmaster=tuple(to for to in having("BLOCK_LIST") if to not in declined),
        staff_only=having("STAFF_ONLY"),
    )
