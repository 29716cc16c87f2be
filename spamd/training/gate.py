"""Decides whether a candidate may take the active model's place.

Both are judged only on labels that people confirmed, and by scores from before they had seen them: the
candidate's come from its cross-validation, and the active model's from its own or afresh. New and old labels
are judged apart, since a bad run's would vouch for themselves.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spamd.model import Manifest
from spamd.policy.costs import COSTS, threshold
from spamd.training.resolve import Resolved, Scorer

# A loss counts if it is this many standard errors beyond chance...
_BEYOND_NOISE = 3.0
# ...and a larger share of its class than sound mail of a new kind can cost.
_TOLERATED_HAM = {1: 0.03, 9: 0.01, 999: 0.001}
# A model that has been shown a false positive is right to be less sure, so caution at λ=999 is never a fault.
_TOLERATED_SPAM = {1: 0.04, 9: 0.08, 999: 1.0}
# Of the active model's training mail, the share that a candidate needs if the two cannot be compared.
_LEAST_SHARE = 0.8
LOST_LABELS = (
    "the database does not hold the labels that model {} was trained on, so it has been lost or replaced. "
    "That model stays until a new one has about as much mail. Bring back a backup with "
    "`spamdctl restore FILE`, or train on your mail again with `spamd-train --ham PATH --spam PATH`"
)


class Comparison(NamedTuple):
    """One labelled message, and its log odds from each model."""

    is_spam: bool
    active: float
    candidate: float


class Errors(NamedTuple):
    """The two models' errors on one class at one λ."""

    total: int
    both: int
    active_only: int
    candidate_only: int

    @property
    def added(self) -> int:
        return self.candidate_only - self.active_only

    def is_worse(self, tolerated_share: float) -> bool:
        noise = math.sqrt(self.candidate_only + self.active_only)
        return self.added >= _BEYOND_NOISE * noise and self.added > tolerated_share * self.total

    def describe(self, verb: str, noun: str) -> str:
        candidate, active = self.both + self.candidate_only, self.both + self.active_only
        return f"{verb} {candidate} of {self.total} {noun} where the active model {verb} {active}"


def lacks_labels(active: Manifest, candidate: Manifest) -> bool:
    """Tell whether a candidate has too little mail to replace an active model whose labels are lost."""
    return candidate.ham < _LEAST_SHARE * active.ham or candidate.spam < _LEAST_SHARE * active.spam


def gate(labels: Iterable[Resolved], active_run: int, active: Scorer, candidate: Scorer) -> str | None:
    """Return why the candidate is refused, if it is."""
    recent: list[Comparison] = []
    older: list[Comparison] = []
    for label in labels:
        if label.is_confirmed:
            identity, is_older = label.event.identity, (label.event.run or math.inf) <= active_run
            (older if is_older else recent).append(
                Comparison(label.is_spam, active(identity), candidate(identity))
            )
    return objection(recent, older)


def objection(recent: Sequence[Comparison], older: Sequence[Comparison]) -> str | None:
    """Return why the candidate is worse, or None if it is not."""
    for name, comparisons in (("older trusted", older), ("recent", recent)):
        for cost in COSTS:
            ham, spam = (_errors(comparisons, is_spam, threshold(cost)) for is_spam in (False, True))
            if cost * ham.added + spam.added <= 0:
                continue
            if ham.is_worse(_TOLERATED_HAM[cost]):
                return f"on {name} mail at λ={cost}, it {ham.describe('blocks', 'real messages')}"
            if spam.is_worse(_TOLERATED_SPAM[cost]):
                return f"on {name} mail at λ={cost}, it {spam.describe('passes', 'spams')}"
    return None


def _errors(comparisons: Sequence[Comparison], of_spam: bool, limit: float) -> Errors:
    wrong = Counter(
        [
            ((active > limit) != is_spam, (candidate > limit) != is_spam)
            for is_spam, active, candidate in comparisons
            if is_spam == of_spam
        ]
    )
    return Errors(wrong.total(), wrong[True, True], wrong[True, False], wrong[False, True])
