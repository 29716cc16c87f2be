"""The active model as a witness: what it makes of each labelled message, untrained on it."""

from collections.abc import Sequence

from spamd.model import Model
from spamd.store.scorecards import Scorecard
from spamd.training.collect import Labelled
from spamd.training.gate import Trial
from spamd.training.screening import typical_bounds


class Incumbent:
    def __init__(self, model: Model, card: Scorecard) -> None:
        self.version = model.manifest.version
        self._model = model
        self._card = card
        self._fresh_scores: dict[bytes, float] = {}

    def reversed_labels(self, new: Sequence[Labelled]) -> set[bytes]:
        """Those that reverse a label which the model had agreed with, and are no corrections."""
        found = set()
        for row, _ in new:
            if row.identity in self._card and not row.corrects:
                was_spam, log_odds = self._card[row.identity]
                if row.is_spam != was_spam == (log_odds > 0):
                    found.add(row.identity)
        return found

    def contradicted_labels(self, new: Sequence[Labelled], candidate: Scorecard) -> set[bytes]:
        """Those whose message both models find typical of the other class."""
        ours = typical_bounds(self._card.values())
        theirs = typical_bounds(
            entry for key, entry in candidate.items() if self._was_labelled(key, entry[0])
        )
        found = set()
        for labelled in new:
            key, is_spam, before = labelled.row.identity, labelled.example.is_spam, self._log_odds(labelled)
            if (before > 0) == is_spam or not ours.contradicts(is_spam, before):
                continue
            if key not in candidate or theirs.contradicts(*candidate[key]):
                found.add(key)
        return found

    def trials(self, labelled: Sequence[Labelled], candidate: Scorecard) -> tuple[list[Trial], list[Trial]]:
        """The recent ones, and the older ones whose label has stood since this model was made."""
        recent: list[Trial] = []
        older: list[Trial] = []
        for each in labelled:
            if (key := each.row.identity) in candidate:
                is_spam, log_odds = candidate[key]
                trials = older if self._was_labelled(key, is_spam) else recent
                trials.append(Trial(is_spam, self._log_odds(each), log_odds))
        return recent, older

    def _was_labelled(self, key: bytes, is_spam: bool) -> bool:
        return key in self._card and self._card[key][0] == is_spam

    def _log_odds(self, labelled: Labelled) -> float:
        key, example = labelled.row.identity, labelled.example
        if key in self._card:
            return self._card[key][1]
        if key not in self._fresh_scores:
            self._fresh_scores[key] = self._model.score(example.features, example.history).log_odds
        return self._fresh_scores[key]
