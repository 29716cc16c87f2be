"""Hands one message to the MTA at `quarantine.smtp`, with its addresses and text byte for byte."""

import smtplib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import BinaryIO, NamedTuple

from spamd.config import Config
from spamd.config.endpoints import host_and_port
from spamd.errors import TemporaryError
from spamd.quarantine.claim import claimed
from spamd.text import printable

_TIMEOUT_SECONDS = 120
_BATCH_BYTES = 1 << 16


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


def send(config: Config, sender: str, recipients: Sequence[str], message: BinaryIO) -> dict[str, Reply]:
    """Send from the file's present position, with the ledger locked. Returns the refusals by recipient."""
    address = config.quarantine.smtp
    with claimed(config, recipients, message):
        try:
            host, port = host_and_port(address)
            with closing(smtplib.SMTP(host, port, "localhost", _TIMEOUT_SECONDS)) as smtp:
                smtp.ehlo_or_helo_if_needed()
                refusals = _transact(smtp, sender, recipients, message)
                with suppress(OSError):
                    smtp.quit()
                return refusals
        except OSError as error:
            raise TemporaryError(
                f"cannot hand mail to the MTA at {address} (quarantine.smtp): {error.strerror or error}. "
                "Is it running, with the listener that `spamdctl setup` prints?"
            ) from None


def _transact(
    smtp: smtplib.SMTP, sender: str, recipients: Sequence[str], message: BinaryIO
) -> dict[str, Reply]:
    options = " BODY=8BITMIME" if smtp.has_extn("8bitmime") and not _is_ascii(message) else ""
    if smtp.has_extn("smtputf8") and not all(map(str.isascii, (sender, *recipients))):
        options += " SMTPUTF8"
    reply = _ask(smtp, f"MAIL FROM:<{sender}>{options}")
    if not reply.accepted:
        return dict.fromkeys(recipients, reply)
    replies = {recipient: _ask(smtp, f"RCPT TO:<{recipient}>") for recipient in recipients}
    refusals = {recipient: reply for recipient, reply in replies.items() if not reply.accepted}
    if len(refusals) == len(replies):
        return refusals
    reply = _ask(smtp, "DATA")
    if reply.code == 354:
        for batch in _data(message):
            smtp.send(batch)
        reply = _reply(smtp)
    return refusals if reply.accepted else dict.fromkeys(recipients, reply) | refusals


def _is_ascii(message: BinaryIO) -> bool:
    start = message.tell()
    plain = all(map(bytes.isascii, message))
    message.seek(start)
    return plain


def _data(message: BinaryIO) -> Iterator[bytes]:
    batch = bytearray()
    for line in message:
        batch += b"." * line.startswith(b".") + line.removesuffix(b"\n").removesuffix(b"\r") + b"\r\n"
        if len(batch) > _BATCH_BYTES:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch + b".\r\n")


def _ask(smtp: smtplib.SMTP, command: str) -> Reply:
    if "\r" in command or "\n" in command:
        return Reply(501, "the address holds a line break")
    smtp.send(command.encode(errors="surrogateescape") + b"\r\n")
    return _reply(smtp)


def _reply(smtp: smtplib.SMTP) -> Reply:
    code, text = smtp.getreply()
    return Reply(code, printable(text.decode(errors="replace")))
