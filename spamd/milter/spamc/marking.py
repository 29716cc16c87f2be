"""Puts our headers into a message, and takes forged ones out. Every other byte stays as it came."""

import re

from spamd.mail.window import Raw
from spamd.milter import edits
from spamd.milter.edits import Header
from spamd.milter.transaction import Transaction
from spamd.sender.signatures import FIELD

_MBOX_LINE = re.compile(rb"(?:From (?!\s*:).*\n)?")


def body_start(raw: Raw) -> int:
    """Return where `spamc --headers` takes the body to begin, since it joins that to our reply."""
    ends = (found + len(gap) for gap in (b"\n\n", b"\r\n\r\n") if (found := raw.find(gap, 0)) >= 0)
    return min(ends, default=len(raw))


def without_forged(head: bytes, mail: Transaction) -> bytes:
    return FIELD.sub(
        lambda field: b"" if mail.poses_as_ours(field[1].lower().decode(), field[2]) else field[0], head
    )


def with_subject_tag(head: bytes, mail: Transaction, tag: str) -> bytes:
    old = next((field for field in FIELD.finditer(head) if field[1].lower() == b"subject"), None)
    mail.subject = old[2] if old else None
    subject, notes = edits.tagged_subject(mail, tag)
    if subject is None:
        return head
    if old is None:
        return with_headers(head, [*notes, ("Subject", subject)])
    return head[: old.start()] + _lines([*notes, ("Subject", subject)], head) + head[old.end() :]


def with_headers(head: bytes, headers: list[Header]) -> bytes:
    """Put these first, where nothing that the sender wrote can hide them."""
    mbox_line = _MBOX_LINE.match(head)
    assert mbox_line, "the pattern matches the empty string"
    return mbox_line[0] + _lines(headers, head) + head[mbox_line.end() :]


def _lines(headers: list[Header], head: bytes) -> bytes:
    lines = "".join(f"{name}: {value}\n" for name, value in headers).encode()
    return lines.replace(b"\n", b"\r\n") if head.endswith(b"\r\n") else lines
