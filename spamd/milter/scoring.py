"""The scorers: workers that take messages from the job queue and give decisions.

Each keeps its config and model for life. The supervisor follows the active model, and forks new ones.
"""

import select
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from spamd.config import Config
from spamd.engine import Decision, Engine, unscored
from spamd.engine.outgoing import scores_as_spam
from spamd.features import ParsedMessage
from spamd.mail.identity import identity
from spamd.metrics.fingerprint import Fingerprint
from spamd.milter.events import Events, describe, log
from spamd.milter.jobs import Answer, Job, JobQueue, LinkDomains, Ticket
from spamd.milter.workers import SupervisorLink
from spamd.model import Model
from spamd.model.folder import ModelFolder
from spamd.policy.actions import Action
from spamd.sender.evidence import UNKNOWN
from spamd.sender.verdict import SenderVerdict, conclude

_MOST_EVENTS = 16
_LONGEST_TEXT = 320
_RETRY_SECONDS = 60
# Linux's own value: a Python that was built against old headers has no name for it.
_EPOLLEXCLUSIVE = 1 << 28

_Parked = tuple[Job, ParsedMessage]


class Scorer:
    def __init__(self, config: Config, model: Model | None, events: Events) -> None:
        self._config = config
        self._events = events
        self._engine = Engine(config, model, on_fault=partial(events.fault, "database"))
        self._waiting = select.epoll()
        # Open channels. One with a message that is read waits for the DNS, any other for its next job.
        self._open: dict[int, tuple[Ticket, _Parked | None]] = {}
        self._is_leaving = False

    def run(self, jobs: JobQueue, link: SupervisorLink) -> None:
        lanes = {lane.fileno() for lane in jobs.lanes}
        for lane in lanes:
            # A job wakes the first idle scorer alone, so light traffic stays with one whose caches are warm.
            self._waiting.register(lane, select.EPOLLIN | _EPOLLEXCLUSIVE)
        self._waiting.register(orders := link.fileno(), select.EPOLLIN)
        link.confirm()
        while orders not in (ready := self._wait(link)):
            self._attend(ready, link)
            # A job may have woken a scorer that died before it could take it.
            if not (ready and lanes.isdisjoint(ready)) and (ticket := jobs.take()):
                self._step(ticket, None)
                link.beat()
        for source in (orders, *lanes):
            self._waiting.unregister(source)
        jobs.pass_on()
        self._is_leaving = True
        for ticket in [ticket for ticket, parked in self._open.values() if not parked]:
            self._close(ticket)
        while self._open:
            self._attend(self._wait(link), link)

    def _wait(self, link: SupervisorLink) -> Collection[int]:
        """Return the descriptors that are ready."""
        ready = dict(self._waiting.poll(1, _MOST_EVENTS))
        link.beat()
        return ready

    def _attend(self, ready: Collection[int], link: SupervisorLink) -> None:
        for descriptor in ready:
            if descriptor in self._open:
                self._step(*self._open[descriptor])
                link.beat()

    def _step(self, ticket: Ticket, parked: _Parked | None) -> None:
        """Take a new job, or the findings that a parked one waits for."""
        with suppress(EOFError):
            job, parsed = parked or self._read(ticket)
            if parked:
                job.findings = ticket.findings()
            elif job.wants_links and not isinstance(parsed, Answer):
                ticket.reply(LinkDomains(sorted(parsed.link_domains)))
                self._keep(ticket, (job, parsed))
                return
            ticket.reply(parsed if isinstance(parsed, Answer) else self._answer(ticket, job, parsed))
            if job.keeps_channel and not self._is_leaving:
                self._keep(ticket, None)
                return
        self._close(ticket)

    def _read(self, ticket: Ticket) -> tuple[Job, ParsedMessage | Answer]:
        """Return the job and its parsed message, or the answer for a message that cannot be read."""
        job = ticket.job()
        try:
            return job, self._engine.read(ticket.file or job.message)
        except Exception as error:
            return job, self._failure(job, error)

    def _keep(self, ticket: Ticket, parked: _Parked | None) -> None:
        if (descriptor := ticket.fileno()) not in self._open:
            self._waiting.register(descriptor, select.EPOLLIN)
        self._open[descriptor] = ticket, parked

    def _close(self, ticket: Ticket) -> None:
        if self._open.pop(ticket.fileno(), None):
            self._waiting.unregister(ticket)
        ticket.close()

    def _answer(self, ticket: Ticket, job: Job, parsed: ParsedMessage) -> Answer:
        message = ticket.file or job.message
        try:
            if job.is_outgoing:
                is_spam = scores_as_spam(self._config, self._engine.model, parsed)
                return Answer(Decision("spam" if is_spam else "ham", Action.ACCEPT))
            evidence, results = self._verify(job, message)
            return Answer(
                self._engine.decide(parsed, job.envelope._replace(evidence=evidence)),
                identity(message),
                results,
                parsed.sender[:_LONGEST_TEXT],
                parsed.message_id[:_LONGEST_TEXT],
                parsed.headers.shown("subject")[:_LONGEST_TEXT] if self._config.metrics.log_subjects else "",
                Fingerprint.of(parsed),
            )
        except Exception as error:
            return self._failure(job, error)

    def _verify(self, job: Job, message: bytes | BinaryIO) -> SenderVerdict:
        """Return the sender's verdict, which is unknown if the message breaks the checks."""
        try:
            if job.findings:
                return conclude(job.findings, message, self._config, header_block=job.head)
        except Exception as error:
            self._events.fault("sender_checks", f"id={job.id} {describe(error)}")
        return SenderVerdict(UNKNOWN, None)

    def _failure(self, job: Job, error: Exception) -> Answer:
        self._events.fault("scorer_error", f"id={job.id} {describe(error)}")
        return Answer(unscored("SCORER_ERROR"))


class ActiveModel:
    """Follows the site's active model. One that cannot be loaded leaves the one before it in use."""

    def __init__(self, state_dir: Path, events: Events) -> None:
        self._folder = ModelFolder(state_dir)
        self._events = events
        self._failure: tuple[str | None, float] | None = None
        self.model: Model | None = None
        self.version: str | None = None

    def refresh(self, *, retry: bool = False) -> bool:
        """Tell whether another model is now in use. A failed one is tried once a minute, or on `retry`."""
        active = None
        try:
            active = self._folder.active()
            if active in (None, self.version) or (not retry and self._failed_lately(active)):
                return False
            self.model, self.version = self._folder.load(active), active
        except Exception as error:
            if retry or not self._failed_lately(active):
                self._failure = (active, time.monotonic())
                instead = (
                    f"model {self.version} stays in use" if self.version else "the shipped weights judge mail"
                )
                self._events.fault("model_damaged", f"{describe(error)}; {instead}")
            return False
        log(f"model {active} in use")
        return True

    def _failed_lately(self, version: str | None) -> bool:
        if self._failure is None:
            return False
        failed, when = self._failure
        return failed == version and time.monotonic() - when < _RETRY_SECONDS
