"""A private PostgreSQL on loopback, and a line to it that can be cut. It needs root, and drops it."""

import functools
import selectors
import shutil
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg

from harness.debian import unpack
from harness.mta import MailServer
from harness.processes import LOOPBACK, Server, free_port, output_of, running, wait_until

# An account that every Debian has stands in for postgres.
USER = "daemon"
PASSWORD = "not-to-be-shown"
_PROGRAMS = "usr/lib/postgresql/15/bin"


class Postgres(Server):
    def __init__(self, folder: Path, durable: bool = False) -> None:
        super().__init__(folder / "postgres.log")
        self.port = free_port()
        self._package = unpack("postgresql-15", "postgresql-client-15")
        self._home = folder / "postgres"
        self._settings = [f"--port={self.port}", f"--listen_addresses={LOOPBACK}", f"--fsync={durable}"]
        self._as_user: dict[str, Any] = {"user": USER, "group": USER, "extra_groups": [], "cwd": "/"}
        self._home.mkdir(0o700, parents=True)
        shutil.chown(self._home, USER)
        output_of(
            [
                self._program("initdb"),
                self._home,
                "-U",
                "admin",
                "-E",
                "UTF8",
                "--locale=C.UTF-8",
                "--no-sync",
            ],
            env=self._package.env,
            **self._as_user,
        )
        (self._home / "pg_hba.conf").write_text(
            f"local all admin trust\nhost all spamd {LOOPBACK}/32 scram-sha-256\n"
        )

    def _program(self, name: str) -> Path:
        return self._package.root / _PROGRAMS / name

    def start(self) -> None:
        argv: list[str | Path] = [
            self._program("postgres"),
            "-D",
            self._home,
            "-k",
            self._home,
            *self._settings,
        ]
        self.process = self._running.enter_context(
            running(argv, self.log_path, self._package.env, **self._as_user)
        )
        # Its own answer to TERM is to wait for every client.
        self._running.callback(self.process.wait)
        self._running.callback(self.process.send_signal, signal.SIGINT)
        wait_until(self._is_up, "PostgreSQL", 120)

    def _is_up(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"PostgreSQL has ended:\n{self.log()}")
        with suppress(psycopg.OperationalError):
            return bool(self.ask("SELECT 1"))
        return False

    def crash(self) -> None:
        """It stops at once, and must recover from its log when it is started again."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        self.stop()

    def ask(self, statement: str, database: str = "postgres") -> list[Any]:
        """As its administrator."""
        with psycopg.connect(
            host=str(self._home), port=self.port, user="admin", dbname=database, autocommit=True
        ) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def _client(self, program: str, *arguments: str) -> None:
        url = f"postgresql://spamd:{PASSWORD}@{LOOPBACK}:{self.port}/spamd"
        output_of([self._program(program), *arguments, url], env=self._package.env)

    def dump(self, path: Path) -> Path:
        self._client("pg_dump", "--no-owner", "--no-privileges", f"--file={path}")
        return path

    def load(self, dump: Path) -> None:
        """Replace the database by a dump, in one transaction."""
        self.empty_database()
        self._client("psql", "--quiet", "--single-transaction", "--set=ON_ERROR_STOP=1", f"--file={dump}")

    def empty_database(self) -> str:
        """Its URL, for a role that owns it and has no other right. What it held before is gone."""
        if not self.ask("SELECT 1 FROM pg_roles WHERE rolname = 'spamd'"):
            self.ask(f"CREATE ROLE spamd LOGIN PASSWORD '{PASSWORD}'")
            self.ask("CREATE DATABASE spamd OWNER spamd")
        self.ask("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'spamd'")
        self.ask("DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION spamd", "spamd")
        return f"postgresql://spamd:{PASSWORD}@{LOOPBACK}:{self.port}/spamd"


class Line(Server):
    """Passes connections on to the server. While it is cut, it takes them and says nothing."""

    def __init__(self, server: Postgres | MailServer) -> None:
        super().__init__(server.log_path)
        self.port = free_port()
        self._server_port = server.port
        self._whole = threading.Event()
        self._whole.set()

    def url(self, direct: str) -> str:
        return direct.replace(f":{self._server_port}/", f":{self.port}/")

    def start(self) -> None:
        listener = self._running.enter_context(socket.create_server((LOOPBACK, self.port)))
        self._running.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    @contextmanager
    def cut(self) -> Iterator[None]:
        self._whole.clear()
        try:
            yield
        finally:
            self._whole.set()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=functools.partial(self._relay, listener.accept()[0]), daemon=True
                ).start()

    def _relay(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection((LOOPBACK, self._server_port)) as server:
            other = {client: server, server: client}
            selector = selectors.PollSelector()
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(end, selectors.EVENT_READ, end)
            while True:
                for end in [key.data for key, _ in selector.select()]:
                    self._whole.wait()
                    if not (data := end.recv(1 << 16)):
                        return
                    other[end].sendall(data)
