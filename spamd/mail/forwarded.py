"""Takes out the messages that were forwarded as attachments."""

import email
from collections.abc import Iterator
from email.message import Message
from email.policy import compat32

from spamd.errors import DataError
from spamd.mail.structure import MESSAGE_TYPES
from spamd.mail.transfer import decode_transfer

_VERBATIM = compat32.clone(max_line_length=None, mangle_from_=False)


def attached_messages(raw: bytes) -> list[bytes]:
    """The outermost ones. Raises DataError if there is none."""
    try:
        found = list(_attached(email.message_from_bytes(raw.replace(b"\r\n", b"\n"))))
    except RecursionError:
        raise DataError("its parts are nested too deeply to unwrap") from None
    if not found:
        raise DataError("no message is attached to it; forward it as an attachment, not inline")
    return found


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
