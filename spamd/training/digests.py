"""Fingerprints of what a model was fitted on, to tell whether there is anything new."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from spamd.config.training import TrainingSection
from spamd.features import TOKENIZER_VERSION
from spamd.store.messages import LabelRow
from spamd.store.runs import Run
from spamd.training.collect import weight_of


class Digests(NamedTuple):
    human: str
    opinion: str  # Of our own opinions, and of all else that shapes a model.

    def add_nothing_to(self, last: Run, active_version: str) -> bool:
        """After a rollback or a refusal, only a person's lessons are a reason to try again."""
        is_overruled = active_version != last.version
        return self.human == last.human_digest and (is_overruled or self.opinion == last.opinion_digest)


def digests_of(rows: Iterable[LabelRow], training: TrainingSection, now: float) -> Digests:
    human = hashlib.sha256()
    opinion = hashlib.sha256(f"{TOKENIZER_VERSION} {training.opinion_weight}".encode())
    for row in rows:
        if weight_of(row, training, now):
            (human if row.trusted else opinion).update(row.identity + (b"s" if row.is_spam else b"h"))
    return Digests(human.hexdigest(), opinion.hexdigest())
