"""Joins the members and the named signals into one calibrated figure."""

import math

from spamd.features import SIGNAL_NAMES, History
from spamd.model.manifest import Stacker
from spamd.model.members import Evidence

MEMBERS = ("bayes", "logistic")


def signal_values(signals: bytes, history: History) -> dict[str, float]:
    """The signals that are present. One is worth 1, and a count grows from there by its logarithm."""
    values = {
        name: 1 + math.log(count) / 4 for name, count in zip(SIGNAL_NAMES, signals, strict=False) if count
    }
    if any(history):
        values |= {name: 1.0 for name, present in zip(History._fields, history, strict=True) if present}
    return values


def stacked(stacker: Stacker, evidence: Evidence, signals: dict[str, float]) -> float:
    """Log odds of spam."""
    total = stacker.intercept
    for name, weight in stacker.members.items():
        total += weight * getattr(evidence, name)
    for name, value in signals.items():
        total += stacker.signals.get(name, 0.0) * value
    return total
