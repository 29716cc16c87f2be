"""What the daemon of a host with a shared database fetches and hands on, every second, beside the mail."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.engine.fetching import fetch, note_attended
from spamd.errors import TemporaryError
from spamd.quarantine import ledger
from spamd.quarantine.indexing import StoppedError
from spamd.quarantine.shared import SharedIndexer
from spamd.store import hosts
from spamd.store.backlog import hand_on_backlog
from spamd.store.copy import prune_changes
from spamd.store.database import writing
from spamd.store.decisions import prune_decisions

_LOCK_SECONDS = 10
_REPORT_SECONDS = hosts.SILENT_SECONDS / 4
_PRUNE_SECONDS = 60


class Sharing:
    """The daemon's two chores. Each has a thread, so that a backlog does not keep a correction waiting."""

    def __init__(self, stopping: Callable[[], bool] = bool) -> None:
        self._stopping = stopping
        self._reported = self._pruned = -math.inf

    def fetch(self, config: Config) -> None:
        note_attended(config)
        fetch(config)
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            # Another host may be writing at length, as in a restore, and that is no fault.
            with suppress(TemporaryError), writing(config, 0) as db:
                hosts.report_in(db, config.metrics.listen is not None)

    def hand_on(self, config: Config) -> None:
        with suppress(StoppedError), writing(config, _LOCK_SECONDS) as db:
            indexer = SharedIndexer(config, db, self._stopping)
            indexer.catch_up(thorough=True)
            ledger.share_reviews(config)
            hand_on_backlog(config, db)
            if time.monotonic() - self._pruned > _PRUNE_SECONDS:
                prune_changes(db)
                with db.transaction():
                    if not prune_decisions(db, time.time() - config.metrics.keep_decisions_days * DAY):
                        self._pruned = time.monotonic()
            if indexer.refusal:
                raise indexer.refusal
