"""Tells which of Postfix's services show us which mail, and how their milter lists name our socket."""

import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from spamd.admin.machine import read_text
from spamd.admin.setup.release_listener import POSTFIX_OPTIONS
from spamd.config import Config
from spamd.config.sockets import SocketAddress, host_and_port, parse_socket
from spamd.errors import ConfigError
from spamd.mta.postconf import Parameter, Postconf, Service, list_entries

SOCKET_FOLDER = "spamd-milter"
# These are only looked up in tables. What a table says of them, it says of mail from anywhere.
OUTSIDE_CLIENTS = ("203.0.113.77", "2001:db8:ffff::77")
_SUBMISSION_PORTS = (465, 587)
_PROTOCOL = "6"


def socket_in_queue(conf: Postconf) -> Path:
    """Return a place for our socket that a chrooted smtpd sees too."""
    return conf.queue / SOCKET_FOLDER / "milter.sock"


def source_of(table: str) -> str:
    """Return the text of a table's source file, with continued lines joined."""
    source = Path(table.rpartition(":")[2])
    return re.sub(r"\n[ \t]+", " ", read_text(source)) if source.is_absolute() else ""


class OurMilter:
    """It reads and writes our entry in milter lists."""

    def __init__(self, conf: Postconf, config: Config) -> None:
        self._conf, self.socket = conf, parse_socket(config.milter.socket)

    def entry(self, service: Service) -> str:
        """Return the entry by which this service reaches us, and passes mail while we are down."""
        # Old DKIM guides lower the protocol for all milters.
        protocol = "" if self._conf.get("milter_protocol") == _PROTOCOL else f", protocol={_PROTOCOL}"
        return f"{{ {self._address(service)}, default_action=accept{protocol} }}"

    def is_in(self, entries: list[str]) -> bool:
        return any(map(self.is_named_by, entries))

    def works_in(self, entries: list[str], service: Service) -> bool:
        return any(self._is_reached_by(entry, service) and self.is_safe(entry) for entry in entries)

    def is_named_by(self, entry: str) -> bool:
        """Return whether an entry is meant for us, though it may not work."""
        theirs = _socket_of(entry)
        if theirs is None or not theirs.path:
            return theirs is not None and theirs.port == self.socket.port
        path = self._conf.queue / theirs.path
        return SOCKET_FOLDER in Path(theirs.path).parts or str(path) == self.socket.path

    def is_safe(self, entry: str) -> bool:
        """Return whether an entry has our protocol, and passes mail while its milter is down."""
        own = dict(re.findall(r"(\w+)\s*=\s*(\w+)", entry))
        wanted = {"default_action": "accept", "protocol": _PROTOCOL}
        return all((own.get(name) or self._conf.get(f"milter_{name}")) == wanted[name] for name in wanted)

    def others_in(self, parameter: Parameter) -> list[str]:
        """Return the other milters of a list as the admin wrote them, or expanded if a $name hides ours."""
        entries = list_entries(self._conf.get(*parameter))
        if not self.is_in(entries):
            entries = list_entries(self._conf.get(*parameter, expand=False))
        return [entry for entry in entries if not self.is_named_by(entry)]

    def _address(self, service: Service) -> str:
        path, queue = Path(self.socket.path), self._conf.queue
        if self.socket.path and path.is_relative_to(queue):
            return f"unix:{path.relative_to(queue)}"
        if self.socket.path and self._conf.is_chrooted(service):
            raise ConfigError(
                f"Postfix's smtpd is chrooted in {queue} and cannot see {path}: "
                f"set milter.socket to unix:{socket_in_queue(self._conf)} in spamd's config"
            )
        return self.socket.for_postfix

    def _is_reached_by(self, entry: str, service: Service) -> bool:
        theirs = _socket_of(entry)
        if theirs is None or not (self.socket.path and theirs.path):
            return theirs is not None and theirs.port == self.socket.port
        path = theirs.path.lstrip("/") if self._conf.is_chrooted(service) else theirs.path
        return os.path.realpath(self._conf.queue / path) == os.path.realpath(self.socket.path)


class Listeners:
    """It sorts the services of master.cf by the mail that they take."""

    def __init__(self, conf: Postconf, config: Config) -> None:
        self._conf, self._ours = conf, OurMilter(conf, config)
        self.services = conf.services()
        inet = [service for service in self.services if service.kind == "inet"]
        self._all = [service for service in inet if service.program in ("smtpd", "postscreen")]
        release_port = host_and_port(config.quarantine.smtp)[1]
        # This is at `quarantine.smtp`, and may be one of the site's own.
        self.for_releases = next((service for service in inet if service.port == release_port), None)

    @property
    def public(self) -> list[Service]:
        """These are on port 25. Behind a proxy or a port mapping, the first listener stands in."""
        listeners = [service for service in self._all if service.port not in _SUBMISSION_PORTS]
        return [service for service in listeners if service.port == 25] or listeners[:1]

    @cached_property
    def inbound(self) -> list[Service]:
        """These smtpd services are to show us the mail from outside."""
        return self.behind_proxy or self._front()

    @cached_property
    def behind_proxy(self) -> list[Service]:
        """These take mail back from a before-queue filter, and the admin has put our milter on them."""
        front = self._front()
        if not all(self._conf.entries("smtpd_proxy_filter", service) for service in front):
            return []
        return [
            service
            for service in self._inner(front)
            if self._ours.is_in(list_entries(self._conf.overrides(service).get("smtpd_milters", "")))
        ]

    @property
    def submission(self) -> list[Service]:
        """These show us who the users' correspondents are, and whether a login is hijacked."""
        return [
            service
            for service in self._all
            if service.port in _SUBMISSION_PORTS
            or self._conf.overrides(service).get("smtpd_sasl_auth_enable", "").lower() == "yes"
        ]

    @property
    def reinjection(self) -> list[Service]:
        """These run milters on mail that comes back from a content filter, or from a FILTER rule."""
        has_filter = any(self._conf.entries("content_filter", service) for service in self.inbound)
        marks = {"content_filter", "receive_override_options"} if has_filter else {"content_filter"}
        return [
            service
            for service in self._inner(self.inbound)
            if marks & self._conf.overrides(service).keys()
            if not self._conf.entries("content_filter", service)
            if "no_milters" not in self._conf.entries("receive_override_options", service)
        ]

    @property
    def added_by_setup(self) -> list[Service]:
        return list(filter(self.is_added_by_setup, self._all))

    def is_added_by_setup(self, service: Service) -> bool:
        return self._conf.overrides(service).get("syslog_name") == POSTFIX_OPTIONS["syslog_name"]

    def mapped_milters(self, client: str, service: Service) -> list[str]:
        """Return the milters that smtpd_milter_maps gives this client, if it names the client."""
        tables = self._conf.entries("smtpd_milter_maps", service)
        return list_entries(self._conf.look_up(client, tables) or "")

    def _front(self) -> list[Service]:
        behind_postscreen = [each for each in self.services if (each.kind, each.program) == ("pass", "smtpd")]
        front = [service for service in self.public if service.program == "smtpd"] + behind_postscreen
        if not front:
            raise ConfigError(
                f"{self._conf.folder}/master.cf has no smtpd service that takes mail from outside"
            )
        return front

    def _inner(self, inbound: list[Service]) -> list[Service]:
        return [
            service
            for service in self._all
            if service.is_on_loopback and service.port not in _SUBMISSION_PORTS
            if service not in (*inbound, *self.public) and not self.is_added_by_setup(service)
        ]


def _socket_of(entry: str) -> SocketAddress | None:
    with suppress(ValueError, IndexError):
        return parse_socket(entry.strip("{}").replace(",", " ").split()[0])
    return None
