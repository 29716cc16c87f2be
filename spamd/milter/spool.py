"""One message, whole, in a private file that has no name and so cannot be left behind.

A small message's file is in memory, which is cheaper and does not depend on the disk.
"""

import os
import tempfile
from pathlib import Path
from typing import BinaryIO

SMALL_BYTES = 256 * 1024


class Spool:
    __slots__ = ("_failure", "_folder", "_pending", "descriptor", "size")

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pending = bytearray()
        self._failure: OSError | MemoryError | None = None
        self.descriptor = -1
        self.size = 0

    def write(self, piece: bytes) -> None:
        """Never raises, since the MTA expects no reply yet: `finish` tells of a failure."""
        try:
            self._pending += piece
            if len(self._pending) > SMALL_BYTES:
                if self.descriptor < 0 and not self._failure:
                    with tempfile.TemporaryFile(dir=self._folder, buffering=0) as file:
                        self.descriptor = os.dup(file.fileno())
                self._flush()
        except (OSError, MemoryError) as error:
            self.close()
            self._failure = error.with_traceback(None)

    def finish(self) -> None:
        """Raises unless the whole message is in the file."""
        if self._failure:
            raise OSError(f"cannot spool a message in {self._folder}: {self._failure!r}")
        if self.descriptor < 0:
            self.descriptor = os.memfd_create("message")
        self._flush()

    def reader(self) -> BinaryIO:
        """A new one each time: the scorer shares the file's offset, which a kept reader would not notice."""
        file = open(self.descriptor, "rb", closefd=False)  # noqa: SIM115
        file.seek(0)
        return file

    def close(self) -> None:
        self._pending.clear()
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1

    def _flush(self) -> None:
        while self._pending and not self._failure:
            written = os.write(self.descriptor, self._pending)
            del self._pending[:written]
            self.size += written
        self._pending.clear()
