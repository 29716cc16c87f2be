"""What the MTA has told us about one connection, and about the message that is under way on it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from spamd.mail.headers import Headers, read_headers
from spamd.mail.window import as_raw
from spamd.milter.spool import Spool

VERDICT_PREFIX = "X-Spam-"
OWN_PREFIX = "X-Spamd-Milter-"
_WATCHED = {
    *(f"{VERDICT_PREFIX}{name}".lower() for name in ("Flag", "Status", "Level")),
    *(f"{OWN_PREFIX}{name}".lower() for name in ("Flag", "Status", "Level", "Action")),
    "subject",
}


@dataclass(slots=True)
class Peer:
    client: str = ""
    is_postfix: bool = False
    # Whether the MTA leaves the space after a header's colon in its value, and expects the same of us.
    keeps_space: bool = False


class Recipient(NamedTuple):
    address: str
    mailer: str


class Transaction:
    def __init__(self, peer: Peer, sender: str, authenticated: bool, spool_folder: Path) -> None:
        self.peer = peer
        self.sender = sender
        self.authenticated = authenticated
        self.recipients: list[Recipient] = []
        self.queue_id = "NOQUEUE"
        self.data_begun = False
        self.ended = math.inf
        self.header_count = 0
        self.forged: dict[str, int] = {}
        self.subject: bytes | None = None
        self.spool = Spool(spool_folder)
        self._line = b"%b:%b\r\n" if peer.keeps_space else b"%b: %b\r\n"

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(recipient.address for recipient in self.recipients)

    def add_header(self, name: str, value: bytes) -> None:
        self.header_count += 1
        if (lowered := name.lower()) in _WATCHED:
            if lowered != "subject":
                # Left out of the spool too, or a release would deliver it.
                self.forged[lowered] = self.forged.get(lowered, 0) + 1
                return
            if self.subject is None:
                self.subject = value
        if b"\n" in value:
            value = value.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        self.spool.write(self._line % (name.encode(), value))

    def headers(self) -> Headers:
        """Once the spool is finished."""
        return read_headers(as_raw(self.spool.reader()))[0]


def address_in(argument: bytes) -> str:
    """The address of a MAIL or RCPT command, with bytes that are not UTF-8 kept as surrogates."""
    return argument.strip().removeprefix(b"<").removesuffix(b">").decode(errors="surrogateescape")
