"""The names of the files in an archive, which is known by its content and may be cut short or hostile.

Zips are common, and are scanned in place. libarchive lists the other formats. It cannot be told to bound its
work, so it runs in a child process that the kernel ends after a fixed share of CPU time.
"""

import bz2
import lzma
import os
import re
import signal
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import islice
from typing import Any

from spamd.mail.attachments import inflated
from spamd.mail.file_types import ARCHIVE_SUFFIXES, COMPRESSION, real_type, suffix_of

_MOST_NAMES = 1000
_LONGEST_NAME = 300
_MOST_INNER_ARCHIVES = 3
# Of the archives of one message that are not zips.
_MOST_COSTLY = 6
_UNPACKED_BYTES = 256 * 1024
_LARGEST_7Z = 64 * 1024 * 1024
_XZ_MEMORY = 128 * 1024 * 1024
_CPU_SECONDS = 0.1
# A child of a process with threads can inherit a lock that nobody will release, so it is also ended by the
# clock, at this multiple of its CPU time.
_WALL_FACTOR = 50

_GZIP_NAME = re.compile(rb"\x1f\x8b\x08[\x08-\x0b].{6}([^\0]{1,1000})", re.DOTALL)
_7Z_DIRECTORY = struct.Struct("<12xQQ4x")  # its place after this header, and its length
_ZIP_ENTRY = re.compile(rb"PK(?:\x03\x04(.{26})|\x01\x02..(.{26}).{14})", re.DOTALL)
_ZIP_HEADER = struct.Struct("<4xH16xHH")  # method, and the lengths of the name and of what follows it


class Lister:
    """Lists the archives of one message, which share the limits."""

    def __init__(self) -> None:
        self._costly_left = _MOST_COSTLY

    def names(self, pieces: list[bytes], may_nest: bool = True) -> list[str]:
        """Return the files in an archive, and in the archives inside it. `pieces` is the whole or its ends.

        An empty name stands for those that could not be listed.
        """
        start = pieces[0]
        real = real_type(start)
        if not real.unpacker:
            return list(dict.fromkeys(name for piece in pieces for name in self._zipped(piece, may_nest)))
        self._costly_left -= 1
        if self._costly_left < 0:
            return [""]
        if real.suffix not in COMPRESSION:
            listed = self._listed(real.unpacker, pieces, may_nest)
            return listed_apart(listed, _CPU_SECONDS) if has_libarchive() else [""]
        names = [found[1].decode("latin-1")] if (found := _GZIP_NAME.match(start)) else []
        content = _decompressed(start, real.suffix)
        return names if real_type(content).suffix in COMPRESSION else names + self.names([content], may_nest)

    def _zipped(self, archive: bytes, may_nest: bool) -> list[str]:
        """Return the names in a zip. Either end of it will do, since each name is written twice."""
        names, inner = list[str](), list[tuple[int, int]]()
        for entry in islice(_ZIP_ENTRY.finditer(archive), _MOST_NAMES):
            method, length, extra = _ZIP_HEADER.unpack(entry[1] or entry[2])
            names.append(archive[entry.end() : entry.end() + length][-_LONGEST_NAME:].decode("cp437"))
            if may_nest and entry[1] and suffix_of(names[-1]) in ARCHIVE_SUFFIXES:
                inner.append((method, entry.end() + length + extra))
        for method, start in inner[:_MOST_INNER_ARCHIVES]:
            content = archive[start : start + _UNPACKED_BYTES]
            if method == zlib.DEFLATED:
                content = inflated(content, _UNPACKED_BYTES, -zlib.MAX_WBITS)
            names += self.names([content], may_nest=False)
        return [name for name in names if not name.endswith("/")]

    def _listed(self, format_name: str, pieces: list[bytes], may_nest: bool) -> Iterator[str]:
        from libarchive import ArchiveError

        # A child's own child would escape its limit, so only zips are opened here.
        self._costly_left = 0
        inner_left = _MOST_INNER_ARCHIVES * may_nest
        for name, entry in islice(members(_joined(format_name, pieces), format_name), _MOST_NAMES):
            yield name
            if inner_left and suffix_of(name) == "zip":
                inner_left -= 1
                with suppress(ArchiveError):
                    yield from self._zipped(next(entry.get_blocks(_UNPACKED_BYTES), b""), may_nest=False)


def members(archive: bytes, format_name: str, filter_name: str = "none") -> Iterator[tuple[str, Any]]:
    """Yield each file's name, which is empty if the locale cannot spell it, and libarchive's entry for it.

    With all its filters, libarchive would start other programs for some kinds of compression.
    """
    import libarchive

    libarchive.ffi.logger.disabled = True
    with libarchive.memory_reader(archive, format_name, filter_name) as entries:
        for entry in entries:
            if not entry.isdir:
                name = entry.pathname or ""
                yield name.decode("cp437") if isinstance(name, bytes) else name, entry


@cache
def has_libarchive() -> bool:
    """Load the library, which most runs never need, and tell whether the system has it."""
    try:
        import_module("libarchive")
    except (OSError, AttributeError):
        return False
    return True


def listed_apart(lister: Iterator[str], cpu_seconds: float) -> list[str]:
    """Return the names that a generator yields in a child process, and an empty one if it did not finish."""
    reader, writer = os.pipe()
    with open(reader, "rb") as listing, open(writer, "wb", buffering=0) as output:
        if not (child := os.fork()):
            try:
                _limit_time(cpu_seconds)
                for name in lister:
                    output.write(name[-_LONGEST_NAME:].encode(errors="replace") + b"\0")
                os._exit(0)
            finally:
                os._exit(1)
        output.close()
        names = listing.read().decode(errors="replace").split("\0")
    # The last name is empty, and so says that the list is incomplete.
    return names if os.waitpid(child, 0)[1] else names[:-1]


def _limit_time(cpu_seconds: float) -> None:
    for timer, number, seconds in (
        (signal.ITIMER_PROF, signal.SIGPROF, cpu_seconds),
        (signal.ITIMER_REAL, signal.SIGALRM, cpu_seconds * _WALL_FACTOR),
    ):
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.setitimer(timer, seconds)


def _joined(format_name: str, pieces: list[bytes]) -> bytes:
    """Return what libarchive is to read. A 7z has its names at its end, so zeros stand in for its middle."""
    if format_name != "7zip" or len(pieces) == 1:
        return pieces[0]
    size = _7Z_DIRECTORY.size + sum(_7Z_DIRECTORY.unpack_from(pieces[0]))
    return bytes(min(size, _LARGEST_7Z) - sum(map(len, pieces))).join(pieces)


def _decompressed(content: bytes, suffix: str) -> bytes:
    """Return the start of a compressed file; nothing if it is damaged."""
    import zstandard

    with suppress(OSError, lzma.LZMAError, zstandard.ZstdError):
        if suffix == "gz":
            return inflated(content, _UNPACKED_BYTES, 16 + zlib.MAX_WBITS)
        if suffix == "bz2":
            return bz2.BZ2Decompressor().decompress(content, _UNPACKED_BYTES)
        if suffix == "xz":
            return lzma.LZMADecompressor(memlimit=_XZ_MEMORY).decompress(content, _UNPACKED_BYTES)
        return zstandard.ZstdDecompressor().stream_reader(content).read(_UNPACKED_BYTES)
    return b""
