"""What the daemon's processes have to tell: lines for the log, and events for housekeeping.

Events are lines in a pipe that the supervisor owns, so they outlive a crash at either end. Writing
never waits: with housekeeping away for long, figures are lost and mail is not.
"""

import fcntl
import os
import sys
import termios
from binascii import a2b_base64, b2a_base64
from contextlib import suppress

import msgspec

from spamd.errors import SpamdError
from spamd.logins.watch import Counted
from spamd.metrics.decision_log import LoggedDecision
from spamd.sender.findings import Health
from spamd.text import printable

FAULT_CAUSES = (
    *("no_model", "model_damaged", "scorer_crashed", "scorer_timeout", "scorer_error", "spool", "internal"),
    *("scorer_died", "scorer_hung", "front_died", "front_hung", "keeper_died", "keeper_hung"),
    *("database", "quarantine", "config", "upkeep", "submit", "metrics", "events_dropped"),
    *("header_flood", "client_lost", "split", "sender_checks", "directory", "logins", "spamc"),
)
_PIPE_BYTES = 1 << 20
_LONGEST_LINE = 2000


class Addressed(msgspec.Struct, tag=True, array_like=True):
    """The recipients are sent ahead of the message, so that the MTA's tables can be asked in time."""

    recipients: list[str]


class Filtered(msgspec.Struct, tag=True, array_like=True):
    logged: LoggedDecision
    seconds: float


class DnsHealth(msgspec.Struct, tag=True, array_like=True):
    health: Health


class Outgoing(msgspec.Struct, tag=True, array_like=True):
    keys: list[int]
    login: str = ""
    counted: Counted | None = None
    is_refused: bool = False


class Released(msgspec.Struct, tag=True, array_like=True):
    pass


class Fault(msgspec.Struct, tag=True, array_like=True):
    cause: str


Event = Addressed | Filtered | DnsHealth | Outgoing | Released | Fault
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Event).decode


def _line(event: Event) -> bytes:
    """Encode an event. JSON lacks infinity, which is the threshold of a profile that never tags."""
    return b2a_base64(_pack(event))


def _bytes_in(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def log(line: str) -> None:
    # One write keeps the processes' lines apart; a full disk under the log must not stop mail.
    with suppress(OSError):
        os.write(2, printable(line, _LONGEST_LINE).encode() + b"\n")


def describe(error: BaseException) -> str:
    """Return an error's text for the log. That of a bug also names its type and place."""
    if isinstance(error, SpamdError | OSError):
        return str(error)
    place, frame = "", error.__traceback__
    while frame:
        place, frame = f" at {frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}", frame.tb_next
    return f"{type(error).__name__}{place}: {printable(str(error))}"


class Events:
    def __init__(self) -> None:
        self.readable, self._writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with suppress(OSError):
            fcntl.fcntl(self._writable, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._dropping = False
        self._unfinished = b""

    def send(self, event: Event) -> None:
        line = _line(event)
        if self._dropping:
            line = b"\n" + _line(Fault("events_dropped")) + line
        try:
            dropping = os.write(self._writable, line) < len(line)
        except BlockingIOError:
            dropping = True
        if dropping and not self._dropping:
            log("fault=events_dropped housekeeping is behind: metrics and the decision log miss some mail")
        self._dropping = dropping

    def fault(self, cause: str, explanation: str) -> None:
        log(f"fault={cause} {explanation}")
        self.send(Fault(cause))

    def receive(self) -> list[Event]:
        """Return the waiting events. A line that a full pipe or a crash cut short is skipped."""
        with suppress(BlockingIOError):
            self._unfinished += os.read(self.readable, _bytes_in(self.readable))
        *lines, self._unfinished = self._unfinished.split(b"\n")
        events = []
        for line in lines:
            try:
                events.append(_unpack(a2b_base64(line)))
            except (msgspec.DecodeError, ValueError):
                continue
        return events
