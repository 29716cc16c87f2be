"""Puts our lines into Sendmail's sendmail.mc, checks them, and takes them out."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from spamd.admin.findings import Finding, fault, warning
from spamd.admin.machine import Machine, read_text
from spamd.admin.setup.changes import Change, addition_to, command, edit_of, folder_of, original_of
from spamd.admin.setup.release_listener import sendmail_option
from spamd.config import Config
from spamd.config.sockets import host_and_port, parse_socket
from spamd.errors import ConfigError

FILTER_NAME = "spamd-milter"
_COMMENT = re.compile(r"\bdnl\b.*|^\s*#.*", re.MULTILINE)
_LISTENER = re.compile(r"DAEMON_OPTIONS\(\s*`([^']*)'")
_FILTER = re.compile(r"INPUT_MAIL_FILTER\(\s*`([^']*)'\s*,\s*`([^']*)'")
_FILTER_LIST = re.compile(r"define\(\s*`confINPUT_MAIL_FILTERS'\s*,\s*`([^']*)'")
_INCLUDE = re.compile(r"\bs?include\(\s*`([^']*)'\s*\)")
_DEFAULT_LISTENER = "DAEMON_OPTIONS(`Name=MTA')dnl\n"
_SMTP_PORTS = ("25", "smtp")


class Sendmail:
    name = "Sendmail"

    def __init__(self, sendmail_mc: Path, machine: Machine) -> None:
        self.config_path = sendmail_mc
        self.running_config = sendmail_mc.with_suffix(".cf")
        self._machine = machine

    def settings(self) -> str:
        return _COMMENT.sub("", read_text(self.config_path))

    def own_networks(self) -> list[str]:
        return []

    def smtp_address(self, config: Config) -> tuple[str, int] | None:
        listeners = self._listeners() or [{}]
        listener = next((one for one in listeners if one.get("P", "25") in _SMTP_PORTS), listeners[0])
        port, host = listener.get("P", "25"), listener.get("A", "0.0.0.0").removeprefix("IPv6:")
        loopback = "::1" if listener.get("F") == "inet6" else "127.0.0.1"
        return loopback if host in ("0.0.0.0", "::") else host, int(port) if port.isdecimal() else 25

    def best_socket(self) -> Path:
        return self._machine.at("/run/spamd-milter/milter.sock")

    def socket_folder(self, config: Config, user: str) -> Iterator[Change]:
        """Sendmail connects as root, so it needs no group."""
        if Path(parse_socket(config.milter.socket).path) == self.best_socket():
            yield from folder_of(user, self.best_socket().parent, 0o755)

    def wiring(self, config: Config) -> Iterator[Change]:
        socket = parse_socket(config.milter.socket).for_sendmail
        line = f"INPUT_MAIL_FILTER(`{FILTER_NAME}', `S={socket}, T=S:30s;R:30s;E:5m')dnl\n"
        for name, text in _FILTER.findall(self.settings()):
            options = _options(text)
            reaches_us = _socket_of(text) == socket
            if reaches_us and not options.get("F"):
                return
            if reaches_us or name == FILTER_NAME:
                problem = "stops mail while spamd is down" if reaches_us else f"does not name {socket}"
                raise ConfigError(
                    f"{self.config_path}: the filter {name} {problem}; its line should be {line}"
                )
        yield addition_to(self.config_path, line, "filter last, and pass mail if spamd is down")

    def ordering(self, config: Config) -> Iterator[Change]:
        """Put us last. A DKIM signer signs released mail, and we can take off only an earlier signature."""
        ours, why = self._our_filter(config), "spamd runs last, after any DKIM signer"
        if not (ours and self._later_filters(config)):
            return
        for found in _FILTER_LIST.finditer(self.settings()):
            if ours[1] in (names := _names_in(found[1])):
                others = ", ".join(name for name in names if name != ours[1])
                yield edit_of(self.config_path, found[0], found[0].replace(found[1], others), why)
        if not (lines := _lines_with(ours[0], read_text(self.config_path))):
            raise ConfigError(f"{self.config_path}: put the filter {ours[1]} on a line of its own, and last")
        yield edit_of(self.config_path, lines[0], "", why)
        yield addition_to(self.config_path, f"{ours[0]})dnl\n", why)

    def release_listener(self, config: Config) -> Iterator[Change]:
        _, port = host_and_port(config.quarantine.smtp)
        listeners = self._listeners()
        if not any(listener.get("P") == str(port) for listener in listeners):
            # The first listener that is named replaces the default one, on port 25.
            default = "" if listeners else _DEFAULT_LISTENER
            why = "a listener for released mail and digests"
            yield addition_to(self.config_path, default + sendmail_option(config), why)
        for found in _LISTENER.finditer(self.settings()):
            options = _options(found[1])
            if options.get("N") == "spamd-release" and options.get("I") == "":
                mended = re.sub(r",\s*I\w*=\s*(?=,|'$)", "", found[0])
                yield edit_of(self.config_path, found[0], mended, "released mail passes the filters too")

    def unwiring(self, config: Config) -> Iterator[Change]:
        socket, text = parse_socket(config.milter.socket).for_sendmail, read_text(self.config_path)
        ours, names, rest = [], {FILTER_NAME}, self.settings()
        for found in _FILTER.finditer(rest):
            if found[1] == FILTER_NAME or _socket_of(found[2]) == socket:
                ours.append(found[0])
                names.add(found[1])
        listeners = list(_LISTENER.finditer(rest))
        ours += [found[0] for found in listeners if _options(found[1]).get("N") == "spamd-release"]
        if ours and len(listeners) == 2 and _DEFAULT_LISTENER not in read_text(original_of(self.config_path)):
            ours += [_DEFAULT_LISTENER.partition(")")[0]] if _DEFAULT_LISTENER in text else []
        for start in ours:
            for line in _lines_with(start, text):
                rest = rest.replace(start, "")
                yield edit_of(self.config_path, line, "", "spamd is no longer used")
        # Sendmail does not start if a list names a filter that is not defined.
        for line in re.findall(r"(?m)^.*(?:MAIL_FILTER|InputMailFilters|InputFilter).*", rest):
            if socket in line or names & set(re.findall(r"[\w.-]+", line)):
                raise ConfigError(f"{self.config_path}: first take spamd out of the line {line.strip()}")

    def leftovers(self) -> list[Path]:
        return [self.best_socket().parent, original_of(self.config_path)]

    def reload(self) -> Iterator[Change]:
        yield command("Rebuild sendmail.cf", "make", "-C", str(self.config_path.parent), "sendmail.cf")
        yield command("Restart Sendmail", "service", "sendmail", "restart")

    def exemption(self, client: str, config: Config) -> str | None:
        return None

    def findings(self, config: Config) -> Iterator[Finding]:
        if later := self._later_filters(config):
            yield warning(
                f"{', '.join(later)} runs after spamd. A DKIM signer there signs released mail as this "
                "site's own, even a forgery of your domain.",
                "Run `spamdctl setup --apply`, which moves spamd to the end of the filters.",
            )
        ours = self._our_filter(config)
        for listener in self._listeners():
            name = listener.get("N", "")
            if ours and name != "spamd-release" and ours[1] not in _names_in(listener.get("I", ours[1])):
                yield warning(
                    f"spamd sees no mail and no logins on the listener {name}, which has filters of its own.",
                    f"Unless you mean that, add ;{ours[1]} to its InputMailFilters in {self.config_path}.",
                )
        path = Path(parse_socket(config.milter.socket).path)
        if path.is_socket() and os.stat(path.parent).st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            yield fault(
                f"Sendmail refuses a socket in {path.parent}, since others can write there.",
                f"chmod go-w {path.parent}",
            )

    def _our_filter(self, config: Config) -> re.Match[str] | None:
        socket = parse_socket(config.milter.socket).for_sendmail
        return next(
            (each for each in _FILTER.finditer(self.settings()) if _socket_of(each[2]) == socket), None
        )

    def _later_filters(self, config: Config) -> list[str]:
        """Return the filters that run after ours. A list that is defined replaces the filters so far."""
        text = _INCLUDE.sub(
            lambda file: _COMMENT.sub("", read_text(self._included(file[1]))), self.settings()
        )
        order: list[str] = []
        for found in sorted([*_FILTER.finditer(text), *_FILTER_LIST.finditer(text)], key=re.Match.start):
            order = [*order, found[1]] if found.re is _FILTER else _names_in(found[1])
        ours = self._our_filter(config)
        if not ours or ours[1] not in order:
            return []
        return [name for name in order[order.index(ours[1]) :] if name != ours[1]]

    def _included(self, name: str) -> Path:
        return self._machine.at(name) if name.startswith("/") else self.config_path.parent / name

    def _listeners(self) -> list[dict[str, str]]:
        return [_options(text) for text in _LISTENER.findall(self.settings())]


def _lines_with(call: str, text: str) -> list[str]:
    """Return the lines that hold only this call of a macro, which is given without its last bracket."""
    return re.findall(rf"(?m)^[ \t]*{re.escape(call)}\s*\)(?:dnl.*)?\n?", text)


def _names_in(filter_list: str) -> list[str]:
    return re.findall(r"[^\s,;]+", filter_list)


def _socket_of(options: str) -> str:
    return re.sub("^local:", "unix:", _options(options).get("S", ""))


def _options(text: str) -> dict[str, str]:
    """Return each option under the first letter of its name, which is all that Sendmail reads."""
    pairs = (option.partition("=") for option in text.split(","))
    return {name.strip()[:1].upper(): value.strip() for name, _, value in pairs}
