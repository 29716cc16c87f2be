"""What goes into the engine beside the message, and what comes out."""

from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from spamd.odds import probability_of
from spamd.policy.actions import Action
from spamd.policy.rules import rules_named
from spamd.sender.evidence import UNKNOWN, Evidence


class Envelope(NamedTuple):
    sender: str = ""
    recipients: tuple[str, ...] = ()
    client: str = ""
    # None for stored mail, whose evidence is what the site's own trace headers record.
    evidence: Evidence | None = None


class Outcome(Struct, frozen=True, array_like=True):
    """The result for one recipient. It is stored with its fields in this order."""

    recipient: str
    action: Action
    log_odds: float | None = None
    # The log odds above which this recipient's copy is tagged.
    required: float = 0.0
    # Beside the message's signals, which hold for all.
    reasons: tuple[str, ...] = ()
    # The list entry that decided it.
    entry: str = ""
    # The list's domain, as `@example.org`. It is empty for the site's list and for the recipient's own.
    entry_domain: str = ""


class Decision(Struct, frozen=True, omit_defaults=True):
    """A message's result, with the mildest outcome's figures. It is stored, so new fields need defaults."""

    verdict: Literal["ham", "spam", "unscored"]
    action: Action
    probability: float | None = None
    log_odds: float | None = None
    required: float = 0.0
    model: str | None = None
    reasons: tuple[str, ...] = ()
    bayes: float | None = None
    logistic: float | None = None
    unguarded: float | None = None
    # The guard made the action milder than the score alone would have.
    guarded: bool = False
    outcomes: tuple[Outcome, ...] = ()
    # Each signal that the message showed, and what it added to the log odds.
    signals: dict[str, float] = field(default_factory=dict)
    evidence: Evidence = UNKNOWN
    # Before it was raised to a recipient's tag.
    shared_log_odds: float | None = None
    # What `unguarded` is made of beside the signals, by the names in `explanation.TERMS`.
    terms: dict[str, float] = field(default_factory=dict)

    @property
    def rules(self) -> list[str]:
        """Return the names of the admin's rules that decided it for any recipient."""
        reasons = [reason for outcome in self.outcomes for reason in outcome.reasons]
        return list(dict.fromkeys(rules_named(reasons or self.reasons)))

    def for_outcome(self, outcome: Outcome) -> "Decision":
        """Return the decision with one recipient's action, figures and reasons."""
        is_spam, log_odds = outcome.action is not Action.ACCEPT, outcome.log_odds
        return replace(
            self,
            verdict="spam" if is_spam else "unscored" if log_odds is None else "ham",
            action=outcome.action,
            probability=None if log_odds is None else probability_of(log_odds),
            log_odds=log_odds,
            required=outcome.required,
            reasons=(*outcome.reasons, *self.signals),
        )


def unscored(reason: str) -> Decision:
    return Decision("unscored", Action.ACCEPT, reasons=(reason,))
