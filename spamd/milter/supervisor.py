"""The daemon's main process. It touches no mail and has no threads, so it can fork at any time.

    MTA or spamc ── milter process ── job queue ── scorers
                          └────────── events ───── housekeeping

It owns what must outlive a worker (the sockets, the queue, the events and the model), takes the signals,
and speaks to systemd. All code is imported before the first fork, so the workers share its memory.
"""

import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from spamd import __version__
from spamd.config import Config, load_config
from spamd.engine import Envelope
from spamd.errors import SpamdError, UnavailableError
from spamd.milter.events import Events, describe, log
from spamd.milter.footprint import SAMPLE, prepare_for_sharing, tune_process
from spamd.milter.housekeeping import Housekeeping
from spamd.milter.jobs import Job, JobQueue
from spamd.milter.listener import Listener
from spamd.milter.milter_process import MilterProcess
from spamd.milter.scoring import ActiveModel, Scorer
from spamd.milter.spamc.listener import SpamcListener
from spamd.milter.workers import (
    HOUSEKEEPING,
    MILTER,
    SCORER,
    SUPERVISORS_SIGNALS,
    Settings,
    SupervisorLink,
    WorkerPool,
)
from spamd.safeio import make_folder
from spamd.store.database import reading, scoring_folder

_SIGNALS = {*SUPERVISORS_SIGNALS, signal.SIGCHLD}
_TICK_SECONDS = 0.5
_CONFIRM_SECONDS = 3
_HEALTHY_SECONDS = 3
_SELF_TEST_SECONDS = 30
_LOCK_SECONDS = 1


class Supervisor:
    def __init__(self, config_path: Path | None) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        self._config_path = config_path
        self._config = load_config(config_path)
        self._listener = Listener(self._config.milter)
        self._events = Events()
        self._jobs = JobQueue()
        self._active = ActiveModel(self._config.state_dir, self._events)
        self._spamc = SpamcListener(self._config.spamc, self._events)
        self._milter = MilterProcess(self._listener, self._spamc, self._jobs, self._events)
        self._pool = WorkerPool(
            {MILTER: self._run_milter, SCORER: self._run_scorer, HOUSEKEEPING: self._run_housekeeping},
            self._events,
        )

    def run(self) -> None:
        """Run the daemon until TERM or INT."""
        try:
            self._start()
            while (number := _next_signal()) not in (signal.SIGTERM, signal.SIGINT):
                if number == signal.SIGHUP:
                    self._reload()
                elif self._active.refresh():
                    self._spread_settings()
                self._replenish(SCORER, HOUSEKEEPING, MILTER)
                if any(each.has_beaten_within(_HEALTHY_SECONDS) for each in self._pool.active(MILTER)):
                    _notify("WATCHDOG=1")
            self._stop()
        finally:
            self._pool.kill_all()

    def _start(self) -> None:
        tune_process()
        try:
            make_folder(self._config.state_dir, 0o711)
        except OSError as error:
            self._events.fault("spool", f"cannot create the state folder: {error}")
        self._migrate()
        if not self._active.refresh():
            log("no model: the shipped weights judge mail, and only tag, until spamd-train has published one")
        prepare_for_sharing()
        # Whoever finds the socket open may count on the metrics and the scorers too.
        self._replenish(SCORER, HOUSEKEEPING)
        self._await(HOUSEKEEPING)
        self._self_test()
        self._jobs.hang_up()
        self._milter.register()
        self._spamc.open()
        self._listener.open()
        self._replenish(MILTER)
        self._await(MILTER)
        mode = " in shadow mode" if self._config.milter.shadow else ""
        log(f"spamd-milter {__version__} ready on {self._config.sockets}{mode}")
        _notify("READY=1")

    def _migrate(self) -> None:
        """Upgrade the database before the scorers start, since they never wait for it."""
        try:
            with reading(scoring_folder(self._config), _LOCK_SECONDS):
                pass
        except (SpamdError, OSError) as error:
            self._events.fault("database", describe(error))

    def _self_test(self) -> None:
        """Raise unless a sample can be scored. While the daemon is down, the MTA passes mail by itself."""
        job = Job("self-test", Envelope(), SAMPLE)
        with suppress(TimeoutError, EOFError):
            if (
                self._pool.has_started(SCORER, _SELF_TEST_SECONDS)
                and "SCORER_ERROR" not in self._jobs.ask(job, _SELF_TEST_SECONDS).decision.reasons
            ):
                return
        raise UnavailableError("no scorer could score a sample message; the lines above say why")

    def _reload(self) -> None:
        _notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = _keeping_fixed_keys(load_config(self._config_path), self._config)
        except Exception as error:
            self._events.fault("config", f"the old config stays in force: {describe(error)}")
        else:
            self._config = config
            self._active.refresh(retry=True)
            self._spread_settings()
            log("config reloaded")
        _notify("READY=1")

    def _spread_settings(self) -> None:
        self._pool.retire(SCORER)
        self._replenish(SCORER)
        for worker in self._pool.active(MILTER, HOUSEKEEPING):
            worker.order(self._settings())
        self._await(MILTER, HOUSEKEEPING)

    def _stop(self) -> None:
        log("stopping: mail in flight is finished first")
        _notify("STOPPING=1")
        self._retire(MILTER, still_needed=(SCORER, HOUSEKEEPING))
        self._listener.close()
        self._listener.remove()
        self._spamc.remove()
        self._retire(HOUSEKEEPING, still_needed=())
        log("stopped")

    def _retire(self, role: str, still_needed: tuple[str, ...]) -> None:
        self._pool.retire(role)
        while self._pool.has(role):
            _next_signal()
            self._replenish(*still_needed)

    def _replenish(self, *roles: str) -> None:
        """Replace dead and hung workers in these roles."""
        settings = self._config.milter
        slow = settings.deadline_seconds + 2
        self._pool.inspect({SCORER: slow, MILTER: 2 * slow, HOUSEKEEPING: 2 * slow + 10})
        # With one scorer, one huge message would keep all other mail waiting.
        scorers = settings.workers or max(len(os.sched_getaffinity(0)), 2)
        for role in roles:
            self._pool.fill(role, scorers if role == SCORER else 1)

    def _await(self, *roles: str) -> None:
        for worker in self._pool.active(*roles):
            worker.await_confirmation(_CONFIRM_SECONDS)

    def _settings(self) -> Settings:
        return Settings(self._config, self._active.version)

    def _run_scorer(self, link: SupervisorLink) -> None:
        Scorer(self._config, self._active.model, self._events).run(self._jobs, link)

    def _run_milter(self, link: SupervisorLink) -> None:
        self._active.model = None  # Or this process would keep it in memory after a swap.
        self._milter.run(self._config, link)

    def _run_housekeeping(self, link: SupervisorLink) -> None:
        self._active.model = None
        Housekeeping(self._settings(), self._events).run(link)


def _next_signal() -> int | None:
    received = signal.sigtimedwait(_SIGNALS, _TICK_SECONDS)
    return received.si_signo if received else None


def _keeping_fixed_keys(new: Config, old: Config) -> Config:
    sockets = {key: getattr(old.milter, key) for key in ("socket", "socket_group", "socket_access")}
    milter = msgspec.structs.replace(new.milter, **sockets)
    kept = msgspec.structs.replace(
        new, state_dir=old.state_dir, database=old.database, milter=milter, spamc=old.spamc
    )
    if kept != new:
        log("state_dir, database, spamc and the milter's socket keep their old values until a restart")
    return kept


def _notify(state: str) -> None:
    """Tell systemd of a change of state, by the sd_notify protocol."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            abstract = "\0" + address[1:]
            channel.sendto(state.encode(), socket.MSG_DONTWAIT, abstract if address[0] == "@" else address)
