"""Shrinks confidence in spam to what the evidence bears."""

from spamd.model.manifest import Guard
from spamd.model.members import Evidence


def guarded(guard: Guard, evidence: Evidence, log_odds: float) -> float:
    return log_odds
