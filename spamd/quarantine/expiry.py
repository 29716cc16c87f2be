"""Deletes mail that is past its retention time, and keeps room on the disk to do so."""

import os
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import NoInputError
from spamd.quarantine import cases, layout, receipts, spool
from spamd.quarantine.index import Index
from spamd.quarantine.ingest import NAMES_A_QUERY, StoppedError, batches
from spamd.quarantine.retention import kept_until
from spamd.quarantine.states import MESSAGE_STATES, State
from spamd.quarantine.tokens import tokens_of
from spamd.safeio import replacing
from spamd.store import digests, held
from spamd.store.clock import clock_error
from spamd.store.database import Database

_RESERVE_BYTES = 16 * layout.MEGABYTE


def expire(
    config: Config,
    now: float,
    unreviewed_days: float | None = None,
    dry_run: bool = False,
    stopping: Callable[[], bool] = bool,
) -> Counter[State]:
    """`unreviewed_days` is the admin's order, and so also deletes mail that nobody has been told of."""
    expired = Counter[State]()
    with Index(config, stopping=stopping).current(thorough=True) as db:
        now -= clock_error(config, db)

        def is_due(row: held.MessageRow) -> bool:
            if row.state == State.held and unreviewed_days is not None:
                return row.time + unreviewed_days * DAY <= now
            until = kept_until(config, db, row)
            return until is not None and until <= now

        for row in filter(is_due, held.every_message(db)):
            if stopping():
                raise StoppedError
            with suppress(NoInputError), cases.opened(config, db, row.id) as case:
                # It may have been reviewed while we came to it.
                if case.review.state == row.state and not case.review.is_queued:
                    expired[case.review.state] += 1
                    if not dry_run:
                        case.review.delete(list(case.review.states))
                        case.save()
        if not dry_run and layout.ledger_of(config).exists():
            spool.set_size(config, held.totals(db)[1])
            _forget_what_has_gone(config, db, now)
    return expired


def _forget_what_has_gone(config: Config, db: Database, now: float) -> None:
    held.prune_addresses(db)
    digests.prune_digests(db, before=now - 7 * DAY)
    # A restore may bring a message back, so its receipt is kept for a while.
    oldest = now - (config.quarantine.keep_reviewed_days + 1) * DAY
    for ids in batches(receipts.all_ids(config), NAMES_A_QUERY):
        for message_id in ids - held.sizes_of(db, ids).keys():
            _unlink_if_older(receipts.path_of(config, message_id), oldest)
    # A crash has left these behind. The MTA was never told to drop the mail that was half written.
    staging = [
        layout.outbox_of(config),
        *(layout.folder_of(config, state) / "tmp" for state in MESSAGE_STATES),
    ]
    for path in [
        *tokens_of(config).glob("*"),
        *(each for folder in staging for each in folder.glob(".draft-*")),
    ]:
        _unlink_if_older(path, now - DAY)


def _unlink_if_older(path: Path, oldest: float) -> None:
    with suppress(FileNotFoundError):
        if path.lstat().st_mtime < oldest:
            path.unlink()


def keep_reserve(config: Config) -> None:
    """Set some room aside. On a full disk SQLite can neither open its file nor delete a row."""
    path = layout.ledger_of(config) / "reserve"
    if not path.exists() and shutil.disk_usage(path.parent).free > 4 * _RESERVE_BYTES:
        with replacing(path) as file:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)


def free_reserve_if_full(config: Config) -> None:
    """Commands call this first, so that the admin can list and delete mail on a full disk."""
    path = layout.ledger_of(config) / "reserve"
    with suppress(FileNotFoundError, PermissionError):
        if shutil.disk_usage(path.parent).free < _RESERVE_BYTES // 4:
            path.unlink()
