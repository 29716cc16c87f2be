"""A header block in, its fields out.

The block ends at an empty line or where text begins; like a mail client, we step over one stray line that
has headers after it. Of a block past the limits, the first and the last fields are kept, so that padding at
either end hides nothing.
"""

import re

from spamd.mail import limits
from spamd.mail.encoded_words import decode_words
from spamd.mail.window import Raw

_NAME = rb"[!-9;-~]++[ \t]*+:"
_STRAY_LINE = rb"(?!--)[^\r\n]{1,400}+\r?\n(?=[\w-]++: )"
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?(?:>?From (?!\s*:).*\n)?")
_FIELD_START = re.compile(rb"%s|%s.*\n(?:[ \t]|%s)" % (_NAME, _STRAY_LINE, _NAME))
_BLOCK_END = re.compile(rb"\n(?![ \t]|%s|%s)" % (_NAME, _STRAY_LINE))
_FIELD_BREAK = re.compile(r"\n(?![ \t])")
_FIRST_LOOK = 4096
_LOOK_AHEAD = 2000


class Headers:
    __slots__ = ("_first", "cut", "fields")

    def __init__(self, fields: list[tuple[str, str]], cut: bool = False) -> None:
        self.fields = fields
        self.cut = cut
        self._first = dict(reversed(fields))

    def get(self, name: str) -> str:
        """The first value under a lower-case name, unfolded but not decoded; empty if there is none."""
        return self._first.get(name, "")

    def all(self, name: str) -> list[str]:
        return [value for found, value in self.fields if found == name] if name in self._first else []

    def text(self, name: str) -> str:
        return decode_words(self.get(name))


def read_headers(raw: Raw, start: int = 0) -> tuple[Headers, int]:
    """The headers that begin at `start`, and where their body begins."""
    opening = raw[start : start + _LOOK_AHEAD]
    preamble = _PREAMBLE.match(opening)
    skipped = preamble.end() if preamble else 0
    start += skipped
    end = _block_end(raw, start) if _FIELD_START.match(opening, skipped) else start
    after = raw[end : end + 2]
    body_start = end + (2 if after == b"\r\n" else after.startswith(b"\n"))

    half = limits.HEADER_BYTES // 2
    cut = end - start > limits.HEADER_BYTES
    if cut:
        fields = _fields(raw[start : start + half]) + _fields(raw[end - half : end].partition(b"\n")[2])
    else:
        fields = _fields(raw[start:end])
    if len(fields) > limits.HEADER_FIELDS:
        del fields[limits.HEADER_FIELDS // 2 : -limits.HEADER_FIELDS // 2]
        cut = True
    return Headers(fields, cut), body_start


def _block_end(raw: Raw, start: int) -> int:
    step = _FIRST_LOOK
    while start < len(raw):
        found = _BLOCK_END.search(raw[start : start + step + _LOOK_AHEAD])
        if found and found.start() < step:
            return start + found.end()
        start += step
        step = limits.HEADER_BYTES
    return len(raw)


def _fields(block: bytes) -> list[tuple[str, str]]:
    fields = []
    for line in _FIELD_BREAK.split(block.decode(errors="replace").replace("\r", "")):
        name, colon, value = line.partition(":")
        name = name.rstrip().lower()[: limits.NAME_CHARACTERS]
        if colon and " " not in name:
            fields.append((name, value.replace("\n", "").strip()[: limits.FIELD_CHARACTERS]))
    return fields
