"""Lets the daemon read the files that a shared database's URL names, and checks that it connects.

Setup and the doctor run as root, who may reach the database where the daemon cannot.
"""

import os
import shlex
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from spamd.admin.findings import Finding, fault, fine
from spamd.admin.machine import Machine, account, obstacle
from spamd.admin.setup.changes import Change
from spamd.cluster import site
from spamd.config import Config
from spamd.store import hosts
from spamd.store.database import host_of

_PRIVATE_FILES = "passfile|sslkey"
_PUBLIC_FILES = "sslrootcert|sslcert|sslcrl"


def changes(config: Config, config_path: Path, machine: Machine) -> Iterator[Change]:
    """Give the daemon the private files in the config's folder. One elsewhere may be another program's."""
    user = account(machine.user)
    for path in site.files_in_url(config, _PRIVATE_FILES):
        if path.resolve().is_relative_to(config_path.parent.resolve()) and not (
            user and path.stat().st_uid == user.pw_uid and _is_private(path)
        ):
            summary = f"Give {path} to {machine.user} alone"
            yield Change(summary, _command_to_give(path, machine.user), partial(_give, path, machine.user))


def findings(config: Config, machine: Machine, daemon_answers: bool) -> Iterator[Finding]:
    if not site.may_have_several_hosts(config):
        return
    user, private = account(machine.user), site.files_in_url(config, _PRIVATE_FILES)
    for path in (*private, *site.files_in_url(config, _PUBLIC_FILES)):
        if user and (blocking := obstacle(user, path, os.R_OK)):
            is_secret = path in private and blocking == path.resolve()
            yield fault(
                f"The daemon's user {machine.user} cannot read {path}, which the database's URL names.",
                _command_to_give(path, machine.user) if is_secret else f"chmod a+rX {blocking}",
            )
    up = {host.name for host in site.all_hosts(config) if host.silent < hosts.SILENT_SECONDS}
    if host_of(config) in up:
        yield fine(f"The daemon reaches the shared database. Hosts that are up: {len(up)}.")
    elif daemon_answers:
        yield fault(
            "The daemon does not reach the shared database, so other hosts do not see its held mail, "
            "nor does it get their lists and models.",
            f"Its log names the cause, as fault=database. {machine.restart}",
        )


def has_other_hosts(config: Config) -> bool:
    return any(host.name != host_of(config) for host in site.all_hosts(config))


def _is_private(path: Path) -> bool:
    """Return whether only its owner has access. libpq ignores a password or key file that is not so."""
    return not path.stat().st_mode & 0o077


def _command_to_give(path: Path, user: str) -> str:
    return f"chown {user} {shlex.quote(str(path))} && chmod 600 {shlex.quote(str(path))}"


def _give(path: Path, user: str) -> None:
    shutil.chown(path, user)
    path.chmod(0o600)
