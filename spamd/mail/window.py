"""A large file with the three operations of bytes that the walk needs, never in memory whole."""

import os
from typing import BinaryIO

BLOCK_BYTES = 64 * 1024


class FileWindow:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self.file = file
        self._size = size
        self._block = b""
        self._block_start = 0

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, end, _ = span.indices(self._size)
        self.file.seek(start)
        return self.file.read(max(end - start, 0))

    def find(self, needle: bytes, start: int) -> int:
        while start + len(needle) <= self._size:
            if not 0 <= start - self._block_start <= len(self._block) - len(needle):
                self._block, self._block_start = self[start : start + BLOCK_BYTES], start
            found = self._block.find(needle, start - self._block_start)
            if found >= 0:
                return self._block_start + found
            start = max(self._block_start + len(self._block) - len(needle), start) + 1
        return -1


class _CarriageReturnWindow(FileWindow):
    def __getitem__(self, span: slice) -> bytes:
        return super().__getitem__(span).replace(b"\r", b"\n")


Raw = bytes | FileWindow


def as_raw(source: bytes | BinaryIO) -> Raw:
    if isinstance(source, bytes):
        return source
    window = FileWindow(source, source.seek(0, os.SEEK_END))
    return window if len(window) > BLOCK_BYTES else window[:]


def with_line_feeds(raw: Raw) -> Raw:
    """Turn CRs into LFs in a file that has no LF, as old Macintosh files have none."""
    if 0 <= raw.find(b"\n", 0) < len(raw) - 1 or not 0 <= raw.find(b"\r", 0) < len(raw) - 2:
        return raw
    return raw.replace(b"\r", b"\n") if isinstance(raw, bytes) else _CarriageReturnWindow(raw.file, len(raw))
