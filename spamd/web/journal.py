"""The log of who viewed or changed what. A change is logged before it is made, and Undo goes by that."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from spamd.config.fields import DAY
from spamd.errors import TemporaryError
from spamd.store import web
from spamd.store.clock import clock_error
from spamd.store.database import reading, writing
from spamd.store.web import LogEntry
from spamd.text import printable
from spamd.web.access import LOCK_SECONDS, config, viewer

_SAME_VIEW_SECONDS = 600
_LONGEST_TEXT = 400


class Journal:
    """It makes the log entries of one request, which are undone together."""

    def __init__(self) -> None:
        self.batch = secrets.token_hex(8)
        self._places = 0

    def entry(
        self, action: str, message: str = "", about: str = "", detail: str = "", previous: str = ""
    ) -> LogEntry:
        self._places += 1
        role, name = viewer().grant.title, viewer().grant.name
        about, detail = printable(about, _LONGEST_TEXT), printable(detail, _LONGEST_TEXT)
        return LogEntry(
            time.time(), self.batch, self._places, role, name, action, message, about, detail, previous
        )

    def note(self, action: str, message: str = "", about: str = "", detail: str = "") -> None:
        """Log a view, once however often the page is loaded again."""
        entry = self.entry(action, message, about, detail)
        with reading(config(), LOCK_SECONDS) as db:
            is_known = web.is_in_log(db, entry, entry.time - _SAME_VIEW_SECONDS)
        if not is_known:
            _write([entry])

    @contextmanager
    def doing(self, *entries: LogEntry) -> Iterator[None]:
        """Log a change, so that a busy database stops it before it starts. If it raises, log it as failed."""
        _write(entries)
        try:
            yield
        except Exception:
            mark(entries, "failed")
            raise


def _write(entries: Sequence[LogEntry]) -> None:
    with writing(config(), LOCK_SECONDS) as db, db.transaction():
        web.add_to_log(
            db, entries, time.time() - clock_error(config(), db) - config().web.keep_log_days * DAY
        )


def mark(entries: Sequence[LogEntry], state: web.LogState) -> None:
    """Change the state of log entries, unless the database is busy."""
    with suppress(TemporaryError), writing(config(), LOCK_SECONDS) as db, db.transaction():
        web.set_log_state(db, entries, state)
