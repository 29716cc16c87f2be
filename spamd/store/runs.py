"""The record of training runs, and each model's out-of-fold scores."""

from collections.abc import Collection
from typing import Literal, NamedTuple, get_args

import msgspec

from spamd.store.database import Database

RunOutcome = Literal["running", "activated", "unchanged", "refused", "set_aside", "failed"]
GateResult = Literal["none", "passed", "refused"]
OUTCOMES: tuple[RunOutcome, ...] = get_args(RunOutcome)
GATE_RESULTS: tuple[GateResult, ...] = get_args(GateResult)
# For the labelled mail that a model was fitted on, by identity: whether it was spam, and its log odds.
OutOfFold = dict[bytes, tuple[bool, float]]

_KEPT_RUNS = 2000


class Progress(msgspec.Struct, frozen=True):
    """How far a site's users have got with teaching the filter."""

    users: int
    # Those who have ever reported spam, and those who do so as a habit.
    reporters: int
    sorters: int
    # How many inboxes, or other folders of real mail in the config, have given mail.
    inboxes: int


class Run(NamedTuple):
    number: int
    started: float
    finished: float | None = None
    outcome: RunOutcome = "running"  # A run that was killed stays so.
    gate: GateResult = "none"
    version: str | None = None
    reason: str = ""
    label_hash: str | None = None  # Of the labels that `version` was fitted on.
    autolearn_hash: str | None = None
    fresh_errors: bytes | None = None  # Of the active model, on this run's new mail that it had not filtered.
    progress: bytes | None = None  # A Progress, in JSON.


def start_run(db: Database, now: float) -> Run:
    number = db.execute("INSERT INTO runs (started) VALUES (%s) RETURNING number", (now,)).fetchone()[0]
    db.execute(
        """DELETE FROM runs WHERE number <= %s
           AND coalesce(version, '') NOT IN (SELECT version FROM out_of_fold_scores)""",
        (number - _KEPT_RUNS,),
    )
    return Run(number, now)


def finish_run(db: Database, run: Run) -> None:
    changes = ", ".join(f"{name} = %({name})s" for name in Run._fields[2:])
    db.execute(f"UPDATE runs SET {changes} WHERE number = %(number)s", run._asdict())


def last_run(
    db: Database,
    having: Literal["number", "version", "fresh_errors", "progress"] = "number",
) -> Run | None:
    return _latest(db, f"{having} IS NOT NULL")


def last_gated_run(db: Database) -> Run | None:
    return _latest(db, "gate <> 'none'")


def run_of(db: Database, version: str) -> Run | None:
    return _latest(db, "version = %s", version)


def runs_rolled_back(db: Database, active_version: str) -> range:
    """Return the runs after the active model's, up to the last one whose own model was activated."""
    chosen, last = run_of(db, active_version), _latest(db, "outcome = 'activated'")
    return range(chosen.number + 1, last.number + 1) if chosen and last else range(0)


def _latest(db: Database, condition: str, *parameters: str) -> Run | None:
    query = f"SELECT {', '.join(Run._fields)} FROM runs WHERE {condition} ORDER BY number DESC LIMIT 1"
    row = db.execute(query, parameters).fetchone()
    return Run(*row) if row else None


def save_scores(db: Database, version: str, scores: OutOfFold) -> None:
    db.execute(
        """INSERT INTO out_of_fold_scores VALUES (%s, %s)
           ON CONFLICT (version) DO UPDATE SET entries = excluded.entries""",
        (version, msgspec.msgpack.encode(scores)),
    )


def load_scores(db: Database, version: str) -> OutOfFold:
    """Return the out-of-fold scores. There are none for a model that was not made from this database."""
    row = db.execute("SELECT entries FROM out_of_fold_scores WHERE version = %s", (version,)).fetchone()
    return msgspec.msgpack.decode(row[0], type=OutOfFold) if row else {}


def knows_model(db: Database, version: str) -> bool:
    """Return False if the database has been lost or replaced since that model was made."""
    return bool(db.execute("SELECT 1 FROM out_of_fold_scores WHERE version = %s", (version,)).fetchone())


def keep_versions(db: Database, versions: Collection[str]) -> None:
    """Delete the scores and reputations of all other models."""
    stored = db.execute("SELECT version FROM out_of_fold_scores").fetchall()
    gone = [row for row in stored if row[0] not in versions]
    db.executemany("DELETE FROM out_of_fold_scores WHERE version = %s", gone)
    db.executemany("DELETE FROM reputations WHERE version = %s", gone)
