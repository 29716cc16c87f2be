"""What goes into the engine beside the message, and what comes out."""

from typing import Literal, NamedTuple

from msgspec import Struct

from spamd.policy.actions import Action


class Envelope(NamedTuple):
    sender: str = ""
    recipients: tuple[str, ...] = ()


class Decision(Struct, frozen=True):
    verdict: Literal["ham", "spam", "unscored"]
    action: Action
    probability: float | None = None
    log_odds: float | None = None
    # The log odds above which this message would be tagged.
    required: float = 0.0
    model: str | None = None
    reasons: tuple[str, ...] = ()
    bayes: float | None = None
    logistic: float | None = None
    unguarded: float | None = None
    # The guard made the action milder than the score alone would have.
    guarded: bool = False


def unscored(reason: str) -> Decision:
    return Decision("unscored", Action.ACCEPT, reasons=(reason,))
