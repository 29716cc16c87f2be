"""Stores decisions and outgoing mail. On their way to a shared database they wait in synced files."""

import os
import time
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import DataError
from spamd.safeio import locked, make_folder, write_file
from spamd.store.clock import clock_error
from spamd.store.database import Database, has_database, writing
from spamd.store.decisions import (
    DecisionRow,
    OutcomeCount,
    add_decisions,
    add_new_decisions,
    add_outcomes,
    add_search_keys,
    decision_by_id,
    prune_decisions,
)
from spamd.store.history import record_sent
from spamd.store.logins import FROZEN, standing_of

_BYTES_A_COMMIT = 1 << 20


class BacklogFile(Struct):
    decisions: list[tuple[DecisionRow, list[int]]] = []  # Each with its search keys.
    sent: list[int] = []  # Only in files of releases before 0.4.0.
    time: float = 0.0
    sent_by_login: dict[str, list[int]] = {}
    outcomes: list[OutcomeCount] = []


def store_decisions(
    config: Config,
    decisions: list[tuple[DecisionRow, list[int]]],
    outcomes: list[OutcomeCount],
    timeout: float,
) -> None:
    if config.database:
        _add_to_backlog(config, BacklogFile(decisions, outcomes=outcomes))
        return
    with writing(config, timeout) as db, db.transaction():
        add_decisions(db, [row for row, _ in decisions])
        add_search_keys(db, [(key, row) for row, keys in decisions for key in keys])
        add_outcomes(db, outcomes)


def store_sent(config: Config, by_login: dict[str, list[int]], now: float, timeout: float) -> None:
    if config.database:
        _add_to_backlog(config, BacklogFile(sent_by_login=by_login, time=now))
        return
    with writing(config, timeout) as db, db.transaction():
        _record_sent(db, by_login, now)


def _record_sent(db: Database, by_login: dict[str, list[int]], now: float) -> None:
    for login, keys in by_login.items():
        if standing_of(db, login).state not in FROZEN:
            record_sent(db, keys, now, now, login)


def prune_log(config: Config, db: Database, now: float) -> bool:
    """Delete the oldest decisions that are past their retention time. Return whether there may be more."""
    before = now - clock_error(config, db) - config.metrics.keep_decisions_days * DAY
    with db.transaction():
        return prune_decisions(db, before)


def prune_own_log(config: Config, now: float, timeout: float) -> bool:
    """Prune the log only if it is on this host, so that the caller never waits for the network."""
    if config.database or not has_database(config):
        return False
    with writing(config, timeout) as db:
        return prune_log(config, db, now)


def _folder_of(config: Config) -> Path:
    return config.state_dir / "backlog"


def _add_to_backlog(config: Config, batch: BacklogFile) -> None:
    make_folder(_folder_of(config))
    write_file(_folder_of(config) / f"{time.time_ns()}-{os.getpid()}", msgpack.encode(batch))


def flush_backlog(config: Config, db: Database) -> None:
    folder = _folder_of(config)
    if not folder.is_dir():
        return
    with locked(folder):
        paths = sorted(folder.glob("[0-9]*"), reverse=True)
        while paths:
            taken, size = list[Path](), 0
            while paths and size < _BYTES_A_COMMIT:
                taken.append(paths.pop())
                size += taken[-1].stat().st_size
            _write(db, list(map(_read, taken)))
            for path in taken:
                path.unlink()


def _read(path: Path) -> BacklogFile:
    try:
        return msgpack.decode(path.read_bytes(), type=BacklogFile)
    except DecodeError:
        path.unlink()
        raise DataError(f"{path} was damaged, so a few decisions will be missing from the log") from None


def _write(db: Database, batches: list[BacklogFile]) -> None:
    """A crash after the commit leaves the files, so a batch may be there already."""
    with db.transaction():
        new = [each for each in batches if each.decisions and not decision_by_id(db, each.decisions[0][0].id)]
        add_new_decisions(db, [decision for batch in new for decision in batch.decisions])
        add_outcomes(db, [count for batch in new for count in batch.outcomes])
        for batch in batches:
            _record_sent(db, {"": batch.sent} | batch.sent_by_login, batch.time)
