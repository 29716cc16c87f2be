"""Every file in a message, by its name and by its real type, also inside archives: what a rule asks about.

The reader skips what is past its limits, since it only scores. Here nothing is skipped silently: the listing
says whether it is whole. Whatever holds other files is opened in a child process, whose CPU time is limited.
"""

import re
import zipfile
from collections import deque
from collections.abc import Iterator
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

from spamd.mail import attachments, limits
from spamd.mail.archives import has_libarchive, listed_apart, members
from spamd.mail.decoding import decode_transfer, decode_words
from spamd.mail.file_types import (
    ARCHIVE_SUFFIXES,
    COMPRESSION,
    MARK_BYTES,
    NO_TYPE,
    ZIP,
    Kind,
    RealType,
    kind_of,
    real_type,
    real_types,
    suffix_of,
)
from spamd.mail.headers import Headers, read_headers
from spamd.mail.spacing import with_lf
from spamd.mail.structure import MESSAGE_TYPES, OVER_LIMIT, Part, PartScanner, Role
from spamd.mail.window import Raw, as_raw, with_line_feeds

_MOST_BYTES = 128 * 1024 * 1024
_MOST_FILES = 20_000
_CPU_SECONDS = 1.0
_LONGEST_NAME = 250
_GLANCE_BYTES = 256
_PICTURES = ("png", "jpg", "gif")
_ENCLOSING = (Kind.MESSAGE, Kind.SIGNED, Kind.TNEF)
# These are zips, which nobody opens as such.
_DOCUMENT = re.compile(r"(?:do[ct]|xl[st]|p[op][ts]|vsd)[xm]|xlsb|od[gpst]|epub")
_DOCUMENT_MARK = re.compile(rb"\[Content_Types\]\.xml|mimetype")


class Listing(NamedTuple):
    # A file that poses as another type is also here with its real suffix.
    names: list[str]
    media_types: list[str]
    is_whole: bool


def list_files(source: bytes | BinaryIO) -> Listing:
    walk = _FileWalk()
    raw = with_line_feeds(as_raw(source))
    found = list(walk.parts(raw, *read_headers(raw)))
    if walk.containers:
        has_libarchive()  # It is loaded once, and not in each child.
        found += listed_apart(walk.contents(), _CPU_SECONDS)
    names = list(dict.fromkeys(filter(None, found)))
    return Listing(
        [each for each in names if "/" not in each], [each for each in names if "/" in each], all(found)
    )


class _FileWalk:
    """Its methods yield names and media types. An empty one stands for files that could not be listed."""

    def __init__(self) -> None:
        # Each with its name, and its real type or its kind.
        self.containers: deque[tuple[str, RealType | Kind, bytes]] = deque()
        self._bytes_left, self._files_left = _MOST_BYTES, _MOST_FILES

    def parts(self, raw: Raw, headers: Headers, start: int) -> Iterator[str]:
        defects: set[str] = set()
        # Those of a message's own headers that say what it holds are read wherever they stand.
        for part in PartScanner(raw, defects, limits.WALK_ALLOWANCE).parts(
            Headers(headers.fields), start, Role.BODY
        ):
            if part.is_misread or ("uue" in part.encoding and part.kind in (Kind.ARCHIVE, *_ENCLOSING)):
                yield ""
            if part.may_be_file:
                yield part.media_type[:_LONGEST_NAME]
                yield from self._part(raw, part)
        if OVER_LIMIT in defects:
            yield ""

    def _part(self, raw: Raw, part: Part) -> Iterator[str]:
        def content(size: int) -> bytes:
            encoded = raw[part.start : min(part.end, part.start + size)]
            return decode_transfer(with_lf(encoded) if part.is_encoded else encoded, part.encoding)

        # Mail clients differ in which of the two names they show.
        if (other := decode_words(part.parameters.get("name", ""))) != part.file_name:
            yield from _names(other)
        if part.kind is None and part.media_type.startswith(("multipart/", *MESSAGE_TYPES)):
            yield from _names(part.file_name)  # The scan goes on inside it.
        elif part.kind is None and (real := real_type(content(_GLANCE_BYTES))).suffix in _PICTURES:
            yield from _names(part.file_name, real)
        else:
            yield from self._file(part.file_name, part.kind, content(max(self._bytes_left, 0) + 1))

    def _file(self, name: str, kind: Kind | None, content: bytes) -> Iterator[str]:
        types = real_types(content)
        if types == [ZIP] and _DOCUMENT.fullmatch(suffix_of(name)) and _DOCUMENT_MARK.search(content):
            types = []
        yield from _names(name, *types)
        real = types[0] if types else NO_TYPE
        if kind is Kind.ARCHIVE and real.suffix not in ARCHIVE_SUFFIXES and b"PK\x05\x06" in content:
            real = ZIP  # A zip is read from its end, so anything may come before it.
        self._bytes_left, self._files_left = self._bytes_left - len(content), self._files_left - 1
        if min(self._bytes_left, self._files_left) < 0:
            yield ""
        elif real.suffix in ARCHIVE_SUFFIXES:
            self.containers.append((name, real, content))
        elif kind in _ENCLOSING:
            self.containers.append((name, kind, content))

    def contents(self) -> Iterator[str]:
        """Open the containers, and those inside them. Only the limit on its CPU time bounds this."""
        while self.containers:
            name, kind, content = self.containers.popleft()
            try:
                if kind is Kind.TNEF:
                    for inner, file in attachments.read_winmail(content, most_items=len(content)).files:
                        yield from self._file(inner, kind_of("", inner, is_attached=True), file)
                elif isinstance(kind, Kind):
                    if kind is Kind.SIGNED:
                        content = attachments.signed_content(content, most_items=len(content))
                    yield from self.parts(content, *read_headers(content, is_part=True))
                elif has_libarchive():  # If the system lacks it, that must hold no mail.
                    yield from self._archive(name, kind, content)
                if kind is ZIP:
                    # Each name is written twice. libarchive reads the first, and Windows the second.
                    for inner in zipfile.ZipFile(BytesIO(content)).namelist():
                        yield from () if inner.endswith("/") else _names(inner)
            except Exception:
                yield ""  # It is damaged or encrypted, or libarchive does not know its format.

    def _archive(self, name: str, real: RealType, content: bytes) -> Iterator[str]:
        if real.suffix in COMPRESSION:
            for inner, entry in members(content, "raw", real.unpacker):
                # It unpacks to the name that it holds, or else to its own without the suffix.
                yield from _names(inner) if inner != "data" else ()
                yield from self._member(name.rstrip(". ").rpartition(".")[0], entry)
            return
        is_empty = True
        for inner, entry in members(content, "all"):
            is_empty = False
            yield from self._member(inner, entry)
        if real.suffix == "iso" and is_empty:
            yield ""  # Its files may be in the UDF part of the image.

    def _member(self, name: str, entry: Any) -> Iterator[str]:
        from libarchive import ArchiveError

        if entry.pathname is None:
            yield ""  # The locale cannot spell it.
        kind = kind_of("", name, is_attached=True)
        blocks, content = entry.get_blocks(MARK_BYTES), bytearray()
        may_hold_files = kind is Kind.ARCHIVE or kind in _ENCLOSING
        try:
            content += next(blocks, b"")
            if may_hold_files or real_type(bytes(content)).suffix in ARCHIVE_SUFFIXES:
                while len(content) <= self._bytes_left and (block := next(blocks, b"")):
                    content += block
        except ArchiveError:
            # An archive with a password still shows its names.
            if may_hold_files:
                yield ""
        yield from self._file(name, kind, bytes(content))


def _names(path: str, *types: RealType) -> Iterator[str]:
    # Windows drops final dots and spaces, and a run of spaces only pushes the suffix out of sight.
    name = " ".join(path.replace("\\", "/").replace("\0", " ").split()).rstrip(". /").rpartition("/")[2]
    if len(name) > _LONGEST_NAME:
        name = name[: _LONGEST_NAME // 2] + name[-_LONGEST_NAME // 2 :]
    if name:
        yield name
    for real in types:
        yield f"{name.rpartition('.')[0] or name}.{real.suffix}"
        yield real.media_type
