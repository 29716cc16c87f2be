"""Gives Dovecot our Sieve scripts, and settings that add to the site's own."""

import re
import shlex
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from spamd.admin.findings import Finding, warning
from spamd.admin.machine import SHIPPED_COMMANDS, Machine, account, read_text, shipped_folder
from spamd.admin.setup.changes import (
    Change,
    addition_to,
    deletion_of,
    edit_of,
    file_with,
    original_of,
    reload_if_running,
)
from spamd.config import Config
from spamd.config.loader import SYSTEM_CONFIG
from spamd.errors import UnavailableError
from spamd.mail.mailboxes.servers import dovecot_settings
from spamd.mta.programs import run

_FOLDER = "/etc/dovecot/spamd"
_SCRIPTS = ("file-spam.sieve", "report-ham.sieve", "report-spam.sieve")
_REPORTER = "spamd-report"
# This goes last in dovecot.conf, since the last setting wins. Dovecot starts without the file too.
_INCLUDE = "!include_try spamd/dovecot.conf\n"
# This finds a setting that may lead to Dovecot. Postfix's master.cf always defines the service lmtp.
_MAY_DELIVER = re.compile(r"(?im)^(?!lmtp\s+unix|.*sasl).*(lmtp|dovecot|transport_maps|procmail)")
_RELOAD = reload_if_running("Dovecot", ("doveadm", "process", "status"), ("doveadm", "reload"))


class Dovecot:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.config_path = machine.at("/etc/dovecot/dovecot.conf")
        self._folder = machine.at(_FOLDER)
        self._our_config = self._folder / "dovecot.conf"
        self._settings = list(dovecot_settings(machine.root, without=self._our_config))
        self._plugin = {key: value for section, key, value in self._settings if section == "plugin"}
        # Dovecot runs programs from one folder only, so where the site has one, ours goes there.
        self._programs = self._plugin.get("sieve_pipe_bin_dir") or _FOLDER

    @property
    def is_wired(self) -> bool:
        return _INCLUDE in read_text(self.config_path)

    def mail_users(self) -> list[str]:
        """Return the accounts that own virtual users' mail, as far as the settings name them."""
        named = [value for _, key, value in self._settings if key == "mail_uid"]
        for section, _, value in self._settings:
            named += re.findall(r"\buid=(\S+)", value) if section.startswith("userdb") else []
        return [user for user in dict.fromkeys(named) if re.fullmatch(r"[\w.-]+", user)]

    def findings(self, config: Config, mta_settings: str | None) -> Iterator[Finding]:
        if not self.is_wired:
            return
        if mta_settings is not None and not _MAY_DELIVER.search(mta_settings):
            yield warning(
                "The mail server does not seem to deliver through Dovecot, so nothing files spam into Junk.",
                "Have it deliver by LMTP or with dovecot-lda (docs/how-to/dovecot.md).",
            )
        for name in self.mail_users():
            if _uid(name) not in map(_uid, config.training.mail_users):
                yield warning(
                    f"Users' moves are not heard of until the next training run: Dovecot runs as {name}.",
                    f"Add {name} to `training.mail_users`.",
                )

    def obstacle(self) -> str | None:
        """Return why setup cannot wire it, or None if it can."""
        if not self.config_path.exists():
            return f"there is no {self.config_path}"
        if any(_FOLDER in setting.value for setting in self._settings):
            return "it is wired by hand already"
        if any(setting.key == "dovecot_config_version" for setting in self._settings):
            return "Dovecot 2.4 is wired by hand (docs/how-to/dovecot.md)"
        if not self._machine.at("/usr/bin/sievec").exists():
            return "it lacks Sieve: install dovecot-sieve"
        return None

    def wiring(self, config_path: Path) -> list[Change]:
        shipped, junk = shipped_folder() / "conf/dovecot", self.junk()
        changes: list[Change] = []
        for name in _SCRIPTS:
            text = read_text(shipped / name).replace(':create "Junk"', f':create "{junk}"')
            changes += file_with(self._folder / name, text)
        spamdctl = shlex.quote(str(Path(sys.argv[0]).resolve().with_name("spamdctl")))
        reporter = read_text(shipped / _REPORTER).replace(f"{SHIPPED_COMMANDS}/spamdctl", spamdctl)
        reporter = reporter.replace(str(SYSTEM_CONFIG), str(config_path))
        changes += file_with(self._machine.at(self._programs) / _REPORTER, reporter, mode=0o755)
        settings = self._merged(read_text(shipped / "dovecot-2.3.conf"), junk)
        changes += file_with(self._our_config, settings, shown=settings)
        if not self.is_wired:
            changes.append(addition_to(self.config_path, _INCLUDE, "file spam into Junk, and report moves"))
        if changes and self._machine.is_live:
            changes += [Change("Compile the scripts", f"sievec {_FOLDER}", self._compile), _RELOAD]
        return changes

    def removal(self) -> Iterator[Change]:
        if not self._our_config.exists():
            return
        if self.is_wired:
            yield edit_of(self.config_path, _INCLUDE, "", "no longer read spamd's settings")
            if self._machine.is_live:
                yield _RELOAD
        reporter = self._machine.at(self._programs) / _REPORTER
        yield deletion_of(original_of(self.config_path), reporter, self._folder)

    def junk(self) -> str:
        """Return the spam folder, as IMAP names it."""
        special = {section: value for section, key, value in self._settings if key == "special_use"}
        names = [section.removeprefix("mailbox ") for section, use in special.items() if "\\Junk" in use]
        inbox = {key: value for section, key, value in self._settings if section == "namespace inbox"}
        return inbox.get("prefix", "") + ("Junk" if "Junk" in names or not names else names[0])

    def _merged(self, text: str, junk: str) -> str:
        """Return our settings, with the site's lists extended and our numbered settings after its own."""
        taken = self._plugin
        for key in ("sieve_plugins", "sieve_global_extensions"):
            text = text.replace(f"{key} = ", f"{key} = {taken.get(key, '')}".rstrip() + " ")
        befores = (f"sieve_before{number if number > 1 else ''}" for number in count(1))
        text = text.replace("sieve_before", next(key for key in befores if not taken.get(key)))
        rules = next(number for number in count() if not taken.get(f"imapsieve_mailbox{number + 1}_name"))
        text = re.sub(r"(?<=imapsieve_mailbox)\d", lambda number: str(int(number[0]) + rules), text)
        text = text.replace(f"bin_dir = {_FOLDER}", f"bin_dir = {self._programs}")
        settings = text.replace("= Junk", f"= {junk}").partition("\n\n")[2]
        return f"# Written by `spamdctl setup`. Run it again if your own Sieve settings change.\n\n{settings}"

    def _compile(self) -> None:
        """Compile the scripts, which also checks the whole config. If that fails, take our settings out."""
        try:
            # Without -c it would ask the running Dovecot, which has the old settings.
            run("sievec", "-c", str(self.config_path), _FOLDER)
        except UnavailableError as error:
            edit_of(self.config_path, _INCLUDE, "", "").make()
            raise UnavailableError(f"Dovecot is left without spamd's settings: {error}") from None


def _uid(name: str) -> str:
    """Return an account's number, since either config may give that in place of its name."""
    user = account(name)
    return str(user.pw_uid) if user else name
