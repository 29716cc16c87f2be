"""What a reader would find on opening a file: an invitation, a signed message, winmail.dat, a PDF, a page.

Each function takes content that may be cut short or hostile, does bounded work, and gives what it could read.
The libraries are imported on use, since most mail needs none of them.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from spamd.mail.decoding import decode_text

_CALENDAR_CHARACTERS = 16 * 1024
_CALENDAR_LINES = 100
_MOST_ITEMS = 1000  # attributes of winmail.dat, scripts of a page
_MOST_BER_ITEMS = 3000
_COMPRESSED_RTF_BYTES = 8 * 1024
_INFLATED_BYTES = 64 * 1024
_MOST_STREAMS = 16
_MOST_LINKS = 50


_OCTET_STRING, _IDENTIFIER = 4, 6
_DATA, _SIGNED_DATA = ((_IDENTIFIER, bytes.fromhex(f"2a864886f70d01070{kind}")) for kind in (1, 2))

_FOLD = re.compile(r"\r?\n[ \t]")
_SHOWN_PROPERTY = re.compile(r"\n((?:SUMMARY|DESCRIPTION|X-ALT-DESC|LOCATION|URL|COMMENT)[;:].*)", re.I)
_URI = re.compile(rb"/URI\s{0,9}(?:\(((?:[^\\)]|\\.){1,2000}+)|<([0-9a-fA-F]{2,4000}+)>)", re.DOTALL)
_PDF_ESCAPE = re.compile(rb"\\(?:([0-3]?[0-7]{1,2})|\r?\n|(.))")
_STREAM_START = re.compile(rb".{0,300}?stream\r?\n", re.DOTALL)
_SCRIPT = re.compile(
    r"""<(?:\w{1,20}:)?script(?![^<>]{0,200}type=["']?application/(?:ld\+)?json)[\s/>](?:[^<]++|<(?!/))*+"""
    r"""|<[a-z][^<>]*?(?:[\s/"']on[a-z]{3,20}\s*+=|=["']?javascript:|http-equiv=["']?refresh)[^<>]*+""",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"""https?://(?!www\.w3\.org/)[^\s<>"'`\\]{1,2000}""", re.IGNORECASE)
_RTF_CODE = re.compile(
    rb"\\'([0-9a-f]{2})|(\\(?:par|line|tab|cell)\b)|\{\\(?:font|color)tbl.{0,2000}?;\}?\}|\{\\\*[^{}]*+\}"
    rb"|\\[a-z]++-?\d*+ ?|[{}\r\n]",
    re.DOTALL,
)


def calendar_text(calendar: str) -> str:
    from icalendar.parser import Contentline

    texts, allowance = [], _CALENDAR_CHARACTERS
    for line in islice(dict.fromkeys(_SHOWN_PROPERTY.findall(_FOLD.sub("", calendar))), _CALENDAR_LINES):
        line = line[: allowance // 2]
        allowance -= len(line)
        with suppress(ValueError):
            name, _, text = Contentline(line).parts()  # type: ignore[no-untyped-call]
            texts.append(re.sub("<[^<>]*+>", " ", text) if name.upper() == "X-ALT-DESC" else text)
    return "\n".join(texts)


def signed_content(envelope: bytes, most_items: int = _MOST_BER_ITEMS) -> bytes:
    """Return the MIME entity inside (RFC 5652); nothing if it is encrypted. The signature is not checked."""
    values = islice(_ber_values(envelope), most_items)
    if next(filter(None, values), None) != _SIGNED_DATA or _DATA not in values:
        return b""
    # A signer that streams cuts the content into many strings.
    pieces = takewhile(lambda value: value[0] == _OCTET_STRING, filter(None, values))
    return b"".join(content for _, content in pieces)


def _ber_values(encoded: bytes) -> Iterator[tuple[int, bytes] | None]:
    """Yield each plain value with its tag, and None at the start of each structure.

    No value is decoded: libraries take quadratic time over a long object identifier.
    """
    position = 0
    while position + 2 <= len(encoded):
        tag, length = encoded[position : position + 2]
        start = position + 2 + (length - 0x80 if length > 0x80 else 0)
        if length >= 0x80:
            length = int.from_bytes(encoded[position + 2 : start])
        is_structure = tag & 0x20
        position = start if is_structure else start + length
        yield None if is_structure else (tag, encoded[start:position])


class Winmail(NamedTuple):
    text: str
    is_html: bool
    files: list[tuple[str, bytes]]


def read_winmail(content: bytes, *charsets: str, most_items: int = _MOST_ITEMS) -> Winmail:
    from tnefparse import TNEF, properties

    found: dict[int, bytes] = {}
    files: list[tuple[str, bytes]] = []
    with suppress(ValueError, struct.error):
        for name, value in islice(_tnef_values(content), most_items):
            if name in (TNEF.ATTATTACHTITLE, properties.MAPI_ATTACH_LONG_FILENAME):
                files.append((decode_text(value[:1000], "", *charsets).rstrip("\x00"), b""))
            elif name == TNEF.ATTATTACHDATA:
                files[-1:] = [(files[-1][0] if files else "", value)]
            elif value:
                found[name] = value
    html = found.get(properties.MAPI_BODY_HTML)
    body = html or _rtf_text(found.get(properties.MAPI_RTF_COMPRESSED, b""))
    body = body or found.get(properties.MAPI_BODY) or found.get(TNEF.ATTBODY, b"")
    return Winmail(decode_text(body, "", *charsets).rstrip("\x00"), bool(html), files)


def _tnef_values(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield attributes and MAPI properties. The library's loops trust the file's counts, and may not end."""
    from tnefparse import TNEF, TNEFObject

    rest = memoryview(content)[6:]
    while len(rest) > TNEF.MIN_OBJ_SIZE:
        attribute = TNEFObject(rest)
        rest = rest[attribute.length :]
        yield attribute.name, bytes(attribute.data)
        if attribute.name in (TNEF.ATTMAPIPROPS, TNEF.ATTATTACHMENT):
            with suppress(ValueError, struct.error):
                yield from _mapi_values(bytes(attribute.data))


def _mapi_values(block: bytes) -> Iterator[tuple[int, bytes]]:
    from tnefparse import mapi

    counted = (mapi.SZMAPI_STRING, mapi.SZMAPI_UNICODE_STRING, mapi.SZMAPI_OBJECT, mapi.SZMAPI_BINARY)
    position = 4
    while position < len(block):
        flagged_type, name = struct.unpack_from("<HH", block, position)
        kind, count, position = flagged_type & ~mapi.MULTI_VALUE_FLAG, 1, position + 4
        if name >= mapi.GUID_EXISTS_FLAG:
            has_text, length = struct.unpack_from("<16xII", block, position)
            name, position = 0, position + 24 + (length + -length % 4 if has_text else 0)
        if kind != flagged_type or kind in counted:
            (count,), position = struct.unpack_from("<I", block, position), position + 4
        yield 0, b""  # So that a property without values counts too.
        for _ in range(count):
            value, position = mapi.parse_property(block, position, name, kind, "latin-1", True)
            item = value[0] if isinstance(value, list) else b""
            if isinstance(item, str):
                # Latin-1 gives the bytes back, for the message's own charset to read.
                item = item.encode("latin-1" if kind == mapi.SZMAPI_STRING else "utf-8")
            yield name, item
        position += -position % 4


def _rtf_text(compressed: bytes) -> bytes:
    if not compressed:
        return b""
    from compressed_rtf import decompress  # type: ignore[import-untyped]
    from compressed_rtf.crc32 import crc32  # type: ignore[import-untyped]

    # The library checks the sum of all that it is given, which is only the start.
    kind, start = compressed[8:12], compressed[16 : 16 + _COMPRESSED_RTF_BYTES]
    if kind == b"LZFu":
        size = min(len(start), max(int.from_bytes(compressed[:4], "little") - 12, 0))
        start = start[:size] + b"\x00"
        with suppress(struct.error):
            start = decompress(struct.pack("<II4sI", len(start) + 12, 0, kind, crc32(start)) + start)
    return _RTF_CODE.sub(
        lambda code: bytes.fromhex(code[1].decode()) if code[1] else b" " * bool(code[2]), start
    )


def pdf_links(pdf: bytes) -> list[str]:
    marks = islice(re.finditer(b"/ObjStm", pdf), _MOST_STREAMS)
    starts = [found.end() for mark in marks if (found := _STREAM_START.match(pdf, mark.end()))]
    streams = [inflated(pdf[start : start + _INFLATED_BYTES], _INFLATED_BYTES) for start in starts]
    links = []
    for found in islice(_URI.finditer(b"\n".join((pdf, *streams))), _MOST_LINKS):
        if found[1]:
            url = _PDF_ESCAPE.sub(
                lambda sign: bytes([int(sign[1], 8)]) if sign[1] else sign[2] or b"", found[1][:300]
            )
        else:
            url = bytes.fromhex(found[2][: len(found[2]) // 2 * 2].decode())
        links.append(decode_text(url, ""))
    return links


def script_links(page: str) -> list[str] | None:
    """Return the addresses that a page's scripts and redirects name; None if it has neither."""
    scripts = [found[0] for found in islice(_SCRIPT.finditer(page), _MOST_ITEMS)]
    return _ADDRESS.findall("\n".join(scripts).replace("\\/", "/"))[:_MOST_LINKS] if scripts else None


def inflated(content: bytes, most: int, bits: int = zlib.MAX_WBITS) -> bytes:
    """Return the start of deflated content; nothing if it is damaged."""
    try:
        return zlib.decompressobj(bits).decompress(content, most)
    except zlib.error:
        return b""
