"""Records when the daemon was away, since the mail of that time is in no decision log.

The daemon touches a file every second. A gap between two beats is an outage.
"""

import os
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from spamd.config import Config
from spamd.errors import SpamdError
from spamd.metrics.live import LOCK_SECONDS
from spamd.safeio import write_file
from spamd.store.database import reading, writing
from spamd.store.outages import Outage, add_outage, outages_between

_STALLED_SECONDS = 5


class Heartbeat:
    def __init__(self) -> None:
        self._unstored = deque[Outage]()
        self._rested: float | None = None  # When the last beat ended, by the monotonic clock.

    def beat(self, config: Config) -> None:
        """Touch the file, and store the outage that a start or a long pause has ended."""
        has_paused = self._rested is None or time.monotonic() - self._rested > _STALLED_SECONDS
        # The daemon's other chores report a disk or a database that is out of order.
        with suppress(SpamdError, OSError):
            if has_paused and (last := _last_beat(config)):
                self._unstored.append(Outage(os.uname().nodename, last, time.time()))
            try:
                os.utime(_path(config))
            except FileNotFoundError:
                write_file(_path(config), b"")
            while self._unstored:
                with writing(config, LOCK_SECONDS) as db:
                    add_outage(db, self._unstored[0])
                self._unstored.popleft()
        self._rested = time.monotonic()


def outages(config: Config, since: float, before: float) -> list[Outage]:
    """Return the outages that overlap this time, the newest first. One of this host may still last."""
    with reading(config) as db:
        ended = outages_between(db, since, before)
    last = _last_beat(config)
    if last and last < min(before, time.time() - _STALLED_SECONDS):
        return [Outage(os.uname().nodename, last, None), *ended]
    return ended


def _path(config: Config) -> Path:
    return config.state_dir / "heartbeat"


def _last_beat(config: Config) -> float | None:
    with suppress(FileNotFoundError):
        return _path(config).stat().st_mtime
    return None
