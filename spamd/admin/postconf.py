"""Reads and changes Postfix's configuration through postconf, which knows its syntax and its defaults."""

import re
from pathlib import Path
from typing import NamedTuple

from spamd.admin.changes import Change, keep_original
from spamd.admin.machine import run

_LIST_ENTRY = re.compile(r"(?:\$?\{(?:[^{}]|\{[^{}]*\})*\}|[^\s,{])+")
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
    def port(self) -> int | None:
        port = self.name.rpartition(":")[2]
        return int(port) if port.isdecimal() else _PORTS.get(port)


class Setting(NamedTuple):
    """A parameter of main.cf, or its override for one service."""

    name: str
    service: Service | None = None

    @property
    def key(self) -> str:
        return f"{self.service.name}/{self.service.kind}/{self.name}" if self.service else self.name


def list_entries(value: str) -> list[str]:
    """Split at commas and spaces, but not inside braces."""
    return _LIST_ENTRY.findall(value)


class Postconf(NamedTuple):
    folder: Path

    def run(self, *arguments: str) -> str:
        return run("postconf", "-c", str(self.folder), *arguments)

    def get(self, name: str, service: Service | None = None, expand: bool = True) -> str:
        options = ("-Ph" if service else "-h") + ("x" if expand else "")
        return self.run(options, Setting(name, service).key).strip()

    def in_force(self, name: str, service: Service) -> Setting:
        override = Setting(name, service)
        return override if self.run("-P", override.key).strip() else Setting(name)

    def services(self) -> list[Service]:
        lines = (line.split() for line in self.run("-M").splitlines())
        return [Service(fields[0], fields[1], fields[4], fields[7]) for fields in lines]

    def is_chrooted(self, service: Service) -> bool:
        return service.chroot == "y" or (service.chroot == "-" and self.get("compatibility_level") == "0")

    def change(self, setting: Setting, entries: list[str], why: str) -> Change:
        if setting.service:
            # An override in master.cf may hold no spaces.
            tight = (re.sub(r"\s*([{}=,])\s*", r"\1", entry) for entry in entries)
            value = ",".join(",".join(entry.split()) for entry in tight)
            file, option, shown = "master.cf", "-P", f"-o {setting.name}={value}"
            why = f"for the service {setting.service.name}, {why}"
        else:
            value = ", ".join(entries)
            file, option, shown = "main.cf", "-e", f"{setting.name} = {value}"

        def make() -> None:
            keep_original(self.folder / file)
            self.run(option, f"{setting.key}={value}")

        return Change(f"Set in {self.folder / file}: {why}", shown, make)
