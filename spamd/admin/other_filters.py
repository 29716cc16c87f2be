"""Finds another spam filter on the machine, beside which a new site starts in shadow mode."""

import re

from spamd.admin.machine import Machine, read_text
from spamd.admin.mta import Mta

# Each by its programs, and by the port that its guides use.
_SIGNS = {
    "rspamd": r"rspam[dc]|(?::|inet:)11332\b",
    "SpamAssassin": r"spamass|\bspamc\b|spampd|\bspamd\.service",
    "Amavis": r"amavis|:10024\b",
    "MIMEDefang": r"mimedefang",
    "bogofilter": r"bogofilter",
}
_DELIVERY_RULES = ("/etc/procmailrc", "/etc/maildroprc")


def find_other_filter(machine: Machine, mta: Mta) -> str | None:
    """Its name, and where it was seen."""
    enabled = machine.at("/etc/systemd/system/multi-user.target.wants")
    places = {
        f"{mta.name}'s config": mta.settings(),
        **{path: re.sub(r"#.*", "", read_text(machine.at(path))) for path in _DELIVERY_RULES},
        "the enabled services": " ".join(unit.name for unit in enabled.glob("*")),
    }
    for place, text in places.items():
        for name, sign in _SIGNS.items():
            if re.search(sign, text, re.IGNORECASE):
                return f"{name}, in {place}"
    return None
