"""What we were told about each message, and which of those lessons is its label.

Overruled lessons are kept, so that taking one back restores the one before it.
"""

from collections.abc import Iterable
from enum import IntEnum
from sqlite3 import Connection
from typing import Literal, NamedTuple, get_args

Label = Literal["ham", "spam", "forget"]
Source = Literal["train", "learn", "imap", "folder", "quarantine"]
State = Literal["counted", "accepted", "set aside", "undone"]
SOURCES: tuple[Source, ...] = get_args(Source)
_COUNTING: tuple[State, ...] = ("counted", "accepted")
SITE = ""  # The user of a lesson that the admin gave.


class Authority(IntEnum):
    OPINION = 0  # Our own verdict, which nobody has confirmed.
    FILED = 1  # It lies in a folder of its kind.
    STATED = 2  # A person said so, or moved it against our verdict.


class Lesson(NamedTuple):
    label: Label
    authority: int
    user: str
    source: Source
    acted: float  # When the person acted; `taught` is when we heard of it.
    taught: float
    corrects: bool = False  # It contradicts a verdict of ours.
    immediate: bool = False  # It holds for its user's next such message, before any training.


class StoredLesson(NamedTuple):
    id: int
    state: State
    decides: bool
    lesson: Lesson


class LabelCounts(NamedTuple):
    ham: int
    spam: int
    opinions: int
    set_aside: int


_COLUMNS = ", ".join(f'"{name}"' for name in Lesson._fields)
_SELECT = f"SELECT id, state, decides, {_COLUMNS} FROM lessons WHERE identity = ? ORDER BY acted, id"
_INSERT = f"INSERT INTO lessons (identity, decides, {_COLUMNS}) VALUES (?, ?{', ?' * len(Lesson._fields)})"


def user_name(given: str) -> str:
    """A login or an address as lessons are stored under it: in lower case, with no +extension."""
    local_part, at, domain = given.strip().lower().encode(errors="replace").decode().partition("@")
    return f"{local_part.partition('+')[0] or local_part}{at}{domain}"


def is_same_user(first: str, second: str) -> bool:
    """One user may go by a login in the folders' path and by an address in IMAP."""
    return first in (second, second.partition("@")[0]) or second == first.partition("@")[0]


def lessons_about(db: Connection, identity: bytes) -> list[StoredLesson]:
    """Oldest first."""
    return [
        StoredLesson(number, state, decides, Lesson(*rest))
        for number, state, decides, *rest in db.execute(_SELECT, (identity,))
    ]


def add_first_lesson(db: Connection, identity: bytes, lesson: Lesson) -> None:
    db.execute(_INSERT, (identity, True, *lesson))


def add_lesson(db: Connection, identity: bytes, lesson: Lesson) -> None:
    db.execute(_INSERT, (identity, False, *lesson))
    settle(db, identity)


def settle(db: Connection, identity: bytes) -> None:
    """Of each teacher's last word, the one with most authority decides, and among those the latest."""
    last_words = {
        (stored.lesson.user, stored.lesson.source): stored
        for stored in lessons_about(db, identity)
        if stored.state in _COUNTING
    }
    found = [each.lesson for each in last_words.values() if each.lesson.source == "folder"]
    ranked = sorted(
        (each.lesson.authority, each.lesson.acted, each.id)
        for each in last_words.values()
        if not any(_shows_a_move_back(later, each.lesson) for later in found)
    )
    deciding = ranked[-1][-1] if ranked else 0
    db.execute("UPDATE lessons SET decides = (id = ?) WHERE identity = ?", (deciding, identity))


def _shows_a_move_back(found: Lesson, reported: Lesson) -> bool:
    """Whether the night found a message where its user has put it since a report, unreported."""
    return (
        reported.source == "imap"
        and found.authority > Authority.OPINION
        and found.label != reported.label
        and found.acted > reported.acted
        and is_same_user(found.user, reported.user)
    )


def delete_lessons(db: Connection, ids: Iterable[int]) -> None:
    db.executemany("DELETE FROM lessons WHERE id = ?", ((number,) for number in ids))


def count_lessons_since(db: Connection, user: str, since: float) -> int:
    query = "SELECT count(*) FROM lessons WHERE \"user\" = ? AND taught > ? AND source <> 'folder'"
    count: int = db.execute(query, (user, since)).fetchone()[0]
    return count


def count_tagged_in_folders(db: Connection) -> list[tuple[str, Literal["ham", "spam"], int]]:
    """For each user and kind of folder, the messages found there that we had delivered as spam."""
    query = """SELECT "user", label, count(DISTINCT identity) FROM lessons
               WHERE source = 'folder' AND (authority = 0 OR (corrects = 1 AND label = 'ham'))
               GROUP BY "user", label"""
    return db.execute(query).fetchall()


def count_overruled(db: Connection, source: Source) -> int:
    """The messages whose label is no longer what this source last said. It cannot teach them that again."""
    query = """SELECT count(*) FROM lessons AS said
               WHERE source = :source AND decides = 0 AND authority > 0 AND state <> 'set aside'
               AND id = (SELECT max(id) FROM lessons WHERE identity = said.identity AND source = :source)
               AND NOT EXISTS (SELECT 1 FROM labels WHERE identity = said.identity AND label = said.label)"""
    count: int = db.execute(query, {"source": source}).fetchone()[0]
    return count


def count_set_aside(db: Connection) -> int:
    count: int = db.execute("SELECT count(*) FROM lessons WHERE state = 'set aside'").fetchone()[0]
    return count


def count_labels(db: Connection) -> LabelCounts:
    query = """SELECT count(*) FILTER (WHERE trusted AND label = 'ham'),
                      count(*) FILTER (WHERE trusted AND label = 'spam'),
                      count(*) FILTER (WHERE NOT trusted)
               FROM labels"""
    return LabelCounts._make((*db.execute(query).fetchone(), count_set_aside(db)))
