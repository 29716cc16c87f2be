"""Where servers listen: HOST:PORT, and the milter's socket as Postfix or Sendmail would write it."""

import os
import re
import socket
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

_LONGEST_PATH = 106
_UNIX = re.compile(r"(?:unix:|local:|(?=/))(?P<path>.+)", re.IGNORECASE)
_PORT_FIRST = re.compile(r"inet(?P<six>6?):(?P<port>\d+)(?:@(?P<host>[^\s@/]+))?", re.IGNORECASE)
_HOST_FIRST = re.compile(r"inet(?P<six>6?):(?P<host>[^\s@/]+):(?P<port>\d+)", re.IGNORECASE)


class SocketAddress(NamedTuple):
    family: socket.AddressFamily
    path: str = ""
    host: str = ""
    port: int = 0

    @property
    def address(self) -> str | tuple[str, int]:
        return self.path or (self.host, self.port)

    @property
    def for_postfix(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"unix:{self.path}" if self.path else f"inet:{host}:{self.port}"

    @property
    def for_sendmail(self) -> str:
        kind = "inet6" if self.family == socket.AF_INET6 else "inet"
        return f"unix:{self.path}" if self.path else f"{kind}:{self.port}@{self.host}"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_socket(text: str) -> SocketAddress:
    """A port with no host is on loopback: the protocol has no authentication."""
    text = text.strip()
    if unix := _UNIX.fullmatch(text):
        if len(os.fsencode(unix["path"])) > _LONGEST_PATH:
            raise ValueError(f"socket: a socket's path can have {_LONGEST_PATH} bytes at most")
        return SocketAddress(socket.AF_UNIX, path=unix["path"])
    inet = _PORT_FIRST.fullmatch(text) or _HOST_FIRST.fullmatch(text)
    if not inet or not 0 < int(inet["port"]) < 65536:
        raise ValueError(f"socket: {text!r} is not unix:PATH, inet:PORT@HOST or inet:HOST:PORT")
    host = (inet["host"] or ("::1" if inet["six"] else "127.0.0.1")).strip("[]")
    family = socket.AF_INET6 if inet["six"] or ":" in host else socket.AF_INET
    return SocketAddress(family, host=host, port=int(inet["port"]))


def parse_listen(text: str) -> SocketAddress:
    """Return the address that `unix:PATH` or `HOST:PORT` names."""
    if _UNIX.fullmatch(text := text.strip()):
        return parse_socket(text)
    host, port = host_and_port(text, "listen")
    return parse_socket(f"inet:{port}@{host}")


def host_and_port(endpoint: str, key: str = "address") -> tuple[str, int]:
    host, _, port = endpoint.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536) or "/" in host:
        raise ValueError(f"{key}: {endpoint!r} is not HOST:PORT, such as 127.0.0.1:9797 or [::1]:9797")
    return host.strip("[]"), int(port)


def networks_from(key: str, texts: Iterable[str]) -> list[IPv4Network | IPv6Network]:
    try:
        # Postfix's mynetworks puts IPv6 addresses in brackets.
        return [ip_network(re.sub(r"[][\s]", "", text), strict=False) for text in texts]
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
