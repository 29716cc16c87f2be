"""Opens the database in this release's format: a private SQLite file, or the PostgreSQL that hosts share.

The file is in WAL mode, so that readers never wait. The format is the number of the last file in
`migrations/` that has been applied. Whoever opens an older database applies the rest, all or none. Whatever
goes wrong comes out as a SpamdError that names the database.
"""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from spamd.config import Config
from spamd.errors import ConfigError, DataError, NotPermittedError, SpamdError, TemporaryError
from spamd.safeio import locked, make_folder, write_file
from spamd.store.clock import start_clock
from spamd.store.connection import (
    FORMAT_VERSION,
    MIGRATIONS,
    TIMEOUT_SECONDS,
    Database,
    Parameters,
    Rows,
    host_of,
    marks,
)
from spamd.store.erasure import load_erasures
from spamd.store.spare import load_spare

__all__ = ["FORMAT_VERSION", "TIMEOUT_SECONDS", "Database", "host_of"]

COMPANIONS = ("-wal", "-shm", "-journal")
_COPY = "copy-of-shared"
_READER_TIMEOUT_SECONDS = 0.1
_PASSING_FAULTS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL")
_ACCESS_FAULTS = ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")

Answer = TypeVar("Answer")


@lru_cache(maxsize=512)
def _with_marks(statement: str, parameters: int | tuple[str, ...]) -> str:
    """Fill in SQLite's own marks for this many parameters, or for those of these names."""
    if isinstance(parameters, int):
        return statement % (("?",) * parameters)
    return statement % {name: f":{name}" for name in parameters}


def _shape(parameters: Parameters) -> int | tuple[str, ...]:
    return tuple(parameters) if isinstance(parameters, dict) else len(parameters)


class Sqlite(Database):
    """A connection to a SQLite file. Its errors name the database in `folder`."""

    def __init__(self, uri: str, timeout: float, folder: Path) -> None:
        self._folder = folder
        self._connection = sqlite3.connect(
            uri, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True
        )

    def execute(self, statement: str, parameters: Parameters = ()) -> Rows:
        return self._connection.execute(_with_marks(statement, _shape(parameters)), parameters)

    def executemany(self, statement: str, rows: Iterable[Parameters]) -> None:
        rows = iter(rows)
        if (first := next(rows, None)) is not None:
            self._connection.executemany(_with_marks(statement, _shape(first)), chain([first], rows))

    def run(self, script: str) -> object:
        return self._connection.execute(script)

    def load(self, table: str, rows: Iterable[Sequence[Any]], columns: str = "") -> None:
        rows = iter(rows)
        if (first := next(rows, None)) is not None:
            self.executemany(
                f"INSERT INTO {table} {columns and f'({columns})'} VALUES ({marks(first)})",
                chain([first], rows),
            )

    def stream(self, query: str) -> Iterator[Any]:
        return iter(self.execute(query))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with _explained(self._folder), self._connection:
            self.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self.execute("BEGIN")
        with self._connection:
            yield

    def stamp(self) -> object:
        return self, self.execute("PRAGMA data_version").fetchone()

    def copy_to(self, other: "Sqlite") -> None:
        """Copy the whole database as of one moment. Both databases may be in use meanwhile."""
        self._connection.backup(other._connection)

    def close(self) -> None:
        self._connection.close()


def database_path(state_dir: Path) -> Path:
    return state_dir / "spamd.sqlite"


def has_database(config: Config) -> bool:
    return bool(config.database) or database_path(config.state_dir).exists()


def copy_folder(config: Config) -> Path:
    return config.state_dir / _COPY


def scoring_folder(config: Config) -> Path:
    """Return the folder of the SQLite file that scoring asks: the database, or this host's copy."""
    is_shared = config.database and not os.path.exists(database_path(config.state_dir))
    return copy_folder(config) if is_shared else config.state_dir


def writing(site: Config | Path, timeout: float = TIMEOUT_SECONDS) -> AbstractContextManager[Database]:
    """Open the site's database, or the SQLite file in a folder, and create it if there is none."""
    return _opened(site, True, timeout)


def reading(site: Config | Path, timeout: float = TIMEOUT_SECONDS) -> AbstractContextManager[Database]:
    """Open the database for reading. A missing file reads as an empty database, and is not created."""
    return _opened(site, False, timeout)


def _opened(site: Config | Path, write: bool, timeout: float) -> AbstractContextManager[Database]:
    if isinstance(site, Path):
        return opened_file(site, write, timeout)
    if not site.database:
        if write:
            start_clock(site.state_dir)
        return opened_file(site.state_dir, write, timeout)
    if os.path.exists(path := database_path(site.state_dir)):
        raise ConfigError(
            f"the config names a shared database, but this host's state is still in {path}: "
            "stop spamd-milter, and run `spamdctl move`"
        )
    return opened_shared(site, timeout)


@contextmanager
def opened_file(folder: Path, write: bool, timeout: float = TIMEOUT_SECONDS) -> Iterator[Sqlite]:
    with _explained(folder), closing(_connect(folder, write=write, timeout=timeout)) as db:
        yield db


def opened_shared(
    config: Config, timeout: float = TIMEOUT_SECONDS, any_site: bool = False
) -> AbstractContextManager[Database]:
    """Open the shared database. Unless `any_site`, it must be the one that this host has been using."""
    from spamd.store.postgres import connected  # psycopg is slow to import.

    return connected(config, timeout, any_site)


def is_filled_copy(copy: Database) -> bool:
    has_table = copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'copied'").fetchone()
    return bool(has_table and copy.execute("SELECT 1 FROM copied").fetchone())


class Reader:
    """A lasting connection for scoring, which asks often and cannot wait for a lock or a network."""

    def __init__(self, config: Config) -> None:
        self._state_dir = scoring_folder(config)
        self._path = str(database_path(self._state_dir))
        self._db: Sqlite | None = None
        self._stamp: tuple[int, float] | None = None

    def ask(self, query: Callable[[Database], Answer]) -> Answer:
        try:
            return query(self._current())
        except sqlite3.DatabaseError as error:
            self.close()
            raise _explanation(self._state_dir, error) from error

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _current(self) -> Sqlite:
        """Return the connection, which is opened anew if the file has been made or restored."""
        try:
            status = os.stat(self._path)
            stamp = (status.st_ino, status.st_mtime)
        except FileNotFoundError:
            stamp = None
        if self._db is None or stamp != self._stamp:
            self.close()
            self._db = _connect(self._state_dir, write=False, timeout=_READER_TIMEOUT_SECONDS)
            self._stamp = stamp
            # An empty copy would pass for a site where nobody has allowed any sender.
            if self._state_dir.name == _COPY and not is_filled_copy(self._db):
                self.close()
                raise TemporaryError(f"{self._state_dir} has yet to get the lists from the shared database")
        return self._db


@contextmanager
def _explained(state_dir: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise _explanation(state_dir, error) from error


def _explanation(state_dir: Path, error: sqlite3.DatabaseError) -> SpamdError:
    path, name = database_path(state_dir), getattr(error, "sqlite_errorname", "")
    if name.startswith(_PASSING_FAULTS):
        return TemporaryError(f"{path}: {error}")
    if name.startswith(_ACCESS_FAULTS):
        return NotPermittedError(f"{path}: {error}; use sudo, or check its owner, its mode and its disk")
    if state_dir.name == _COPY:
        return DataError(f"{path} is damaged ({error}); delete it, and it is copied anew")
    return DataError(
        f"{path} is damaged ({error}); bring back a backup with `spamdctl restore FILE`, or move it away "
        "and run spamd-train on your mail: the active model stays until a new one has as much to go on"
    )


def _connect(state_dir: Path, *, write: bool, timeout: float) -> Sqlite:
    path = database_path(state_dir).absolute()
    if not path.exists():
        if not write:
            return _empty_database(path)
        _create_file(path)
    # Readers ask for write access too: one that has none leaves the WAL files behind when it closes.
    db = Sqlite(f"{path.as_uri()}?mode=rw", timeout, state_dir)
    try:
        version = _format_version(db, path)
        if not (version or write):
            db.close()
            return _empty_database(path)
        if version < FORMAT_VERSION:
            _migrate(db, path)
        db.execute("PRAGMA synchronous = NORMAL" if write else "PRAGMA query_only = ON")
        db.execute(f"PRAGMA journal_size_limit = {16 << 20}")
    except BaseException:
        db.close()
        raise
    return db


def _empty_database(path: Path) -> Sqlite:
    db = Sqlite(":memory:", 0, path.parent)
    _migrate(db, path)
    db.execute("PRAGMA query_only = ON")
    return db


def _create_file(path: Path) -> None:
    """Create the file ourselves, since SQLite gives its WAL files the same owner and mode."""
    make_folder(path.parent, 0o711)
    with locked(path.parent):
        if path.exists():
            return
        # A process that still has a deleted database open must not share these with the new one.
        for suffix in COMPANIONS:
            path.with_name(path.name + suffix).unlink(missing_ok=True)
        write_file(path, b"")


def _format_version(db: Database, path: Path) -> int:
    """Return 0 if the tables have yet to be made. Raise DataError if a newer release made them."""
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
            "it was written by a newer release, so upgrade spamd-milter, or restart it if you have"
        )
    return version


def _migrate(db: Database, path: Path) -> None:
    db.execute("PRAGMA journal_mode = WAL")
    with db.transaction():
        # Asked again under the lock, since another process may have come first.
        version = _format_version(db, path)
        for migration in MIGRATIONS[version:]:
            for statement in migration.read_text(encoding="utf-8").split(";\n"):
                db.run(statement)
        if not version:
            load_spare(db, path.parent)
            load_erasures(db, path.parent)
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
