"""What the doctor finds amiss in Postfix, and setup does not change."""

import os
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from spamd.admin.findings import Finding, fault, warning
from spamd.admin.machine import obstacle
from spamd.admin.setup.postfix.editor import PostfixEditor
from spamd.admin.setup.postfix.milters import Listeners, OurMilter, source_of
from spamd.config import Config
from spamd.mta.postconf import Postconf, Service, list_entries


def find(conf: PostfixEditor, config: Config) -> Iterator[Finding]:
    ours, listeners = OurMilter(conf, config), Listeners(conf, config)
    yield from _socket_access(conf, Path(ours.socket.path))
    yield from _unseen_submission(conf, listeners)
    yield from _clients_with_other_milters(conf, ours, listeners.inbound[0])
    if (listener := listeners.for_releases) and not listeners.is_added_by_setup(listener):
        yield from _borrowed_listener(conf, listener, listeners.inbound[0])


def _unseen_submission(conf: Postconf, listeners: Listeners) -> Iterator[Finding]:
    for service in listeners.submission:
        if "no_milters" in conf.entries("receive_override_options", service):
            fix = "Take no_milters out of its receive_override_options."
        elif conf.entries("smtpd_proxy_filter", service):
            fix = "Use content_filter in place of its smtpd_proxy_filter."
        else:
            continue
        yield warning(f"No milter gets the mail of {service.name}, so a hijacked login goes unnoticed.", fix)


def _clients_with_other_milters(conf: Postconf, ours: OurMilter, inbound: Service) -> Iterator[Finding]:
    """Warn of milter lists that lack us, since they may be older than spamd. DISABLE is taken as meant."""
    for table in conf.entries("smtpd_milter_maps", inbound):
        text = source_of(table)
        for clients, result in re.findall(r"(?m)^(!?[\[\da-fA-F][\[\]\da-fA-F.:/]*)[ \t]+(.+)", text):
            if result.strip().upper() != "DISABLE" and not ours.is_in(list_entries(result)):
                yield warning(
                    f"Mail from {clients} is not filtered: {table} gives it other milters.",
                    f"Unless you mean that, add {ours.entry(inbound)} to its line.",
                )


def _borrowed_listener(conf: Postconf, listener: Service, inbound: Service) -> Iterator[Finding]:
    """Check an smtpd of the site's own that `quarantine.smtp` names, and that setup leaves alone."""
    fix = "Set quarantine.smtp to a free port, and `spamdctl setup --apply` adds a listener there."
    for name in ("content_filter", "smtpd_milters"):
        if conf.entries(name, inbound) and not conf.entries(name, listener):
            yield fault(f"Released mail is not scanned: {listener.name} has no {name}.", fix)
    for name in ("smtpd_data_restrictions", "smtpd_end_of_data_restrictions"):
        rules = takewhile(lambda rule: not rule.startswith("permit"), conf.entries(name, listener))
        if set(rules) - {"reject_unauth_pipelining"}:
            yield warning(f"{name} may refuse a release or a digest on {listener.name}.", fix)


def _socket_access(conf: PostfixEditor, path: Path) -> Iterator[Finding]:
    owner = conf.owner()
    if path.is_socket() and (blocking := obstacle(owner, path, os.W_OK)):
        yield fault(
            f"Postfix's user {owner.pw_name} cannot connect to {path}: {blocking} keeps it out.",
            f"Give the socket's folder the group {conf.group()} and mode 2750, let all enter the "
            "folders above it, and restart spamd-milter. `spamdctl setup --apply` mends its own folder.",
        )
