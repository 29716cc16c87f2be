"""The sd_notify protocol: one datagram for each change of state."""

import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            abstract = "\0" + address[1:]
            channel.sendto(state.encode(), socket.MSG_DONTWAIT, abstract if address[0] == "@" else address)
