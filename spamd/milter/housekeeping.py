"""The process that does everything that mail need not wait for.

That is metrics, the decision log, the record of outgoing mail and its alerts, the MTA's aliases, the
quarantine's upkeep and the socket for corrections. Each chore has a thread of its own, so that a slow one
holds up no other. One that fails is reported and tried again.
"""

import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from spamd.admin.state.personal_data import repeat_erasures
from spamd.cluster.sharing import Sharing
from spamd.config import Config
from spamd.errors import TemporaryError
from spamd.learning.outgoing import record_outgoing
from spamd.learning.server import LearnServer
from spamd.logins.alerts import Recorder
from spamd.metrics.heartbeat import Heartbeat
from spamd.metrics.monitor import Monitor
from spamd.milter.events import (
    FAULT_CAUSES,
    Addressed,
    DnsHealth,
    Events,
    Fault,
    Filtered,
    Outgoing,
    Released,
    describe,
    log,
)
from spamd.milter.workers import Retire, Settings, SupervisorLink
from spamd.quarantine.upkeep import LogLine, Upkeep
from spamd.recipients.refresh import Refresher

# Under load, waking for each event would cost more than handling it.
_GATHER_SECONDS = 0.1
_LAST_CHORES_SECONDS = 10
_LAST_SHARING_SECONDS = 3
_BUSY_SECONDS = 10
_ERASURE_SECONDS = 10
_REPEAT_COMPLAINT_SECONDS = 60
_MOST_UNWRITTEN_KEYS = 100_000


class Housekeeping:
    def __init__(self, settings: Settings, events: Events) -> None:
        self._config = settings.config
        self._events = events
        self._monitor = Monitor(self._config, fault_causes=FAULT_CAUSES)
        self._monitor.use_model(settings.model_version)
        self._stopping = threading.Event()
        self._copy_queued = threading.Event()
        self._upkeep = Upkeep(self._config, stopping=self._stopping)
        self._aliases = Refresher(self._config)
        self._corrections = LearnServer(self._config, log)
        self._outgoing: deque[tuple[str, int]] = deque(maxlen=_MOST_UNWRITTEN_KEYS)
        self._logins = Recorder()
        self._written = time.monotonic()
        self._complained: dict[str, float] = {}

    def run(self, link: SupervisorLink) -> None:
        with self._reporting("metrics"):
            self._monitor.serve()
        with self._reporting("submit"):
            self._corrections.start()
        link.confirm()
        chores = [
            self._repeat(1, "database", self._write_when_free),
            self._repeat(1, "database", partial(self._with_config, Heartbeat().beat)),
            self._repeat(1, "directory", lambda: self._aliases.run()),
            self._repeat(2, "upkeep", lambda: self._tell(self._upkeep.send_copies()), self._copy_queued),
            self._repeat(1, "upkeep", lambda: self._tell(self._upkeep.release())),
            self._repeat(2, "upkeep", lambda: self._tell(self._upkeep.run())),
            self._repeat(_ERASURE_SECONDS, "database", self._repeat_erasures),
            self._repeat(1, "logins", self._attend_to_logins),
        ]
        for chore in Sharing(self._stopping.is_set).chores(self._config):
            chores.append(self._repeat(1, "database", partial(self._with_config, chore)))
        self._follow(link)
        self._stopping.set()
        self._copy_queued.set()
        with self._reporting("submit"):
            self._corrections.stop()
        deadline = time.monotonic() + _LAST_CHORES_SECONDS
        for thread in chores:
            link.beat()
            thread.join(max(deadline - time.monotonic(), 0))
        link.beat()
        with self._reporting("database"):
            self._write()
            self._monitor.close()
        # The host may never come back. What does not reach a shared database in time waits on its disk.
        last = threading.Thread(target=self._flush_the_rest, daemon=True)
        last.start()
        last.join(_LAST_SHARING_SECONDS)

    def _with_config(self, chore: Callable[[Config], None]) -> None:
        chore(self._config)

    def _flush_the_rest(self) -> None:
        with self._reporting("database"):
            self._logins.store(self._config)
            Sharing().flush(self._config)

    def _attend_to_logins(self) -> None:
        for line in self._logins.run(self._config, time.time()):
            log(line)

    def _repeat_erasures(self) -> None:
        with suppress(TemporaryError):  # Other chores report a database that is away.
            if count := repeat_erasures(self._config):
                log(f"erased again, since the database has gone back in time: users={count}")

    def _follow(self, link: SupervisorLink) -> None:
        while True:
            link.beat()
            ready, _, _ = select.select([link.fileno(), self._events.readable], [], [], 1)
            order = link.next_order(0) if link.fileno() in ready else None
            self._take_events()
            match order:
                case Retire():
                    return
                case Settings():
                    self._apply(order)
                    link.confirm()
                case None:
                    select.select([link], [], [], _GATHER_SECONDS)

    def _take_events(self) -> None:
        for event in self._events.receive():
            match event:
                case Addressed():
                    self._aliases.notice(event.recipients)
                case Filtered():
                    decision = event.logged.decision
                    self._monitor.decided(event.logged, event.seconds)
                    if "NO_MODEL" in decision.reasons:
                        self._monitor.fault("no_model")
                    if any(outcome.action is not decision.action for outcome in decision.outcomes):
                        self._copy_queued.set()
                case DnsHealth():
                    self._monitor.dns_health(event.health)
                case Outgoing():
                    if not event.is_refused:
                        self._monitor.passed("outgoing")
                    self._outgoing.extend((event.login, key) for key in event.keys)
                    if event.counted:
                        self._logins.note(event.counted)
                case Released():
                    self._monitor.passed("released")
                case Fault():
                    self._monitor.fault(event.cause)

    def _apply(self, settings: Settings) -> None:
        self._monitor.use_model(settings.model_version)
        if settings.config != self._config:
            self._config = self._corrections.config = settings.config
            self._upkeep = Upkeep(self._config, stopping=self._stopping)
            self._aliases = Refresher(self._config)
        with self._reporting("metrics"):
            self._monitor.configure(self._config)

    def _write_when_free(self) -> None:
        """Write what is waiting. Other chores write too, so a lock is a fault only once it lasts."""
        try:
            self._write()
            self._written = time.monotonic()
        except TemporaryError:
            if time.monotonic() - self._written > _BUSY_SECONDS:
                raise

    def _write(self) -> None:
        if earned := [self._outgoing.popleft() for _ in range(len(self._outgoing))]:
            try:
                record_outgoing(self._config, earned, time.time())
            except Exception:
                self._outgoing.extend(earned)
                raise
        self._monitor.flush()

    def _tell(self, events: Iterable[LogLine]) -> None:
        for event in events:
            if event.fault:
                self._events.fault(event.fault, event.text)
            else:
                log(event.text)

    def _repeat(
        self, seconds: float, cause: str, chore: Callable[[], None], alarm: threading.Event | None = None
    ) -> threading.Thread:
        def loop() -> None:
            while not self._stopping.is_set():
                with self._reporting(cause):
                    chore()
                if (alarm or self._stopping).wait(seconds) and alarm:
                    alarm.clear()

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        return thread

    @contextmanager
    def _reporting(self, cause: str) -> Iterator[None]:
        """Count every failure of the block, and log it at most once a minute."""
        try:
            yield
        except Exception as error:
            self._monitor.fault(cause)
            if time.monotonic() >= self._complained.get(cause, 0):
                self._complained[cause] = time.monotonic() + _REPEAT_COMPLAINT_SECONDS
                log(f"fault={cause} {describe(error)}")
