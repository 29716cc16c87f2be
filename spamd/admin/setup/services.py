"""Installs, starts and removes the shipped systemd units and cron file, with this site's paths and user."""

import grp
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import spamd
from spamd.admin.machine import (
    SERVICE_USER,
    SHIPPED_COMMANDS,
    Machine,
    account,
    obstacle,
    read_text,
    shipped_folder,
)
from spamd.admin.setup.changes import Change, command, deletion_of, file_with, original_of
from spamd.cluster.site import may_have_several_hosts
from spamd.config import Config
from spamd.config.loader import SYSTEM_CONFIG
from spamd.config.sockets import parse_socket
from spamd.errors import UsageError
from spamd.mta.programs import succeeds

DAEMON, TRAINER, TIMER = "spamd-milter.service", "spamd-train.service", "spamd-train.timer"
WEB = "spamd-web.service"
UNITS = "/etc/systemd/system"
CRON_FILE = "/etc/cron.d/spamd-train"
ENABLED_DAEMON = f"{UNITS}/multi-user.target.wants/{DAEMON}"
ENABLED_WEB = f"{UNITS}/multi-user.target.wants/{WEB}"
ENABLED_TIMER = f"{UNITS}/timers.target.wants/{TIMER}"

_PACKAGED_UNITS = "/lib/systemd/system"
_TIMER_STAMP = f"/var/lib/systemd/timers/stamp-{TIMER}"
_SHIPPED_CRON_FILE = "conf/cron/spamd-train"
_SHIPPED_SOCKET_FOLDER = Path("/var/spool/postfix/spamd-milter")
_MADE_BY_THE_UNITS = {Path("/var/lib/spamd-milter"), Path("/run/spamd-milter")}
_HIDDEN_FROM_THE_DAEMON = ("/home", "/root", "/tmp", "/var/tmp")
# Even between quotes, units and cron lines each have their own meaning for these.
_UNQUOTABLE = re.compile(r"[%$'\"\\\n]")


class Services:
    def __init__(self, machine: Machine, config: Config, config_path: Path, use_cron: bool) -> None:
        self._machine = machine
        self._config = config
        self._config_path = config_path
        self._use_cron = use_cron or not machine.has_systemd or machine.at(CRON_FILE).exists()
        self._commands = Path(sys.argv[0]).resolve().parent
        self._check_paths()

    def daemon_unit(self) -> Iterator[Change]:
        if self._machine.has_systemd:
            yield from self._unit_file(DAEMON)

    def web_unit(self) -> Iterator[Change]:
        if self._machine.has_systemd:
            yield from self._unit_file(WEB)

    def schedule(self) -> Iterator[Change]:
        if self._use_cron:
            yield from file_with(self._machine.at(CRON_FILE), self._for_this_site(_SHIPPED_CRON_FILE))
        else:
            yield from (*self._unit_file(TRAINER), *self._unit_file(TIMER))

    def unit_changes(self) -> list[Change]:
        return [*self.daemon_unit(), *self.web_unit(), *(() if self._use_cron else self.schedule())]

    def starting(self, daemon_is_current: bool) -> Iterator[Change]:
        wanted = {DAEMON: ENABLED_DAEMON} | ({} if self._use_cron else {TIMER: ENABLED_TIMER})
        wanted |= {WEB: ENABLED_WEB} if self._config.web.url else {}
        if self.unit_changes():
            yield command("Have systemd read the units", "systemctl", "daemon-reload")
        if self._use_cron and os.path.lexists(ENABLED_TIMER):
            yield command("Leave the training to cron", "systemctl", "disable", "--now", TIMER)
        if disabled := [unit for unit, link in wanted.items() if not os.path.lexists(link)]:
            yield command("Have it run from boot", "systemctl", "enable", *disabled)
        stale = (set() if daemon_is_current else {DAEMON}) | ({WEB} if any(self.web_unit()) else set())
        restarted = [unit for unit in wanted if unit in stale or not is_active(unit)]
        # Both must work on the same state, which may have moved while the daemon was stopped.
        if DAEMON in restarted and WEB not in restarted and is_active(WEB):
            restarted.append(WEB)
        if restarted:
            yield command("Start it", "systemctl", "restart", *restarted)

    def first_training(self) -> Change:
        """Run the nightly command in the foreground. If it fails it says why, and setup goes on."""
        job = self._for_this_site(_SHIPPED_CRON_FILE).splitlines()[-1].partition(" root ")[2]
        argv = shlex.split(job.removesuffix(" --quiet"))
        return Change("Train the first model", shlex.join(argv), lambda: subprocess.run(argv, cwd="/"))

    def command_line(self, program: str) -> str:
        return shlex.join([f"{self._commands}/{program}", "--config", str(self._config_path)])

    def _unit_file(self, name: str) -> Iterator[Change]:
        folders = {self._config.state_dir}
        if name == DAEMON:
            sockets = [parse_socket(self._config.milter.socket).path, self._config.training.socket]
            sockets += [spamc.path] if (spamc := self._config.spamc.address()) else []
            folders |= {Path(socket).parent for socket in sockets if socket} - {_SHIPPED_SOCKET_FOLDER}
        writable = "".join(
            f"ReadWritePaths={shlex.quote(str(folder))}\n" for folder in sorted(folders - _MADE_BY_THE_UNITS)
        )
        text = self._for_this_site(f"systemd/{name}").replace("UMask=", f"{writable}UMask=")
        if may_have_several_hosts(self._config) and name == TRAINER:
            text = text.replace("PrivateNetwork=yes\n", "").replace(
                "=AF_UNIX\n", "=AF_UNIX AF_INET AF_INET6 AF_NETLINK\n"
            )
        path = self._machine.at(UNITS) / name
        # A copy would hide the package's unit, and its upgrades. An enabled copy stays: a link points to it.
        if path.exists() or text != read_text(self._machine.at(_PACKAGED_UNITS) / name):
            yield from file_with(path, text)

    def _for_this_site(self, name: str) -> str:
        user = self._machine.user
        existing = account(user)
        group = grp.getgrgid(existing.pw_gid).gr_name if existing else user
        text = read_text(shipped_folder() / name)
        for shipped, ours in {
            **{
                f"{SHIPPED_COMMANDS}/{program}": shlex.quote(f"{self._commands}/{program}")
                for program in ("spamd-milter", "spamd-train", "spamd-web")
            },
            str(SYSTEM_CONFIG): shlex.quote(str(self._config_path)),
            f"User={SERVICE_USER}": f"User={user}",
            f"--reuid={SERVICE_USER} --regid={SERVICE_USER}": f"--reuid={user} --regid={group}",
        }.items():
            text = text.replace(shipped, ours)
        return text

    def _check_paths(self) -> None:
        programs = (self._commands, Path(sys.executable).resolve(), Path(spamd.__file__).resolve().parent)
        for path in (self._commands, self._config_path, self._config.state_dir):
            if found := _UNQUOTABLE.search(str(path)):
                raise UsageError(
                    f"{path} cannot go in a unit or a cron line: use a path without {found[0]!r}"
                )
        if not self._machine.is_live:
            return
        stranger = account(self._machine.user) or account("nobody")
        for path in (*programs, self._config_path, self._config.state_dir):
            hidden = any(path.is_relative_to(folder) for folder in _HIDDEN_FROM_THE_DAEMON)
            if hidden or (stranger and path in programs and obstacle(stranger, path, os.R_OK | os.X_OK)):
                raise UsageError(
                    f"the daemon runs as {self._machine.user}, and could not reach {path}: install spamd "
                    "with the system's Python in /opt/spamd-milter, with its config in /etc "
                    "(docs/how-to/install.md)"
                )


def unit_removal(machine: Machine) -> Iterator[Change]:
    """Yield the changes that remove our units. The package's own stay, stopped and disabled."""
    links = {DAEMON: ENABLED_DAEMON, WEB: ENABLED_WEB, TIMER: ENABLED_TIMER}
    units = [machine.at(UNITS) / name for name in (*links, TRAINER)]
    has_systemd = machine.is_live and machine.has_systemd
    if has_systemd:
        folders = (Path(UNITS), Path(_PACKAGED_UNITS))
        if known := [unit.name for unit in units if any((each / unit.name).exists() for each in folders)]:
            yield command("Stop it", "systemctl", "stop", *known)
    files = [*units, machine.at(CRON_FILE)]
    paths = (*map(machine.at, (*links.values(), _TIMER_STAMP)), *files, *map(original_of, files))
    if present := list(filter(os.path.lexists, paths)):
        yield deletion_of(*present)
        if has_systemd:
            yield command("Have systemd forget the units", "systemctl", "daemon-reload")


def is_active(unit: str) -> bool:
    return succeeds("systemctl", "is-active", unit)
