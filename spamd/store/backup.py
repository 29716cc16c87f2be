"""Copies the database out, and back in, while others use it. Both go through SQLite's own locks."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from spamd.errors import DataError, TemporaryError
from spamd.store.database import (
    COMPANIONS,
    TIMEOUT_SECONDS,
    Database,
    Sqlite,
    database_path,
    opened_file,
    reading,
)

BEFORE_RESTORE = "before-restore.tar.gz"
_CLOSING_SECONDS = 3


def snapshot(state_dir: Path, folder: Path) -> Path:
    """Make a checked copy in a private folder, as of one moment. An old format stays as it is."""
    path, copy = database_path(state_dir).absolute(), database_path(folder).absolute()
    try:
        with (
            closing(Sqlite(f"{path.as_uri()}?mode=rw", TIMEOUT_SECONDS, state_dir)) as live,
            closing(Sqlite(copy.as_uri(), 0, folder)) as target,
        ):
            live.copy_to(target)
            _check(target)
    except sqlite3.OperationalError as error:
        raise TemporaryError(f"cannot copy {path} to {folder.parent}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise DataError(f"{path} is damaged ({error}), so it is not worth a backup") from error
    return copy


@contextmanager
def opened_snapshot(folder: Path) -> Iterator[Sqlite]:
    """Check the folder's database and open it in this release's format. If it has none, open an empty one."""
    with reading(folder) as db:
        _check(db)
    with opened_file(folder, write=True) as db:
        yield db


def replace_database(state_dir: Path, restored: Sqlite) -> Path | None:
    """Replace the content in one transaction. If the file was unreadable, return where it was moved."""
    try:
        _copy_in(state_dir, restored)
    except DataError:
        aside = move_aside(database_path(state_dir), "unreadable")
        _copy_in(state_dir, restored)
        return aside
    return None


def _copy_in(state_dir: Path, restored: Sqlite) -> None:
    with opened_file(state_dir, write=True) as live:
        restored.copy_to(live)
        _check(live)


def _check(db: Database) -> None:
    (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(verdict.splitlines()[-1])


def files_set_aside(state_dir: Path) -> list[Path]:
    """Return the earlier databases that a move or a restore has left."""
    name = database_path(state_dir).name
    patterns = (f"{name}.moved-*", f"{name}.unreadable*", BEFORE_RESTORE)
    return [path for pattern in patterns for path in state_dir.glob(pattern)]


def move_aside(path: Path, why: str) -> Path:
    aside = path.with_name(f"{path.name}.{why}")
    with unused(path):
        for suffix in (*COMPANIONS, ""):
            with suppress(FileNotFoundError):
                os.rename(f"{path}{suffix}", f"{aside}{suffix}")
    return aside


@contextmanager
def unused(path: Path) -> Iterator[None]:
    """Enter once no process has the database open, or raise TemporaryError. Each connection locks it."""
    deadline = time.monotonic() + _CLOSING_SECONDS
    with path.open("rb+") as file:
        while True:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except OSError:
                if time.monotonic() > deadline:
                    raise TemporaryError(
                        f"{path} must make way, and a process has it open: stop spamd-milter (mail flows "
                        "meanwhile), run this again, and start it"
                    ) from None
                time.sleep(0.05)
        yield
