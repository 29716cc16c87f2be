"""A message's identity: the same at SMTP time and in every stored copy, and no other message's.

It is a hash of the whole body and of the headers that a reader sees. Line ends, mbox quoting, spam tags in
the Subject and whatever delivery adds do not count.

FROZEN. Labels are stored under it, so no input may ever give another result. That is why this module finds
and decodes headers by itself, and imports nothing of ours: the reader is free to improve, and this is not.
"""

import binascii
import codecs
import hashlib
import io
import re
from itertools import groupby
from typing import BinaryIO

import webencodings

_NAMES = frozenset(("from", "reply-to", "to", "cc", "subject", "date", "message-id", "content-type"))
_CHUNK = 64 * 1024
_LINE = 2000
_FIELDS_AT_EACH_END = 200
_VALUE_LENGTH = 8 * 1024

_NAME = rb"[!-9;-~]++[ \t]*+:"
_STRAY = rb"(?!--)[^\r\n]{1,400}+\r?\n(?=[\w-]++: )"
_BEFORE_HEADERS = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:>?From (?!\s*:).*\n)?(?=(%s|%s.*\n(?:[ \t]|%s))|)" % (_NAME, _STRAY, _NAME)
)
_AFTER_HEADERS = re.compile(rb"\n(?![ \t]|%s|%s)" % (_NAME, _STRAY))
_NEXT_FIELD = re.compile(r"\n(?![ \t])")
_QUOTED_FROM = re.compile(rb"^>+(?=From )", re.MULTILINE)

_ENCODED = re.compile(r"=\?([^?\s*]{1,40})(?:\*[^?\s]{0,20})?\?([bqBQ])\?([^?]*+)\?=")
_ENCODED_RUN = re.compile(rf"{_ENCODED.pattern}(?:\s*+{_ENCODED.pattern})*+")
_NOT_BASE64 = re.compile(r"[^A-Za-z0-9+/=]+")
_AS_LABELLED = """
    cp437 cp850 cp852 cp874 cp932 cp936 cp949 cp950 ibm437 ibm850 ibm852 iso-2022-jp-2 latin-1
    utf-7 iso-2022-kr utf-16 unicode-1-1-utf-7 hz-gb-2312
""".split()
_READ_AS = {"gbk": "gb18030", "shift_jis": "cp932", "iso-2022-jp": "iso-2022-jp-ext", "replacement": "utf-8"}

_DOUBT = r"(?:(?:possible|possibly|potential|probable|probably|suspected|likely|maybe)[ _-])?"
_VERDICT = rf"{_DOUBT}(?:spam|junk|phishing|bulk)(?:[ _-]?(?:detected|suspected|verdacht|warning|e?-?mail))?"
_SCORE = r"[\s:?!=]{0,3}(?:\(?(?:score[ :=]{0,2})?-?\d[\d.,/]{0,12}%?\)?)?"
_IN_BRACKETS = rf"[\[{{(<][\s*!?]{{0,6}}{_VERDICT}{_SCORE}[\s*]{{0,6}}[\]}})>]"
_BETWEEN_SIGNS = rf"[*+=#]{{1,10}}\s?{_VERDICT}{_SCORE}\s?[*+=#]{{1,10}}"
_TAG = re.compile(rf"(?:{_IN_BRACKETS}|{_BETWEEN_SIGNS})\s*", re.IGNORECASE)
_PREFIXES = re.compile(rf"^(?:\s*+(?:{_DOUBT}spam:|(?-i:SPAM) ))++", re.IGNORECASE)


def identity(source: bytes | BinaryIO) -> bytes:
    """Return a message's identity. A file is read from its start."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    start, end = _header_span(file)
    shown = sorted(_canonical(name, value) for name, value in _fields(file, start, end) if name in _NAMES)
    digest = hashlib.sha256("\n".join((*filter(None, shown), "\n")).encode(errors="replace"))
    gap = _read(file, end, 2)
    file.seek(end + (2 if gap == b"\r\n" else gap.startswith(b"\n")))
    while lines := file.read(_CHUNK) + file.readline(_CHUNK):
        if b">From " in lines:
            lines = _QUOTED_FROM.sub(b"", lines)
        digest.update(lines.replace(b"\r", b"").replace(b"\n", b""))
    return digest.digest()[:16]


def without_spam_tags(subject: str) -> str:
    """Return a Subject without the marks that filters put in it."""
    return _PREFIXES.sub("", _TAG.sub("", subject), count=1).strip()


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def _header_span(file: BinaryIO) -> tuple[int, int]:
    opening = _BEFORE_HEADERS.match(_read(file, 0, _LINE))
    assert opening, "the pattern matches the empty string"
    start = position = opening.end()
    if not opening[1]:
        return start, start
    step = 4096
    while chunk := _read(file, position, step + _LINE):
        if (found := _AFTER_HEADERS.search(chunk)) and found.start() < step:
            return start, position + found.end()
        position, step = position + step, 2 * _CHUNK
    return start, file.seek(0, io.SEEK_END)


def _fields(file: BinaryIO, start: int, end: int) -> list[tuple[str, str]]:
    """Return the header fields. Of too many, return those at either end."""
    if end - start > 2 * _CHUNK:
        blocks = [_read(file, start, _CHUNK), _read(file, end - _CHUNK, _CHUNK).partition(b"\n")[2]]
    else:
        blocks = [_read(file, start, end - start)]
    texts = (block.decode(errors="replace").replace("\r", "") for block in blocks)
    split = [line.partition(":") for text in texts for line in _NEXT_FIELD.split(text)]
    named = [(name.rstrip().lower()[:100], value) for name, colon, value in split if colon]
    fields = [field for field in named if " " not in field[0]]
    del fields[_FIELDS_AT_EACH_END:-_FIELDS_AT_EACH_END]
    return fields


def _canonical(name: str, value: str) -> str:
    value = value.replace("\n", "").strip()[:_VALUE_LENGTH]
    if name == "subject":
        value = without_spam_tags(_ENCODED_RUN.sub(_decoded_run, value))
    # Folding may change on the way, and tagging gives a Subject to a message that had none.
    return f"{name}:{''.join(value.split())}" if value else ""


def _decoded_run(run: re.Match[str]) -> str:
    text = ""
    for label, words in groupby(_ENCODED.findall(run[0]), key=lambda word: word[0].lower()):
        content = b"".join(_word_bytes(encoding, letters) for _, encoding, letters in words)
        text += _codec(label[:40]).decode(content, "replace")[0].encode(errors="replace").decode()
    return text


def _word_bytes(encoding: str, letters: str) -> bytes:
    if encoding in "qQ":
        return binascii.a2b_qp(letters.encode(), header=True)
    runs = _NOT_BASE64.sub("", letters).split("=")
    return b"".join(binascii.a2b_base64((run[:-1] if len(run) % 4 == 1 else run) + "==") for run in runs)


def _codec(label: str) -> codecs.CodecInfo:
    if label in _AS_LABELLED:
        return codecs.lookup(label)
    encoding = webencodings.lookup(label) or webencodings.lookup(label.replace("_", "-")) or webencodings.UTF8
    name = _READ_AS.get(label) or _READ_AS.get(encoding.name)
    return codecs.lookup(name) if name else encoding.codec_info
