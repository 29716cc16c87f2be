"""The decision log: what was done with each message and why, with no address or text of it."""

from collections.abc import Iterable, Sequence
from sqlite3 import Connection
from typing import NamedTuple

# Ids are not indexed: they are random, so an index would cost a page write for each message, and only
# `explain` looks one up.
TABLES = (
    """CREATE TABLE decisions (
        id TEXT NOT NULL,
        time REAL NOT NULL,
        identity BLOB NOT NULL,
        taken TEXT NOT NULL,
        verdict TEXT NOT NULL,
        log_odds REAL,
        guarded INTEGER NOT NULL,
        details BLOB NOT NULL
    )""",
    "CREATE INDEX decisions_by_time ON decisions (time)",
)


class DecisionRow(NamedTuple):
    id: str
    time: float
    identity: bytes
    taken: str
    verdict: str
    log_odds: float | None
    guarded: bool
    details: bytes


class Tally(NamedTuple):
    """How many decisions are alike in all that the live figures ask."""

    band: int | None  # How many of the edges the score is above; None without a score.
    taken: str
    verdict: str
    guarded: bool
    label: str | None  # A human's, if there is one.
    settled: bool
    messages: int


def add_decisions(db: Connection, rows: Iterable[DecisionRow]) -> None:
    db.executemany("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)


def prune_decisions(db: Connection, before: float) -> None:
    db.execute("DELETE FROM decisions WHERE time < ?", (before,))


def decision_by_id(db: Connection, message_id: str) -> DecisionRow | None:
    row = db.execute("SELECT * FROM decisions WHERE id = ?", (message_id,)).fetchone()
    return DecisionRow(*row) if row else None


def last_decision_time(db: Connection) -> float | None:
    time: float | None = db.execute("SELECT max(time) FROM decisions").fetchone()[0]
    return time


def tally_decisions(db: Connection, since: float, settled_by: float, edges: Sequence[float]) -> list[Tally]:
    band = " + ".join("CASE WHEN log_odds > ? THEN 1 ELSE 0 END" for _ in edges)
    rows = db.execute(
        f"""SELECT CASE WHEN log_odds IS NOT NULL THEN {band} END, taken, verdict, guarded,
               (SELECT label FROM labels WHERE labels.identity = decisions.identity AND trusted = 1),
               time <= ?, count(*)
            FROM decisions WHERE time >= ? GROUP BY 1, 2, 3, 4, 5, 6""",
        (*edges, settled_by, since),
    )
    return [Tally(*row) for row in rows]
