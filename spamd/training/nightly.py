"""One training run: read what is new, screen it, fit, gate, publish.

Each step leaves the store whole and the active model alone until the last rename, so a run may be killed at
any moment: the next one takes up its lessons.
"""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from sqlite3 import Connection, DatabaseError
from typing import NamedTuple

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import DataError, NoInputError, UsageError
from spamd.features import TOKENIZER_VERSION
from spamd.mail.mail_folders import Report
from spamd.mail.mailboxes import require_readable
from spamd.model import Model
from spamd.model.folder import ModelFolder
from spamd.store import runs
from spamd.store.batches import set_aside, take_in
from spamd.store.corrections import expire_corrections
from spamd.store.database import transaction, writing
from spamd.store.history import replace_reputations
from spamd.store.runs import Run
from spamd.store.scorecards import Scorecard, keep_scorecards, load_scorecard, save_scorecard
from spamd.training.collect import Labelled, as_examples, stored_entries, weight_of
from spamd.training.disputes import Entry
from spamd.training.fitting import fit
from spamd.training.gate import objection
from spamd.training.incumbent import Incumbent
from spamd.training.lock import training_lock
from spamd.training.screening import Suspect, suspect_batches
from spamd.training.sources import Intake, Sources
from spamd.training.timeline import Timeline
from spamd.training.window import aged_out, trim_store

CORRECTION_DAYS = 180


class Observer(NamedTuple):
    problem: Report
    message_read: Callable[[], None] = lambda: None
    fitting: Callable[[float], None] = lambda share: None


class Night(NamedTuple):
    run: Run
    intake: Intake
    set_aside: list[Suspect]
    aged_out: int


def train(
    config: Config,
    ham: Sequence[Path],
    spam: Sequence[Path],
    observer: Observer,
    clock: Callable[[], float] = time.time,
) -> Night:
    for path in (*ham, *spam):
        require_readable(path)
    if both := {path.resolve() for path in ham} & {path.resolve() for path in spam}:
        raise UsageError(f"{min(both)} is given as both --ham and --spam")
    with training_lock(config.state_dir), writing(config.state_dir) as db:
        run = runs.start_run(db, clock())
        try:
            intake = _read_sources(
                Sources(db, config, run.started, observer.problem, observer.message_read), ham, spam
            )
            take_in(db, run.night)
            trainer = _Trainer(db, config, run, observer)
            run = trainer.outcome()
        except Exception as error:
            with suppress(DatabaseError):
                runs.finish_run(db, run._replace(finished=clock(), outcome="failed", reason=str(error)))
            raise
        run = run._replace(finished=clock())
        runs.finish_run(db, run)
        _tidy(db, config, run)
    return Night(run, intake, trainer.set_aside, trainer.aged_out)


def _read_sources(sources: Sources, ham: Sequence[Path], spam: Sequence[Path]) -> Intake:
    sources.read_quarantine()
    sources.read_configured()
    # Ham comes last, so that a message given as both is ham.
    for path in spam:
        sources.read_named(path, "spam")
    for path in ham:
        sources.read_named(path, "ham")
    return sources.intake


def _tidy(db: Connection, config: Config, run: Run) -> None:
    models = ModelFolder(config.state_dir)
    models.prune(config.training.keep_models)
    with transaction(db):
        keep_scorecards(db, models.versions())
        learned_night = run.night if run.outcome == "activated" else 0
        expire_corrections(db, run.started - CORRECTION_DAYS * DAY, learned_night)


@dataclass
class _Trainer:
    db: Connection
    config: Config
    run: Run
    observer: Observer
    set_aside: list[Suspect] = field(default_factory=list)
    aged_out: int = 0

    def __post_init__(self) -> None:
        self._models = ModelFolder(self.config.state_dir)
        self._active: str | None = None
        self._incumbent: Incumbent | None = None
        try:
            if version := self._models.active():
                self._incumbent = Incumbent(self._models.load(version), load_scorecard(self.db, version))
                self._active = version
        except (DataError, NoInputError) as error:
            self.observer.problem(f"{error}; training a model to replace it")

    def outcome(self) -> Run:
        while (run := self._attempt()) is None:
            pass
        return run

    def _attempt(self) -> Run | None:
        """None if a batch had to be set aside, which changes the labels."""
        training, now = self.config.training, self.run.started
        entries = stored_entries(self.db)
        if self._is_learned(entries):
            return self.run._replace(outcome="set_aside" if self.set_aside else "unchanged")
        too_old = aged_out([row for row, _ in entries], training, now)
        entries = [entry for entry in entries if entry[0].identity not in too_old]
        labelled, timeline = as_examples(self.db, entries, training, now)
        new = [each for each in labelled if self._is_unscreened(each)]
        if self._incumbent and self._sets_aside(new, self._incumbent.reversed_labels(new)):
            return None

        model, card = self._fit(labelled)
        if self._incumbent and self._sets_aside(new, self._incumbent.contradicted_labels(new, card)):
            return None
        # Only now, or a bad batch could push sound labels out of the window.
        with transaction(self.db):
            trim_store(self.db, too_old, training, now)
        self.aged_out = len(too_old)
        human_digest, opinion_digest = self._digests(entries)
        run = self.run._replace(human_digest=human_digest, opinion_digest=opinion_digest)
        if self._incumbent:
            reason = objection(*self._incumbent.trials(labelled, card))
            run = run._replace(gate="refused" if reason else "passed", reason=reason or "")
        return self._publish(run, model, card, timeline)

    def _is_unscreened(self, labelled: Labelled) -> bool:
        row = labelled.row
        return row.trusted and row.state == "counted" and row.night in (None, self.run.night)

    def _is_learned(self, entries: Sequence[Entry]) -> bool:
        last = runs.last_published_run(self.db)
        if last is None or self._active is None:
            return False
        human_digest, opinion_digest = self._digests(entries)
        # After a rollback or a refusal, our own opinions are no reason to try again.
        settled = opinion_digest == last.opinion_digest or self._active != last.version
        return human_digest == last.human_digest and settled

    def _digests(self, entries: Sequence[Entry]) -> tuple[str, str]:
        """Of what people taught, and of all else that shapes a model."""
        training = self.config.training
        human, other = (
            hashlib.sha256(),
            hashlib.sha256(f"{TOKENIZER_VERSION} {training.opinion_weight}".encode()),
        )
        for row, _ in entries:
            if weight_of(row, training, self.run.started):
                (human if row.trusted else other).update(row.identity + (b"s" if row.is_spam else b"h"))
        return human.hexdigest(), other.hexdigest()

    def _sets_aside(self, new: Sequence[Labelled], contradicted: set[bytes]) -> bool:
        suspects = suspect_batches([each.row for each in new], contradicted) if contradicted else []
        if suspects:
            teachers = {(row.source, row.user, row.corrects) for suspect in suspects for row in suspect.rows}
            with transaction(self.db):
                set_aside(self.db, self.run.night, teachers)
            self.set_aside += suspects
        return bool(suspects)

    def _fit(self, labelled: Sequence[Labelled]) -> tuple[Model, Scorecard]:
        used = [each for each in labelled if each.example.weight]
        model, held_out = fit([each.example for each in used], self.run.started, self.observer.fitting)
        return model, {
            row.identity: (example.is_spam, float(score.log_odds))
            for (row, example), score in zip(used, held_out, strict=True)
            if example.trusted
        }

    def _publish(self, run: Run, model: Model, card: Scorecard, timeline: Timeline) -> Run:
        version = self._models.publish(model, {"night": run.night, "gate": run.reason or run.gate})
        save_scorecard(self.db, version, card)
        if self._active and self._models.active() != self._active:
            run = run._replace(reason=run.reason or "another model was activated by hand during this run")
        if run.reason:
            return run._replace(version=version, outcome="refused")
        with transaction(self.db):
            replace_reputations(self.db, timeline.reputations())
        self._models.activate(version)
        return run._replace(version=version, outcome="activated")
