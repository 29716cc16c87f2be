"""The reinjection token, by which our milter knows the mail that we hand to the MTA ourselves.

It is a header that names a private file, which exists during the hand-over alone and is good once.

On a site of several hosts the header also has an expiry time and a MAC for each recipient, which the hosts
that the mail is relayed to can check. The MAC covers the body and the headers that bear on it. So a token
that gets out, as in a bounce, is good for nothing but the same message to the same people.
"""

import hashlib
import hmac
import re
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import msgspec

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.quarantine.layout import ledger_of
from spamd.safeio import make_folder, write_file
from spamd.store.site import site_secret

TOKEN_HEADER = "X-Quarantine-Claim"
_SIGNATURE = "DKIM-Signature"
_TOKEN_SECONDS = 600
# An MTA's queue keeps mail for this long by default.
_RELAY_SECONDS = 5 * DAY
_BLOCK_BYTES = 1 << 16
_MAC_DIGITS = 24
# What says who wrote a message, how its body is shown, and what we made of it.
_SIGNED_FOR_RELAY = re.compile(
    r"from|sender|reply-to|subject|content-(type|transfer-encoding)|x-spam-(flag|status|level)"
)


class _Token(msgspec.Struct):
    expires: float
    recipients: set[str]  # Hashes, as are the signatures that the message came with.
    signatures: set[str]


def redeem_token(
    config: Config, recipients: Sequence[str], message: BinaryIO, head: bytes | None = None
) -> list[tuple[str, int]]:
    """Return the headers to delete, by name and number, if the site is sending this mail; else nothing.

    A token from another host needs `head`: the headers as they came, with our verdict among them.
    """
    try:
        message.seek(0)
        wanted = (TOKEN_HEADER.lower(), _SIGNATURE.lower())
        fields = [each for each in header_fields(message) if each[0] in wanted]
        header = next((field for name, field in fields if name == TOKEN_HEADER.lower()), b"")
        file_name, *words = header.partition(b":")[2].split() or [b""]
        token = _take_token(config, file_name, recipients)
        if not (
            token
            or (
                head
                and _is_valid_for_relay(config, words, recipients, _signed_fields(BytesIO(head)), message)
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
        for name, field in header_fields(message)
        if _SIGNED_FOR_RELAY.fullmatch(name)
    ]


def token_header(config: Config, token: Path, recipients: Sequence[str], message: BinaryIO) -> list[bytes]:
    """Return the lines of the header."""
    start = message.tell()
    words = _relay_words(config, recipients, _signed_fields(message), message)
    message.seek(start)
    return [f"{TOKEN_HEADER}: {token.name}\n".encode(), *(b" %b\n" % word for word in words)]


def tokens_of(config: Config) -> Path:
    return ledger_of(config) / "claims"


@contextmanager
def issued_token(config: Config, recipients: Sequence[str], message: BinaryIO) -> Iterator[Path]:
    """Make a token for the length of a hand-over, and yield its file, whose name goes in the header."""
    start = message.tell()
    signatures = {
        _hash(_value(field)) for name, field in header_fields(message) if name == _SIGNATURE.lower()
    }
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


def header_fields(message: BinaryIO) -> Iterator[tuple[str, bytes]]:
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


def _relay_words(
    config: Config, recipients: Sequence[str], fields: Iterable[bytes], body: BinaryIO
) -> list[bytes]:
    """Return the token's words, or none on a site of one host."""
    expires = b"%d" % (time.time() + _RELAY_SECONDS)
    macs = _macs(config, expires, recipients, fields, body)
    return [expires, *macs] if macs else []


def _is_valid_for_relay(
    config: Config,
    words: Sequence[bytes],
    recipients: Sequence[str],
    fields: Iterable[bytes],
    body: BinaryIO,
) -> bool:
    if not (words and words[0].isdigit() and len(words[0]) < 20 and int(words[0]) > time.time()):
        return False
    macs = _macs(config, words[0], recipients, fields, body)
    return bool(macs) and set(macs) <= set(words[1:])


def _macs(
    config: Config, expires: bytes, recipients: Sequence[str], fields: Iterable[bytes], body: BinaryIO
) -> list[bytes]:
    if not (secret := site_secret(config)):
        return []
    # Without white space, as the fields come, since an MTA folds long lines.
    text = hashlib.sha256(b" ".join([expires, *fields, b"\n"]))
    while block := body.read(_BLOCK_BYTES):
        text.update(block.translate(None, b" \t\r\n"))
    return [
        hmac.digest(secret, text.digest() + address.lower().encode(errors="surrogateescape"), "sha256")
        .hex()[:_MAC_DIGITS]
        .encode()
        for address in recipients
    ]
