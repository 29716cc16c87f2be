"""Features in, calibrated and guarded log odds of spam out."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from spamd.features import NO_HISTORY, Features, History
from spamd.features.tokens import Tokens
from spamd.model.guard import guarded, short_of_certain
from spamd.model.manifest import Guard, Manifest, Stacker
from spamd.model.members import Evidence, Weights, weigh
from spamd.model.stacker import signal_values, stacked
from spamd.model.vocabulary import Vocabulary


class Score(NamedTuple):
    log_odds: float
    unguarded: float
    bayes: float
    logistic: float
    # Why `log_odds` is lower than `unguarded`, as a reason code.
    lowered_by: str | None = None
    # Which excerpt decided, if it was not the whole message.
    excerpt: int | None = None

    @property
    def probability(self) -> float:
        return 0.5 + 0.5 * math.tanh(self.log_odds / 2)


def _score(
    stacker: Stacker, guard: Guard, evidence: Evidence, signals: dict[str, float], excerpt: int | None
) -> Score:
    unguarded = stacked(stacker, evidence, signals)
    if excerpt is not None:
        # A piece of a message is no ground for certainty about the whole.
        unguarded = short_of_certain(unguarded)
    log_odds, lowered_by = guarded(guard, evidence, unguarded)
    return Score(log_odds, unguarded, evidence.bayes, evidence.logistic, lowered_by, excerpt)


def conclude(stacker: Stacker, guard: Guard, views: list[Evidence], signals: dict[str, float]) -> Score:
    """`views` is the evidence of the whole message, then of each excerpt. The worst of them counts."""
    worst = _score(stacker, guard, views[0], signals, None)
    for excerpt, evidence in enumerate(views[1:]):
        score = _score(stacker, guard, evidence, signals, excerpt)
        if score.log_odds > worst.log_odds:
            worst = score
    return worst


@dataclass(frozen=True, eq=False)
class Model:
    manifest: Manifest
    vocabulary: Vocabulary
    weights: Weights

    def evidence(self, tokens: Tokens) -> Evidence:
        return weigh(self.vocabulary, self.weights, tokens)

    def score(self, features: Features, history: History = NO_HISTORY) -> Score:
        views = [self.evidence(tokens) for tokens in (features.tokens, *features.excerpts)]
        return conclude(
            self.manifest.stacker, self.manifest.guard, views, signal_values(features.signals, history)
        )
