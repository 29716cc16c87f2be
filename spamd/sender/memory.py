"""What this host's sender checks keep in a file: for their next start, and for the health checks."""

import math
import time
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json

from spamd.config import Config
from spamd.safeio import write_file
from spamd.sender.findings import Health
from spamd.sender.traffic import LEAST_MESSAGES, Arrival, Traffic

_SAVE_SECONDS = 60


class Saved(Struct, frozen=True):
    resolver_ok: bool = True
    list_states: dict[str, str] = {}
    arrivals: list[Arrival] = []
    known_mx: str = ""


def read_saved(config: Config) -> Saved:
    """Return what was saved. A file that is missing or damaged reads as that of a new site."""
    with suppress(OSError, DecodeError):
        return json.decode(_path_of(config).read_bytes(), type=Saved)
    return Saved()


class Memory:
    def __init__(self, config: Config) -> None:
        self._path = _path_of(config)
        self._saved, self._saved_at = read_saved(config), -math.inf
        self.traffic = Traffic(self._saved.arrivals)

    @property
    def known_mx(self) -> str:
        return self._saved.known_mx

    def save(self, health: Health, at_once: bool = False) -> None:
        """Write what has changed. More of the usual traffic can wait for a minute."""
        states = {name: each.state for name, each in health.lists.items()}
        old, new = self._saved, Saved(health.resolver_ok, states, self.traffic.arrivals(), health.known_mx)
        is_news = (old.resolver_ok, old.list_states) != (new.resolver_ok, states)
        is_due = at_once or is_news or time.monotonic() - self._saved_at > _SAVE_SECONDS
        if new != old and (is_due or len(old.arrivals) < LEAST_MESSAGES):
            # A disk that is full has a health check of its own.
            with suppress(OSError):
                write_file(self._path, json.encode(new))
                self._saved, self._saved_at = new, time.monotonic()


def _path_of(config: Config) -> Path:
    return config.state_dir / "sender-checks.json"
