"""The opening exchange of the milter protocol, to see that a daemon really answers."""

import socket
import struct

from spamd.config.sockets import MilterSocket

_GREETING = struct.pack("!IcIII", 13, b"O", 6, 0x1FF, 0x1FFFFF)
_FAREWELL = struct.pack("!Ic", 1, b"Q")


def greet(where: MilterSocket, timeout: float) -> bool:
    """Whether the reply is a milter's. OSError if there is no connection or no reply in time."""
    with socket.socket(where.family) as probe:
        probe.settimeout(timeout)
        probe.connect(where.address)
        probe.sendall(_GREETING + _FAREWELL)
        with probe.makefile("rb") as replies:
            return replies.read(5)[4:] == b"O"
