"""One training run: record what is new, resolve the labels, fit, gate, publish.

Each step leaves the store whole and the active model alone until the last rename, so a run may be killed at
any moment: the next one takes up its events.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import DataError, NoInputError, SpamdError, UsageError
from spamd.learning.events import reader_version
from spamd.learning.labels import people
from spamd.mail.mailboxes import require_readable
from spamd.mail.mailboxes.folders import Warn
from spamd.metrics.decision_log import Search, search
from spamd.model.folder import ModelFolder
from spamd.policy.costs import COSTS, confusion
from spamd.recipients import Directory
from spamd.store import events, runs
from spamd.store.clock import clock_error
from spamd.store.database import Database, writing
from spamd.store.events import Authority, LabelEvent, Reason
from spamd.store.history import first_sent, trim_sent
from spamd.store.messages import delete_messages
from spamd.store.popular import SiteTable
from spamd.store.runs import Run
from spamd.store.scans import delete_scans
from spamd.store.spare import keep_spare
from spamd.training.context import Context, KnownMessage
from spamd.training.examples import stored_messages
from spamd.training.fitting import Trained, baseline_scores, fit_labels, untrained
from spamd.training.gate import LOST_LABELS, gate, lacks_labels
from spamd.training.lock import training_lock
from spamd.training.resolve import Audience, Resolved, confirmed_labels, resolve
from spamd.training.review import after_rollbacks, mislabelled
from spamd.training.sources import Intake, Sources
from spamd.training.window import aged_out, long_unlabelled
from spamd.users import SITE

_MOST_SENT_KEYS = 1_000_000
_DECISIONS_ASKED = 1000
_FEWEST_FRESH = 20


class Observer(NamedTuple):
    problem: Warn
    message_read: Callable[[], None] = lambda: None
    fitting: Callable[[float], None] = lambda share: None


class Summary(NamedTuple):
    run: Run
    intake: Intake
    labels: list[Resolved]
    # Those that this run put up for review.
    pending: list[LabelEvent]
    aged_out: int = 0

    @property
    def unshared(self) -> list[Resolved]:
        """The new labels that hold for their user alone."""
        new = (label for label in self.labels if label.event.run == self.run.number)
        return [label for label in new if label.audience is Audience.USER]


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
        run = runs.start_run(db, clock())
        sources = Sources(db, config, run.started, observer.problem, observer.message_read)
        trainer = _Trainer(db, config, run, observer, sources.intake)
        try:
            # First, since it has the sent mail, which tells our own bounces from others.
            sources.read_configured()
            sources.read_quarantine()
            sources.read_traps()
            sources.read_named(ham, spam)
            summary = trainer.learn()
        except Exception as error:
            with suppress(SpamdError, OSError), writing(config, 1) as other:
                ended = trainer.run._replace(finished=clock(), reason=str(error))
                runs.finish_run(
                    other, ended._replace(outcome="failed") if ended.outcome == "running" else ended
                )
            raise
        summary = summary._replace(run=summary.run._replace(finished=clock()))
        runs.finish_run(db, summary.run)
        _tidy(db, config, summary.run)
    return summary


class _Trainer:
    def __init__(self, db: Database, config: Config, run: Run, observer: Observer, intake: Intake) -> None:
        self.run = run
        self._db, self._config, self._observer, self._intake = db, config, observer, intake
        self._models = ModelFolder(config.state_dir)

    def learn(self) -> Summary:
        db, now = self._db, self.run.started
        events.take_in(db, self.run.number)
        stored, mail = events.all_events(db), stored_messages(db)
        stored = [event for event in stored if event.identity in mail]
        self._context = context = self._site_context(stored, mail)
        active = self._active()
        reviewed = self._reviewed(stored, active)
        labels, progress = resolve(reviewed, context, partial(baseline_scores, context))
        with db.transaction():
            events.update_events(db, zip(stored, _as_resolved(reviewed, labels, now), strict=True))
        self.run = self.run._replace(progress=msgspec.json.encode(progress))
        if active and active.learned:
            self.run = self.run._replace(fresh_errors=self._fresh_errors(labels, active))

        believed_now = now - clock_error(self._config, db)
        too_old = aged_out(labels, mail, self._config.training, believed_now)
        kept = [label for label in labels if label.event.identity not in too_old]
        shared = [label for label in kept if label.audience is Audience.EVERYONE]
        was_pending = {event.id for event in stored if event.state == "pending review"}
        pending = [each for each in reviewed if each.state == "pending review" and each.id not in was_pending]
        summary = Summary(self.run, self._intake, kept, pending)
        run = self._with_hashes(shared)
        if active and self._is_nothing_new(active, run):
            is_set_aside = any(event.reason == Reason.MISLABELLED for event in pending)
            return summary._replace(
                run=self.run._replace(outcome="set_aside" if is_set_aside else "unchanged")
            )

        candidate = self._candidate(shared, active)
        if active and candidate.learned:
            reason = self._objection(shared, active, candidate)
            run = run._replace(gate="refused" if reason else "passed", reason=reason or "")
        run = self._publish(run, candidate, active)
        # Only for a model that is in use, or a bad batch could push sound labels out of the window.
        too_old = too_old if run.outcome == "activated" else set()
        with db.transaction():
            delete_messages(db, too_old | long_unlabelled(stored, labels, believed_now))
        return summary._replace(run=run, aged_out=len(too_old))

    def _site_context(self, stored: Sequence[LabelEvent], mail: Mapping[bytes, KnownMessage]) -> Context:
        directory, users = Directory(self._config), set(self._intake.users)
        for logged in search(self._config, Search(most=_DECISIONS_ASKED)):
            users.update(*map(directory.owners, logged.particulars.recipients))
        person = people(directory, {*users, *(event.user for event in stored)})
        sent, popular = first_sent(self._db), SiteTable(self._config.state_dir).current()
        return Context(self._config.training, self.run.started, mail, sent, person, users, popular)

    def _active(self) -> Trained | None:
        try:
            model = self._models.load_active()
        except (DataError, NoInputError) as error:
            self._observer.problem(f"{error}; training a model to replace it")
            return None
        if model is None:
            return None
        return Trained(model, runs.load_scores(self._db, model.manifest.version), self._context)

    def _reviewed(self, stored: list[LabelEvent], active: Trained | None) -> list[LabelEvent]:
        """Return the events, with those that must wait for the admin marked as pending review."""
        if active is None:
            return stored
        number, context = self.run.number, self._context
        rolled_back = runs.runs_rolled_back(self._db, active.manifest.version)
        found = after_rollbacks(stored, rolled_back, active.learned)
        suspect = mislabelled(found, number, context, active)
        if suspect:
            # The active model may be the one that is wrong, so the earlier labels of people must agree.
            earlier = confirmed_labels([each for each in found if each.run != number], context)
            try:
                suspect &= mislabelled(found, number, context, fit_labels(earlier, context))
            except DataError:
                suspect = set()
        return [
            each._replace(state="pending review", reason=Reason.MISLABELLED) if each.id in suspect else each
            for each in found
        ]

    def _fresh_errors(self, labels: Sequence[Resolved], active: Trained) -> bytes | None:
        """Count the active model's errors on new mail that we never filtered, which is a fair sample."""
        fresh = {
            label.event.identity: label.is_spam
            for label in labels
            for event in [label.event]
            if label.is_confirmed
            and (event.run, event.authority, event.corrects) == (self.run.number, Authority.STATED, False)
            and event.source in ("train", "folder")
            and event.identity not in active.learned
        }
        spam = sum(fresh.values())
        if min(spam, len(fresh) - spam) < _FEWEST_FRESH:
            return None
        scores = list(map(active.score, fresh))
        return msgspec.json.encode({cost: confusion(scores, fresh.values(), cost) for cost in COSTS})

    def _with_hashes(self, shared: Sequence[Resolved]) -> Run:
        """Hash the labels that people confirmed, and apart from them all else that shapes a model."""
        by_people = hashlib.sha256()
        rest = hashlib.sha256(
            f"{reader_version(self._config)} {self._config.training.opinion_weight}".encode()
        )
        for label in sorted(shared, key=lambda each: each.event.identity):
            (by_people if label.is_confirmed else rest).update(label.event.identity + bytes([label.is_spam]))
        return self.run._replace(label_hash=by_people.hexdigest(), autolearn_hash=rest.hexdigest())

    def _is_nothing_new(self, active: Trained, run: Run) -> bool:
        """Tell whether a fit would repeat one. After a rollback or a refusal, only people's labels count."""
        last, own = runs.last_run(self._db, "version"), runs.run_of(self._db, active.manifest.version)
        tried = [own, last if last and last.outcome == "refused" else None]
        return any(
            each.label_hash == run.label_hash and (last != own or each.autolearn_hash == run.autolearn_hash)
            for each in filter(None, tried)
        )

    def _candidate(self, shared: Sequence[Resolved], active: Trained | None) -> Trained:
        try:
            return fit_labels(shared, self._context, self._observer.fitting)
        except DataError as error:
            if active and active.has_lost_labels:
                raise DataError(LOST_LABELS.format(active.manifest.version)) from error
            if active and active.has_lost_support(shared):
                return untrained(self._context)
            if not (active and active.learned):
                # A new site has too little mail for some days, and that is no fault.
                self.run = self.run._replace(outcome="unchanged")
            raise

    def _objection(self, shared: Sequence[Resolved], active: Trained, candidate: Trained) -> str | None:
        if active.has_lost_labels and lacks_labels(active.manifest, candidate.manifest):
            return LOST_LABELS.format(active.manifest.version)
        own = runs.run_of(self._db, active.manifest.version)
        return gate(shared, own.number if own else 0, active.score, candidate.score)

    def _publish(self, run: Run, candidate: Trained, active: Trained | None) -> Run:
        version = self._models.publish(candidate.model, {"night": run.number, "gate": run.reason or run.gate})
        runs.save_scores(self._db, version, candidate.learned)
        if active and self._models.active() != active.manifest.version:
            run = run._replace(reason=run.reason or "another model was activated by hand during this run")
        if run.reason:
            return run._replace(version=version, outcome="refused")
        self._models.activate(version)
        return run._replace(version=version, outcome="activated")


def _as_resolved(
    reviewed: Sequence[LabelEvent], labels: Sequence[Resolved], now: float
) -> Iterator[LabelEvent]:
    """Note in each event what its label counts for, so that no other part has to work that out."""
    by_id = {label.event.id: label for label in labels}
    for event in reviewed:
        if label := by_id.get(event.id):
            immediate = event.immediate if event.user == SITE else label.is_correction(now)
            yield event._replace(reason=label.reason, standing=label.standing, immediate=immediate)
        elif event.state in ("counted", "accepted"):
            yield event._replace(reason=Reason.REPLACED, standing=None, immediate=False)
        else:
            yield event


def _tidy(db: Database, config: Config, run: Run) -> None:
    models = ModelFolder(config.state_dir)
    oldest = run.started - clock_error(config, db) - config.training.window_days * DAY
    models.prune(config.training.keep_models)
    with db.transaction():
        runs.keep_versions(db, models.versions())
        if run.outcome == "activated":
            events.end_admins_corrections(db, run.number)
        keep_spare(db, config.state_dir)  # Of entries from before there was one.
        delete_scans(db, oldest)
        trim_sent(db, oldest, _MOST_SENT_KEYS)
