"""The socket for Exim and `spamc`.

The supervisor opens it and each milter process inherits it, so connections wait while one is replaced. Each
client has a thread. One that takes too long is cut off, and so is the oldest when there are too many.
"""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from spamd.config.daemon import SpamcSection
from spamd.milter.events import Events, describe
from spamd.milter.listener import BACKLOG, bound_socket
from spamd.milter.spamc.protocol import failure
from spamd.sender.hops import LOOPBACK, is_within

MOST_CLIENTS = 256
# For the whole conversation. Exim gives up after the same time.
CLIENT_SECONDS = 120
_LOOK_SECONDS = 1


class SpamcListener:
    """Without `spamc.listen`, each method does nothing."""

    def __init__(self, settings: SpamcSection, events: Events) -> None:
        """Raise an error that names the cause if the address cannot be bound."""
        self._events = events
        self._allowed = (*LOOPBACK, *settings.networks())
        where = settings.address()
        self._path = where.path if where else ""
        self._socket = bound_socket(where, settings.listen or "") if where else None
        # Each with its deadline, the oldest first.
        self._clients: dict[socket.socket, float] = {}
        self._lock = threading.Lock()

    def open(self) -> None:
        if self._path:
            # Any account may ask, as it may on a loopback port.
            os.chmod(self._path, 0o666)
        if self._socket:
            self._socket.settimeout(_LOOK_SECONDS)
            self._socket.listen(BACKLOG)

    def serve(self, converse: Callable[[socket.socket], None]) -> None:
        if self._socket:
            threading.Thread(target=self._accept, args=(self._socket, converse), daemon=True).start()

    def close(self) -> None:
        """Refuse new connections, in every process, and leave the open ones alone."""
        listening, self._socket = self._socket, None
        if listening:
            with suppress(OSError):
                listening.shutdown(socket.SHUT_RDWR)

    def remove(self) -> None:
        if self._path:
            with suppress(OSError):
                os.unlink(self._path)

    def _accept(self, listening: socket.socket, converse: Callable[[socket.socket], None]) -> None:
        while self._socket:
            try:
                self._admit(*listening.accept(), converse)
            except TimeoutError:
                pass
            except (OSError, RuntimeError) as error:
                if self._socket:
                    self._events.fault("spamc", f"cannot take a connection: {describe(error)}")
                    time.sleep(_LOOK_SECONDS)
            self._cut_off_slow_clients()

    def _admit(
        self, client: socket.socket, address: tuple[str, int], converse: Callable[[socket.socket], None]
    ) -> None:
        if self._path or is_within(address[0], self._allowed):
            threading.Thread(target=self._attend, args=(client, converse), daemon=True).start()
            return
        explanation = f"{address[0]} is not in spamc.clients"
        self._events.fault("spamc", explanation)
        with client, suppress(OSError):
            client.send(failure(os.EX_NOPERM, explanation), socket.MSG_DONTWAIT)

    def _attend(self, client: socket.socket, converse: Callable[[socket.socket], None]) -> None:
        with self._lock:
            self._clients[client] = time.monotonic() + CLIENT_SECONDS
        try:
            converse(client)
        finally:
            with self._lock, client:
                self._clients.pop(client, None)

    def _cut_off_slow_clients(self) -> None:
        with self._lock:
            while self._clients:
                oldest, deadline = next(iter(self._clients.items()))
                if len(self._clients) <= MOST_CLIENTS and time.monotonic() < deadline:
                    return
                del self._clients[oldest]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
