"""Features in, calibrated and guarded log odds of spam out."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from spamd.features import NO_HISTORY, Features, History
from spamd.features.tokens import Tokens
from spamd.model.guard import guarded
from spamd.model.manifest import Guard, Manifest, Stacker
from spamd.model.members import Evidence, Weights, weigh
from spamd.model.stacker import signal_values, stacked
from spamd.model.vocabulary import Vocabulary

# A piece of a message can get it tagged under the default profile, but never held or rejected by any.
EXCERPT_CEILING = math.log(999)


class Score(NamedTuple):
    log_odds: float
    unguarded: float
    bayes: float
    logistic: float
    # Which excerpt decided, if it was not the whole message.
    excerpt: int | None = None

    @property
    def probability(self) -> float:
        return 0.5 + 0.5 * math.tanh(self.log_odds / 2)


def conclude(stacker: Stacker, guard: Guard, views: list[Evidence], signals: dict[str, float]) -> Score:
    """`views` is the evidence of the whole message, then of each excerpt. The worst of them counts."""
    scores = []
    for index, evidence in enumerate(views):
        log_odds = stacked(stacker, evidence, signals)
        if index:
            log_odds = min(log_odds, EXCERPT_CEILING)
        excerpt = index - 1 if index else None
        scores.append(
            Score(guarded(guard, evidence, log_odds), log_odds, evidence.bayes, evidence.logistic, excerpt)
        )
    return max(scores, key=lambda score: score.log_odds)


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
