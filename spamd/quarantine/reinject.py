"""The one way by which releases, digests and split copies come back in: SMTP to `quarantine.smtp`.

There they pass the site's milters and content filter like all mail. Ours lets each through by its token.

Mail from this machine is what DKIM signers sign, and held mail may forge our domain. So we pose as its real
client where the MTA allows that, and our milter takes off any signature that was added on the way.
"""

import math
import re
import smtplib
import socket
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from email.utils import formatdate
from ipaddress import ip_address
from itertools import chain
from typing import BinaryIO, NamedTuple

from spamd.config import Config
from spamd.config.sockets import host_and_port
from spamd.errors import TemporaryError
from spamd.quarantine.maildir import Record
from spamd.quarantine.tokens import TOKEN_HEADER, header_fields, issued_token, token_header
from spamd.text import printable

_TIMEOUT_SECONDS = 120
_BATCH_BYTES = 1 << 16
# The daemon deletes these from all mail that it delivers; left in, they would file a release into Junk.
_OUR_HEADERS = re.compile(rf"x-spam-(flag|status|level)|x-spamd-milter-.+|{TOKEN_HEADER.lower()}")
# The replies of Postfix, Exim and Sendmail to a message that they have taken.
_QUEUE_ID = re.compile(r"(?<=queued as )\w+|(?<=OK id=)[\w-]+|\w+(?= Message accepted)")
_HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")


class MtaError(TemporaryError):
    """The MTA could not be given the message."""


class Reply(NamedTuple):
    code: int
    text: str

    @property
    def accepted(self) -> bool:
        return self.code // 100 == 2

    @property
    def permanent(self) -> bool:
        return self.code >= 500

    def __str__(self) -> str:
        return f"{self.code} {self.text}"


class Handover(NamedTuple):
    refused: dict[str, Reply]
    warning: str | None = None
    # Those of the refused who may have got the message: it was sent whole, and no reply came.
    unanswered: frozenset[str] = frozenset()
    queue_ids: tuple[str, ...] = ()  # As the MTA named them when it took the message.


_NO_REPLY = Reply(451, "the MTA did not answer the end of the message, so it may have been delivered")


def write_for_delivery(
    record: Record,
    original: BinaryIO,
    copy: BinaryIO,
    headers: Iterable[tuple[str, str]] = (),
    subject: str | None = None,
    most_hops: float = math.inf,
) -> None:
    """Write the message under a trace of its real client, with `headers` in place of any of ours that it had.

    Received headers beyond `most_hops` are renamed, or the MTA would take the message for a mail loop.
    """
    added = [("Authentication-Results", record.results)] if record.results else []
    added += [("Received", _trace(record)), *headers, *([] if subject is None else [("Subject", subject)])]
    for name, value in added:
        folded = re.sub(r"[\r\n]+[ \t]*", "\r\n ", value.strip())
        copy.write(f"{name}: {folded}\r\n".encode(errors="surrogateescape"))
    hops = 0
    for name, field in header_fields(original):
        hops += name == "received"
        if name == "received" and hops > most_hops:
            copy.write(b"X-" + field)
        elif not (_OUR_HEADERS.fullmatch(name) or (name == "subject" and subject is not None)):
            copy.write(field)
    while block := original.read(_BATCH_BYTES):
        copy.write(block)


def send(
    config: Config, sender: str, recipients: Sequence[str], message: BinaryIO, origin: Record | None = None
) -> Handover:
    """Send from the file's present position. Raise MtaError only if nobody can have got the message."""
    start = message.tell()
    handover, unwelcome = _session(config, sender, recipients, message, origin)
    if unwelcome:
        # The listener's access rules may hold the real client against mail that the site has taken already.
        with suppress(TemporaryError):
            message.seek(start)
            second, _ = _session(config, sender, unwelcome, message, None)
            others = {name: reply for name, reply in handover.refused.items() if name not in unwelcome}
            return Handover(
                others | second.refused,
                second.warning,
                handover.unanswered | second.unanswered,
                handover.queue_ids + second.queue_ids,
            )
    return handover


def _client_address(record: Record) -> str | None:
    """Return the client's address as SMTP writes it."""
    try:
        address = ip_address(record.client.partition("%")[0].removeprefix("IPv6:"))
    except ValueError:
        return None
    return f"IPv6:{address}" if address.version == 6 else str(address)


def _host(name: str, otherwise: str) -> str:
    return name if _HOST_NAME.fullmatch(name) else otherwise


def _trace(record: Record) -> str:
    """Return a Received header, as milters do not see the MTA's. It names no recipient, who may be a Bcc."""
    client = f"{_host(record.client_name, 'unknown')} [{_client_address(record) or 'unknown'}]"
    return (
        f"from {_host(record.helo, 'unknown')} ({client})\n"
        f"by {_host(socket.gethostname(), 'localhost')} (spamd-milter) "
        f"id {_host(record.queue_id, record.id)};\n{formatdate(record.time, localtime=True)}"
    )


def _session(
    config: Config, sender: str, recipients: Sequence[str], message: BinaryIO, origin: Record | None
) -> tuple[Handover, list[str]]:
    """Send the message once. Also return the recipients who were refused while we posed as its client."""
    address = config.quarantine.smtp
    host, port = host_and_port(address)
    queue_ids: list[str] = []
    with issued_token(config, recipients, message) as token:
        try:
            with closing(smtplib.SMTP(host, port, "localhost", _TIMEOUT_SECONDS)) as smtp:
                smtp.ehlo_or_helo_if_needed()
                may_pose = smtp.has_extn("xclient")
                posing = may_pose and origin is not None and _pose(smtp, origin)
                refused = _envelope(smtp, sender, recipients, message)
                unwelcome = list(refused) if posing else []
                if taken := [recipient for recipient in recipients if recipient not in refused]:
                    reply = _content(smtp, chain(token_header(config, token, taken, message), message))
                    refused |= {} if reply.accepted else dict.fromkeys(taken, reply)
                    queue_ids = _QUEUE_ID.findall(reply.text) if reply.accepted else []
                with suppress(OSError):
                    smtp.quit()
        except OSError as error:
            raise MtaError(
                f"cannot hand mail to the MTA at {address} (quarantine.smtp): {error.strerror or error}. "
                "Is it running, with the listener that `spamdctl setup` prints?"
            ) from None
        unseen = token.exists() and not may_pose and any(name not in refused for name in recipients)
    warning = (
        f"the daemon did not see this mail come back. Unless it is stopped, the listener at {address} runs "
        "no milters, and may skip your virus scanner too: run `spamdctl setup`"
    )
    unanswered = frozenset(name for name, reply in refused.items() if reply is _NO_REPLY)
    return Handover(refused, warning if unseen else None, unanswered, tuple(queue_ids)), unwelcome


def _pose(smtp: smtplib.SMTP, origin: Record) -> bool:
    if (address := _client_address(origin)) is None:
        return False
    for name in dict.fromkeys((_host(origin.client_name, "[UNAVAILABLE]"), "[UNAVAILABLE]")):
        if _ask(smtp, f"XCLIENT NAME={name} ADDR={address}").accepted:
            smtp.ehlo(_host(origin.helo, f"[{address}]"))
            break
    return True


def _envelope(
    smtp: smtplib.SMTP, sender: str, recipients: Sequence[str], message: BinaryIO
) -> dict[str, Reply]:
    options = " BODY=8BITMIME" if smtp.has_extn("8bitmime") and not _is_ascii(message) else ""
    if smtp.has_extn("smtputf8") and not all(map(str.isascii, (sender, *recipients))):
        options += " SMTPUTF8"
    reply = _ask(smtp, f"MAIL FROM:<{sender}>{options}")
    if not reply.accepted:
        return dict.fromkeys(recipients, reply)
    replies = {recipient: _ask(smtp, f"RCPT TO:<{recipient}>") for recipient in recipients}
    return {recipient: reply for recipient, reply in replies.items() if not reply.accepted}


def _is_ascii(message: BinaryIO) -> bool:
    start = message.tell()
    plain = all(map(bytes.isascii, message))
    message.seek(start)
    return plain


def _content(smtp: smtplib.SMTP, lines: Iterable[bytes]) -> Reply:
    reply = _ask(smtp, "DATA")
    if reply.code != 354:
        return reply
    batch = bytearray()
    for line in lines:
        batch += b"." * line.startswith(b".") + line.removesuffix(b"\n").removesuffix(b"\r") + b"\r\n"
        if len(batch) > _BATCH_BYTES:
            smtp.send(bytes(batch))
            batch.clear()
    try:
        smtp.send(bytes(batch + b".\r\n"))
        reply = _reply(smtp)
    except OSError:
        return _NO_REPLY
    # smtplib gives -1 for a reply that has no code.
    return reply if reply.code > 0 else _NO_REPLY


def _ask(smtp: smtplib.SMTP, command: str) -> Reply:
    if "\r" in command or "\n" in command:
        return Reply(501, "the address holds a line break")
    smtp.send(command.encode(errors="surrogateescape") + b"\r\n")
    return _reply(smtp)


def _reply(smtp: smtplib.SMTP) -> Reply:
    code, text = smtp.getreply()
    return Reply(code, printable(text.decode(errors="replace")))
