"""Puts a message in the quarantine, whole and synced, or raises so that the caller delivers it."""

import os
import shutil
import threading
import time
from typing import BinaryIO

from spamd.config import Config
from spamd.errors import TemporaryError
from spamd.quarantine import layout
from spamd.quarantine.layout import MEGABYTE, State
from spamd.quarantine.record import Record, encode_record
from spamd.safeio import replacing

# Listing a large Maildir for each message would cost more than scoring it.
_MEASURE_EVERY_SECONDS = 30
_MEASURE_WHEN_FULL_SECONDS = 2


class QuarantineFullError(TemporaryError):
    pass


class Holder:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._lock = threading.Lock()
        self._size = 0
        self._measured = -float("inf")

    def hold(self, record: Record, message: BinaryIO) -> None:
        envelope = encode_record(record)
        size = len(envelope) + message.seek(0, os.SEEK_END)
        folder = layout.folder_of(self._config, State.rejected if record.action == "reject" else State.held)
        self._reserve(size)
        path = folder / "new" / layout.file_name(record, size)
        with replacing(path, layout.file_mode(self._config), staging=folder / "tmp") as file:
            file.write(envelope)
            message.seek(0)
            shutil.copyfileobj(message, file)

    def _reserve(self, size: int) -> None:
        limits = self._config.quarantine
        cap = limits.max_megabytes * MEGABYTE
        with self._lock:
            wait = _MEASURE_WHEN_FULL_SECONDS if self._size + size > cap else _MEASURE_EVERY_SECONDS
            if time.monotonic() - self._measured > wait:
                layout.create(self._config)
                self._size = layout.measure(self._config).size
                self._measured = time.monotonic()
            if self._size + size > cap:
                raise QuarantineFullError(
                    f"the quarantine is at its cap (quarantine.max_megabytes: {limits.max_megabytes:g})"
                )
            free = shutil.disk_usage(layout.root_of(self._config)).free
            if free - size < limits.min_free_megabytes * MEGABYTE:
                raise QuarantineFullError(
                    f"the quarantine's disk has only {free // MEGABYTE} MB free "
                    f"(quarantine.min_free_megabytes: {limits.min_free_megabytes})"
                )
            self._size += size
