"""Runs every check. One that cannot be made is a finding too, and the others go on."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from spamd.admin import alias_tables, mail_path, shared_database, state_checks, web_server
from spamd.admin.dovecot import Dovecot
from spamd.admin.findings import Finding, fault, fine, warning
from spamd.admin.machine import Machine, account
from spamd.admin.mta import find_mta
from spamd.admin.services import ENABLED_DAEMON, Services
from spamd.config import Config
from spamd.errors import SpamdError
from spamd.mail.mailboxes.discovery import matches, training_mailboxes


def examine(machine: Machine, config: Config, config_path: Path | None, now: float) -> Iterator[Finding]:
    daemon = mail_path.check_daemon(machine, config)
    yield daemon
    if daemon.level == "ok":
        yield mail_path.check_scoring(machine, config)
    checks: dict[str, Callable[[], Iterable[Finding]]] = {
        "mail server": lambda: check_mta(machine, config, daemon.level == "ok"),
        "DNS": lambda: mail_path.check_dns(config),
        "config": lambda: state_checks.check_secrets(config, config_path, machine.user),
        "alias tables": lambda: alias_tables.findings(config),
        "Dovecot config": lambda: _check_dovecot(machine, config),
        "web page": lambda: web_server.findings(config, machine),
        "units": lambda: _check_units(machine, config, config_path),
        "shared database": lambda: shared_database.findings(config, machine, daemon.level == "ok"),
        "state folder": lambda: state_checks.check_owner(config, account(machine.user), config_path),
        "disk": lambda: state_checks.check_disk(config),
        "model": lambda: [state_checks.check_model(config, now)],
        "schedule": lambda: [state_checks.check_schedule(machine)],
        "mailboxes": lambda: _check_mailboxes(machine, config),
        "database": lambda: state_checks.check_last_training(machine, config, now),
    }
    for subject, check in checks.items():
        try:
            yield from check()
        except PermissionError as error:
            yield warning(f"This user cannot check the {subject}: {error}.", "Run the doctor with sudo.")
        except (SpamdError, OSError) as error:
            yield fault(f"There is a problem with the {subject}.", str(error))


def check_mta(machine: Machine, config: Config, daemon_answers: bool) -> Iterator[Finding]:
    mta = find_mta(machine)
    if mta is None:
        yield warning(
            "Found neither Postfix nor Sendmail here, so the mail server is not checked.",
            "Install one, or ignore this if it runs on another machine.",
        )
        return
    yield from mail_path.check_wiring(config, mta)
    yield from mail_path.check_smtpd(config, mta, daemon_answers)
    yield mail_path.check_release_listener(config, mta)


def _check_dovecot(machine: Machine, config: Config) -> Iterator[Finding]:
    mta = find_mta(machine)
    return Dovecot(machine).findings(config, mta.settings() if mta else None)


def _check_mailboxes(machine: Machine, config: Config) -> Iterator[Finding]:
    if not matches(chain(*training_mailboxes(config.training))) and shared_database.has_other_hosts(config):
        yield fine("This host has no mailboxes to learn from, so training relies on the other hosts'.")
        return
    yield from state_checks.check_folders(config)
    yield from state_checks.check_unread_folders(machine, config)


def _check_units(machine: Machine, config: Config, config_path: Path | None) -> Iterator[Finding]:
    if not (config_path and os.path.lexists(machine.at(ENABLED_DAEMON))):
        return
    if Services(machine, config, config_path.absolute(), use_cron=False).unit_changes():
        yield warning(
            "The units are not those for this release and config, and may deny spamd what it needs.",
            "Run `spamdctl setup --apply`. Keep changes of your own in `systemctl edit`.",
        )
