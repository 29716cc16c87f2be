"""The database of a site with several hosts.

As in SQLite, writers take turns and readers never wait. No wait is endless, and no error shows the URL.
A thread's nested blocks share one connection, so whoever has lost a lock with it can write nothing more.
"""

import atexit
import logging
import math
import os
import socket
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import IntLoader
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from spamd.config import Config
from spamd.errors import ConfigError, DataError, NotPermittedError, SpamdError, TemporaryError
from spamd.store.connection import (
    FORMAT_VERSION,
    TIMEOUT_SECONDS,
    Database,
    Parameters,
    Rows,
    host_of,
)
from spamd.store.site import known_site

# The first of these makes the tables of format 5, which is the first that hosts could share.
MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("postgres/[0-9]*.sql"))
_CONNECTION = {
    "application_name": "spamd-milter",
    "connect_timeout": 4,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
# A host that is cut off must lose its locks soon. A commit must be durable, or a release could be repeated.
_SESSION = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '30s'; SET idle_in_transaction_session_timeout = '10s'; SET jit = off;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'"""
_PING_SECONDS = 3
_LEAST_LOCK_SECONDS = 2
_ANSWER_SECONDS = 15
_PATIENT_SECONDS = 600
# After a wait in vain, others fail at once for this long.
_REST_SECONDS = 2
_MOST_CONNECTIONS = 32
_IDLE_SECONDS = 30
_ROWS_A_FETCH = 2000
_TEXT = psycopg.postgres.types["text"].oid

# We report each failure ourselves, and the pool's warnings would repeat it.
logging.getLogger("psycopg.pool").setLevel(logging.CRITICAL)


def _value(value: object) -> object:
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    return int(value) if isinstance(value, int) else value


def _values(parameters: Parameters) -> Parameters:
    if isinstance(parameters, dict):
        return {name: _value(value) for name, value in parameters.items()}
    return list(map(_value, parameters))


class Postgres(Database):
    is_shared = True

    def __init__(self, config: Config, server: "_Server", connection: psycopg.Connection[Any]) -> None:
        self.name, self.host = server.name, host_of(config)
        self._config, self._server, self._connection = config, server, connection
        self._deadline, self._timeout = math.inf, float(_PING_SECONDS)
        self._in_transaction = False
        self.users = 0  # The blocks that are using it.
        self.return_to_pool = ExitStack()

    def execute(self, statement: str, parameters: Parameters = ()) -> Rows:
        if not (self._in_transaction or statement.startswith("SELECT")):
            with self.transaction():
                return self.execute(statement, parameters)
        with self._answered():
            return self._connection.execute(statement, _values(parameters))

    def executemany(self, statement: str, rows: Iterable[Parameters]) -> None:
        rows = iter(rows)
        if (first := next(rows, None)) is not None:
            with self.transaction(), self._answered():
                self._connection.cursor().executemany(
                    statement, map(_values, self._paced(chain([first], rows)))
                )

    def load(self, table: str, rows: Iterable[Sequence[Any]], columns: str = "") -> None:
        rows = iter(rows)
        if (first := next(rows, None)) is None:
            return
        if (table, columns) not in self._server.column_types:
            described = self.run(f"SELECT {columns or '*'} FROM {table} LIMIT 0").description or []
            self._server.column_types[table, columns] = [column.type_code for column in described]
        types = self._server.column_types[table, columns]
        statement = f"COPY {table} {columns and f'({columns})'} FROM STDIN (FORMAT binary)"
        with self.transaction(), self._answered(), self._connection.cursor().copy(statement) as copy:
            copy.set_types(types)
            texts = [place for place, kind in enumerate(types) if kind == _TEXT]
            for row in self._paced(chain([first], rows)):
                has_nul = any("\0" in (row[place] or "") for place in texts)
                copy.write_row(list(map(_value, row)) if has_nul else row)

    def stream(self, query: str) -> Iterator[Any]:
        name = f"rows_{time.monotonic_ns()}"
        self.run(f"DECLARE {name} CURSOR {'' if self._in_transaction else 'WITH HOLD'} FOR {query}")
        try:
            while rows := self.run(f"FETCH {_ROWS_A_FETCH} FROM {name}").fetchall():
                yield from rows
        finally:
            with suppress(SpamdError):
                self.run(f"CLOSE {name}")

    def run(self, script: str) -> psycopg.Cursor[Any]:
        with self._answered():
            return self._connection.execute(script)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._begun("BEGIN; SELECT pg_advisory_xact_lock(hashtext('spamd'), 0)"):
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._begun(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{_PATIENT_SECONDS}s'"
        ):
            yield

    @contextmanager
    def _begun(self, begin: str) -> Iterator[None]:
        if self._in_transaction:
            yield
            return
        self._in_transaction = True
        try:
            self.run(begin)
            yield
            if self.run("COMMIT").statusmessage != "COMMIT":
                raise TemporaryError(f"{self.name} gave up a transaction")
        except BaseException:
            with suppress(SpamdError):
                self.run("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    @contextmanager
    def locked(self, job: str, seconds: float) -> Iterator[None]:
        deadline, pause = time.monotonic() + seconds, 0.01
        while not self.execute("SELECT pg_try_advisory_lock(hashtextextended(%s, 0))", (job,)).fetchone()[0]:
            if time.monotonic() > deadline:
                raise TemporaryError(f"another host is still busy with {job}; try again later")
            time.sleep(pause := min(2 * pause, 1))
        try:
            yield
        finally:
            try:
                self.execute("SELECT pg_advisory_unlock(hashtextextended(%s, 0))", (job,))
            except SpamdError:
                self.close()

    def close(self) -> None:
        self._connection.close()

    def now(self) -> float:
        return float(self.execute("SELECT extract(epoch FROM clock_timestamp())::float").fetchone()[0])

    def prepare(self, timeout: float, any_site: bool) -> None:
        """Set the time limits, and check that the server answers and has this site in our format."""
        wait = max(timeout, _LEAST_LOCK_SECONDS)
        answer_seconds = _PATIENT_SECONDS if timeout >= TIMEOUT_SECONDS else wait + _ANSWER_SECONDS
        limits = f"SET lock_timeout = {wait * 1000:.0f}; SET statement_timeout = {answer_seconds * 1000:.0f}"
        version, site = self._site(f"{_SESSION}; {limits}")
        self._timeout = answer_seconds
        if not any_site and known_site(self._config).id not in ("", site):
            raise DataError(
                f"{self.name} is empty, or is not the one that this host has been using. The host filters "
                "with its last model and lists, and holds mail on its disk. Restore the database, or run "
                "`spamdctl restore FILE`; with no backup, `spamdctl move` starts from what the hosts have"
            )
        if version > FORMAT_VERSION:
            raise DataError(
                f"{self.name} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
                "another host runs a newer release, so upgrade spamd-milter here too, or restart it if you "
                "have. Until then this host filters with its last model and lists, and holds mail on its disk"
            )
        if version < FORMAT_VERSION:
            self._migrate()

    def _site(self, first: str) -> tuple[int, str]:
        """Run a statement, and return the database's format and its site's id: 0 and "" if it is empty."""
        results = self.run(f"SELECT to_regclass('site'); {first}")
        row = results.fetchall()[0][0] and self.run("SELECT format, id FROM site").fetchone()
        return row or (0, "")

    def _migrate(self) -> None:
        if self._connection.info.parameter_status("server_encoding") != "UTF8":
            raise ConfigError(f"{self.name} is not in UTF-8: create it with `createdb -E UTF8 -T template0`")
        with self.transaction():
            # Whoever came first may have made the table, which only a new look at the catalog shows.
            self.run("SELECT FROM pg_class LIMIT 0")
            version, _ = self._site("")
            for migration in MIGRATIONS:
                if int(migration.name[:4]) > version:
                    self.run(migration.read_text(encoding="utf-8"))
            self.run(f"UPDATE site SET format = greatest(format, {FORMAT_VERSION})")

    def _paced(self, rows: Iterable[Any]) -> Iterator[Any]:
        """Yield the rows, and renew the deadline at each, so that a long transfer does not time out."""
        for row in rows:
            self._deadline = time.monotonic() + self._timeout
            yield row

    @contextmanager
    def _answered(self) -> Iterator[None]:
        self._deadline = time.monotonic() + self._timeout
        try:
            yield
        except psycopg.Error as error:
            raise self._explanation(error) from None
        finally:
            self._deadline = math.inf

    def _explanation(self, error: psycopg.Error) -> SpamdError:
        if time.monotonic() > self._deadline:
            self._server.rest()
            return TemporaryError(f"{self.name} did not answer within {self._timeout:g} s")
        text = f"{self.name}: {error.diag.message_primary or ' '.join(str(error).split())}"
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return NotPermittedError(f"{text}; our role must own the database")
        is_passing = isinstance(error, psycopg.OperationalError | psycopg.InternalError)
        return TemporaryError(text) if is_passing or self._connection.closed else DataError(text)

    def hang_up_if_overdue(self) -> None:
        """End an overdue wait from another thread, since libpq waits for ever on a silent server."""
        if time.monotonic() > self._deadline:
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=os.dup(self._connection.fileno())) as line,
            ):
                line.shutdown(socket.SHUT_RDWR)


class _Server:
    """One URL's pool of connections in this process. After a failure the pool is closed, and made anew."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise ConfigError(
                "database: this is no URL that PostgreSQL knows; check its options, and write a % as %25"
            ) from None
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"the database {given.get('dbname', '')} at {given.get('host', 'localhost')}{port}"
        self.column_types: dict[tuple[str, str], list[int]] = {}
        self._options = {**_CONNECTION, **given, "client_encoding": "UTF8"}
        self._pool: ConnectionPool[Any] | None = None
        self._failure = "it does not answer"
        self._resting_until = 0.0
        self._lock = threading.Lock()

    def rest(self) -> None:
        self._resting_until = time.monotonic() + _REST_SECONDS

    def close(self) -> None:
        if self._pool:
            self._pool.close(0)

    def pool(self) -> ConnectionPool[Any]:
        if time.monotonic() < self._resting_until:
            raise TemporaryError(f"{self.name} does not answer")
        with self._lock:
            if self._pool is None or self._pool.closed:
                self._pool = self._new_pool()
            return self._pool

    def _new_pool(self) -> ConnectionPool[Any]:
        server = self

        class Connection(psycopg.Connection[Any]):
            @classmethod
            def connect(cls, *arguments: Any, **options: Any) -> Any:
                """The pool would keep trying in silence, where our callers need the cause at once."""
                try:
                    connection = super().connect(*arguments, **options)
                except psycopg.Error as error:
                    server._failure = " ".join(str(error).split())
                    if isinstance(error, psycopg.errors.ConnectionTimeout):
                        server.rest()
                    threading.Thread(target=pool.close, args=[0], daemon=True).start()
                    raise
                connection.adapters.register_loader("numeric", IntLoader)
                return connection

        pool = ConnectionPool(
            connection_class=Connection,
            kwargs={"autocommit": True, "prepare_threshold": None, **self._options},
            min_size=0,
            max_size=_MOST_CONNECTIONS,
            max_idle=_IDLE_SECONDS,
            num_workers=1,
            open=True,
        )
        return pool

    @contextmanager
    def connection(self, pool: ConnectionPool[Any]) -> Iterator[psycopg.Connection[Any]]:
        try:
            connection = pool.getconn(_ANSWER_SECONDS + _PING_SECONDS)
        except (PoolClosed, PoolTimeout):
            pool.close(0)
            raise TemporaryError(f"cannot reach {self.name}: {self._failure}") from None
        try:
            yield connection
        finally:
            if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                connection.close()
                pool.close(0)  # Its other connections have probably gone the same way.
            pool.putconn(connection)


class _Process:
    """This process's servers, and the connection that each of its threads is using."""

    def __init__(self) -> None:
        self.servers: dict[str, _Server] = {}
        self.in_use: dict[tuple[object, ...], Postgres] = {}
        self._watchdog = threading.Thread(target=self._keep_watch, daemon=True)
        self._lock = threading.Lock()

    def server(self, url: str) -> _Server:
        with self._lock:
            if not self._watchdog.is_alive():
                self._watchdog.start()
            return self.servers.get(url) or self.servers.setdefault(url, _Server(url))

    def take(self, key: tuple[object, ...], config: Config, timeout: float, any_site: bool) -> Postgres:
        server = self.server(config.database or "")
        with ExitStack() as stack:
            connection = stack.enter_context(server.connection(server.pool()))
            db = self.in_use[key] = Postgres(config, server, connection)
            stack.callback(self.in_use.pop, key)
            db.prepare(timeout, any_site)
            db.return_to_pool = stack.pop_all()
        return db

    def _keep_watch(self) -> None:
        while True:
            time.sleep(0.5)
            for db in list(self.in_use.values()):
                db.hang_up_if_overdue()


# A child must neither use nor close its parent's connections, so it only adds an entry of its own.
_processes: dict[int, _Process] = {}


@contextmanager
def connected(config: Config, timeout: float, any_site: bool) -> Iterator[Postgres]:
    process = _processes.get(os.getpid()) or _processes.setdefault(os.getpid(), _Process())
    key = (config.database, config.state_dir, threading.get_ident())
    try:
        db = process.in_use.get(key) or process.take(key, config, timeout, any_site)
    except TemporaryError:
        # An idle connection may have died with an earlier run of the server, so a new pool gets one try.
        db = process.take(key, config, timeout, any_site)
    db.users += 1
    try:
        yield db
    finally:
        db.users -= 1
        if not db.users:
            db.return_to_pool.close()


@atexit.register
def _close_pools() -> None:
    if process := _processes.get(os.getpid()):
        for server in process.servers.values():
            server.close()
