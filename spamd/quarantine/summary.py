"""A held message as a reviewer sees it."""

import math
from datetime import datetime

import msgspec

from spamd.mail.html import read_html
from spamd.mail.message import Role
from spamd.mail.walk import read_message
from spamd.quarantine.maildir import HeldMessage


class Summary(msgspec.Struct, frozen=True):
    id: str
    time: datetime
    state: str
    sender: str
    recipients: list[str]
    from_: str = msgspec.field(name="from")
    subject: str
    probability: float | None
    log_odds: float | None
    model: str | None
    reasons: tuple[str, ...]
    client: str
    queue_id: str
    size: int


def summary_of(message: HeldMessage) -> Summary:
    record, headers = message.record, message.headers()
    return Summary(
        id=record.id,
        time=datetime.fromtimestamp(int(record.time)).astimezone(),
        state=message.state,
        sender=_unicode(record.sender),
        recipients=list(map(_unicode, record.recipients)),
        from_=headers.text("from"),
        subject=headers.text("subject"),
        probability=None if record.log_odds is None else (1 + math.tanh(record.log_odds / 2)) / 2,
        log_odds=record.log_odds,
        model=record.model,
        reasons=record.reasons,
        client=_unicode(record.client),
        queue_id=_unicode(record.queue_id),
        size=message.size,
    )


def body_lines(message: HeldMessage) -> list[str]:
    """The decoded text that a mail client would show, and the names of the attachments."""
    content, lines = read_message(message.read()), list[str]()
    for part in content.texts:
        if part.role is Role.ALTERNATIVE:
            continue
        if part.is_html:
            lines += filter(None, map(str.strip, read_html(part.text).text.splitlines()))
        else:
            lines += part.text.splitlines()
    return lines + [f"[attachment: {name or 'no name'}, {kind}]" for name, kind in content.attachments]


def _unicode(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")
