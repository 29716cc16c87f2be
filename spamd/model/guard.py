"""Shrinks confidence in spam to what the evidence bears.

A calibrated model still calls real mail spam when it has never seen its like. Such mail has headers that the
model hardly knows, and its words pull both ways. With little real mail to learn from, much mail is like that.
"""

from spamd.model.manifest import Guard
from spamd.model.members import Evidence

_POWER_IN_AGREEMENT = 1
_POWER_IN_DOUBT = 3


def is_unfamiliar(guard: Guard, evidence: Evidence) -> bool:
    return evidence.familiarity < guard.familiarity


def guarded(guard: Guard, evidence: Evidence, log_odds: float) -> float:
    """Never higher than `log_odds`, and never on the other side of zero."""
    if log_odds <= 0:
        return log_odds
    trust = guard.trust
    if is_unfamiliar(guard, evidence):
        agreement = max(2 * evidence.agreement - 1, 0)
        power = _POWER_IN_DOUBT + agreement * (_POWER_IN_AGREEMENT - _POWER_IN_DOUBT)
        trust *= (evidence.familiarity / guard.familiarity) ** power
    return log_odds * trust
