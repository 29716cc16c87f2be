"""spamdctl doctor."""

import os
import time
from collections import Counter
from pathlib import Path

import click

from spamd.admin.health.checks import examine
from spamd.admin.health.subject import Subject
from spamd.admin.machine import Machine
from spamd.cli.options import root_option, user_option
from spamd.cli.running import current_config_path, say
from spamd.config import config_file, load_config
from spamd.config.loader import SYSTEM_CONFIG

_MARGIN = 9


@click.command("doctor")
@user_option
@root_option
def command(user: str, root: Path) -> int:
    """Check the installation, and say how to fix each fault.

    It sends no mail and changes nothing. The exit status is 69 if there is a fault.
    """
    machine = Machine(root, user)
    path = config_file(current_config_path() or (None if machine.is_live else machine.at(SYSTEM_CONFIG)))
    levels: Counter[str] = Counter()
    for finding in examine(Subject(load_config(path), time.time(), machine, path)):
        levels[finding.level] += 1
        say(f"{finding.level.upper() if finding.level == 'fault' else finding.level:{_MARGIN}}{finding.text}")
        if finding.fix:
            say(f"Fix: {finding.fix}", _MARGIN)
    say(f"\nFaults: {levels['fault']}. Warnings: {levels['warning']}.")
    return os.EX_UNAVAILABLE if levels["fault"] else os.EX_OK
