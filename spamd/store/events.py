"""Label events: what each person or folder said of a message, and when.

Events that later ones replace are kept, so that taking one back restores the one before it.
"""

import os
from collections.abc import Collection, Iterable
from enum import IntEnum, StrEnum
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple, get_args

from spamd.store.connection import Database, marks
from spamd.store.history import Keys, unpack_keys
from spamd.users import SITE

Label = Literal["ham", "spam", "forget"]
Source = Literal["train", "learn", "imap", "folder", "quarantine"]
# What the admin, or a run on the admin's behalf, has done about an event.
LabelState = Literal["counted", "accepted", "pending review", "undone"]
SOURCES: tuple[Source, ...] = get_args(Source)
# What the published error rates take an event for: a person's label, or a place that is assumed right.
Standing = Literal["labelled", "assumed"]
CORRECTIONS_PER_USER = 50
# Of the labels that hold for one user alone, so many more stay in force.
_PERSONAL_PER_USER = 200


class Authority(IntEnum):
    AUTOLEARN = 0  # Only we have judged it.
    KEPT = 1  # It stayed where it was delivered: in the inbox, or in Junk by another filter's doing.
    STATED = 2  # A person said so or put it there, or it was in an inbox before we came.


class Reason(StrEnum):
    """Why an event counted as it did in the last training run. It is stored and shown by value."""

    # The shared model learns these.
    SHARED = "shared"
    VOUCHED = "vouched"
    PRESUMED = "presumed"
    AUTOLEARN = "autolearn"
    # These hold for their user alone.
    PERSONAL = "unsupported"
    MUTED = "muted list"
    OVERRULED = "overruled"
    # These are pending review.
    MISLABELLED = "mixed up"
    ROLLED_BACK = "rolled back"
    SHARE_ROLLED_BACK = "share rolled back"
    # These count for nobody.
    UNFILED = "piled up"
    WAITING = "waiting"
    DOUBTFUL = "doubtful"
    REPLACED = "replaced"


FOR_THE_USER = (Reason.PERSONAL, Reason.MUTED, Reason.OVERRULED)


class LabelEvent(NamedTuple):
    identity: bytes
    label: Label
    authority: int
    user: str
    source: Source
    acted: float  # When the person acted; `recorded` is when we heard of it.
    recorded: float
    corrects: bool = False  # It contradicts a verdict of ours.
    immediate: bool = False  # It holds for its user's next such message, before any training.
    unread: bool = False
    run: int | None = None  # None until a training run has taken it in.
    state: LabelState = "counted"
    reason: str | None = None
    standing: Standing | None = None
    id: int = 0  # Rises with each event, whatever the clock says.

    @property
    def is_unlabelled(self) -> bool:
        """The message only lies in its folder, and nobody had to move it there."""
        is_in_inbox = self.label == "ham" and self.source == "folder" and not self.corrects
        return is_in_inbox or self.authority < Authority.STATED

    @property
    def is_report(self) -> bool:
        return self.label == "spam" and not self.is_unlabelled

    @property
    def overrules_all(self) -> bool:
        """It is the admin's label on one message, as opposed to a folder of training mail."""
        return self.user == SITE and self.source in ("learn", "quarantine") and not self.is_unlabelled


class Batch(NamedTuple):
    run: int | None
    recorded: float
    source: Source
    user: str
    state: LabelState
    reason: str | None
    ham: int
    spam: int
    forgotten: int

    @property
    def size(self) -> int:
        return self.ham + self.spam + self.forgotten

    @property
    def is_personal(self) -> bool:
        """It counts for its user alone, and the admin could share it."""
        return self.state == "counted" and self.reason in (Reason.PERSONAL, Reason.MUTED)


class EventState(NamedTuple):
    """All of an event that the admin's decision changes."""

    state: LabelState
    run: int | None
    reason: str | None
    standing: Standing | None
    id: int


class StoredCorrection(NamedTuple):
    label: Literal["ham", "spam"]
    reason: str | None
    keys: Keys
    evidence: bytes | None
    sketch: bytes


class Unshared(NamedTuple):
    user: str
    reason: str
    label: Label
    events: int


_COLUMNS = [f'"{name}"' for name in LabelEvent._fields]
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM label_events"
_SET_STATE = "UPDATE label_events SET state = %s, run = %s, reason = %s, standing = %s WHERE id = %s"
_INSERT = f"INSERT INTO label_events ({', '.join(_COLUMNS[:-1])}, location) VALUES ({{}})"


def add_event(db: Database, event: LabelEvent, location: str = "") -> None:
    """Store an event, with the `location` of the file that its message was found in."""
    db.execute(_INSERT.format(marks(event)), (*event[:-1], os.fsencode(location) or None))


def events_about(db: Database, identity: bytes) -> list[LabelEvent]:
    return list(map(LabelEvent._make, db.execute(f"{_SELECT} WHERE identity = %s ORDER BY id", (identity,))))


def all_events(db: Database) -> list[LabelEvent]:
    return list(map(LabelEvent._make, db.execute(f"{_SELECT} ORDER BY id")))


def locations(db: Database) -> dict[bytes, str]:
    """Return the file in which each message was last found, by identity."""
    rows = db.execute("SELECT identity, location FROM label_events WHERE location IS NOT NULL ORDER BY id")
    return {identity: os.fsdecode(location) for identity, location in rows}


def delete_events(db: Database, ids: Iterable[int]) -> None:
    db.executemany("DELETE FROM label_events WHERE id = %s", ((number,) for number in ids))


def take_in(db: Database, run: int) -> None:
    """Give this run every event that is new, or that a run which was killed or failed had taken."""
    db.execute(
        """UPDATE label_events SET run = %(run)s WHERE run IS NULL OR run IN
           (SELECT number FROM runs WHERE outcome IN ('running', 'failed') AND number < %(run)s)""",
        {"run": run},
    )


def update_events(db: Database, changes: Iterable[tuple[LabelEvent, LabelEvent]]) -> None:
    """Store each event's new state, given as (old, new), unless somebody has changed it meanwhile."""
    db.executemany(
        """UPDATE label_events SET state = %s, reason = %s, standing = %s, immediate = %s
           WHERE id = %s AND state = %s AND immediate = %s""",
        (
            (new.state, new.reason, new.standing, new.immediate, old.id, old.state, old.immediate)
            for old, new in changes
            if old != new
        ),
    )


def count_events_between(db: Database, user: str, since: float, until: float) -> int:
    query = """SELECT count(*) FROM label_events
               WHERE "user" = %s AND recorded > %s AND recorded <= %s AND source <> 'folder'"""
    count: int = db.execute(query, (user, since, until)).fetchone()[0]
    return count


def count_pending(db: Database) -> int:
    count: int = db.execute("SELECT count(*) FROM label_events WHERE state = 'pending review'").fetchone()[0]
    return count


def count_unshared(db: Database) -> list[Unshared]:
    query = """SELECT "user", reason, label, count(*) FROM label_events
               WHERE reason IN (%s, %s, %s, %s) AND state = 'counted' AND "user" <> %s
               GROUP BY "user", reason, label ORDER BY count(*) DESC, "user", reason, label"""
    rows = db.execute(query, (*FOR_THE_USER, Reason.UNFILED, SITE))
    return list(map(Unshared._make, rows))


def list_batches(db: Database) -> list[Batch]:
    query = """SELECT run, max(recorded), source, "user", state, reason,
                      count(*) FILTER (WHERE label = 'ham'),
                      count(*) FILTER (WHERE label = 'spam'),
                      count(*) FILTER (WHERE label = 'forget')
               FROM label_events GROUP BY run, source, "user", state, reason
               ORDER BY run IS NULL, run, source, "user", state, reason"""
    return list(map(Batch._make, db.execute(query)))


def change_batches(db: Database, batches: Collection[Batch], state: LabelState) -> list[EventState]:
    """Give the batches' events this state, and return them as they were.

    Unless it is `undone`, the next run takes them as new.
    """
    wanted = {(batch.run, *batch[2:6]) for batch in batches}
    rows = db.execute('SELECT run, source, "user", state, reason, standing, id FROM label_events')
    before = [EventState(row[3], row[0], *row[4:]) for row in rows if row[:5] in wanted]
    db.executemany(
        _SET_STATE, [(state, each.run if state == "undone" else None, None, None, each.id) for each in before]
    )
    return before


def restore_states(db: Database, events: Iterable[EventState], present: LabelState) -> int:
    """Put back those events that are still in the present state, and return how many they are."""
    query = "SELECT id FROM label_events WHERE state = %s"
    unchanged = {number for (number,) in db.execute(query, (present,))}
    restored = [event for event in events if event.id in unchanged]
    db.executemany(_SET_STATE, restored)
    return len(restored)


def newest_of(db: Database, batch: Batch, most: int) -> list[tuple[bytes, Label]]:
    """Return the message's identity and the label of a batch's newest events."""
    query = """SELECT identity, label FROM label_events
               WHERE "user" = %s AND recorded <= %s AND source = %s AND state = %s
               AND coalesce(run, 0) = %s AND coalesce(reason, '') = %s ORDER BY recorded DESC LIMIT %s"""
    values = (batch.user, batch.recorded, batch.source, batch.state, batch.run or 0, batch.reason or "", most)
    return db.execute(query, values).fetchall()


def recent_corrections(db: Database, names: Collection[str]) -> list[StoredCorrection]:
    """Return the corrections of the user with these names, newest first.

    One that is pending review still holds for its own user.
    """
    rows = list[Any]()
    for test, most in (("IN", _PERSONAL_PER_USER), ("NOT IN", CORRECTIONS_PER_USER)):
        query = f"""SELECT id, label, reason, sender, links, claims, evidence, sketch
                    FROM label_events JOIN messages USING (identity)
                    WHERE immediate = 1 AND "user" IN ({marks(names)}) AND state <> 'undone'
                    AND (state <> 'pending review' OR "user" <> %s)
                    AND coalesce(reason, '') {test} (%s, %s, %s)
                    ORDER BY id DESC LIMIT %s"""
        rows += db.execute(query, (*names, SITE, *FOR_THE_USER, most))
    return [
        StoredCorrection(
            label, reason, Keys(sender, 0, (), unpack_keys(links), *unpack_keys(claims or b"")), *rest
        )
        for _, label, reason, sender, links, claims, *rest in sorted(rows, reverse=True)
    ]


def end_corrections(db: Database, ids: Iterable[int]) -> None:
    db.executemany("UPDATE label_events SET immediate = 0 WHERE id = %s", ((number,) for number in ids))


def end_admins_corrections(db: Database, learned_run: int) -> None:
    """End the admin's corrections that a model has learned, since they hold for every user."""
    query = 'UPDATE label_events SET immediate = 0 WHERE immediate = 1 AND "user" = %s AND run <= %s'
    db.execute(query, (SITE, learned_run))


def export_user(db: Database, names: Collection[str]) -> list[dict[str, Any]]:
    rows = db.execute(f'{_SELECT} WHERE "user" IN ({marks(names)}) ORDER BY id', tuple(names))
    return [{**event._asdict(), "identity": event.identity.hex()} for event in map(LabelEvent._make, rows)]


def _path_of(stored: bytes) -> PurePosixPath:
    """Return a stored path in lower case, without the host's prefix that a scan's path may have."""
    return PurePosixPath("/", os.fsdecode(stored).lower().partition("/")[2])


def _is_users(path: PurePosixPath, names: Collection[str], folders_of_others: set[PurePosixPath]) -> bool:
    """Return whether a path leads through the user's own folder: by address, domain and name, or login.

    A folder that only has the user's name, as /var/mail has that of mail@, holds other users' labels too.
    """
    for folder in (path, *path.parents):
        name, parent = folder.name, folder.parent.name
        is_in_domain = "." in parent and "@" not in name
        if (f"{name}@{parent}" if is_in_domain else name) in names and folder not in folders_of_others:
            return True
    return False


def erase_user(db: Database, names: Collection[str]) -> int:
    """Delete the user's events, the messages that only they labelled, and paths that name them.

    Return the number of events.
    """
    erased = db.execute(f'DELETE FROM label_events WHERE "user" IN ({marks(names)})', tuple(names)).rowcount
    db.execute(
        "DELETE FROM messages AS m WHERE NOT EXISTS (SELECT 1 FROM label_events WHERE identity = m.identity)"
    )
    others = db.execute('SELECT DISTINCT location FROM label_events WHERE "user" <> %s', (SITE,)).fetchall()
    folders_of_others = {folder for (path,) in others if path for folder in _path_of(path).parents}
    for table, column, statement in (
        ("label_events", "location", "UPDATE label_events SET location = NULL WHERE location = %s"),
        ("scans", "place", "DELETE FROM scans WHERE place = %s"),
    ):
        paths = db.execute(f"SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL").fetchall()
        db.executemany(
            statement, (row for row in paths if _is_users(_path_of(row[0]), names, folders_of_others))
        )
    return erased
