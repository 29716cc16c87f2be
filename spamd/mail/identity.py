"""A message's identity: the same at SMTP time and in every stored copy, and no other message's.

It is a hash of the whole body and of the headers that a reader sees. Line ends, mbox quoting, spam tags in
the Subject and whatever delivery adds do not count. Labels are stored under it, so it must never change.
"""

import hashlib
import io
import re
from typing import BinaryIO

from spamd.mail.encoded_words import decode_words
from spamd.mail.headers import read_headers
from spamd.mail.subjects import without_spam_tags
from spamd.mail.window import BLOCK_BYTES, as_raw

_NAMES = frozenset(("from", "reply-to", "to", "cc", "subject", "date", "message-id", "content-type"))
_QUOTED_FROM = re.compile(rb"^>+(?=From )", re.MULTILINE)


def identity(source: bytes | BinaryIO) -> bytes:
    """A file is read from its start."""
    headers, body_start = read_headers(as_raw(source))
    shown = sorted(_canonical(name, value) for name, value in headers.fields if name in _NAMES)
    digest = hashlib.sha256("\n".join((*filter(None, shown), "\n")).encode(errors="replace"))
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    file.seek(body_start)
    while lines := file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES):
        if b">From " in lines:
            lines = _QUOTED_FROM.sub(b"", lines)
        digest.update(lines.replace(b"\r", b"").replace(b"\n", b""))
    return digest.digest()[:16]


def _canonical(name: str, value: str) -> str:
    if name == "subject":
        value = without_spam_tags(decode_words(value))
    # Folding may change on the way, and tagging gives a Subject to a message that had none.
    return f"{name}:{''.join(value.split())}" if value else ""
