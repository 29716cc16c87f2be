"""Features in, calibrated and guarded log odds of spam out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from spamd.features import Features
from spamd.model.guard import guarded, guarded_part, short_of_certain
from spamd.model.history import NO_HISTORY, History
from spamd.model.manifest import Guard, Manifest, Regression, Stacker
from spamd.model.members import View, Weights, weigh
from spamd.model.sender_member import SenderMember
from spamd.model.stacker import all_signals, regressed, signal_weights
from spamd.model.vocabulary import Vocabulary
from spamd.odds import LIKELY, probability_of
from spamd.sender.evidence import SIGNALS, UNKNOWN, Evidence

# The guard doubts what the model makes of words, not these. Real mail of a new kind often has a badly named
# host, so that alone is not among them.
_VERDICTS = SIGNALS.keys() - {"rdns_none", "rdns_generic", "helo_bad"}


class Score(NamedTuple):
    log_odds: float
    unguarded: float
    bayes: float
    logistic: float
    # Why `log_odds` is lower than `unguarded`, as a reason code.
    lowered_by: str | None
    # Which excerpt decided, if it was not the whole message.
    excerpt: int | None
    # The one that decided, and what each signal that is present added there.
    regression: Regression
    signals: dict[str, float]

    @property
    def probability(self) -> float:
        return probability_of(self.log_odds)


def _score(
    stacker: Stacker, guard: Guard, view: View, signals: dict[str, float], excerpt: int | None
) -> Score:
    """A message is spam if the whole of it says so, or any partial regression does."""
    regression, unguarded = stacker.plain, regressed(stacker.plain, view, signals)
    if stacker.padded and (padded := regressed(stacker.padded, view, signals)) > unguarded:
        regression, unguarded = stacker.padded, padded
    if excerpt is not None:
        # A piece of a message is no ground for certainty about the whole.
        unguarded = short_of_certain(unguarded)
    log_odds, lowered_by = guarded(guard, view, unguarded)

    if log_odds <= LIKELY:
        # Only where it would tag mail that the whole does not.
        for partial in stacker.partial.values():
            part = regressed(partial, view, signals)
            if part > LIKELY and (kept := guarded_part(guard, view, part)) > max(log_odds, LIKELY):
                regression, log_odds, unguarded = partial, kept, part

    weights = signal_weights(regression, signals)
    if log_odds < unguarded:
        verdicts = sum([weight for name, weight in weights.items() if name in _VERDICTS])
        if verdicts > 0:
            log_odds = max(log_odds, min(unguarded, short_of_certain(verdicts)))
    return Score(log_odds, unguarded, view.bayes, view.logistic, lowered_by, excerpt, regression, weights)


def conclude(stacker: Stacker, guard: Guard, views: list[View], signals: dict[str, float]) -> Score:
    """`views` are of the whole message, then of each excerpt. The worst of them counts."""
    worst = _score(stacker, guard, views[0], signals, None)
    for excerpt, view in enumerate(views[1:]):
        score = _score(stacker, guard, view, signals, excerpt)
        if score.log_odds > worst.log_odds:
            worst = score
    return worst


def views_of(vocabulary: Vocabulary, weights: Weights, features: Features, sender: float) -> list[View]:
    return [
        weigh(vocabulary, weights, tokens, features.regions_of(tokens), sender)
        for tokens in (features.tokens, *features.excerpts)
    ]


@dataclass(frozen=True, eq=False)
class Model:
    manifest: Manifest
    vocabulary: Vocabulary
    weights: Weights
    # What else the training run learned, such as reputations. A name becomes part of a file's name.
    tables: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @cached_property
    def senders(self) -> SenderMember:
        return SenderMember.from_tables(self.tables)

    def score(self, features: Features, history: History = NO_HISTORY, evidence: Evidence = UNKNOWN) -> Score:
        views = views_of(self.vocabulary, self.weights, features, sum(self.senders.shares(evidence)))
        signals = all_signals(features.signals, history, evidence)
        return conclude(self.manifest.stacker, self.manifest.guard, views, signals)
