"""Takes mail out of what it was wrapped in: a forwarded attachment, a report by SpamAssassin, or our tag."""

import email
import re
from collections.abc import Iterator
from email.message import Message
from email.policy import compat32

from spamd.errors import DataError
from spamd.mail.decoding import decode_transfer
from spamd.mail.headers import read_headers, split_parameters
from spamd.mail.structure import MESSAGE_TYPES

TAG_HEADER = "X-Spamd-Milter-Tag"
_VERBATIM = compat32.clone(max_line_length=None, mangle_from_=False)
_SUBJECT = re.compile(rb"^Subject[ \t]*:\s*", re.IGNORECASE | re.MULTILINE)
_MARK = b"; x-spam-type=original"
_PART_HEADERS = rb"\r?\nContent-Type: [\w/]++" + _MARK + rb"\r?\n(?:[^\r\n]++\r?\n){0,9}+\r?\n"


def attached_messages(raw: bytes) -> list[bytes]:
    """Return the outermost attached messages. Raise DataError if there is none."""
    try:
        found = list(_attached(email.message_from_bytes(raw.replace(b"\r\n", b"\n"))))
    except RecursionError:
        raise DataError("its parts are nested too deeply to unwrap") from None
    if not found:
        raise DataError("no message is attached to it; forward it as an attachment, not inline")
    return list(map(without_own_tag, found))


def _attached(part: Message) -> Iterator[bytes]:
    payload = part.get_payload()
    inner = [each for each in payload if isinstance(each, Message)] if isinstance(payload, list) else []
    if part.get_content_type() in MESSAGE_TYPES:
        encoding = str(part.get("content-transfer-encoding", "")).lower()
        yield from (decode_transfer(each.as_bytes(policy=_VERBATIM), encoding) for each in inner)
    elif part.get_filename("").lower().endswith(".eml") and isinstance(
        content := part.get_payload(decode=True), bytes
    ):
        yield content
    else:
        for each in inner:
            yield from _attached(each)


def without_own_tag(raw: bytes) -> bytes:
    """Take off the Subject the tag that our header names. It would change the identity, and be learned."""
    if TAG_HEADER.encode() not in raw:
        return raw
    words = read_headers(raw)[0].get(TAG_HEADER.lower()).encode(errors="replace").split()
    if not (words and (subject := _SUBJECT.search(raw))):
        return raw
    tag = re.compile(rb"\s+".join(map(re.escape, words)) + rb"[ \t]*").match(raw, subject.end())
    return raw[: tag.start()] + raw[tag.end() :] if tag else raw


def without_report(raw: bytes) -> bytes:
    """Return the original inside a report of SpamAssassin, which a model would else learn as the spam."""
    if _MARK not in raw:
        return raw
    headers = read_headers(raw)[0]
    boundary = split_parameters(headers.get("content-type"))[1].get("boundary", "")
    # A sender's imitation loses its flag in our daemon, or gets our status with it.
    is_theirs = headers.get("x-spam-flag").upper() == "YES" and "model=" not in headers.get("x-spam-status")
    if not (is_theirs and boundary):
        return raw
    divider = b"\n--" + boundary.encode()
    found = re.search(re.escape(divider) + _PART_HEADERS, raw)
    original = raw[found.end() :].partition(divider + b"--")[0] if found else b""
    return original or raw
