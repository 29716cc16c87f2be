"""A network of our own, in which every address is this machine's and from which no packet can leave."""

import ctypes
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from harness.processes import LOOPBACK, output_of

_CLONE_NEWNET = 0x40000000
_OURS = "/proc/thread-self/ns/net"
_USUAL = os.open(_OURS, os.O_RDONLY)
_libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def private_network() -> Iterator[None]:
    """For this thread, and the sockets, threads and processes that it makes meanwhile. It needs root."""
    with open(_OURS, "rb") as before:
        _check(_libc.unshare(_CLONE_NEWNET))
        try:
            output_of(["ip", "-batch", "-"], input="link set lo up\nroute add local 0.0.0.0/0 dev lo\n")
            yield
        finally:
            _check(_libc.setns(before.fileno(), _CLONE_NEWNET))


@contextmanager
def usual_network() -> Iterator[None]:
    """The machine's own again, so that a server's package can be fetched wherever it is first needed."""
    with open(_OURS, "rb") as before, ExitStack() as back:
        if not os.path.sameopenfile(before.fileno(), _USUAL):
            _check(_libc.setns(_USUAL, _CLONE_NEWNET))
            back.callback(lambda: _check(_libc.setns(before.fileno(), _CLONE_NEWNET)))
        yield


def is_private() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def connection_from(client: str) -> tuple[socket.socket, socket.socket]:
    """The client's end and the server's of a TCP connection that comes from this IPv4 address."""
    with private_network(), socket.create_server((LOOPBACK, 0)) as listener:
        ours = socket.create_connection(listener.getsockname(), source_address=(client, 0))
        return ours, listener.accept()[0]


def _check(status: int) -> None:
    if status:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot change the network namespace: {os.strerror(number)}")
