"""Shrinks confidence in spam to what the evidence bears.

A calibrated model still calls real mail spam when it has never seen its like. Such mail has headers that the
model hardly knows, and its words pull both ways.
"""

from spamd.model.manifest import Guard
from spamd.model.members import Evidence

_POWER_IN_AGREEMENT = 1
_POWER_IN_DOUBT = 3


def guarded(guard: Guard, evidence: Evidence, log_odds: float) -> float:
    """Never higher than `log_odds`, and never on the other side of zero."""
    if log_odds <= 0 or evidence.familiarity >= guard.familiarity:
        return log_odds
    agreement = max(2 * evidence.agreement - 1, 0)
    power = _POWER_IN_DOUBT + agreement * (_POWER_IN_AGREEMENT - _POWER_IN_DOUBT)
    trust: float = (evidence.familiarity / guard.familiarity) ** power
    return log_odds * trust
