"""The daemon's main process. It touches no mail and has no threads, so it can fork at any time.

    MTA ── front ── job queue ── scorers
             └───── events ───── keeper

It owns what must outlive a child (the socket, the queue, the event pipe and the model), takes the signals,
and speaks to systemd. All code is imported before the first fork, so the children share its memory.
"""

import os
import signal
import time
from pathlib import Path

import msgspec

from spamd import __version__
from spamd.config import Config, load_config
from spamd.milter.children import SUPERVISORS_SIGNALS, Link, Settings
from spamd.milter.conversation import Conversation
from spamd.milter.crew import Crew
from spamd.milter.events import Events, describe, log
from spamd.milter.filtering import Filter
from spamd.milter.footprint import prepare_for_sharing, tune_process
from spamd.milter.front import run_front
from spamd.milter.jobs import JobQueue
from spamd.milter.keeper import Keeper
from spamd.milter.listener import Listener
from spamd.milter.models import ActiveModel
from spamd.milter.scorer import Scorer
from spamd.milter.systemd import notify
from spamd.safeio import make_folder

_SIGNALS = {*SUPERVISORS_SIGNALS, signal.SIGCHLD}
_TICK_SECONDS = 0.5
_CONFIRM_SECONDS = 3
_HEALTHY_SECONDS = 3


class Supervisor:
    def __init__(self, config_path: Path | None) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        self._config_path = config_path
        self._config = load_config(config_path)
        self._listener = Listener(self._config.milter)
        self._events = Events()
        self._jobs = JobQueue()
        self._active = ActiveModel(self._config.state_dir, self._events)
        self._conversation = Conversation(self._filter(self._config), self._events)
        self._crew = Crew(
            {"front": self._front, "scorer": self._scorer, "keeper": self._keeper}, self._events
        )

    def run(self) -> None:
        """Until TERM or INT."""
        try:
            self._start()
            while (number := _next_signal()) not in (signal.SIGTERM, signal.SIGINT):
                if number == signal.SIGHUP:
                    self._reload()
                elif self._active.refresh():
                    self._spread_settings()
                self._tend("scorer", "keeper", "front")
                if any(front.has_beaten_within(_HEALTHY_SECONDS) for front in self._crew.on_duty("front")):
                    notify("WATCHDOG=1")
            self._stop()
        finally:
            self._crew.dismiss()

    def _start(self) -> None:
        tune_process()
        try:
            make_folder(self._config.state_dir, 0o711)
        except OSError as error:
            self._events.fault("spool", f"cannot create the state folder: {error}")
        if not self._active.refresh():
            log("no model: all mail but GTUBE passes unscored until spamd-train has published one")
        prepare_for_sharing()
        # Whoever finds the socket open may count on the metrics and the scorers too.
        self._tend("scorer", "keeper")
        self._await("keeper")
        self._conversation.register()
        self._listener.open()
        self._tend("front")
        self._await("front")
        mode = " in shadow mode" if self._config.milter.shadow else ""
        log(f"spamd-milter {__version__} ready on {self._config.milter.socket}{mode}")
        notify("READY=1")

    def _reload(self) -> None:
        notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = _keeping_fixed_keys(load_config(self._config_path), self._config)
        except Exception as error:
            self._events.fault("config", f"the old config stays in force: {describe(error)}")
        else:
            self._config = config
            self._active.refresh(retry=True)
            self._spread_settings()
            log("config reloaded")
        notify("READY=1")

    def _spread_settings(self) -> None:
        self._crew.retire("scorer")
        self._tend("scorer")
        for child in self._crew.on_duty("front", "keeper"):
            child.order(self._settings())
        self._await("front", "keeper")

    def _stop(self) -> None:
        log("stopping: mail in flight is finished first")
        notify("STOPPING=1")
        self._see_off("front", still_needed=("scorer", "keeper"))
        self._listener.close()
        self._listener.remove()
        self._see_off("keeper", still_needed=())
        log("stopped")

    def _see_off(self, role: str, still_needed: tuple[str, ...]) -> None:
        self._crew.retire(role)
        while self._crew.has(role):
            _next_signal()
            self._tend(*still_needed)

    def _tend(self, *roles: str) -> None:
        """Bring these roles up to strength."""
        settings = self._config.milter
        slow = settings.deadline_seconds + 2
        self._crew.inspect({"scorer": slow, "front": 2 * slow, "keeper": 2 * slow + 10})
        # With one scorer, one huge message would keep all other mail waiting.
        scorers = settings.workers or max(len(os.sched_getaffinity(0)), 2)
        for role in roles:
            self._crew.fill(role, scorers if role == "scorer" else 1)

    def _await(self, *roles: str) -> None:
        for child in self._crew.on_duty(*roles):
            child.await_confirmation(_CONFIRM_SECONDS)

    def _settings(self) -> Settings:
        return Settings(self._config, self._active.version)

    def _filter(self, config: Config) -> Filter:
        return Filter(config, self._jobs, self._events)

    def _scorer(self, link: Link) -> None:
        Scorer(self._config, self._active.model, self._events).run(self._jobs, link)

    def _front(self, link: Link) -> None:
        self._active.model = None  # Or this process would keep it in memory after a swap.
        self._conversation.filter = self._filter(self._config)
        run_front(self._conversation, self._listener, self._filter, link)

    def _keeper(self, link: Link) -> None:
        self._active.model = None
        Keeper(self._settings(), self._events).run(link)


def _next_signal() -> int | None:
    received = signal.sigtimedwait(_SIGNALS, _TICK_SECONDS)
    return received.si_signo if received else None


def _keeping_fixed_keys(new: Config, old: Config) -> Config:
    sockets = {key: getattr(old.milter, key) for key in ("socket", "socket_group", "socket_access")}
    milter = msgspec.structs.replace(new.milter, **sockets)
    kept = msgspec.structs.replace(new, state_dir=old.state_dir, milter=milter)
    if kept != new:
        log("state_dir and the milter's socket keep their old values until a restart")
    return kept
