"""What a connection offers on either back end.

Statements are in the SQL that SQLite and PostgreSQL have in common. Parameters are marked as in Python's `%`
formatting, by `%s` or `%(name)s`, so a percent sign is written twice.
"""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

from spamd.config import Config

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("[0-9]*.sql"))
FORMAT_VERSION = len(MIGRATIONS)
TIMEOUT_SECONDS = 30.0

Parameters = Sequence[Any] | dict[str, Any]


def marks(values: Sized) -> str:
    """Return a mark for each value. For none it is NULL, since PostgreSQL refuses an empty `IN ()`."""
    return ", ".join(["%s"] * len(values)) or "NULL"


def host_of(config: Config) -> str:
    return f"{os.uname().nodename}:{os.path.realpath(config.state_dir)}"


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def fetchone(self) -> Any: ...
    def fetchmany(self, size: int, /) -> list[Any]: ...
    def fetchall(self) -> list[Any]: ...


class Database(ABC):
    """A connection. Other packages only hand it to this one's functions, and group those in transactions."""

    is_shared = False
    host = ""  # Who we are, among those who share it.

    @abstractmethod
    def execute(self, statement: str, parameters: Parameters = ()) -> Rows: ...

    @abstractmethod
    def executemany(self, statement: str, rows: Iterable[Parameters]) -> None: ...

    @abstractmethod
    def load(self, table: str, rows: Iterable[Sequence[Any]], columns: str = "") -> None:
        """Insert many rows in the quickest way."""

    @abstractmethod
    def stream(self, query: str) -> Iterator[Any]:
        """Yield the rows of a query without holding them all in memory."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Commit the block as a whole, one writer at a time. A statement outside one commits at once."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """Read all of the block as of one moment, without holding up writers."""

    def locked(self, job: str, seconds: float) -> AbstractContextManager[None]:
        """Keep other hosts from a job, waiting up to `seconds`. A host's own processes must lock a file."""
        return nullcontext()

    @abstractmethod
    def run(self, script: str) -> object:
        """Run SQL as it is written, without parameters and without waiting for other writers."""

    def now(self) -> float:
        """Return the time by the database server's clock, or infinity if there is no server."""
        return math.inf

    def stamp(self) -> object:
        """Return a value that changes whenever another connection may have changed the database."""
        return object()

    @abstractmethod
    def close(self) -> None: ...
