"""Requests and replies as they go over the wire. A request that cannot be taken raises ProtocolError."""

import os
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from spamd.engine import Decision
from spamd.errors import SpamdError
from spamd.learning.submission import LARGEST_SUBMISSION
from spamd.mail.window import BLOCK_BYTES
from spamd.policy.actions import Action
from spamd.text import printable

PONG = b"SPAMD/1.5 0 PONG\r\n"
_REQUEST = re.compile(
    r"(PING|SKIP|CHECK|SYMBOLS|REPORT|REPORT_IFSPAM|PROCESS|HEADERS|TELL) SPAMC/(\d\.\d+)\s*", re.ASCII
)
_LONGEST_LINE = 1000
_MOST_HEADERS = 50
# Stands for the infinite threshold of a profile that never tags.
_HIGHEST_THRESHOLD = 100.0


class ProtocolError(SpamdError):
    exit_status = os.EX_PROTOCOL


class Request(NamedTuple):
    command: str
    version: float
    # By their names in lower case.
    headers: dict[str, str]

    @property
    def user(self) -> str:
        return self.headers.get("user", "")


def read_request(stream: BinaryIO) -> Request:
    """Read all that comes before the message."""
    line = _read_line(stream)
    if not (found := _REQUEST.fullmatch(line)):
        raise ProtocolError(f"this is no request of spamc's: {printable(line, 60)}")
    request = Request(found[1], float(found[2]), {})
    # Older clients end these two after the first line.
    if request.command in ("PING", "SKIP") and request.version < 1.5:
        return request
    for _ in range(_MOST_HEADERS):
        if not (line := _read_line(stream)):
            return request
        name, _colon, value = line.partition(":")
        request.headers[name.strip().lower()] = value.strip()
    raise ProtocolError("the request has too many headers")


def _read_line(stream: BinaryIO) -> str:
    line = stream.readline(_LONGEST_LINE)
    if not line.endswith(b"\n"):
        raise ProtocolError("a line of the request is too long or has no end")
    return line.decode(errors="replace").strip()


def read_message(stream: BinaryIO, request: Request) -> Iterator[bytes]:
    """Yield the message in pieces, so that it is never in memory whole."""
    pieces, size = _pieces(stream, request.headers.get("content-length")), 0
    for piece in _inflated(pieces) if "compress" in request.headers else pieces:
        size += len(piece)
        _check_size(size)
        yield piece


def _pieces(stream: BinaryIO, length: str | None) -> Iterator[bytes]:
    if length is None:
        yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
        return
    if not length.isdecimal():
        raise ProtocolError("Content-length is not a number")
    _check_size(left := int(length))
    while left:
        if not (piece := stream.read(min(left, BLOCK_BYTES))):
            raise ProtocolError("the message is shorter than its Content-length")
        left -= len(piece)
        yield piece


def _inflated(pieces: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    try:
        for piece in pieces:
            if inflater.eof:
                raise ProtocolError("something follows the compressed message")
            yield inflater.decompress(piece, BLOCK_BYTES)
            while not inflater.eof and (more := inflater.decompress(inflater.unconsumed_tail, BLOCK_BYTES)):
                yield more
    except zlib.error as error:
        raise ProtocolError(f"the message is not compressed with zlib: {error}") from None
    if not inflater.eof:
        raise ProtocolError("the compressed message has no end")


def _check_size(size: int) -> None:
    if size > LARGEST_SUBMISSION:
        raise ProtocolError(f"the message is larger than {LARGEST_SUBMISSION >> 20} MB")


def success(*headers: str) -> bytes:
    return "\r\n".join(("SPAMD/1.1 0 EX_OK", *headers, "\r\n")).encode()


def failure(status: int, explanation: str) -> bytes:
    """Return a reply with no empty line, since `spamc` ignores the status and would take one for success."""
    return f"SPAMD/1.0 {status} {printable(explanation, 500)}\r\n".encode()


def verdict(request: Request, decision: Decision, is_spam: bool, length: int) -> bytes:
    """Return the reply up to its body.

    Exim ignores True and False, and compares the two figures. Where a list, a rule or shadow mode has
    overruled the score, it is therefore moved to the right side of the threshold.
    """
    threshold, score = round(min(decision.required, _HIGHEST_THRESHOLD), 1), decision.log_odds or 0.0
    score = max(score, threshold + 0.1) if is_spam else min(score, threshold - 0.1)
    spam = f"Spam: {is_spam} ; {score:.1f} / {threshold:.1f}"
    # Exim, which speaks 1.2, cannot read a reply that has both headers.
    if request.version >= 1.3 or request.command in ("PROCESS", "HEADERS"):
        return success(f"Content-length: {length}", spam)
    return success(spam)


def report(advice: Action, marks: list[tuple[str, str]], reasons: list[str]) -> bytes:
    """Return the text for REPORT. Exim's ACL acts on the first line, and copies those that are headers."""
    headers = (f"{name}: {''.join(value.splitlines())}" for name, value in marks)
    return "\n".join((f"Action: {advice}", *headers, "", *reasons, "")).encode()
