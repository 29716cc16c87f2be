"""Shrinks confidence in spam to what the evidence bears.

A calibrated model still calls real mail spam when it has never seen its like: such mail comes from programs
that the model hardly knows, or that only spammers had used so far. With little real mail to learn from, much
mail is like that.

A spammer would gladly look unfamiliar too. So the guard counts what the model knows of a message, and holds
nothing unknown against that: made-up headers and words change none of its measures.
"""

import math

from spamd.model.manifest import Guard
from spamd.model.members import View
from spamd.odds import LIKELY, SURE

# How steeply a score shrinks for too few known header tokens, and how much more so in mail of a new kind.
_FEW_HEADERS = 2.5
_FEW_HEADERS_NEW_KIND = 5
# In log odds, for core fields that are wholly unknown: in mail of a new kind, and in a partial regression.
_STRANGE_NEW_KIND = 22
_STRANGE_PART = 9.5
# In log odds: for a kind of which no real mail was seen, and on top of that if the text says nothing.
_NEW_KIND = 1.3
_BRIEF_NEW_KIND = 2.6
_HALF_BRIEF_PAIRS = 30
# A partial regression is far less sure than it thinks. Only its order is kept.
_PART_SLOPE = 0.1
# Short of the odds of 999 at which the default profile holds mail and the aggressive one rejects it.
_NEARLY_CERTAIN = math.log(900)


def short_of_certain(log_odds: float) -> float:
    """A ceiling that keeps scores in their order."""
    if log_odds <= SURE:
        return log_odds
    room, excess = _NEARLY_CERTAIN - SURE, log_odds - SURE
    return SURE + room * excess / (room + excess)


def _strangeness(guard: Guard, view: View) -> float:
    """From 0, for core fields that are as well known as the usual spam's, to 1."""
    if view.field_familiarity >= guard.field_familiarity:
        return 0
    return 1 - view.field_familiarity / guard.field_familiarity


def _less(log_odds: float, amount: float) -> float:
    """Positive log odds stay positive, and in their order."""
    return max(log_odds - amount, log_odds * LIKELY / (LIKELY + amount))


def _with_higher_bar(log_odds: float, rise: float) -> float:
    """It takes `rise` more to be likely spam. Even odds and near certainty stay where they are."""
    bar = LIKELY + rise
    if log_odds <= bar:
        return log_odds * (1 - rise / bar)
    return log_odds - rise * max(_NEARLY_CERTAIN - log_odds, 0) / (_NEARLY_CERTAIN - bar)


def guarded(guard: Guard, view: View, log_odds: float, is_partial: bool = False) -> tuple[float, str | None]:
    """Never higher and never across zero, with the chief reason if lower."""
    if log_odds <= 0:
        return log_odds, None
    doubt = guard.rich_doubt if view.is_rich else guard.plain_doubt
    has_unseen_field = any(view.sizes[field] for field in guard.unseen_fields)

    familiar = trusted = log_odds * guard.trust
    if view.known_headers < guard.known_headers:
        power = _FEW_HEADERS + _FEW_HEADERS_NEW_KIND * doubt
        familiar *= (view.known_headers / guard.known_headers) ** power
    if guard.familiarity and not is_partial and view.familiarity < guard.familiarity:
        familiar *= (view.familiarity / guard.familiarity) ** (2 * guard.steepness)
    if strangeness := _strangeness(guard, view):
        weight = _STRANGE_NEW_KIND * max(doubt, has_unseen_field) + _STRANGE_PART * is_partial
        familiar = _less(familiar, weight * strangeness)

    brevity = _HALF_BRIEF_PAIRS / (_HALF_BRIEF_PAIRS + view.known_pairs)
    lowered = _with_higher_bar(familiar, doubt * (_NEW_KIND + _BRIEF_NEW_KIND * brevity))
    if lowered > SURE:
        if view.votes["bayes_words"] + view.votes["bayes_pairs"] < 0:
            return short_of_certain(lowered), "GUARD_INNOCENT_TEXT"
        if has_unseen_field:
            return short_of_certain(lowered), "GUARD_NEW_KIND"
    loss, reason = max(
        (log_odds - trusted, "GUARD_LITTLE_MAIL"),
        (trusted - familiar, "GUARD_UNFAMILIAR"),
        (familiar - lowered, "GUARD_NEW_KIND"),
    )
    return lowered, reason if loss > 0 else None


def guarded_part(guard: Guard, view: View, log_odds: float) -> float:
    """For a partial regression: at best just likely spam."""
    lowered, _ = guarded(guard, view, log_odds, is_partial=True)
    return min(lowered, LIKELY + _PART_SLOPE * (short_of_certain(lowered) - LIKELY))
