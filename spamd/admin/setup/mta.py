"""Says what setup and the doctor need of a mail server, and finds this machine's server and other filters."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from spamd.admin.findings import Finding
from spamd.admin.machine import Machine, read_text
from spamd.admin.setup.changes import Change
from spamd.admin.setup.postfix import Postfix
from spamd.admin.setup.sendmail import Sendmail
from spamd.config import Config
from spamd.mta.programs import find_program

# Each filter is known by its programs, and by the port that its guides use.
_SIGNS = {
    "rspamd": r"rspam[dc]|(?::|inet:)11332\b",
    "SpamAssassin": r"spamass|\bspamc\b(?!/)|spampd|\bspamd\.service",
    "Amavis": r"amavis|:10024\b",
    "MIMEDefang": r"mimedefang",
    "bogofilter": r"bogofilter",
}
_DELIVERY_RULES = ("/etc/procmailrc", "/etc/maildroprc")


class Mta(Protocol):
    name: str
    config_path: Path
    running_config: Path  # The server itself reads this. For Sendmail it is made from `config_path`.

    def settings(self) -> str:
        """Return its configuration, without comments."""

    def own_networks(self) -> list[str]:
        """Return the networks whose outgoing mail it relays, other than loopback."""

    def smtp_address(self, config: Config) -> tuple[str, int] | None:
        """Return the address at which mail from outside comes in."""

    def best_socket(self) -> Path: ...

    def socket_folder(self, config: Config, user: str) -> Iterator[Change]: ...

    def wiring(self, config: Config) -> Iterator[Change]:
        """Yield what it still needs to pass mail to the daemon. Raise ConfigError if it never could."""

    def ordering(self, config: Config) -> Iterator[Change]:
        """Yield the changes that put our milter after those that must run before it."""

    def release_listener(self, config: Config) -> Iterator[Change]:
        """Yield what it still needs to take released mail, and to scan it like incoming mail."""

    def unwiring(self, config: Config) -> Iterator[Change]:
        """Take out our milter and listener. Raise ConfigError if mail would still need the daemon."""

    def leftovers(self) -> list[Path]:
        """Return where setup puts the socket's folder and the copies of the server's files."""

    def reload(self) -> Iterator[Change]: ...

    def exemption(self, client: str, config: Config) -> str | None:
        """Return the setting, if any, by which it does not ask us about mail from this address."""

    def findings(self, config: Config) -> Iterator[Finding]:
        """Yield what is amiss, and not for setup to change."""


def find_mta(machine: Machine, named: Path | None = None) -> Mta | None:
    """Return the mail server, or the Postfix whose main.cf is `named`.

    A removed Postfix leaves its config behind, so its program must exist too.
    """
    other_instance = os.environ.get("MAIL_CONFIG") if machine.is_live else None
    if named and named.name == "main.cf":
        other_instance = str(named.parent)
    main_cf = Path(other_instance or machine.at("/etc/postfix"), "main.cf")
    if main_cf.exists() and find_program("postconf"):
        return Postfix(main_cf)
    if (sendmail_mc := machine.at("/etc/mail/sendmail.mc")).exists():
        return Sendmail(sendmail_mc, machine)
    return None


def find_other_filter(machine: Machine, mta: Mta | None) -> str | None:
    """Return another filter's name and where it was seen. Beside one, a new site starts in shadow mode."""
    enabled = machine.at("/etc/systemd/system/multi-user.target.wants")
    places = {
        **({f"{mta.name}'s config": mta.settings()} if mta else {}),
        **{path: re.sub(r"#.*", "", read_text(machine.at(path))) for path in _DELIVERY_RULES},
        "the enabled services": " ".join(unit.name for unit in enabled.glob("*")),
    }
    for place, text in places.items():
        for name, sign in _SIGNS.items():
            if re.search(sign, text, re.IGNORECASE):
                return f"{name}, in {place}"
    return None
