"""What set-up and the doctor need of a mail server, and finding the machine's."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from spamd.admin.changes import Change
from spamd.admin.findings import Finding
from spamd.admin.machine import Machine, find_program
from spamd.admin.postfix import Postfix
from spamd.admin.sendmail import Sendmail
from spamd.config import Config


class Mta(Protocol):
    name: str
    config_path: Path

    def settings(self) -> str:
        """Its configuration, without comments."""

    def own_networks(self) -> list[str]:
        """Whose outgoing mail it relays, loopback aside."""

    def mailbox_base(self) -> Path | None: ...

    def smtp_address(self) -> tuple[str, int] | None:
        """Where mail from outside comes in."""

    def best_socket(self) -> Path: ...

    def socket_folder(self, config: Config, user: str) -> Iterator[Change]: ...

    def wiring(self, config: Config) -> Iterator[Change]:
        """What it still needs to pass mail to the daemon. ConfigError if it could never reach the socket."""

    def release_listener(self, config: Config) -> Iterator[Change]: ...

    def reload(self) -> Iterator[Change]: ...

    def socket_access(self, config: Config) -> Iterator[Finding]: ...


def find_mta(machine: Machine) -> Mta | None:
    """A removed package leaves its config behind, so Postfix also needs its program."""
    other_instance = os.environ.get("MAIL_CONFIG") if machine.is_live else None
    main_cf = Path(other_instance or machine.at("/etc/postfix"), "main.cf")
    if main_cf.exists() and find_program("postconf"):
        return Postfix(main_cf)
    if (sendmail_mc := machine.at("/etc/mail/sendmail.mc")).exists():
        return Sendmail(sendmail_mc, machine)
    return None
