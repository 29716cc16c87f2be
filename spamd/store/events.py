"""Label events: what each person or folder said of a message, and when.

Events that later ones replace are kept, so that taking one back restores the one before it.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from enum import IntEnum, StrEnum
from typing import Any, Literal, NamedTuple, get_args

from spamd.store.database import Database
from spamd.store.history import unpack_keys
from spamd.users import SITE

Label = Literal["ham", "spam", "forget"]
Source = Literal["train", "learn", "imap", "folder", "quarantine"]
# What the admin, or a run on the admin's behalf, has done about an event.
State = Literal["counted", "accepted", "pending review", "undone"]
SOURCES: tuple[Source, ...] = get_args(Source)
CORRECTIONS_PER_USER = 50


class Authority(IntEnum):
    AUTOLEARN = 0  # Only the filter has judged it.
    KEPT = 1  # Its user left it where it was delivered.
    STATED = 2  # A person said so, or put it there.


class Reason(StrEnum):
    """Why an event counted as it did in the last training run. Stored by value."""

    SHARED = "shared"
    AUTOLEARN = "autolearn"
    UNSUPPORTED = "unsupported"
    OVERRULED = "overruled"
    MIXED_UP = "mixed up"
    ROLLED_BACK = "rolled back"
    PILED_UP = "piled up"
    WAITING = "waiting"
    DOUBTFUL = "doubtful"
    REPLACED = "replaced"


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
    state: State = "counted"
    reason: str | None = None
    id: int = 0  # Rises with each event, whatever the clock says.


class Batch(NamedTuple):
    run: int | None
    recorded: float
    source: Source
    user: str
    state: State
    reason: str | None
    ham: int
    spam: int
    forgotten: int


class Correction(NamedTuple):
    label: Literal["ham", "spam"]
    sender: int
    links: tuple[int, ...]
    sketch: bytes


class Unshared(NamedTuple):
    user: str
    reason: str
    label: Label
    events: int


_COLUMNS = [f'"{name}"' for name in LabelEvent._fields]
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM label_events"
_INSERT = f"INSERT INTO label_events ({', '.join(_COLUMNS[:-1])}, location) VALUES ({{}})"


def _places(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))


def add_event(db: Database, event: LabelEvent, location: str = "") -> None:
    """`location` names the file that the message was found in."""
    db.execute(_INSERT.format(_places(event)), (*event[:-1], os.fsencode(location) or None))


def events_about(db: Database, identity: bytes) -> list[LabelEvent]:
    return list(map(LabelEvent._make, db.execute(f"{_SELECT} WHERE identity = ? ORDER BY id", (identity,))))


def all_events(db: Database) -> list[LabelEvent]:
    return list(map(LabelEvent._make, db.execute(f"{_SELECT} ORDER BY id")))


def locations(db: Database) -> dict[bytes, str]:
    """Where each message was last found."""
    rows = db.execute("SELECT identity, location FROM label_events WHERE location IS NOT NULL ORDER BY id")
    return {identity: os.fsdecode(location) for identity, location in rows}


def delete_events(db: Database, ids: Iterable[int]) -> None:
    db.executemany("DELETE FROM label_events WHERE id = ?", ((number,) for number in ids))


def take_in(db: Database, run: int) -> None:
    """Give this run every event that is new, or that a run which was killed or failed had taken."""
    db.execute(
        """UPDATE label_events SET run = :run WHERE run IS NULL OR run IN
           (SELECT number FROM runs WHERE outcome IN ('running', 'failed') AND number < :run)""",
        {"run": run},
    )


def note_reasons(db: Database, reasons: Mapping[int, Reason], pending: Iterable[int]) -> None:
    """By event id. What the admin has undone or accepted meanwhile stays so."""
    db.executemany(
        "UPDATE label_events SET reason = ? WHERE id = ?", ((why, n) for n, why in reasons.items())
    )
    db.executemany(
        "UPDATE label_events SET state = 'pending review' WHERE id = ? AND state = 'counted'",
        ((number,) for number in pending),
    )


def count_events_between(db: Database, user: str, since: float, until: float) -> int:
    query = """SELECT count(*) FROM label_events
               WHERE "user" = ? AND recorded > ? AND recorded <= ? AND source <> 'folder'"""
    count: int = db.execute(query, (user, since, until)).fetchone()[0]
    return count


def count_pending(db: Database) -> int:
    count: int = db.execute("SELECT count(*) FROM label_events WHERE state = 'pending review'").fetchone()[0]
    return count


def count_unshared(db: Database) -> list[Unshared]:
    query = """SELECT "user", reason, label, count(*) FROM label_events
               WHERE reason IN (?, ?, ?) AND state = 'counted' AND "user" <> ?
               GROUP BY "user", reason, label ORDER BY count(*) DESC, "user", reason, label"""
    rows = db.execute(query, (Reason.UNSUPPORTED, Reason.OVERRULED, Reason.PILED_UP, SITE))
    return list(map(Unshared._make, rows))


def list_batches(db: Database) -> list[Batch]:
    query = """SELECT run, max(recorded), source, "user", state, reason,
                      count(*) FILTER (WHERE label = 'ham'),
                      count(*) FILTER (WHERE label = 'spam'),
                      count(*) FILTER (WHERE label = 'forget')
               FROM label_events GROUP BY run, source, "user", state, reason
               ORDER BY run IS NULL, run, source, "user", state, reason"""
    return list(map(Batch._make, db.execute(query)))


def change_batches(db: Database, batches: Collection[Batch], state: State) -> None:
    """Events that are to count again become new ones of the next run."""
    wanted = {(batch.run, *batch[2:6]) for batch in batches}
    rows = db.execute('SELECT id, run, source, "user", state, reason FROM label_events').fetchall()
    db.executemany(
        "UPDATE label_events SET state = ?, run = ?, reason = NULL WHERE id = ?",
        ((state, None if state == "counted" else row[1], row[0]) for row in rows if row[1:] in wanted),
    )


def recent_corrections(db: Database, names: Collection[str]) -> list[Correction]:
    """Those of one user, who may go by several names, newest first.

    What is pending review is kept from the others, so a user's own word still holds for that user. Not so
    what a folder says, where the fault may be in the config.
    """
    query = f"""SELECT label, sender, links, sketch FROM label_events JOIN messages USING (identity)
                WHERE immediate = 1 AND "user" IN ({_places(names)}) AND state <> 'undone'
                AND (state <> 'pending review' OR "user" <> ?)
                AND (source <> 'folder' OR reason NOT IN ('mixed up', 'piled up', 'replaced'))
                ORDER BY id DESC LIMIT ?"""
    rows = db.execute(query, (*names, SITE, CORRECTIONS_PER_USER))
    return [Correction(label, sender, unpack_keys(links), sketch) for label, sender, links, sketch in rows]


def end_corrections(db: Database, ids: Iterable[int]) -> None:
    db.executemany("UPDATE label_events SET immediate = 0 WHERE id = ?", ((number,) for number in ids))


def expire_corrections(db: Database, recorded_before: float, learned_run: int) -> None:
    """The admin's end as soon as a model has learned them."""
    db.execute(
        """UPDATE label_events SET immediate = 0
           WHERE immediate = 1 AND (recorded < ? OR ("user" = ? AND run <= ?))""",
        (recorded_before, SITE, learned_run),
    )


def export_user(db: Database, names: Collection[str]) -> list[dict[str, Any]]:
    rows = db.execute(f'{_SELECT} WHERE "user" IN ({_places(names)}) ORDER BY id', tuple(names))
    return [{**event._asdict(), "identity": event.identity.hex()} for event in map(LabelEvent._make, rows)]


def erase_user(db: Database, names: Collection[str]) -> int:
    """Their events, the messages that nobody else has labelled, and the paths that name them."""
    erased = db.execute(f'DELETE FROM label_events WHERE "user" IN ({_places(names)})', tuple(names)).rowcount
    db.execute(
        "DELETE FROM messages AS m WHERE NOT EXISTS (SELECT 1 FROM label_events WHERE identity = m.identity)"
    )
    steps = {os.fsencode(part) for name in names for part in (name, name.partition("@")[0])}
    for table, column, statement in (
        ("label_events", "location", "UPDATE label_events SET location = NULL WHERE location = ?"),
        ("scans", "place", "DELETE FROM scans WHERE place = ?"),
    ):
        paths = db.execute(f"SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL").fetchall()
        db.executemany(statement, (row for row in paths if not steps.isdisjoint(row[0].lower().split(b"/"))))
    return erased
