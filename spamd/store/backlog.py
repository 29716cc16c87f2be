"""Decisions and outgoing mail on their way to the shared database. They wait in synced files."""

import fcntl
import os
import time
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack

from spamd.config import Config
from spamd.errors import DataError
from spamd.safeio import make_folder, write_file
from spamd.store.database import Database
from spamd.store.decisions import DecisionRow, add_new_decisions, decision_by_id
from spamd.store.history import record_sent

_BYTES_A_COMMIT = 1 << 20


class BacklogFile(Struct):
    decisions: list[tuple[DecisionRow, list[int]]] = []  # Each with its search keys.
    sent: list[int] = []
    time: float = 0.0


def _folder_of(config: Config) -> Path:
    return config.state_dir / "backlog"


def add_to_backlog(config: Config, batch: BacklogFile) -> None:
    make_folder(_folder_of(config))
    write_file(_folder_of(config) / f"{time.time_ns()}-{os.getpid()}", msgpack.encode(batch))


def hand_on_backlog(config: Config, db: Database) -> None:
    folder = _folder_of(config)
    if not folder.is_dir():
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        paths = sorted(folder.glob("[0-9]*"), reverse=True)
        while paths:
            taken, size = list[Path](), 0
            while paths and size < _BYTES_A_COMMIT:
                taken.append(paths.pop())
                size += taken[-1].stat().st_size
            _write(db, list(map(_read, taken)))
            for path in taken:
                path.unlink()
    finally:
        os.close(descriptor)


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
        for batch in batches:
            record_sent(db, batch.sent, batch.time, batch.time)
