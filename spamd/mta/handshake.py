"""The MTA's side of the daemon's protocols, to see that it really answers, and really scores."""

import io
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spamd.config.sockets import SocketAddress

_OFFER = struct.pack("!III", 6, 0x1FF, 0x1FFFFF)
# Each command with the flags by which a milter declines it, and declines to answer it.
_PROBE = (
    (b"C", b"doctor.invalid\x004\x9c\x40192.0.2.1\0", 0x1, 0x1000),
    (b"H", b"doctor.invalid\0", 0x2, 0x2000),
    (b"D", b"M{spamd_probe}\x001\0", 0, 0),
    (b"M", b"<doctor@doctor.invalid>\0", 0x4, 0x4000),
    (b"R", b"<postmaster>\0", 0x8, 0x8000),
    (b"T", b"", 0x200, 0x10000),
    (b"L", b"Subject\0 A check\0", 0x20, 0x80),
    (b"N", b"", 0x40, 0x40000),
    (b"B", b"Does this get a score?\r\n", 0x10, 0x80000),
    (b"E", b"", 0, 0),
)
_CONTINUE, _FINAL_REPLIES = b"c", b"acdrtys"
_NEW_HEADER = {b"h": 0, b"i": 4}  # Added or inserted, and where its name begins.
_CONNECT_SECONDS = 2
_LONGEST_PACKET = 1 << 16


def is_listening(where: SocketAddress) -> bool:
    """Tell whether a connection is accepted, as it is even by a daemon that hangs."""
    with suppress(OSError), _connection(where, _CONNECT_SECONDS):
        return True
    return False


def greet(where: SocketAddress, timeout: float) -> bool:
    """Tell whether a milter answers. Raise OSError if there is no connection, or no reply in time."""
    with _connection(where, timeout) as stream:
        stream.write(_packet(b"O", _OFFER) + _packet(b"Q", b""))
        stream.flush()
        return stream.read(5)[4:] == b"O"


def ping(where: SocketAddress, timeout: float) -> None:
    """Raise OSError unless the socket answers as SpamAssassin's would."""
    with _connection(where, timeout) as stream:
        stream.write(b"PING SPAMC/1.5\r\n\r\n")
        stream.flush()
        if b"PONG" not in (reply := stream.readline(200)):
            raise ConnectionError(f"its reply is {reply.decode(errors='replace').strip()!r}")


def probe(where: SocketAddress, timeout: float) -> str | None:
    """Return the status header that the daemon gives a small message. A macro tells it to record nothing."""
    status = None
    with _connection(where, timeout) as stream:
        _send(stream, b"O", _OFFER)
        flags = int.from_bytes(_receive(stream)[1][8:12])
        for command, data, unwanted, unanswered in _PROBE:
            if flags & unwanted:
                continue
            _send(stream, command, data)
            if flags & unanswered or command == b"D":
                continue
            while (reply := _receive(stream))[0] not in _FINAL_REPLIES:
                if reply[0] in _NEW_HEADER:
                    name, _, value = reply[1][_NEW_HEADER[reply[0]] :].partition(b"\0")
                    if name in (b"X-Spam-Status", b"X-Spamd-Milter-Status"):
                        status = " ".join(value.rstrip(b"\0").decode(errors="replace").split())
            if reply[0] != _CONTINUE:
                break
        _send(stream, b"Q", b"")
    return status


@contextmanager
def _connection(where: SocketAddress, timeout: float) -> Iterator[io.BufferedRWPair]:
    with socket.socket(where.family) as connection:
        connection.settimeout(timeout)
        connection.connect(where.address)
        with connection.makefile("rwb") as stream:
            yield stream


def _packet(command: bytes, data: bytes) -> bytes:
    return struct.pack("!I", len(data) + 1) + command + data


def _send(stream: io.BufferedRWPair, command: bytes, data: bytes) -> None:
    stream.write(_packet(command, data))
    stream.flush()


def _receive(stream: io.BufferedRWPair) -> tuple[bytes, bytes]:
    packet = stream.read(min(int.from_bytes(stream.read(4)), _LONGEST_PACKET))
    if not packet:
        raise ConnectionResetError("it closed the connection")
    return packet[:1], packet[1:]
