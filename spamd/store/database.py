"""Opens the database: private, in WAL mode so that readers never wait, and of a format that we know.

Whatever goes wrong comes out as a SpamdError that names the file.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from sqlite3 import Connection

from spamd.errors import DataError, NotPermittedError, SpamdError, TemporaryError
from spamd.safeio import adopt, make_folder
from spamd.store import decisions
from spamd.store.schema import FORMAT_VERSION, TABLES

PATIENCE_SECONDS = 30.0
_PASSING_FAULTS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL")
_ACCESS_FAULTS = ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")


def database_path(state_dir: Path) -> Path:
    return state_dir / "spamd.sqlite"


@contextmanager
def writing(state_dir: Path, timeout: float = PATIENCE_SECONDS) -> Iterator[Connection]:
    """Creates the database if there is none. A statement outside a `transaction` commits at once."""
    with explained(state_dir), closing(connect(state_dir, write=True, timeout=timeout)) as db:
        yield db


@contextmanager
def reading(state_dir: Path, timeout: float = PATIENCE_SECONDS) -> Iterator[Connection]:
    """A missing database reads as an empty one, and nothing is created."""
    with explained(state_dir), closing(connect(state_dir, write=False, timeout=timeout)) as db:
        yield db


@contextmanager
def transaction(db: Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


@contextmanager
def explained(state_dir: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise explanation(state_dir, error) from error


def explanation(state_dir: Path, error: sqlite3.DatabaseError) -> SpamdError:
    path, name = database_path(state_dir), getattr(error, "sqlite_errorname", "")
    if name.startswith(_PASSING_FAULTS):
        return TemporaryError(f"{path}: {error}")
    if name.startswith(_ACCESS_FAULTS):
        return NotPermittedError(f"{path}: {error}; use sudo, or check its owner, its mode and its disk")
    return DataError(
        f"{path} is damaged ({error}); restore it from a backup, or move it away to start afresh"
    )


def connect(state_dir: Path, *, write: bool, timeout: float = PATIENCE_SECONDS) -> Connection:
    path = database_path(state_dir).absolute()
    if not path.exists():
        if not write:
            return _empty_database()
        _create_file(path)
    # Readers ask for write access too: one that has none leaves the WAL files behind when it closes.
    db = _open(f"{path.as_uri()}?mode=rw", timeout)
    try:
        if write:
            _prepare_for_writing(db, path)
        elif _format_version(db, path):
            db.execute("PRAGMA query_only = ON")
        else:
            db.close()
            return _empty_database()
    except BaseException:
        db.close()
        raise
    return db


def _open(uri: str, timeout: float) -> Connection:
    return sqlite3.connect(uri, timeout, isolation_level=None, check_same_thread=False, uri=True)


def _empty_database() -> Connection:
    db = _open(":memory:", 0)
    _create_tables(db)
    db.execute("PRAGMA query_only = ON")
    return db


def _create_file(path: Path) -> None:
    """SQLite gives its WAL files the owner and mode of this one."""
    make_folder(path.parent, 0o711)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return
    try:
        adopt(descriptor, path.parent)
    finally:
        os.close(descriptor)


def _prepare_for_writing(db: Connection, path: Path) -> None:
    if not _format_version(db, path):
        db.execute("PRAGMA journal_mode = WAL")
        with transaction(db):
            if not _format_version(db, path):
                _create_tables(db)
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute(f"PRAGMA journal_size_limit = {16 << 20}")


def _format_version(db: Connection, path: Path) -> int:
    """0 until the tables have been made."""
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
            "it was written by a newer release, so upgrade spamd-milter"
        )
    return version


def _create_tables(db: Connection) -> None:
    for statement in (*TABLES.split(";"), *decisions.TABLES):
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
