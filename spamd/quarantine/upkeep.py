"""What the daemon does for the quarantine between messages.

There are three chores, each for a thread of its own, so that no mail waits for a digest or a scan.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import DataError, NoInputError, SpamdError
from spamd.quarantine import layout, locks
from spamd.quarantine.digest import send_digests
from spamd.quarantine.expiry import expire, keep_reserve
from spamd.quarantine.imap import Folders
from spamd.quarantine.index import catch_up
from spamd.quarantine.ingest import Ingest, StoppedError
from spamd.quarantine.reinject import Reply
from spamd.quarantine.review import finish_release
from spamd.quarantine.spool import SKIPS_FILTER, check_listener, send_copy, waiting_copies
from spamd.store import held
from spamd.store.clock import TRUST_ADVICE, clock_warning
from spamd.store.database import writing
from spamd.store.fates import record_copy
from spamd.text import printable

_RETRY_SECONDS = 30
_LOCK_SECONDS = 0.5
_RECONNECT_SECONDS = 5
# Comparing large folders with the database takes at most this share of the time.
_SCAN_SHARE = 0.01


class LogLine(NamedTuple):
    text: str
    fault: str | None = None


_Task = Callable[[float], Iterable[LogLine]]


class Upkeep:
    def __init__(
        self, config: Config, clock: Callable[[], float] = time.time, stopping: threading.Event | None = None
    ) -> None:
        self._config = config
        self._clock = clock
        self._stopping = (stopping or threading.Event()).is_set
        self._rests: dict[object, tuple[float, float]] = {}  # When each task's pause began, and its length.
        self._released_stamps: list[str | None] = []
        self._has_moves = True
        self._refused_copies: dict[Path, float] = {}

    def send_copies(self) -> list[LogLine]:
        """Hand the outbox to the MTA."""
        return self._attempt(self._send_copies, 0, _RECONNECT_SECONDS)

    def release(self) -> list[LogLine]:
        """Deliver what a reviewer has moved to Released."""
        stamps = [layout.folder_stamp(self._config, f".Released/{part}") for part in ("new", "cur")]
        if None in stamps or stamps != self._released_stamps:
            self._released_stamps, self._has_moves = stamps, True
            self._rests.pop(self._release, None)
        return self._attempt(self._release, _RETRY_SECONDS, _RETRY_SECONDS)

    def run(self) -> list[LogLine]:
        """Make the folders, ingest, send digests and expire. This ends early when the daemon stops."""
        return [
            *self._attempt(self._prepare, 3600, 3600),
            *self._attempt(self._check_listener, 300, 300),
            *self._attempt(self._ingest, 0, _RETRY_SECONDS),
            *self._attempt(self._digest, 300, 300),
            *self._attempt(self._expire, DAY, 3600),
        ]

    def _is_resting(self, task: object, now: float) -> bool:
        since, seconds = self._rests.get(task, (0, 0))
        return 0 <= now - since < seconds

    def _attempt(self, task: _Task, rest: float, rest_after_failure: float) -> list[LogLine]:
        now, events = self._clock(), list[LogLine]()
        if self._is_resting(task, now) or self._stopping():
            return events
        self._rests[task] = now, rest_after_failure
        try:
            with suppress(StoppedError):
                events.extend(task(now))
            self._rests[task] = now, rest
        except (SpamdError, OSError) as error:
            events.append(LogLine(str(error), "upkeep"))
        return [LogLine(printable(f"quarantine: {text}", 1000), fault) for text, fault in events]

    def _send_copies(self, now: float) -> Iterator[LogLine]:
        refused = self._refused_copies
        for path in [path for path, since in refused.items() if not 0 <= now - since < _RETRY_SECONDS]:
            del refused[path]
        sent_as = defaultdict[str, list[str]](list)
        for path in waiting_copies(self._config):
            if path in refused or self._stopping() or not (sent := send_copy(self._config, path, now)):
                continue
            record, (refusals, warning, _, queue_ids), is_held = sent
            sent_as[record.id[:-2]] += queue_ids  # A copy's id is its message's, and two more digits.
            delivered = [name for name in record.by_index.values() if name not in refusals]
            yield from _described(f"id={record.id}", "copy", "copy sent", delivered, refusals, warning)
            if is_held:
                yield LogLine(f"id={record.id} is held for those who were refused")
            elif refusals:
                refused[path] = now
        if sent_as:
            # No copy waits for the database, and other chores report one that is away.
            with suppress(SpamdError), writing(self._config, _LOCK_SECONDS) as db, db.transaction():
                for message_id, ids in sent_as.items():
                    record_copy(db, message_id, ids, now)

    def _release(self, _now: float) -> Iterator[LogLine]:
        if not layout.exists(self._config):
            return
        with locks.on_this_host(self._config, "releases"):
            with writing(self._config) as db:
                if self._has_moves:
                    Folders(Ingest(self._config, db, self._stopping)).compare_released()
                    self._has_moves = False
                pending = held.pending_ids(db)
            for message_id in pending:
                if not self._stopping():
                    yield from self._finish_release(message_id)

    def _finish_release(self, message_id: str) -> Iterator[LogLine]:
        name = f"id={message_id}"
        try:
            outcome, is_back = finish_release(self._config, message_id)
        except (NoInputError, FileNotFoundError):
            return  # It has been moved again.
        except DataError as error:
            yield LogLine(f"{name}: {error}", "upkeep")
            return
        yield from _described(
            name, "release", "released", outcome.delivered, outcome.refused, outcome.warning
        )
        for recipient in outcome.in_doubt:
            advice = "if it was not, use `spamdctl quarantine release --again`"
            yield LogLine(f"{name} may have been delivered to=<{recipient}>; {advice}", "upkeep")
        if outcome.unfinished:
            yield LogLine(f"{name} was released but not learned yet: {outcome.unfinished}", "upkeep")
        if is_back:
            yield LogLine(f"{name} is back among the held mail")

    def _prepare(self, _now: float) -> Iterable[LogLine]:
        layout.prepare(self._config)
        keep_reserve(self._config)
        return ()

    def _check_listener(self, _now: float) -> Iterator[LogLine]:
        if not check_listener(self._config):
            yield LogLine(SKIPS_FILTER, "upkeep")

    def _ingest(self, now: float) -> Iterable[LogLine]:
        layout.create(self._config)
        with writing(self._config) as db:
            ingest = Ingest(self._config, db, self._stopping)
            ingest.add_spooled()
            is_whole = catch_up(ingest)
            if not is_whole and not (Folders(ingest).have_been_read() and self._is_resting("scan", now)):
                started = time.thread_time()
                catch_up(ingest, thorough=True)
                self._rests["scan"] = now, min((time.thread_time() - started) / _SCAN_SHARE, 3600)
        if ingest.refusal:
            raise ingest.refusal
        return ()

    def _digest(self, now: float) -> Iterator[LogLine]:
        if not self._config.quarantine.digest:
            return
        for recipient, count, refusal in send_digests(self._config, now, True, self._stopping):
            if refusal:
                yield LogLine(
                    f"digest to=<{recipient}> refused: {refusal}", None if refusal.permanent else "upkeep"
                )
            else:
                yield LogLine(f"digest to=<{recipient}> messages={count}")

    def _expire(self, now: float) -> Iterator[LogLine]:
        with writing(self._config) as db:
            if text := clock_warning(self._config, db):
                yield LogLine(f"{text} {TRUST_ADVICE}")
        if expired := expire(self._config, now, stopping=self._stopping):
            yield LogLine(f"expired messages={expired.total()}")


def _described(
    name: str,
    attempt: str,
    success: str,
    delivered: list[str],
    refused: dict[str, Reply],
    warning: str | None,
) -> Iterator[LogLine]:
    for recipient in delivered:
        yield LogLine(f"{name} {success} to=<{recipient}>")
    for recipient, reply in refused.items():
        yield LogLine(f"{name} {attempt} to=<{recipient}> refused: {reply}", "upkeep")
    if warning:
        yield LogLine(f"{name}: {warning}")
