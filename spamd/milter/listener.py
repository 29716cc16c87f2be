"""The socket that the MTA connects to.

The supervisor has libmilter open it and each milter process inherits it, so connections wait while one
is replaced.
"""

import errno
import grp
import os
import socket
from contextlib import suppress
from pathlib import Path

import milter

from spamd.config.daemon import MilterSection
from spamd.config.sockets import SocketAddress, parse_socket
from spamd.errors import ConfigError, UnavailableError
from spamd.mta.handshake import greet
from spamd.safeio import make_folder

BACKLOG = 1024


class Listener:
    def __init__(self, settings: MilterSection) -> None:
        """Raise an error that names the cause if the address cannot be bound."""
        self._settings = settings
        self._where = parse_socket(settings.socket)
        self._descriptor = -1
        # libmilter would only say that it failed. The trial must not listen, or it would look ready.
        with bound_socket(self._where, settings.socket) as trial:
            if self._where.path:
                os.unlink(self._where.path)
            else:
                self._where = self._where._replace(host=trial.getsockname()[0])

    def open(self) -> None:
        """Start to listen. The callbacks must be registered first."""
        milter.setconn(_for_libmilter(self._where))
        milter.setbacklog(BACKLOG)
        # libmilter keeps its descriptor to itself, but POSIX gives it the lowest free one.
        with socket.socket(socket.AF_UNIX) as placeholder:
            self._descriptor = placeholder.fileno()
        umask = os.umask(0o111 if self._settings.socket_access == "everyone" else 0o117)
        try:
            milter.opensocket(False)
        except milter.error:
            raise UnavailableError(f"cannot listen on {self._settings.socket}") from None
        finally:
            os.umask(umask)
        if self._where.path:
            _give_to_group(self._where.path, self._settings.socket_group)
        else:
            with self._duplicate() as listening:
                listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def answers(self, timeout: float) -> bool:
        """Tell whether a new connection gets through libmilter to our callbacks and back."""
        with suppress(OSError):
            return greet(self._where, timeout)
        return False

    def close(self) -> None:
        """Refuse new connections, in every process, and leave the open ones alone."""
        with self._duplicate() as listening:
            # libmilter's own stop drops mail in flight. Instead it is left to watch a pipe that stays empty.
            os.dup2(os.pipe()[0], self._descriptor)
            with suppress(OSError):
                listening.shutdown(socket.SHUT_RDWR)

    def remove(self) -> None:
        if self._where.path:
            with suppress(OSError):
                _remove_if_stale(Path(self._where.path))

    def _duplicate(self) -> socket.socket:
        return socket.fromfd(self._descriptor, self._where.family, socket.SOCK_STREAM)


def bound_socket(where: SocketAddress, name: str) -> socket.socket:
    """Return a socket that has this address, and does not listen yet. An error names the cause."""
    bound = socket.socket(where.family)
    try:
        if where.path:
            make_folder(Path(where.path).parent, 0o755)
            _remove_if_stale(Path(where.path))
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        bound.bind(where.address)
    except OSError as error:
        bound.close()
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UnavailableError(f"cannot listen on {name}: {cause}") from None
    return bound


def _for_libmilter(where: SocketAddress) -> str:
    return (where if where.path else where._replace(host=f"[{where.host}]")).for_sendmail


def _remove_if_stale(path: Path) -> None:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                path.unlink()


def _give_to_group(path: str, group: str | None) -> None:
    if group is None:
        # No MTA connects as root's group, so a daemon tried out as root would be out of reach.
        if os.stat(path).st_gid == 0:
            with suppress(KeyError, PermissionError):
                os.chown(path, -1, grp.getgrnam("postfix").gr_gid)
        return
    try:
        os.chown(path, -1, grp.getgrnam(group).gr_gid)
    except KeyError:
        raise ConfigError(f"milter.socket_group: this machine has no group named {group!r}") from None
    except PermissionError:
        raise ConfigError(f"milter.socket_group: the daemon's user is not in the group {group!r}") from None
