"""Transfer encodings, charsets and encoded words: the one place where the bytes of mail become text.

All of it is as forgiving as mail clients are, and none of it fails.
"""

import binascii
import codecs
import re
import string
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from itertools import groupby

import webencodings

from spamd.mail.spacing import has_blank_before_lf

_NOT_BASE64 = bytes(set(range(256)) - set((string.ascii_letters + string.digits + "+/=").encode()))
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t][ \t]*+\n")
_MOST_BASE64_RUNS = 10_000

# Programs write these into mail, though the web has no use for them.
_PYTHON_LABELS = """
    cp437 cp850 cp852 cp874 cp932 cp936 cp949 cp950 ibm437 ibm850 ibm852 iso-2022-jp-2 latin-1
    utf-7 unicode-1-1-utf-7 iso-2022-kr hz-gb-2312 utf-16 ascii us-ascii
""".split()
_SUPERSETS = {"gbk": "gb18030", "shift_jis": "cp932", "iso-2022-jp": "iso-2022-jp-ext"}
# Text in these can consist of bytes below 128 and yet not be ASCII.
_SEVEN_BIT = ("utf-7", "utf-16", "hz", "iso2022")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# What mail without a label is written in. With all charsets to choose from, short texts are misjudged.
_CANDIDATES = "cp1252 cp1251 koi8_r gb18030 cp932 euc_jp iso2022_jp cp949 big5 iso8859_2".split()
_TELLING_TEXT = re.compile(rb"[\x1b\x80-\xff]")
_SAMPLE_BYTES = 600
_JAPANESE_SHIFT = b"\x1b$"
_DECLARED = re.compile(rb"""harset(?:=3D| ?= ?)["']?([\w.:-]{2,40})""")
_MOST_DECLARED = 4

_WORD = re.compile(r"=\?([^?\s*]{1,40})(?:\*[^?\s]{0,20})?\?([bqBQ])\?([^?]*+)\?=")
_RUN = re.compile(rf"{_WORD.pattern}(?:\s*+{_WORD.pattern})*")

_errors = ContextVar("errors", default="replace")


@contextmanager
def for_display() -> Iterator[None]:
    """Meanwhile, also decode the characters that Windows adds to the Japanese charsets, such as ① and ㈱.

    Identities and tokens are made without them, and must stay as they are.
    """
    token = _errors.set("spamd-windows")
    try:
        yield
    finally:
        _errors.reset(token)


def _windows_character(error: UnicodeError) -> tuple[str, int]:
    """Look a JIS row and cell up in Windows' Shift JIS, which has two rows under each first byte."""
    assert isinstance(error, UnicodeDecodeError)
    if error.encoding.startswith(("iso2022_jp", "euc_jp")):
        with suppress(ValueError):
            row, cell = ((byte & 0x7F) - 0x21 for byte in error.object[error.start : error.start + 2])
            first, second = divmod(row * 94 + cell, 188)
            pair = [first + (0x81 if first < 0x1F else 0xC1), second + (0x40 if second < 0x3F else 0x41)]
            if 0 <= row < 94 and 0 <= cell < 94:
                return bytes(pair).decode("cp932"), error.start + 2
    return "\ufffd", error.end


codecs.register_error("spamd-windows", _windows_character)


def decode_transfer(encoded: bytes, encoding: str) -> bytes:
    """Decode content with LF line ends. `encoding` is Content-Transfer-Encoding, in lower case."""
    if "base64" in encoding:
        return _decode_base64(encoded)
    if "quoted-printable" in encoding:
        if has_blank_before_lf(encoded):
            encoded = _PADDED_SOFT_BREAK.sub(b"=\n", encoded)
        return binascii.a2b_qp(encoded)
    return encoded


def resumed(ending: bytes, encoding: str) -> bytes:
    """Return the end of some content, from the first place where decoding can be taken up again."""
    line_start = ending.find(b"\n", 0, 1000) + 1
    ending = ending[line_start:]
    if "base64" in encoding and (not line_start or ending.find(b"\n") % 4):
        # Its lines do not hold whole groups of four, so these are counted from the end.
        letters = ending.translate(None, _NOT_BASE64)
        return letters[len(letters) % 4 :]
    return ending


def _decode_base64(encoded: bytes) -> bytes:
    # Some senders pad every line, and others never pad.
    *runs, last = encoded.translate(None, _NOT_BASE64).split(b"=", _MOST_BASE64_RUNS)
    runs.append(last.replace(b"=", b""))
    return b"".join(
        [binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==") for run in runs if run]
    )


def is_plain_ascii(raw: bytes) -> bool:
    return raw.isascii() and (b"\x1b" not in raw or _JAPANESE_SHIFT not in raw)


def declared_charsets(raw: bytes) -> list[str]:
    """Return the first few charsets that some headers or some HTML name."""
    labels = _DECLARED.findall(raw.replace(b"HARSET", b"harset"))
    return [label.decode() for label in dict.fromkeys(labels)][:_MOST_DECLARED]


def decode_text(raw: bytes, charset: str, *others: str, may_guess: bool = False) -> str:
    """Decode by the first of these charsets that is possible. If none is, a slow library may guess."""
    codec = _codec("utf-16" if raw.startswith(_BYTE_ORDER_MARKS) else charset[:40])
    # Text in another charset is next to never valid UTF-8, while wrong labels are common.
    if not (codec and codec.name.startswith(_SEVEN_BIT)) and (is_plain_ascii(raw) or not raw.isascii()):
        try:
            return raw.decode()
        except UnicodeDecodeError:
            pass
    for label in (codec.name if codec and codec.name == "utf-16" else charset, *others, "utf-8"):
        if (text_as_labelled := _as_labelled(raw, label)) is not None:
            return text_as_labelled
    return raw.decode(_guess(raw) if may_guess else _CANDIDATES[0], "replace")


@lru_cache(maxsize=128)
def _codec(label: str) -> codecs.CodecInfo | None:
    label = label.strip().lower()
    if label in _PYTHON_LABELS:
        return codecs.lookup(label)
    encoding = webencodings.lookup(label) or webencodings.lookup(label.replace("_", "-"))
    # The web's table has a name for the charsets that it refuses to read.
    if encoding is None or encoding.name == "replacement":
        return None
    return codecs.lookup(_SUPERSETS[encoding.name]) if encoding.name in _SUPERSETS else encoding.codec_info


def _as_labelled(raw: bytes, label: str) -> str | None:
    """Decode, or return None if the label must be wrong. Text that was cut may have a few faults."""
    codec = _codec(label[:40])
    if codec is None:
        return None
    text: str = codec.decode(raw, _errors.get())[0]
    if codec.name == "utf-7":
        # This codec alone lets through half a surrogate pair, which nothing could encode again.
        text = text.encode(errors="replace").decode()
    broken = text.count("\ufffd") + text.count(_JAPANESE_SHIFT.decode())
    return None if broken and 1.5 * broken > len(text) - len(text.encode("ascii", "ignore")) else text


def _guess(raw: bytes) -> str:
    from charset_normalizer import from_bytes  # On use, for a fast start.

    telling = _TELLING_TEXT.search(raw)
    start = max(telling.start() - _SAMPLE_BYTES // 4, 0) if telling else 0
    sample = raw[start : start + _SAMPLE_BYTES]
    # A cut inside a character would rule its charset out.
    whole_lines = sample[: sample.rfind(b"\n", _SAMPLE_BYTES // 2) + 1] or sample
    best = from_bytes(whole_lines, cp_isolation=_CANDIDATES, preemptive_behaviour=False).best()
    return best.encoding if best else _CANDIDATES[0]


def decode_words(value: str) -> str:
    """Decode the RFC 2047 encoded words in a header's value."""
    return _RUN.sub(_decode_run, value) if "=?" in value else value


def _decode_run(run: re.Match[str]) -> str:
    # Neighbours are joined before decoding, since senders split them in the middle of a character.
    return "".join(
        decode_text(b"".join(_word_bytes(encoding, text) for _, encoding, text in words), charset)
        for charset, words in groupby(_WORD.findall(run[0]), key=lambda word: word[0].lower())
    )


def _word_bytes(encoding: str, text: str) -> bytes:
    return _decode_base64(text.encode()) if encoding in "bB" else binascii.a2b_qp(text.encode(), header=True)
