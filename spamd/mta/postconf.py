"""Reads Postfix's configuration and tables through postconf and postmap, which know their syntax."""

import os
import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from spamd.config.sockets import is_loopback
from spamd.errors import UnavailableError
from spamd.mta.programs import query, run

_SECONDS = 30
_KEYS_A_CALL = 2000
_SOCKET_PATH = re.compile(r"(?<=\bsocketmap:unix:)/+([^\s:,{}]+)")
_PORTS = {"smtp": 25, "smtps": 465, "submissions": 465, "submission": 587}


class Service(NamedTuple):
    """A line of master.cf."""

    name: str
    kind: str
    chroot: str
    program: str

    @property
    def host(self) -> str:
        return self.name.rpartition(":")[0].strip("[]")

    @property
    def is_on_loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def port(self) -> int | None:
        port = self.name.rpartition(":")[2]
        return int(port) if port.isdecimal() else _PORTS.get(port)


class Parameter(NamedTuple):
    """A parameter of main.cf, or its override for one service."""

    name: str
    service: Service | None = None

    @property
    def key(self) -> str:
        return f"{self.service.name}/{self.service.kind}/{self.name}" if self.service else self.name


def list_entries(value: str) -> list[str]:
    """Split at commas and spaces, but not inside braces."""
    entries, depth = [""], 0
    for char in value:
        depth += (char == "{") - (char == "}")
        if depth or not (char.isspace() or char == ","):
            entries[-1] += char
        else:
            entries.append("")
    return list(filter(None, entries))


class Postconf:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    @cached_property
    def queue(self) -> Path:
        return Path(self.get("queue_directory"))

    def run(self, *arguments: str) -> str:
        return run("postconf", "-c", str(self.folder), *arguments, timeout=_SECONDS)

    def values(self, *names: str) -> dict[str, str]:
        """Return these parameters of main.cf, expanded, in one call."""
        return dict.fromkeys(names, "") | _assignments(self.run("-x", *names))

    def get(self, name: str, service: Service | None = None, expand: bool = True) -> str:
        options = ("-Ph" if service else "-h") + ("x" if expand else "")
        return self.run(options, Parameter(name, service).key).strip()

    def overrides(self, service: Service) -> dict[str, str]:
        """Return the service's -o options, unexpanded."""
        options = _assignments(self.run("-P", f"{service.name}/{service.kind}"))
        return {key.rpartition("/")[2]: value for key, value in options.items()}

    def in_force(self, name: str, service: Service) -> Parameter:
        return Parameter(name, service if name in self.overrides(service) else None)

    def entries(self, name: str, service: Service) -> list[str]:
        """Return the list that is in force for a service."""
        return list_entries(self.get(*self.in_force(name, service)))

    def listing(self, table: str) -> dict[str, str]:
        """Return all entries of a table whose type can be listed."""
        return self._postmap("-s", table)

    def answers(self, table: str, keys: Collection[str]) -> dict[str, str]:
        """Return the table's value for each key that it has."""
        asked = sorted(key for key in keys if key.isprintable())
        found: dict[str, str] = {}
        for start in range(0, len(asked), _KEYS_A_CALL):
            batch = "".join(f"{key}\n" for key in asked[start : start + _KEYS_A_CALL])
            found |= self._postmap("-q", "-", self._outside_the_chroot(table), keys=batch)
        return found

    def look_up(self, key: str, tables: list[str]) -> str | None:
        """Return the answer of the first table that has one."""
        answers = (self.answers(table.removeprefix("proxy:"), [key]).get(key) for table in tables)
        return next(filter(None, answers), None)

    def services(self) -> list[Service]:
        lines = (line.split() for line in self.run("-M").splitlines())
        return [Service(fields[0], fields[1], fields[4], fields[7]) for fields in lines]

    def is_chrooted(self, service: Service) -> bool:
        return service.chroot == "y" or (service.chroot == "-" and self.get("compatibility_level") == "0")

    def written(self) -> dict[str, str]:
        """Return what the two files set, unexpanded, by the key of its Parameter."""
        return _assignments(self.run("-n") + self.run("-P"))

    def _postmap(self, *arguments: str, keys: str = "") -> dict[str, str]:
        # Postfix's daemons work in the queue folder, so a relative path starts there.
        folder = self.queue if os.access(self.queue, os.X_OK) else None
        printed = query("postmap", "-c", str(self.folder), *arguments, keys=keys, folder=folder)
        pairs = (line.partition("\t") for line in printed.splitlines())
        # postalias marks a finished table with keys of its own.
        return {key: value for key, _, value in pairs if key != "@" and not key.startswith("YP_")}

    def _outside_the_chroot(self, table: str) -> str:
        """Return the table with a socket's path made relative, where it lies in the chroot."""
        return _SOCKET_PATH.sub(
            lambda path: path[1] if os.path.exists(self.queue / path[1]) else path[0], table
        )


def releases_skip_content_filter(main_cf: Path, port: int) -> bool:
    """Tell whether incoming mail has a content filter that the listener on this port lacks.

    A configuration that cannot be read gives False, and is for the doctor to report.
    """
    postconf = Postconf(main_cf.parent)
    try:
        usual, overrides = postconf.get("content_filter"), _assignments(postconf.run("-xP"))
    except (UnavailableError, OSError):
        return False
    filters = {
        key.partition("/")[0].rpartition(":")[2]: value
        for key, value in overrides.items()
        if key.endswith(("/inet/content_filter", "/pass/content_filter"))
    }
    inbound = next((filters[name] for name in ("smtpd", "smtp", "25") if name in filters), usual)
    return bool(inbound) and port != 25 and not filters.get(str(port), usual)


def _assignments(printed: str) -> dict[str, str]:
    lines = (line.partition("=") for line in printed.splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}
