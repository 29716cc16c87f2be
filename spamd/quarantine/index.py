"""Lists, counts and finds held mail. Each call first brings the database up to date with the disk."""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

import msgspec

from spamd.config import Config
from spamd.errors import DataError, NoInputError, TemporaryError
from spamd.odds import probability_of
from spamd.quarantine import layout, locks, spool
from spamd.quarantine.bodies import bodies_of
from spamd.quarantine.cases import not_found
from spamd.quarantine.imap import Folders
from spamd.quarantine.ingest import SMALL, Ingest, take_over_digests
from spamd.quarantine.layout import Usage
from spamd.quarantine.maildir import HeldMessage, is_id
from spamd.quarantine.retention import kept_until
from spamd.quarantine.states import MESSAGE_STATES, State
from spamd.store import digests, held
from spamd.store.database import TIMEOUT_SECONDS, Database, database_path, reading, writing
from spamd.store.held import MessageRow, Order, Selection

__all__ = ["Entry", "Index", "Selection", "catch_up", "restoring", "usage"]

_NO_LIMIT = 1 << 62
_BRIEF_SECONDS = 0.2


class Entry(msgspec.Struct, frozen=True):
    """A held message as a reviewer sees it. Its texts are a sender's, and may hold any character."""

    id: str
    time: datetime
    state: str
    sender: str
    recipients: list[str]
    states: dict[str, str]  # By recipient.
    from_: str = msgspec.field(name="from")
    subject: str
    probability: float | None
    log_odds: float | None
    model: str | None
    reasons: tuple[str, ...]
    client: str
    queue_id: str
    size: int


class Trainable(NamedTuple):
    name: str
    kind: str  # `held`, `trap`, `confirmed` or `released`.
    arrived: float
    changed: float
    read: Callable[[], bytes] | None  # None where the name is known. It may raise FileNotFoundError.


def catch_up(ingest: Ingest, thorough: bool = False) -> bool:
    """Take in new mail, mail clients' moves and changed aliases. Return whether nothing is left over.

    Unless it is `thorough`, it leaves long work to the daemon.
    """
    config, db, folders = ingest.config, ingest.db, Folders(ingest)
    take_over_digests(config, db)
    ingest.add_left_by_upgrade()
    ingest.add_spooled(None if thorough else SMALL)
    is_whole = folders.compare(thorough)
    is_whole &= ingest.resolve_owners(thorough)
    if folders.have_been_read() and layout.ledger_of(config).exists():
        spool.set_size(config, held.totals(db)[1])
    return is_whole


class Index:
    """It keeps nothing open, so threads can share one. `timeout` is how long it waits for a busy database."""

    def __init__(
        self, config: Config, timeout: float = TIMEOUT_SECONDS, stopping: Callable[[], bool] = bool
    ) -> None:
        layout.check_format(config)
        self._config = config
        self._timeout = timeout
        self._stopping = stopping

    @contextmanager
    def current(self, thorough: bool = False) -> Iterator[Database]:
        """Open the database and catch up. Where there is no quarantine, nothing is created."""
        exists = layout.exists(self._config)
        with (writing if exists else reading)(self._config, self._timeout) as db:
            if exists:
                ingest = Ingest(self._config, db, self._stopping)
                catch_up(ingest, thorough or not Folders(ingest).have_been_read())
            yield db

    def entries(
        self,
        selection: Selection,
        order: Order = "oldest",
        offset: int = 0,
        limit: int = _NO_LIMIT,
        all_recipients: bool = False,
    ) -> Iterator[Entry]:
        """An owner's entries name no other recipient, unless `all_recipients`."""
        only_own = selection.owner is not None and not all_recipients
        with self.current() as db:
            for row, states, own in held.matching(db, selection, order, offset, limit, only_own):
                shown = {State.held if each == State.releasing else each for each in own}
                wanted = (each for each in MESSAGE_STATES if each in shown and each in selection.states)
                state = next(wanted, row.state)
                yield _entry(row, str(state), states)

    def count(self, selection: Selection, at_most: int = _NO_LIMIT) -> int:
        """It may stop counting at `at_most`."""
        with self.current() as db:
            if selection == Selection(selection.states, by_staff=selection.by_staff):
                counts, _ = held.totals(db)
                return sum(counts.get(state, 0) for state in selection.states)
            return held.count_matching(db, selection, at_most)

    def entry(self, message_id: str, owner: str | None = None, by_staff: bool = False) -> Entry:
        """Another's mail raises NoInputError, in the same words as mail that does not exist."""
        selection = Selection(MESSAGE_STATES, owner, id=checked_id(message_id), by_staff=by_staff)
        for entry in list(self.entries(selection)):
            return entry
        raise not_found(message_id)

    def states(self, message_ids: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return the recipients' states by id and address, for the messages that are in the quarantine."""
        with self.current() as db:
            return {each: states for each in message_ids if (states := held.states_of(db, each))}

    def deletion_times(self, entries: Iterable[Entry]) -> dict[str, datetime]:
        """Return when each of these messages will be deleted, for those that have such a time."""
        with reading(self._config, self._timeout) as db:
            rows = held.messages_by_id(db, [entry.id for entry in entries])
            times = {row.id: kept_until(self._config, db, row) for row in rows}
        return {each: datetime.fromtimestamp(time).astimezone() for each, time in times.items() if time}

    def for_training(self, known: Container[str]) -> Iterator[Trainable]:
        """Yield unreviewed spam, and the admin's reviews. A user's review was recorded as that user's."""
        with self.current(thorough=True) as db:
            for row in held.every_message(db):
                if kind := _training_kind(row):
                    name = f"{row.id}:{row.state}"
                    read = None if name in known else partial(self._read, db, row.id)
                    yield Trainable(name, kind, row.time, row.changed, read)

    def _read(self, db: Database, message_id: str) -> bytes:
        if message := bodies_of(self._config, db, seen_at=()).find(message_id):
            return message.read()
        raise FileNotFoundError(message_id)

    def message(self, message_id: str) -> HeldMessage:
        message_id = checked_id(message_id)
        with self.having(message_id) as db:
            if message := bodies_of(self._config, db).find(message_id):
                return message
        raise not_found(message_id)

    @contextmanager
    def having(self, message_id: str) -> Iterator[Database]:
        """Open the database, or raise NoInputError if the message has no rows even after catching up."""
        if not layout.exists(self._config):
            raise not_found(message_id)
        with writing(self._config, self._timeout) as db:
            for thorough in (False, True):
                if not held.sizes_of(db, [message_id]):
                    catch_up(Ingest(self._config, db), thorough)
            if not held.sizes_of(db, [message_id]):
                raise not_found(message_id)
            yield db

    def rebuild(self) -> None:
        """Compare every folder and look up every address, whether or not it seems to have changed."""
        with writing(self._config, self._timeout) as db:
            held.forget_stamps(db)
            catch_up(ingest := Ingest(self._config, db), thorough=True)
        if ingest.refusal:
            raise ingest.refusal


def checked_id(typed: str) -> str:
    if not is_id(message_id := typed.strip().lower()):
        raise NoInputError(f"no message with id {typed!r}: an id is made of digits and the letters a to f")
    return message_id


def _training_kind(row: MessageRow) -> str | None:
    if row.state in (State.confirmed, State.released):
        return row.verdict
    if "SPAM_TRAP" in row.reasons.split(","):
        return "trap"
    if "STAFF_ONLY" in row.reasons.split(","):
        return None  # A rule held it, and the filter might not have.
    # A block list holds mail whatever its score, which then says nothing of what spam looks like.
    return "held" if row.log_odds is not None and row.log_odds > 0 else None


def _entry(row: MessageRow, state: str, states: dict[str, str]) -> Entry:
    return Entry(
        id=row.id,
        time=datetime.fromtimestamp(int(row.time)).astimezone(),
        state=state,
        sender=row.sender,
        recipients=list(states),
        states=states,
        from_=row.author,
        subject=row.subject,
        probability=None if row.log_odds is None else probability_of(row.log_odds),
        log_odds=row.log_odds,
        model=row.model,
        reasons=tuple(filter(None, row.reasons.split(","))),
        client=row.client,
        queue_id=row.queue_id,
        size=row.size,
    )


def usage(config: Config) -> Usage:
    """Read the running totals. The files are counted only where a database beside them cannot say."""
    layout.check_format(config)
    waiting = sum(1 for _ in spool.waiting_copies(config))
    if layout.exists(config):
        excused = (DataError, TemporaryError) if database_path(config.state_dir).exists() else ()
        with suppress(*excused), writing(config, _BRIEF_SECONDS) as db:
            if Folders(ingest := Ingest(config, db)).have_been_read():
                with suppress(TemporaryError):
                    catch_up(ingest)
                counts, size = held.totals(db)
                return Usage({state: counts.get(state, 0) for state in MESSAGE_STATES}, size, waiting)
    return layout.measure(config)._replace(waiting_copies=waiting)


@contextmanager
def restoring(config: Config, restored: Database) -> Iterator[None]:
    """Wrap the putting in place of a SQLite backup, so that nobody gets a release or a digest twice."""
    layout.create(config)
    with locks.digests(config, restored), locks.on_this_host(config, "releases"):
        with suppress(DataError), reading(config) as live:
            digests.copy_digests(live, restored)
        # The backup's rows are older than the files and receipts, from which they are made again.
        with restored.transaction():
            held.clear(restored)
        yield
        layout.create(config)
        Index(config).rebuild()
