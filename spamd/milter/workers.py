"""The supervisor's worker pool: as many of each role as are wanted, and none that has died or hangs.

Each worker is a forked process with a link to the supervisor: orders go one way, a heartbeat the other.
"""

import ctypes
import mmap
import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn

import msgspec

from spamd.config import Config
from spamd.milter.events import Events, describe, log

# Each role, by the name that it has in `ps` and in fault causes.
MILTER, SCORER, HOUSEKEEPING = "front", "scorer", "keeper"
SUPERVISORS_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_SHORTEST_LIFE_SECONDS = 1


class Settings(msgspec.Struct, frozen=True, tag=True):
    config: Config
    model_version: str | None


class Retire(msgspec.Struct, frozen=True, tag=True):
    """The order to finish what is begun, and then exit."""


Order = Settings | Retire
_encode = msgspec.msgpack.Encoder(enc_hook=os.fsencode).encode
_decode = msgspec.msgpack.Decoder(Order, dec_hook=lambda _, value: Path(os.fsdecode(value))).decode


class SupervisorLink:
    """A worker's connection to the supervisor."""

    def __init__(self, connection: Connection, heartbeat: "memoryview[float]") -> None:
        self._connection = connection
        self._heartbeat = heartbeat

    def fileno(self) -> int:
        return self._connection.fileno()

    def beat(self) -> None:
        self._heartbeat[0] = time.monotonic()

    def next_order(self, timeout: float) -> Order | None:
        order: Order | None = (
            _decode(self._connection.recv_bytes()) if self._connection.poll(timeout) else None
        )
        return order

    def confirm(self) -> None:
        """Say that the settings, the first or new ones, are in force."""
        self._connection.send_bytes(b"")


class Worker:
    """A forked process, as the supervisor sees it. Only a process with no threads may make one."""

    def __init__(self, role: str, work: Callable[[SupervisorLink], None]) -> None:
        self.role = role
        self.started = time.monotonic()
        self.retiring = False
        self.killed = False
        self._heartbeat = memoryview(mmap.mmap(-1, 8)).cast("d")
        self._connection, theirs = Pipe()
        supervisor = os.getpid()
        with theirs:
            self.pid = os.fork()
            if self.pid == 0:
                _run_worker(role, supervisor, lambda: work(SupervisorLink(theirs, self._heartbeat)))

    @property
    def silence(self) -> float:
        return time.monotonic() - max(self._heartbeat[0], self.started)

    def has_beaten_within(self, seconds: float) -> bool:
        return self._heartbeat[0] > max(time.monotonic() - seconds, 0)

    def order(self, order: Order) -> None:
        self.retiring = isinstance(order, Retire)
        self.await_confirmation(0)  # One that nobody waited for must not pass for this order's.
        with suppress(OSError):  # It has died, and its successor starts with the present settings.
            self._connection.send_bytes(_encode(order))

    def await_confirmation(self, timeout: float) -> bool:
        confirmed = False
        with suppress(OSError, EOFError):
            while self._connection.poll(timeout):
                self._connection.recv_bytes()
                confirmed, timeout = True, 0
        return confirmed

    def kill(self) -> None:
        self.killed = True
        os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> None:
        os.waitpid(self.pid, 0)

    def ending(self) -> str | None:
        """Return how the process ended, or None while it runs."""
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if not pid:
            return None
        self._connection.close()
        code = os.waitstatus_to_exitcode(status)
        return f"status {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"


class WorkerPool:
    def __init__(self, work: Mapping[str, Callable[[SupervisorLink], None]], events: Events) -> None:
        self._work = work
        self._events = events
        self._workers: list[Worker] = []
        self._next_start = dict.fromkeys(work, 0.0)

    def active(self, *roles: str) -> list[Worker]:
        return [each for each in self._workers if each.role in roles and not (each.retiring or each.killed)]

    def has(self, role: str) -> bool:
        return any(worker.role == role for worker in self._workers)

    def has_started(self, role: str, timeout: float) -> bool:
        return any(worker.await_confirmation(timeout) for worker in self.active(role))

    def fill(self, role: str, wanted: int) -> None:
        while len(self.active(role)) < wanted and time.monotonic() >= self._next_start[role]:
            try:
                self._workers.append(Worker(role, self._work[role]))
            except OSError as error:
                self._events.fault(f"{role}_died", f"cannot start a {role}: {error}")
                self._next_start[role] = time.monotonic() + _SHORTEST_LIFE_SECONDS

    def retire(self, role: str) -> None:
        for worker in self.active(role):
            worker.order(Retire())

    def inspect(self, timeouts: Mapping[str, float]) -> None:
        """Forget those that have ended, and kill those that have been silent for too long."""
        for worker in list(self._workers):
            if ending := worker.ending():
                self._workers.remove(worker)
                if not worker.killed and not (worker.retiring and ending == "status 0"):
                    self._events.fault(f"{worker.role}_died", f"process {worker.pid} ended with {ending}")
                    # One that cannot start must not be forked in a tight loop.
                    self._next_start[worker.role] = worker.started + _SHORTEST_LIFE_SECONDS
            elif not worker.killed and worker.silence > timeouts[worker.role]:
                self._events.fault(
                    f"{worker.role}_hung",
                    f"process {worker.pid} was silent for {worker.silence:.0f} s: killed",
                )
                worker.kill()

    def kill_all(self) -> None:
        """Kill whoever is left, and wait until they are gone."""
        while self._workers:
            worker = self._workers.pop()
            worker.kill()
            worker.wait()


def _run_worker(role: str, supervisor: int, work: Callable[[], None]) -> NoReturn:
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
