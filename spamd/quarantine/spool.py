"""Keeps a message for some of its recipients, whole and synced, or raises so that the caller delivers it.

It waits in the spool to be ingested, or in the outbox as a copy to deliver at once. The MTA is waiting for
us, so nothing here asks the database or lists the Maildir.
"""

import math
import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.config.sockets import host_and_port
from spamd.errors import TemporaryError
from spamd.mta.postconf import releases_skip_content_filter
from spamd.quarantine import layout, locks
from spamd.quarantine.layout import MEGABYTE
from spamd.quarantine.maildir import (
    MailFile,
    Quarantine,
    Record,
    encode_record,
    mail_file,
    stored_size,
)
from spamd.quarantine.reinject import Handover, send, write_for_delivery
from spamd.recipients.refresh import mta_config
from spamd.safeio import locked, make_folder, replacing, write_file

_CHECK_SECONDS = 60
_CONNECT_SECONDS = 1
_STUCK_SECONDS = 300
_GIVE_UP_SECONDS = DAY
_CLOSED = ".closed"
SKIPS_FILTER = "the listener of quarantine.smtp skips Postfix's content_filter: run `spamdctl setup`"


class QuarantineFullError(TemporaryError):
    pass


class Copy(NamedTuple):
    """A copy for recipients who get the message with other marks than those who stay with the MTA."""

    recipients: Sequence[str]
    headers: Sequence[tuple[str, str]] = ()
    subject: str | None = None


class Holder:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._quarantine: Quarantine | None = None
        self._folders_checked = self._listener_checked = -math.inf

    def hold(self, record: Record, message: BinaryIO, copies: Sequence[Copy] = ()) -> None:
        """Hold the message for the record's recipients and queue the copies, or do nothing and raise."""
        if self._quarantine is None or time.monotonic() - self._folders_checked > _CHECK_SECONDS:
            layout.create(self._config)
            self._quarantine, self._folders_checked = Quarantine(self._config), time.monotonic()
        if copies:
            self._check_outbox()
        message.seek(0)
        size = stored_size(record, message)
        if copies and not record.recipients:
            # A copy leaves within a second, so neither the cap nor the floor of free space applies.
            return self._queue(record, message, copies)
        self._check_disk(size * (len(copies) + 1))
        self._count_towards_cap(size)
        path = self._quarantine.write(record, message)
        try:
            if copies:
                self._queue(record, message, copies)
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    def _queue(self, record: Record, message: BinaryIO, copies: Sequence[Copy]) -> None:
        with ExitStack() as undo:
            # None is in the outbox until all have been written, since one that is there may be gone at once.
            with ExitStack() as drafts:
                for number, copy in enumerate(copies):
                    path = layout.outbox_of(self._config) / f"{record.id}{number:02x}"
                    undo.callback(path.unlink, missing_ok=True)
                    file = drafts.enter_context(replacing(path))
                    file.write(encode_record(_record_of_copy(record, path.name, copy.recipients)))
                    message.seek(0)
                    write_for_delivery(record, message, file, copy.headers, copy.subject)
                    file.flush()
            undo.pop_all()

    def _check_disk(self, size: int) -> None:
        floor = self._config.quarantine.min_free_megabytes
        free = shutil.disk_usage(layout.root_of(self._config)).free
        if free - size < floor * MEGABYTE:
            raise QuarantineFullError(
                f"the quarantine's disk has only {free // MEGABYTE} MB free "
                f"(quarantine.min_free_megabytes: {floor})"
            )

    def _count_towards_cap(self, size: int) -> None:
        cap = self._config.quarantine.max_megabytes
        with _counter(self._config) as (used, set_used):
            if used is None:  # Housekeeping has not run yet.
                set_used(used := layout.measure(self._config).size)
            if used + size > cap * MEGABYTE:
                raise QuarantineFullError(f"the quarantine is at its cap (quarantine.max_megabytes: {cap:g})")
            set_used(used + size)

    def _check_outbox(self) -> None:
        """Raise TemporaryError unless a copy can be trusted to go out."""
        address = self._config.quarantine.smtp
        make_folder(layout.outbox_of(self._config))
        if (layout.outbox_of(self._config) / _CLOSED).exists():
            raise TemporaryError(SKIPS_FILTER)
        for path in waiting_copies(self._config):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _STUCK_SECONDS:
                    raise TemporaryError(
                        f"earlier copies still wait for the MTA at {address} (quarantine.smtp)"
                    )
        if time.monotonic() - self._listener_checked > _CHECK_SECONDS:
            try:
                socket.create_connection(host_and_port(address), _CONNECT_SECONDS).close()
            except OSError as error:
                raise TemporaryError(f"no MTA listens at {address} (quarantine.smtp): {error}") from None
            self._listener_checked = time.monotonic()


@contextmanager
def _counter(config: Config) -> Iterator[tuple[int | None, Callable[[int], object]]]:
    """Give the quarantine's size, if it is known, and a way to set it, to one process at a time."""
    path = layout.below(layout.ledger_of(config), "size")
    with locked(path), open(path, "r+b", buffering=0) as file:
        text = file.read(20)
        yield int(text) if text.isdigit() else None, lambda size: os.pwrite(file.fileno(), b"%020d" % size, 0)


def set_size(config: Config, ingested: int) -> None:
    """Tell the holders how many bytes have been ingested, so that they can keep to the cap by themselves."""
    with _counter(config) as (known, set_known):
        spooled = sum(layout.size_in_name(entry.name) or 0 for entry in layout.spooled_files(config))
        if ingested + spooled != known:
            set_known(ingested + spooled)


def _record_of_copy(record: Record, copy_id: str, recipients: Sequence[str]) -> Record:
    """Return a record with no score, so that training does not take a copy for spam if it is held."""
    outside = tuple(set(record.outside).intersection(recipients))
    return record._replace(
        id=copy_id,
        action="quarantine",
        recipients=tuple(recipients),
        outside=outside,
        unannounced=(),
        for_postmaster=(),
        staff_only=(),
        log_odds=None,
    )


def check_listener(config: Config) -> bool:
    """Return whether copies would be scanned. If not, the outbox takes none until the next check."""
    marker, skips = layout.outbox_of(config) / _CLOSED, _skips_content_filter(config)
    if skips:
        make_folder(marker.parent)
        write_file(marker, b"")
    else:
        marker.unlink(missing_ok=True)
    return not skips


def _skips_content_filter(config: Config) -> bool:
    """Return whether the listener skips it, as earlier releases set it up to. If unknown, it does not."""
    main_cf = mta_config(config)
    port = host_and_port(config.quarantine.smtp)[1]
    return main_cf is not None and main_cf.name == "main.cf" and releases_skip_content_filter(main_cf, port)


def waiting_copies(config: Config) -> Iterator[Path]:
    return (Path(entry.path) for entry in layout.entries(layout.outbox_of(config)) if entry.name[0] != ".")


def send_copy(config: Config, path: Path, now: float) -> tuple[Record, Handover, bool] | None:
    """Hand a copy to the MTA, or return None if it has gone already.

    The last value says whether those who were refused now have the message in the quarantine.
    """
    with locks.on_this_host(config, "outbox"):
        if (copy := mail_file(path)) is None:
            return None
        record = copy.record
        with copy.opened() as message:
            handover = send(config, record.sender, list(record.by_index.values()), message, record)
        refused = handover.refused
        left = record.without({index for index, name in record.by_index.items() if name not in refused})
        is_final = all(reply.permanent for reply in refused.values()) or now - record.time > _GIVE_UP_SECONDS
        if refused and is_final:
            # The sender was told that we have it, so the cap does not apply.
            with copy.opened() as message:
                Quarantine(config).write(left, message)
            path.unlink()
        elif left != record:
            rewrite_copy(copy, left)
        return record, handover, bool(refused) and is_final


def rewrite_copy(copy: MailFile, record: Record) -> None:
    """Rewrite a copy for fewer recipients, or delete it if none is left."""
    if not record.by_index:
        copy.path.unlink()
        return
    with copy.opened() as message, replacing(copy.path) as file:
        file.write(encode_record(record))
        shutil.copyfileobj(message, file)
