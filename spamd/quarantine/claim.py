"""Lets our own mail through once where it is sent to a listener that runs this filter.

While we send, a private file holds a digest of the body and the recipients; the daemon deletes it when that
very mail arrives from loopback. The message carries no marker, so a sender has nothing to forge or replay.
"""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile
from typing import BinaryIO

import msgspec

from spamd.config import Config
from spamd.quarantine.layout import ledger_of
from spamd.quarantine.record import address_key
from spamd.safeio import write_file

_VALID_SECONDS = 600


class _Claim(msgspec.Struct):
    expires: float
    recipients: set[bytes]
    body: bytes


def _body_digest(message: BinaryIO) -> bytes:
    """From the present position. An MTA may complete the headers and mend line ends, so neither counts."""
    digest = hashlib.sha256()
    for line in dropwhile(lambda line: line.strip(b"\r\n"), message):
        digest.update(line.translate(None, b" \r\n"))
    return digest.digest()


@contextmanager
def claimed(config: Config, recipients: Sequence[str], message: BinaryIO) -> Iterator[None]:
    """The caller holds the ledger's lock, so there is one claim at most."""
    start = message.tell()
    claim = _Claim(time.time() + _VALID_SECONDS, set(map(address_key, recipients)), _body_digest(message))
    message.seek(start)
    path = ledger_of(config) / "claim"
    write_file(path, msgspec.json.encode(claim))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def redeem_claim(config: Config, recipients: Sequence[str], message: BinaryIO) -> bool:
    path = ledger_of(config) / "claim"
    try:
        claim = msgspec.json.decode(path.read_bytes(), type=_Claim)
        message.seek(0)
        if (
            time.time() > claim.expires
            or not set(map(address_key, recipients)) <= claim.recipients
            or _body_digest(message) != claim.body
        ):
            return False
        path.unlink()
    except (OSError, msgspec.DecodeError):
        return False
    return True
