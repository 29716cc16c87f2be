"""Resolved labels in; a model out, and a score for every message from a model that has not seen it."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from spamd.engine.reputation import Reputations, reputation_tables
from spamd.errors import DataError
from spamd.model import Model, shipped_model
from spamd.store.runs import OutOfFold
from spamd.training.context import Context
from spamd.training.examples import Timeline, as_examples
from spamd.training.fit import fit
from spamd.training.resolve import Resolved, Scorer


class Trained:
    """A model, and what it makes of each labelled message that it has not seen."""

    def __init__(self, model: Model, learned: OutOfFold, context: Context) -> None:
        """`learned` is the model's training mail, apart from autolearn, with out-of-fold scores."""
        self.model, self.manifest, self.learned, self._mail = model, model.manifest, learned, context.mail
        self._scores = {identity: score for identity, (_, score) in learned.items()}
        self._timeline = Timeline((), context.sent, context.popular)
        self._reputations = Reputations(model.tables)

    def score(self, identity: bytes) -> float:
        if identity not in self._scores:
            message = self._mail[identity]
            history = self._timeline.history(message, self._reputations)
            self._scores[identity] = self.model.score(message.features, history, message.evidence).log_odds
        return self._scores[identity]

    @property
    def has_lost_labels(self) -> bool:
        return bool(self.manifest.ham) and not self.learned

    def has_lost_support(self, shared: Sequence[Resolved]) -> bool:
        """Tell whether most of the real mail or of the spam that it learned no longer counts as such."""
        counted = {(label.event.identity, label.is_spam) for label in shared}
        kept = Counter((is_spam, (key, is_spam) in counted) for key, (is_spam, _) in self.learned.items())
        return any(kept[is_spam, False] > kept[is_spam, True] for is_spam in (False, True))


def fit_labels(
    labels: Sequence[Resolved], context: Context, progress: Callable[[float], None] | None = None
) -> Trained:
    """Fit a model with its reputations. Raise DataError if there is too little mail."""
    examples, timeline = as_examples(labels, context)
    model, held_out = fit(list(examples.values()), context.now, progress)
    learned = {
        identity: (example.is_spam, float(score.log_odds))
        for (identity, example), score in zip(examples.items(), held_out, strict=True)
        if example.trusted
    }
    tables = {**model.tables, **reputation_tables(timeline.reputations())}
    return Trained(dataclasses.replace(model, tables=tables), learned, context)


def untrained(context: Context) -> Trained:
    """Return the shipped weights as a site's model."""
    shipped = shipped_model()
    manifest = msgspec.structs.replace(shipped.manifest, created=context.now, taught=context.now)
    return Trained(dataclasses.replace(shipped, manifest=manifest), {}, context)


def baseline_scores(context: Context, labels: Sequence[Resolved]) -> Scorer:
    try:
        return fit_labels(labels, context).score
    except DataError:
        return untrained(context).score
