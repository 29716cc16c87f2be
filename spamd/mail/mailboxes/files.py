"""One open file in, its messages out: a single message, an Apple Mail .emlx or an mbox, compressed or not."""

import bz2
import codecs
import gzip
import lzma
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, BinaryIO, cast

from spamd.errors import DataError
from spamd.mail.file_types import real_type

LARGEST_MESSAGE = 256 << 20
_BLOCK_BYTES = 1 << 16
_LONGEST_SEPARATOR = 1200

_OPENERS: dict[str, Callable[[BinaryIO], Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_NOT_MAIL = {
    b"\xd0\xcf\x11\xe0": "an Outlook .msg file or an Office document; save the message as .eml",
    b"!BDN": "an Outlook .pst file; export it as an mbox, with readpst for example",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"GIF8": "a picture",
    b"%PDF": "a PDF document",
    b"PK\x03\x04": "a zip archive; unpack it first",
}
_FIELD = rb"[A-Za-z][\w.-]{0,76}[ \t]*:"
_STARTS_AS_MAIL = re.compile(rb"From |" + _FIELD)
_EMLX = re.compile(rb"\s*(\d{1,10}) *\r?\n(?=" + _FIELD + rb")")
_BINARY = re.compile(rb"[\x00-\x08]")
_DAY = rb"(?:[A-Z][a-z]{2},? .{1,20} |\d{4}-\d\d-\d\d[ T])"
_MAIL_HEADER = re.compile(
    rb"^(?:from|to|subject|date|received|message-id)[ \t]*:", re.IGNORECASE | re.MULTILINE
)
# A stricter test than "From " at the start of a line, which not every program quotes in a body.
_SEPARATOR = re.compile(
    rb"\nFrom (?=(?:\S{0,320} {0,9}|.{0,320} %s\d\d?:\d\d.{0,40})\r?\n>?(?:From |%s))" % (_DAY, _FIELD)
)
_QUOTED_FROM = re.compile(rb"^>(?=>*From )", re.MULTILINE)
# Thunderbird and others leave a deleted message in place until the mbox is compacted.
_DELETED = re.compile(rb"^(?:X-Mozilla-Status: \w{3}[89a-fA-F]|X-Status: \w*D\w*)\s*$", re.MULTILINE)
_SEEN = re.compile(rb"^(?:X-Mozilla-Status: \w{3}[13579bdfBDF]|Status: \w*R\w*)\s*$", re.MULTILINE)
_HEADER_END = re.compile(rb"\n\r?\n|\Z")


def messages_in(file: BinaryIO, *, single: bool, surely_mail: bool) -> Iterator[tuple[bytes, str]]:
    """Yield each message, with the rest of its mbox From line. Raise DataError for what is not mail.

    With `single` the file is never split; with `surely_mail`, text that has no headers is a message too.
    """
    blocks = _blocks(file)
    first = next(blocks, b"")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        first = _whole(chain([first], blocks)).decode("utf-16", "replace").encode()
    if b"\r" in first and b"\n" not in first:
        # Old Macintosh mailboxes end their lines so.
        first, blocks = first.replace(b"\r", b"\n"), (block.replace(b"\r", b"\n") for block in blocks)
    first = first.removeprefix(codecs.BOM_UTF8)
    if emlx := _EMLX.match(first):
        yield _without_plist(_whole(chain([first], blocks))[emlx.end() :], int(emlx[1])), ""
        return
    unpadded = first.lstrip(b"\r\n")
    # Calendars, address cards and YAML begin with a name and a colon too.
    if _STARTS_AS_MAIL.match(unpadded) and (surely_mail or _MAIL_HEADER.search(unpadded)):
        first = unpadded
    else:
        _refuse_unless_text(first, surely_mail)
    blocks = chain([first], blocks)
    if not first.startswith(b"From "):
        yield _whole(blocks), ""
    elif single:
        yield _without_from_line(_whole(blocks))
    else:
        for raw, from_line in map(_without_from_line, _mbox_entries(blocks)):
            if not _is_flagged(raw, _DELETED):
                yield raw, from_line


def _refuse_unless_text(opening: bytes, surely_mail: bool) -> None:
    for magic, kind in _NOT_MAIL.items():
        if opening.startswith(magic):
            raise DataError(f"not mail: it is {kind}")
    if opening and (not surely_mail or _BINARY.search(opening, 0, 512)):
        raise DataError("not mail: it does not begin with mail headers")
    if not opening.strip():
        raise DataError("not mail: it is empty")


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    suffix = real_type(file.read(10)).suffix
    file.seek(0)
    unpacked = _decompressed(file, suffix)
    try:
        while block := unpacked.read(_BLOCK_BYTES):
            yield block
    except Exception as error:
        if unpacked is file:
            raise
        # The four libraries share no class of error.
        raise DataError(f"its compression is damaged ({error})") from error


def _decompressed(file: BinaryIO, suffix: str) -> BinaryIO:
    """Open a file by its real type, since Dovecot's compressed files have no suffix."""
    if suffix == "zst":
        import zstandard  # On use, for a fast start.

        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return cast(BinaryIO, _OPENERS[suffix](file)) if suffix in _OPENERS else file


def _whole(blocks: Iterator[bytes]) -> bytes:
    kept, size = [], 0
    for block in blocks:
        kept.append(block)
        _refuse_oversize(size := size + len(block))
    return b"".join(kept)


def _refuse_oversize(size: int) -> None:
    if size > LARGEST_MESSAGE:
        raise DataError(f"it holds a message of more than {LARGEST_MESSAGE >> 20} MB")


def _mbox_entries(blocks: Iterator[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for block in blocks:
        searched = max(len(pending) - _LONGEST_SEPARATOR, 0)
        pending += block
        start = 0
        for end in [found.start() + 1 for found in _SEPARATOR.finditer(pending, searched)]:
            yield bytes(pending[start:end])
            start = end
        del pending[:start]
        _refuse_oversize(len(pending))
    yield bytes(pending)


def _without_from_line(entry: bytes) -> tuple[bytes, str]:
    line, _, raw = entry.partition(b"\n")
    if b">From " in raw:
        raw = _QUOTED_FROM.sub(b"", raw)
    return raw, line.removeprefix(b"From ").decode(errors="replace").rstrip()


def _without_plist(content: bytes, length: int) -> bytes:
    """Cut off an .emlx's trailer. The length that it gives is wrong once a copy has other line ends."""
    trailer = content.rfind(b"<?xml")
    if trailer >= 0 and b"<plist" in content[trailer:] and content.rstrip().endswith(b"</plist>"):
        return content[:trailer]
    return content[:length]


def is_seen_in_mbox(raw: bytes) -> bool:
    return _is_flagged(raw, _SEEN)


def _is_flagged(raw: bytes, flag: re.Pattern[bytes]) -> bool:
    if b"Status: " not in raw:
        return False
    end = _HEADER_END.search(raw)
    return bool(end and flag.search(raw, 0, end.start()))
