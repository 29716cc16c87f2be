"""What the MTA has told us about a connection and the message under way on it, and whose mail that is."""

import io
import math
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple
from urllib.parse import unquote

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.mail.headers import Headers, read_headers
from spamd.mail.window import as_raw
from spamd.quarantine.tokens import TOKEN_HEADER
from spamd.recipients.routes import may_be_smart_host
from spamd.sender.checker import Check
from spamd.sender.hops import LOOPBACK, is_outside, is_within
from spamd.sender.results import is_forged

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

SMALL_BYTES = 256 * 1024
VERDICT_PREFIX = "X-Spam-"
OWN_PREFIX = "X-Spamd-Milter-"
_RECIPIENTS_LOGGED = 5
_RESULTS = "authentication-results"
_TOKEN = TOKEN_HEADER.lower()
_OURS = {
    *(f"{VERDICT_PREFIX}{name}".lower() for name in ("Flag", "Status", "Level")),
    *(f"{OWN_PREFIX}{name}".lower() for name in ("Flag", "Status", "Level", "Action", "Tag")),
}
_WATCHED = {*_OURS, _RESULTS, _TOKEN, "subject"}
# Transports and mailers that end in a mailbox. An unknown one counts as outside, which leaves mail alone.
# Postfix routes its `virtual_alias_domains` to `error`, and tells us only of recipients that it accepts.
_LOCAL_MAILER = re.compile("local|virtual|lmtp|dovecot|cyrus|maildrop|procmail|^error$")
# A quoted string, an address literal, a comment, a run of ordinary characters, or any other character.
_ADDRESS_WORDS = re.compile(
    r""""(?:\\.|[^"\\])*"|\[[^]]*]|\((?:\\.|[^)\\])*\)|(?:\\.|[^\s"(:;<>[\\])+|.""", re.ASCII | re.DOTALL
)


@dataclass(slots=True)
class Peer:
    client: str = ""
    is_postfix: bool = False
    # The name that the MTA found for the client.
    name: str = ""
    # A client that gives none, or one that pymilter cannot decode, is no better than one with a bad name.
    helo: str = "unknown"
    # Whether the MTA leaves the space after a header's colon in its value, and expects the same of us.
    keeps_space: bool = False
    removes_recipients: bool = False
    server_name: str = ""
    server_address: str = ""


class Recipient(NamedTuple):
    address: str
    mailer: str
    next_hop: str = ""

    @property
    def text(self) -> str:
        return encodable(self.address)

    @property
    def has_mailbox_here(self) -> bool:
        return _LOCAL_MAILER.search(self.mailer) is not None


class Spool:
    """One message, whole: in memory while it is small, then in a private file that has no name."""

    __slots__ = ("_failure", "_folder", "file", "size", "unwritten")

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._failure: OSError | MemoryError | None = None
        self.unwritten = bytearray()
        self.file: BinaryIO | None = None
        self.size = 0

    def write(self, piece: bytes) -> None:
        """Append a piece. The MTA expects no reply yet, so a failure is raised only by `finish`."""
        try:
            self.unwritten += piece
            if len(self.unwritten) > SMALL_BYTES:
                self._flush()
        except (OSError, MemoryError) as error:
            self._fail(error)

    def finish(self) -> None:
        """Raise unless the whole message is in `file`, or in `unwritten` where there is no file."""
        try:
            if self.file:
                self._flush()
        except (OSError, MemoryError) as error:
            self._fail(error)
        self._check_whole()
        if not self.file:
            self.size = len(self.unwritten)

    def reader(self) -> BinaryIO:
        """Return a file with an offset of its own, since a late scorer may still be reading."""
        self._check_whole()
        return io.BufferedReader(_OwnOffset(self.file.fileno())) if self.file else io.BytesIO(self.unwritten)

    def close(self) -> None:
        self.unwritten.clear()
        if self.file:
            self.file.close()

    def _fail(self, error: OSError | MemoryError) -> None:
        self.close()
        self._failure = error.with_traceback(None)

    def _check_whole(self) -> None:
        if self._failure:
            raise OSError(f"cannot spool a message in {self._folder}: {self._failure!r}")

    def _flush(self) -> None:
        while self.unwritten and not self._failure:
            if not self.file:
                self.file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            written = self.file.write(self.unwritten)
            del self.unwritten[:written]
            self.size += written
        self.unwritten.clear()


class _OwnOffset(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, os.fstat(self._descriptor).st_size)[whence]
        return self._offset

    def readinto(self, buffer: "WriteableBuffer") -> int:
        count = os.preadv(self._descriptor, [buffer], self._offset)
        self._offset += count
        return count


class Transaction:
    def __init__(self, config: Config, peer: Peer, sender: str, login: str = "") -> None:
        self._config = config
        self.peer = peer
        self.sender = sender
        self.login = login
        # Sent by `doctor`, to see that mail is scored. It leaves no trace.
        self.is_probe = False
        self.tls = False
        self.check: Check | None = None
        self.recipients: list[Recipient] = []
        self.id = os.urandom(8).hex()
        self.queue_id = "NOQUEUE"
        self.data_begun = False
        self.ended = math.inf
        # The headers as they came, as far as they fit in memory.
        self.head = bytearray()
        self.header_count = 0
        # Incoming copies of our own headers: which of that name they are, from 1.
        self.forged: dict[str, list[int]] = {}
        self.has_token = False
        self.subject: bytes | None = None
        self.spool = Spool(config.state_dir)
        self._seen: dict[str, int] = {}
        self._line = b"%b:%b\r\n" if peer.keeps_space else b"%b: %b\r\n"

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(recipient.address for recipient in self.recipients)

    @property
    def texts(self) -> tuple[str, ...]:
        """Return the recipients' addresses as valid Unicode, which another process can be sent."""
        return tuple(recipient.text for recipient in self.recipients)

    @property
    def parties(self) -> str:
        """Return the client, the sender and the recipients, as the log shows them."""
        named = ",".join(f"<{recipient.address}>" for recipient in self.recipients[:_RECIPIENTS_LOGGED])
        if (more := len(self.recipients) - _RECIPIENTS_LOGGED) > 0:
            named += f",+{more}"
        return f"client={self.peer.client or 'unknown'} from=<{self.sender}> to={named}"

    @property
    def whole_head(self) -> bytes | None:
        return bytes(self.head) if len(self.head) < SMALL_BYTES else None

    def add_header(self, name: str, value: bytes) -> None:
        self.header_count += 1
        if b"\n" in value:
            value = value.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        line = self._line % (name.encode(), value)
        if len(self.head) < SMALL_BYTES:
            self.head += line
        # Forged ones are left out of the spool too, or a release would deliver them.
        if (lowered := name.lower()) not in _WATCHED or self._admit(lowered, value):
            self.spool.write(line)

    def _admit(self, name: str, value: bytes) -> bool:
        index = self._seen[name] = self._seen.get(name, 0) + 1
        if name == "subject":
            if index == 1:
                self.subject = value
        elif name == _TOKEN:
            self.has_token = True
        elif self.poses_as_ours(name, value):
            self.forged.setdefault(name, []).append(index)
            return False
        return True

    def poses_as_ours(self, name: str, value: bytes) -> bool:
        """Tell whether an incoming header, named in lower case, is one that only we may write."""
        # With our checks off we write no results, and those under this host's name are another milter's.
        if name == _RESULTS and self._config.dns.checks:
            return is_forged(value.decode(errors="replace"), self.peer.server_name, self._config)
        return name in _OURS

    def headers(self) -> Headers:
        """Return the parsed headers. The spool must be finished."""
        return read_headers(as_raw(self.spool.reader()))[0]


class Trust:
    """Tells which mail passes untouched: an authenticated user's, and our machines' on its way out."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._networks = (*LOOPBACK, *config.milter.networks())
        self._domains = {domain.strip().lstrip("*@").lower() for domain in config.milter.local_domains}

    def is_outgoing(self, mail: Transaction) -> bool:
        """Tell whether the message leaves the site.

        One outside recipient is enough, since all get the same headers and none of ours may leave.
        """
        return bool(mail.login) or (
            is_within(mail.peer.client, self._networks)
            and not all(self.is_local(to, mail) for to in mail.recipients)
        )

    def is_local(self, recipient: Recipient, mail: Transaction) -> bool:
        domain = recipient.address.rpartition("@")[2].lower()
        return (
            recipient.has_mailbox_here
            # Postfix's `relay` serves a gateway's own domains; Sendmail's is the smart host.
            or (recipient.mailer == "relay" and mail.peer.is_postfix)
            or domain in self._domains
            # A stranger's mail that has a route of its own goes to an inner host, or else to the smart host.
            or (
                recipient.next_hop.rstrip(".") not in ("", domain)
                and self._is_a_stranger(mail)
                and not may_be_smart_host(self._config, recipient.next_hop)
            )
        )

    def _is_a_stranger(self, mail: Transaction) -> bool:
        client = mail.peer.client
        return is_outside(client) and not (mail.login or is_within(client, self._networks))


def address_in(argument: bytes) -> str:
    """Return the address of a MAIL or RCPT command, with bytes that are not UTF-8 kept as surrogates.

    MTAs also take a source route, a display name, a group or comments here. They remove a recipient only by
    the bare address.
    """
    text, address = argument.decode(errors="surrogateescape").strip(), ""
    for word in _ADDRESS_WORDS.findall(text):
        if word in ("<", ":"):
            address = ""
        elif word in (">", ";"):
            break
        elif not word.startswith("("):
            address += word
    return address.strip() or text.removeprefix("<").removesuffix(">").strip()


def login_in(macro: str, peer: Peer) -> str:
    """Return the login that `{auth_authen}` names. Sendmail writes it as xtext, with `+2B` for a plus."""
    if not peer.is_postfix:
        macro = unquote(re.sub(r"\+(?=[0-9A-F]{2})", "%", macro.replace("%", "%25")))
    return macro and (plain_address(macro) or macro)


def encodable(address: str) -> str:
    return address if address.isascii() else address.encode(errors="replace").decode()
