"""The one list of health checks. A check that cannot be made is a finding too, and the others go on.

`doctor` runs them all. `status` and the overview run those that are quick and need no root.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from spamd.admin.findings import Finding, fault, warning
from spamd.admin.health import installation, learning, mail_path, senders, storage
from spamd.admin.health.subject import Subject
from spamd.admin.setup import alias_tables, shared_database, web_server
from spamd.errors import SpamdError


class Check(NamedTuple):
    topic: str
    run: Callable[[Subject], Iterable[Finding]]
    is_quick: bool = False


CHECKS = (
    Check("daemon", mail_path.check_daemon, is_quick=True),
    Check("scoring", mail_path.check_scoring, is_quick=True),
    Check("socket for spamc", mail_path.check_spamc, is_quick=True),
    Check("recent mail", mail_path.check_recent_mail, is_quick=True),
    Check("logins", mail_path.check_logins, is_quick=True),
    Check("mail server's config", mail_path.check_wiring, is_quick=True),
    Check("mail server", mail_path.check_mta),
    Check("listener for released mail", mail_path.check_release_port, is_quick=True),
    Check("daemon's sender checks", senders.check_daemons_dns, is_quick=True),
    Check("DNS", senders.check_dns),
    Check("gateway", senders.check_gateway),
    Check("table of popular domains", senders.check_domain_table, is_quick=True),
    Check("libraries", installation.check_libraries, is_quick=True),
    Check("config", installation.check_secrets),
    Check("lists", installation.check_lists),
    Check("alias tables", lambda site: alias_tables.findings(site.config)),
    Check("Dovecot config", installation.check_dovecot),
    Check("web page", lambda site: web_server.findings(site.config, site.machine)),
    Check("translations", installation.check_translations),
    Check("units", installation.check_units),
    Check(
        "shared database",
        lambda site: shared_database.findings(site.config, site.machine, bool(site.daemon_answers)),
    ),
    Check("state folder", installation.check_state_folder),
    Check("stored state", storage.check_readable, is_quick=True),
    Check("quarantine", storage.check_quarantine, is_quick=True),
    Check("clock", storage.check_clock, is_quick=True),
    Check("model", learning.check_model, is_quick=True),
    Check("error rates", learning.check_mistakes, is_quick=True),
    Check("labels", learning.check_labels, is_quick=True),
    Check("users' reports", learning.check_campaigns, is_quick=True),
    Check("training", learning.check_last_training, is_quick=True),
    Check("schedule", installation.check_schedule),
    Check("mailboxes", installation.check_mailboxes),
)


def examine(site: Subject, checks: Iterable[Check] = CHECKS) -> Iterator[Finding]:
    for topic, run, _ in checks:
        try:
            yield from run(site)
        except PermissionError as error:
            yield warning(f"This user cannot check the {topic}: {error}.", "Run the command with sudo.")
        except (SpamdError, OSError) as error:
            yield fault(f"There is a problem with the {topic}.", str(error))


def quick_findings(site: Subject) -> list[tuple[str, Finding]]:
    """Return what the quick checks find, each with its check's topic."""
    return [
        (check.topic, finding) for check in CHECKS if check.is_quick for finding in examine(site, [check])
    ]


def needs_attention(site: Subject) -> list[str]:
    """Return each fault or warning of the quick checks, with its fix."""
    return [f"{each.text} {each.fix}".strip() for _, each in quick_findings(site) if each.level != "ok"]
