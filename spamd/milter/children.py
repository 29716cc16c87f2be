"""A forked process, and its link to the supervisor: orders one way, a heartbeat the other."""

import ctypes
import mmap
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn

import msgspec

from spamd.config import Config
from spamd.milter.events import describe, log

SUPERVISORS_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15


class Settings(msgspec.Struct, frozen=True, tag=True):
    config: Config
    model_version: str | None


class Retire(msgspec.Struct, frozen=True, tag=True):
    """Finish what is begun, then exit."""


Order = Settings | Retire
_encode = msgspec.msgpack.Encoder(enc_hook=os.fsencode).encode
_decode = msgspec.msgpack.Decoder(Order, dec_hook=lambda _, value: Path(os.fsdecode(value))).decode


class Link:
    """The child's end."""

    def __init__(self, connection: Connection, heart: "memoryview[float]") -> None:
        self._connection = connection
        self._heart = heart

    def fileno(self) -> int:
        return self._connection.fileno()

    def beat(self) -> None:
        self._heart[0] = time.monotonic()

    def next_order(self, timeout: float) -> Order | None:
        order: Order | None = (
            _decode(self._connection.recv_bytes()) if self._connection.poll(timeout) else None
        )
        return order

    def confirm(self) -> None:
        """Say that the settings, the first or new ones, are in force."""
        self._connection.send_bytes(b"")


class Child:
    """The supervisor's end. Only a process with no threads may make one."""

    def __init__(self, role: str, work: Callable[[Link], None]) -> None:
        self.role = role
        self.started = time.monotonic()
        self.retiring = False
        self.killed = False
        self._heart = memoryview(mmap.mmap(-1, 8)).cast("d")
        self._connection, theirs = Pipe()
        supervisor = os.getpid()
        with theirs:
            self.pid = os.fork()
            if self.pid == 0:
                _live(role, supervisor, lambda: work(Link(theirs, self._heart)))

    @property
    def silence(self) -> float:
        return time.monotonic() - max(self._heart[0], self.started)

    def has_beaten_within(self, seconds: float) -> bool:
        return self._heart[0] > max(time.monotonic() - seconds, 0)

    def order(self, order: Order) -> None:
        self.retiring = isinstance(order, Retire)
        self.await_confirmation(0)  # One that nobody waited for must not pass for this order's.
        with suppress(OSError):  # It has died, and its successor starts with the present settings.
            self._connection.send_bytes(_encode(order))

    def await_confirmation(self, timeout: float) -> None:
        with suppress(OSError, EOFError):
            while self._connection.poll(timeout):
                self._connection.recv_bytes()
                timeout = 0

    def kill(self) -> None:
        self.killed = True
        os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> None:
        os.waitpid(self.pid, 0)

    def ending(self) -> str | None:
        """How it ended, or None while it lives."""
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if not pid:
            return None
        self._connection.close()
        code = os.waitstatus_to_exitcode(status)
        return f"status {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"


def _live(role: str, supervisor: int, work: Callable[[], None]) -> NoReturn:
    status = os.EX_OK
    try:
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_NAME, f"spamd-{role}".encode())
        # An orphan would keep the sockets from the next daemon.
        libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        # A signal that the main thread ignores and does not block is dropped, so libmilter, which would
        # stop and lose the mail in flight, never sees a Ctrl-C or a kill of the whole group.
        for number in SUPERVISORS_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if os.getppid() == supervisor:
            work()
    except BaseException as error:
        log(f"the {role} failed: {describe(error)}")
        status = os.EX_SOFTWARE
    finally:
        os._exit(status)
