"""The one way by which releases, digests and split copies come back in: SMTP to `quarantine.smtp`.

There they pass the site's milters and content filter like all mail. Ours lets each through by its token: a
random header that names a private file, which exists during the hand-over alone and is good once. On a
site of several hosts the header also has a part for the hosts that the mail is relayed to.

Mail from this machine is what DKIM signers sign, and held mail may forge our domain. So we pose as its real
client where the MTA allows that, and our milter takes off any signature that was added on the way.
"""

import hashlib
import math
import re
import secrets
import smtplib
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from email.utils import formatdate
from io import BytesIO
from ipaddress import ip_address
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from spamd.config import Config
from spamd.config.sockets import host_and_port
from spamd.errors import TemporaryError
from spamd.quarantine.layout import ledger_of
from spamd.quarantine.maildir import Record
from spamd.quarantine.tokens import is_valid_relay_token, relay_token
from spamd.safeio import make_folder, write_file
from spamd.text import printable

TOKEN_HEADER = "X-Quarantine-Claim"
_SIGNATURE = "DKIM-Signature"
_TOKEN_SECONDS = 600
_TIMEOUT_SECONDS = 120
_BATCH_BYTES = 1 << 16
# What says who wrote a message, how its body is shown, and what we made of it.
_SIGNED_FOR_RELAY = re.compile(
    r"from|sender|reply-to|subject|content-(type|transfer-encoding)|x-spam-(flag|status|level)"
)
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


class _Token(msgspec.Struct):
    expires: float
    recipients: set[str]  # Hashes, as are the signatures that the message came with.
    signatures: set[str]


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
    for name, field in _fields(original):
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


def redeem_token(
    config: Config, recipients: Sequence[str], message: BinaryIO, head: bytes | None = None
) -> list[tuple[str, int]]:
    """Return the headers to delete, by name and number, if the site is sending this mail; else nothing.

    A token from another host needs `head`: the headers as they came, with our verdict among them.
    """
    try:
        message.seek(0)
        wanted = (TOKEN_HEADER.lower(), _SIGNATURE.lower())
        fields = [each for each in _fields(message) if each[0] in wanted]
        header = next((field for name, field in fields if name == TOKEN_HEADER.lower()), b"")
        file_name, *words = header.partition(b":")[2].split() or [b""]
        token = _take_token(config, file_name, recipients)
        if not (
            token
            or (
                head
                and is_valid_relay_token(config, words, recipients, _signed_fields(BytesIO(head)), message)
            )
        ):
            return []
    except OSError:
        return []
    seen, unwanted = Counter[str](), []
    for name, field in fields:
        seen[name] += 1
        if name == TOKEN_HEADER.lower():
            unwanted.append((TOKEN_HEADER, seen[name]))
        elif name == _SIGNATURE.lower() and token and _hash(_value(field)) not in token.signatures:
            unwanted.append((_SIGNATURE, seen[name]))
    return unwanted[::-1]


def _take_token(config: Config, file_name: bytes, recipients: Sequence[str]) -> _Token | None:
    if re.fullmatch(rb"[0-9a-f]{32}", file_name):
        with suppress(OSError, msgspec.DecodeError):
            path = tokens_of(config) / file_name.decode()
            token = msgspec.json.decode(path.read_bytes(), type=_Token)
            if time.time() <= token.expires and _hashed(recipients) <= token.recipients:
                path.unlink()
                return token
    return None


def _signed_fields(message: BinaryIO) -> list[bytes]:
    return [
        f"{name}:".encode() + _value(field)
        for name, field in _fields(message)
        if _SIGNED_FOR_RELAY.fullmatch(name)
    ]


def _token_header(config: Config, token: Path, recipients: Sequence[str], message: BinaryIO) -> list[bytes]:
    """Return the lines of the header."""
    start = message.tell()
    words = relay_token(config, recipients, _signed_fields(message), message)
    message.seek(start)
    return [f"{TOKEN_HEADER}: {token.name}\n".encode(), *(b" %b\n" % word for word in words)]


def tokens_of(config: Config) -> Path:
    return ledger_of(config) / "claims"


@contextmanager
def issued_token(config: Config, recipients: Sequence[str], message: BinaryIO) -> Iterator[Path]:
    """Give the token's file, whose name goes in the header."""
    start = message.tell()
    signatures = {_hash(_value(field)) for name, field in _fields(message) if name == _SIGNATURE.lower()}
    message.seek(start)
    make_folder(tokens_of(config))
    path = tokens_of(config) / secrets.token_hex(16)
    write_file(
        path, msgspec.json.encode(_Token(time.time() + _TOKEN_SECONDS, _hashed(recipients), signatures))
    )
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def _hash(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:32]


def _hashed(addresses: Iterable[str]) -> set[str]:
    return {_hash(address.lower().encode(errors="surrogateescape")) for address in addresses}


def _fields(message: BinaryIO) -> Iterator[tuple[str, bytes]]:
    """Yield each header, byte for byte, with its name in lower case, and stop after the empty line."""
    name, lines = "", list[bytes]()
    for line in message:
        if not line.startswith((b" ", b"\t")):
            yield name, b"".join(lines)
            name, lines = line.partition(b":")[0].strip().lower().decode(errors="replace"), []
        lines.append(line)
        if line in (b"\r\n", b"\n"):
            break
    yield name, b"".join(lines)


def _value(field: bytes) -> bytes:
    """Return the value without white space, since an MTA may fold it anew."""
    return b"".join(field.partition(b":")[2].split())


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
    """The MTA's own Received line is hidden from milters. Ours names no recipient, who may be a Bcc."""
    client = f"{_host(record.client_name, 'unknown')} [{_client_address(record) or 'unknown'}]"
    return (
        f"from {_host(record.helo, 'unknown')} ({client})\n"
        f"by {_host(socket.gethostname(), 'localhost')} (spamd-milter) "
        f"id {_host(record.queue_id, record.id)};\n{formatdate(record.time, localtime=True)}"
    )


def _session(
    config: Config, sender: str, recipients: Sequence[str], message: BinaryIO, origin: Record | None
) -> tuple[Handover, list[str]]:
    """Also return those who were refused, while we posed as the client, before the MTA saw the message."""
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
                    reply = _content(smtp, chain(_token_header(config, token, taken, message), message))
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
