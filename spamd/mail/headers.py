"""A header block in, its fields out, and the parameters of a field.

The block ends at an empty line or where text begins; like a mail client, we step over one stray line that
has headers after it. Of a block past the limits, the first and the last fields are kept, and the main ones
wherever they stand, so that padding hides nothing that a client acts on.
"""

import re
from collections import Counter
from urllib.parse import unquote_to_bytes

import cython

from spamd.mail import limits
from spamd.mail.decoding import declared_charsets, decode_text, decode_words, for_display, is_plain_ascii
from spamd.mail.memo import Memo
from spamd.mail.window import Raw

_NAME = rb"[!-9;-~]++[ \t]*+:"
_STRAY_LINE = rb"(?!--)[^\r\n]{1,400}+\r?\n(?=[\w-]++: )"
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?(?:>?From (?!\s*:).*\n)?")
_FIELD_START = re.compile(rb"%s|%s.*\n(?:[ \t]|%s)" % (_NAME, _STRAY_LINE, _NAME))
_BLOCK_END = re.compile(rb"\n(?![ \t]|%s|%s)" % (_NAME, _STRAY_LINE))
_FIELD_END = re.compile(rb"\n(?![ \t])|\Z")
_MAIN_FIELDS = """
    from sender reply-to to cc subject date message-id list-id
    content-type content-transfer-encoding content-disposition
""".split()
_FIRST_LOOK = 4096
_LOOK_AHEAD = 2000
_MOST_DECODED_LINES = 500
_CHARSET_SEARCH = 32 * 1024

_VALUE = re.compile(r"(?:\s|\([^()]*+\))*+([^;\s(]*+)")
_PARAMETER = re.compile(
    r"""(?<![\w*-])([\w-]++)(?:\*(\d{1,3}))?(\*)?\s*+=\s*+(?:"((?:[^"\\]++|\\.)*+)"?|([^;\s"]*+))"""
)
_ESCAPE = re.compile(r'\\(["\\])')


class Headers:
    __slots__ = ("_first", "cut", "fields")

    def __init__(self, fields: list[tuple[str, str]], cut: bool = False) -> None:
        self.fields = fields
        self.cut = cut
        self._first = dict(reversed(fields))

    def get(self, name: str) -> str:
        """Return the first value under a lower-case name, unfolded but not decoded; empty if none."""
        return self._first.get(name, "")

    def all(self, name: str) -> list[str]:
        fields: list[tuple[str, str]] = self.fields
        return [value for found, value in fields if found == name] if name in self._first else []

    def text(self, name: str) -> str:
        return decode_words(self.get(name))

    def shown(self, name: str) -> str:
        """Return the first value as a mail client shows it. It is for people, never for tokens."""
        with for_display():
            return self.text(name)


def read_headers(raw: Raw, start: int = 0, is_part: bool = False) -> tuple[Headers, int]:
    """Return the headers that begin at `start`, and where their body begins."""
    opening = raw[start : start + _LOOK_AHEAD]
    preamble = _PREAMBLE.match(opening)
    skipped = preamble.end() if preamble else 0
    start += skipped
    end = _block_end(raw, start) if _FIELD_START.match(opening, skipped) else start
    after = raw[end : end + 2]
    body_start = end + (2 if after == b"\r\n" else after.startswith(b"\n"))

    cut = end - start > limits.HEADER_BYTES
    block = _shortened(raw, start, end) if cut else raw[start:end]
    if is_plain_ascii(block):
        fields = _fields(block.decode())
    elif is_part:
        fields = _fields(decode_text(block, ""))
    else:
        # Against the rules, some write headers in the charset of the body.
        charsets = declared_charsets(block + raw[end : end + _CHARSET_SEARCH])
        fields = _fields(_decoded(block, charsets))
    if len(fields) > limits.HEADER_FIELDS:
        middle = slice(limits.HEADER_FIELDS // 2, -limits.HEADER_FIELDS // 2)
        fields[middle] = _main_among(fields[middle])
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


def _shortened(raw: Raw, start: int, end: int) -> bytes:
    """Return both ends of a block, and the main fields between them."""
    half = limits.HEADER_BYTES // 2
    head = raw[start : start + half] + _rest_of_field(raw, start + half, end)
    position = start + len(head)
    tail_start = max(position, end - half)
    pieces, wanted = [head], dict.fromkeys(_MAIN_FIELDS, limits.FIELDS_OF_A_MAIN_NAME)
    while wanted and position < tail_start:
        step = min(half, tail_start - position)
        # A name that has had its share leaves the pattern, so that its repeats cost no more than other lines.
        main_field = re.compile(rb"\n(%s)[ \t]*+:" % "|".join(wanted).encode(), re.IGNORECASE)
        found = main_field.search(raw[position : position + step + _LOOK_AHEAD])
        if not found or found.start() >= step:
            position += step
            continue
        name, position = found[1].lower().decode(), position + found.start() + 1
        pieces.append(_rest_of_field(raw, position, end))
        wanted[name] -= 1
        if not wanted[name]:
            del wanted[name]
    tail = raw[tail_start:end]
    return b"\n".join((*pieces, tail[_field_end(tail) + 1 :]))


def _rest_of_field(raw: Raw, position: int, end: int) -> bytes:
    rest = raw[position : min(position + 2 * limits.FIELD_CHARACTERS, end)]
    return rest[: _field_end(rest)]


def _field_end(lines: bytes) -> int:
    found = _FIELD_END.search(lines)
    assert found, "the pattern matches at the end"
    return found.start()


def _main_among(fields: list[tuple[str, str]]) -> list[tuple[str, str]]:
    kept, counts = [], Counter[str]()
    for name, value in fields:
        if name in _MAIN_FIELDS and counts[name] < limits.FIELDS_OF_A_MAIN_NAME:
            counts[name] += 1
            kept.append((name, value))
    return kept


def _decoded(block: bytes, charsets: list[str]) -> str:
    """Decode line by line, since a stored copy has more lines, which may be in other charsets."""
    lines, guesses = [], limits.CHARSET_GUESSES
    for line in block.split(b"\n", _MOST_DECODED_LINES):
        if is_plain_ascii(line):
            lines.append(line.decode())
        else:
            name, colon, value = line.partition(b":") if _FIELD_START.match(line) else (b"", b"", line)
            lines.append((name + colon).decode() + decode_text(value, "", *charsets, may_guess=guesses > 0))
            guesses -= 1
    return "\n".join(lines)


def _fields(block: str) -> list[tuple[str, str]]:
    text: str = block.replace("\r", "") + "\n"
    fields = []
    start: cython.Py_ssize_t = 0
    while start < len(text):
        end: cython.Py_ssize_t = text.find("\n", start)
        while end + 1 < len(text) and text[end + 1] in " \t":
            end = text.find("\n", end + 1)
        colon: cython.Py_ssize_t = text.find(":", start, end)
        if colon >= 0 and (name := _names[text[start:colon]]):
            value: str = text[colon + 1 : end].replace("\n", "").strip()
            fields.append((name, value if len(value) <= limits.FIELD_CHARACTERS else _both_ends(value)))
        start = end + 1
    return fields


def _both_ends(value: str) -> str:
    """Cut out a value's middle, since an address comes after the name, however long that is."""
    half = limits.FIELD_CHARACTERS // 2
    return value[:half] + value[half:][-half:]


def _name(written: str) -> str:
    """Return a field's name in lower case, or nothing if it cannot be one."""
    name = written.replace("\n", "").rstrip().lower()[: limits.NAME_CHARACTERS]
    return "" if " " in name else name


_names = Memo(_name, size=1024, longest=limits.NAME_CHARACTERS)


def split_parameters(header: str) -> tuple[str, dict[str, str]]:
    """Split Content-Type or its like, by RFC 2231 too. The value and the names come in lower case."""
    value = _VALUE.match(header)
    assert value, "the pattern matches the empty string"
    plain: dict[str, str] = {}
    pieces: dict[str, list[tuple[int, bool, str]]] = {}
    for name, number, star, quoted, bare in _PARAMETER.findall(header, value.end()):
        text = _ESCAPE.sub(r"\1", quoted) if "\\" in quoted else quoted or bare
        if number or star:
            pieces.setdefault(name.lower(), []).append((int(number or 0), bool(star), text))
        else:
            plain.setdefault(name.lower(), text)
    for name, parts in pieces.items():
        plain[name] = _joined(sorted(parts))
    return value[1].lower(), plain


def _joined(pieces: list[tuple[int, bool, str]]) -> str:
    charset, content = "", b""
    for number, encoded, text in pieces:
        if encoded and number == 0 and text.count("'") >= 2:
            charset, _language, text = text.split("'", 2)
        content += unquote_to_bytes(text) if encoded else text.encode()
    return decode_text(content, charset)
