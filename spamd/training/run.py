"""One training run: record what is new, resolve the labels, fit, gate, publish.

Each step leaves the store whole and the active model alone until the last rename, so a run may be killed at
any moment: the next one takes up its events.
"""

import dataclasses
import hashlib
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.engine.reputation import Reputations, reputation_tables
from spamd.errors import DataError, NoInputError, SpamdError, UsageError
from spamd.learning.events import reader_version
from spamd.learning.words import people
from spamd.mail.mailboxes import Report, require_readable
from spamd.metrics.decision_log import Search, search
from spamd.model import Model, sender_prior
from spamd.model.folder import ModelFolder
from spamd.model.layers import layer_tables
from spamd.policy.costs import COSTS, confusion
from spamd.recipients import Directory
from spamd.store import events, runs
from spamd.store.database import Database, writing
from spamd.store.events import Authority, Reason
from spamd.store.history import first_sent, trim_sent
from spamd.store.messages import delete_messages
from spamd.store.runs import OutOfFold, Run
from spamd.store.scans import delete_scans
from spamd.store.spare import keep_spare
from spamd.training.examples import Timeline, as_examples, stored_messages
from spamd.training.fit import fit
from spamd.training.gate import LOST_LABELS, gate
from spamd.training.lock import training_lock
from spamd.training.resolve import Audience, Circumstances, Label, Witness, resolve
from spamd.training.sources import Intake, Sources
from spamd.training.stand_ins import stand_ins
from spamd.training.user_layers import user_layers
from spamd.training.window import aged_out, long_unlabelled
from spamd.users import SITE

_CORRECTION_DAYS = 180
_MOST_SENT_KEYS = 1_000_000
_DECISIONS_ASKED = 1000
_FEWEST_FRESH = 20


class Observer(NamedTuple):
    problem: Report
    message_read: Callable[[], None] = lambda: None
    fitting: Callable[[float], None] = lambda share: None


class Summary(NamedTuple):
    run: Run
    intake: Intake
    # Those that this run left pending review, and the new ones that hold for their user alone.
    pending: list[Label]
    unshared: list[Label]
    aged_out: int


def train(
    config: Config,
    ham: Sequence[Path],
    spam: Sequence[Path],
    observer: Observer,
    clock: Callable[[], float] = time.time,
) -> Summary:
    for path in (*ham, *spam):
        require_readable(path)
    if both := {path.resolve() for path in ham} & {path.resolve() for path in spam}:
        raise UsageError(f"{min(both)} is given as both --ham and --spam")
    with training_lock(config), writing(config) as db:
        trainer = _Trainer(db, config, runs.start_run(db, clock()), observer)
        try:
            sources = Sources(db, config, trainer.run.started, observer.problem, observer.message_read)
            # First, since it has the sent mail, which tells our own bounces from others.
            sources.read_configured()
            sources.read_quarantine()
            sources.read_named(ham, spam)
            summary = trainer.learn(sources.intake)
        except Exception as error:
            with suppress(SpamdError, OSError), writing(config, 1) as other:
                runs.finish_run(
                    other, trainer.run._replace(finished=clock(), outcome="failed", reason=str(error))
                )
            raise
        summary = summary._replace(run=summary.run._replace(finished=clock()))
        runs.finish_run(db, summary.run)
        _tidy(db, config, summary.run)
    return summary


class _Trainer:
    def __init__(self, db: Database, config: Config, run: Run, observer: Observer) -> None:
        self.run = run
        self._db, self._config, self._observer = db, config, observer
        self._models = ModelFolder(config.state_dir)

    def learn(self, intake: Intake) -> Summary:
        db, training, now = self._db, self._config.training, self.run.started
        events.take_in(db, self.run.number)
        self._events, self._mail, self._sent = events.all_events(db), stored_messages(db), first_sent(db)
        self._events = [event for event in self._events if event.identity in self._mail]
        active = self._active_model()
        witness = self._witness(active)
        self._site = self._circumstances(active, intake.users)
        labels = resolve(self._events, self._mail, witness, self._site)
        self._note(labels)
        if active and witness:
            self.run = self.run._replace(fresh_errors=self._fresh_errors(labels, witness))

        too_old = aged_out(labels, self._mail, training, now)
        counted = [label for label in labels if label.weight and label.event.identity not in too_old]
        pending = [label for label in labels if label.audience is Audience.REVIEW]
        unshared = [
            each for each in counted if each.audience is Audience.USER and each.event.run == self.run.number
        ]
        hashes = self._hashes(counted)
        if active and self._is_nothing_new(active, *hashes):
            outcome: runs.Outcome = (
                "set_aside" if any(label.reason is Reason.MIXED_UP for label in pending) else "unchanged"
            )
            return Summary(self.run._replace(outcome=outcome), intake, pending, unshared, 0)

        model, tested = self._fit(counted, active, witness)
        in_window = [label for label in labels if label.event.identity not in too_old]
        layers = user_layers(
            in_window, self._mail, tested, witness.log_odds if witness else {}, self._site.person
        )
        model = dataclasses.replace(model, tables={**model.tables, **layer_tables(layers)})
        run = self.run._replace(label_hash=hashes[0], autolearn_hash=hashes[1])
        if active and witness:
            reason = gate(active.manifest, witness.learned, witness.log_odds, model.manifest, tested)
            run = run._replace(gate="refused" if reason else "passed", reason=reason or "")
        run = self._publish(run, model, tested, active)
        # Only for a model that is in use, or a bad batch could push sound labels out of the window.
        too_old = too_old if run.outcome == "activated" else set()
        with db.transaction():
            delete_messages(db, too_old | long_unlabelled(self._events, labels, now))
        return Summary(run, intake, pending, unshared, len(too_old))

    def _active_model(self) -> Model | None:
        try:
            return self._models.load_active()
        except (DataError, NoInputError) as error:
            self._observer.problem(f"{error}; training a model to replace it")
            return None

    def _witness(self, model: Model | None) -> Witness | None:
        """With no active model, one is fitted on the labels that need nobody to bear them out."""
        if model:
            learned = runs.load_scores(self._db, model.manifest.version)
        else:
            settled = [each for each in self._events if each.user == SITE or each.reason == Reason.SHARED]
            if len(settled) == len(self._events):
                return None
            site = Circumstances(self._config.training, self.run.started, str)
            try:
                model, learned = self._fit_shared(resolve(settled, self._mail, None, site))
            except DataError:
                return None
        timeline, reputations = Timeline((), self._sent), Reputations(model.tables)
        log_odds = {
            key: learned[key][1]
            if key in learned
            else model.score(each.features, timeline.history(each, reputations), each.evidence).log_odds
            for key, each in self._mail.items()
        }
        return Witness(log_odds, learned)

    def _circumstances(self, active: Model | None, mailbox_users: Collection[str]) -> Circumstances:
        directory, users = Directory(self._config), set(mailbox_users)
        for logged in search(self._config, Search(most=_DECISIONS_ASKED)):
            users.update(*map(directory.owners, logged.particulars.recipients))
        person = people(directory, {*users, *(event.user for event in self._events)})
        rolled_back = runs.runs_rolled_back(self._db, active.manifest.version) if active else ()
        return Circumstances(
            self._config.training, self.run.started, person, self.run.number, rolled_back, users, self._sent
        )

    def _note(self, labels: Sequence[Label]) -> None:
        reasons = {label.event.id: label.reason for label in labels}
        changed = {
            event.id: reason
            for event in self._events
            if event.state != "pending review"
            and event.reason != (reason := reasons.get(event.id, Reason.REPLACED))
        }
        with self._db.transaction():
            pending = (label.event.id for label in labels if label.audience is Audience.REVIEW)
            events.note_reasons(self._db, changed, pending)

    def _fresh_errors(self, labels: Sequence[Label], witness: Witness) -> bytes | None:
        """Mail that we never filtered is a fair sample of what comes next, as corrections are not."""
        fresh = {
            event.identity: event.label == "spam"
            for event, _, audience, _ in labels
            if (event.run, event.authority, event.corrects) == (self.run.number, Authority.STATED, False)
            and event.source in ("train", "folder")
            and event.identity not in witness.learned
            and audience is not Audience.REVIEW
        }
        spam = sum(fresh.values())
        if not witness.learned or min(spam, len(fresh) - spam) < _FEWEST_FRESH:
            return None
        scores = [witness.log_odds[key] for key in fresh]
        return msgspec.json.encode({cost: confusion(scores, fresh.values(), cost) for cost in COSTS})

    def _hashes(self, counted: Sequence[Label]) -> tuple[str, str]:
        """Of people's labels; and of autolearn, with all else that shapes a model."""
        by_people = hashlib.sha256()
        rest = hashlib.sha256(
            f"{reader_version(self._config)} {self._config.training.opinion_weight}".encode()
        )
        for label in sorted(counted, key=lambda each: (each.event.identity, each.event.user)):
            whose = label.event.user if label.audience is Audience.USER else ""
            hashed = rest if label.reason is Reason.AUTOLEARN else by_people
            hashed.update(label.event.identity + f"{label.event.label} {whose}\n".encode())
        return by_people.hexdigest(), rest.hexdigest()

    def _is_nothing_new(self, active: Model, label_hash: str, autolearn_hash: str) -> bool:
        """After a rollback or a refusal, only a person's labels are a reason to try again."""
        last, own = runs.last_run(self._db, "version"), runs.run_of(self._db, active.manifest.version)
        tried = [own, last if last and last.outcome == "refused" else None]
        return any(
            run.label_hash == label_hash and (last != own or run.autolearn_hash == autolearn_hash)
            for run in filter(None, tried)
        )

    def _fit(
        self, counted: Sequence[Label], active: Model | None, witness: Witness | None
    ) -> tuple[Model, OutOfFold]:
        try:
            return self._fit_shared(counted)
        except DataError as error:
            if active and witness and not witness.learned:
                raise DataError(LOST_LABELS.format(active.manifest.version)) from error
            self.run = self.run._replace(sender_weights=self._sender_weights(counted))
            raise

    def _fit_shared(self, labels: Sequence[Label]) -> tuple[Model, OutOfFold]:
        examples, timeline = as_examples(labels, self._mail, self._sent)
        labelled = list(examples.values())
        made_up = stand_ins(labelled, [self._mail[key].arrived for key in examples])
        model, scores = fit([*labelled, *made_up], self.run.started, self._observer.fitting)
        tested = {
            key: (example.is_spam, float(score.log_odds))
            for (key, example), score in zip(examples.items(), scores, strict=False)
            if example.trusted
        }
        manifest = msgspec.structs.replace(model.manifest, ham=model.manifest.ham - len(made_up))
        tables = {**model.tables, **reputation_tables(timeline.reputations())}
        return dataclasses.replace(model, manifest=manifest, tables=tables), tested

    def _sender_weights(self, counted: Sequence[Label]) -> bytes:
        """Not from spam that the sender checks themselves had tagged."""
        labelled = (
            (sender_prior.signals_of(message.evidence, message.features), label.is_spam, label.weight)
            for label in counted
            if label.event.authority == Authority.STATED or not label.is_spam
            for message in [self._mail[label.event.identity]]
        )
        return msgspec.json.encode(sender_prior.adapted(labelled))

    def _publish(self, run: Run, model: Model, tested: OutOfFold, active: Model | None) -> Run:
        version = self._models.publish(model, {"night": run.number, "gate": run.reason or run.gate})
        runs.save_scores(self._db, version, tested)
        if active and self._models.active() != active.manifest.version:
            run = run._replace(reason=run.reason or "another model was activated by hand during this run")
        if run.reason:
            return run._replace(version=version, outcome="refused")
        self._models.activate(version)
        return run._replace(version=version, outcome="activated")


def _tidy(db: Database, config: Config, run: Run) -> None:
    models, oldest = ModelFolder(config.state_dir), run.started - config.training.window_days * DAY
    models.prune(config.training.keep_models)
    with db.transaction():
        runs.keep_versions(db, models.versions())
        learned_run = run.number if run.outcome == "activated" else 0
        events.expire_corrections(db, run.started - _CORRECTION_DAYS * DAY, learned_run)
        keep_spare(db, config.state_dir)  # Of entries from before there was one.
        delete_scans(db, oldest)
        trim_sent(db, oldest, _MOST_SENT_KEYS)
