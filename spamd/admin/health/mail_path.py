"""Checks along a message's way: the daemon, the MTA's config, its smtpd, and its listener for releases.

No mail is sent. An MTA connects to its milters as soon as a client connects to it, and the kernel lists that.
"""

import re
import smtplib
import socket
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from spamd.admin.findings import Finding, fault, fine, warning
from spamd.admin.health.subject import Subject
from spamd.admin.setup.changes import Change
from spamd.admin.setup.mta import Mta
from spamd.admin.setup.spamc_clients import find_spamc_client
from spamd.config import Config
from spamd.config.sockets import SocketAddress, host_and_port, parse_socket
from spamd.errors import ConfigError
from spamd.metrics.decision_log import Search, search
from spamd.mta.handshake import ping, probe

_RECENT_SECONDS = 3600
_RECENT_MESSAGES = 200
_MOST_UNSCORED = 0.05
# Long enough for postscreen's or Sendmail's pause before the greeting.
_SMTP_SECONDS = 20
_SETTLE_SECONDS = 0.2
_SCORER_FAULT = re.compile(r"\b(?:SCORER_[A-Z]+|SPOOL_FAILED|INTERNAL)\b")
# The configs and file times with which the wiring was found to be right.
_well_wired: set[str] = set()


def check_daemon(site: Subject) -> Iterator[Finding]:
    name, restart = site.config.milter.socket, site.machine.restart
    unfiltered = "Mail is not filtered."
    match site.greeting:
        case (True, _):
            yield fine(f"The daemon answers on {name}.")
        case (_, None):
            yield fault(
                f"What listens on {name} is not a milter.", "Set milter.socket to a free path or port."
            )
        case (_, PermissionError()):
            yield warning(f"This user may not connect to {name}.", "Run the command with sudo.")
        case (_, FileNotFoundError()):
            cause = "the daemon is down, or has another milter.socket"
            yield fault(f"There is no socket at {name}: {cause}. {unfiltered}", restart)
        case (_, TimeoutError()):
            yield fault(f"The daemon on {name} does not answer. {unfiltered}", restart)
        case (_, OSError() as error):
            yield fault(f"The daemon is not running: {name}: {error.strerror}. {unfiltered}", restart)
    if site.config.milter.shadow:
        yield warning(
            "The site is in shadow mode, so spamd tags and holds nothing.",
            "Run `spamdctl compare`. To take over, turn the other filter off and set milter.shadow to false.",
        )


def check_scoring(site: Subject) -> Iterator[Finding]:
    if not site.daemon_answers:
        return
    milter, restart = site.config.milter, site.machine.restart
    try:
        status = probe(parse_socket(milter.socket), milter.deadline_seconds + site.greeting_seconds)
    except OSError as error:
        yield fault(f"The daemon does not finish a trial message: {error}.", restart)
        return
    if status is None:
        yield fault(
            f"The milter on {milter.socket} gives a trial message no verdict: is it spamd?",
            "Set milter.socket to a path or port of spamd's own.",
        )
    elif cause := _SCORER_FAULT.search(status):
        yield fault(
            f"The daemon cannot score a trial message ({cause[0]}), so mail passes unscored.",
            f"Its log names the cause. {restart}",
        )
    else:
        yield fine("The daemon scores a trial message.")


def check_spamc(site: Subject) -> Iterator[Finding]:
    where, name = site.config.spamc.address(), site.config.spamc.listen
    if where is None or site.daemon_answers is False:
        return
    try:
        ping(where, site.greeting_seconds)
    except OSError as error:
        yield fault(f"The daemon does not answer Exim and spamc on {name}: {error}.", site.machine.restart)
    else:
        yield fine(f"The daemon answers Exim and spamc on {name}.")


def check_recent_mail(site: Subject) -> Iterator[Finding]:
    if "decisions" in site.figures.problems:
        return
    recent = search(site.config, Search(since=site.now - _RECENT_SECONDS, most=_RECENT_MESSAGES))
    causes = [code for each in recent for code in each.decision.reasons if _SCORER_FAULT.fullmatch(code)]
    if len(causes) > _MOST_UNSCORED * len(recent):
        yield warning(
            f"Of the last hour's {len(recent):,} latest messages, {len(causes):,} passed unscored "
            f"({', '.join(sorted(set(causes)))}).",
            "The daemon's log names the cause. On a busy machine, raise milter.deadline_seconds.",
        )


def check_logins(site: Subject) -> Iterator[Finding]:
    for report in site.figures.logins or ():
        yield warning(report.headline, report.advice)


def check_mta(site: Subject) -> Iterator[Finding]:
    if not site.uses_milter:
        yield from _check_spamc_client(site)
        return
    if site.mta is None:
        yield warning(
            "Found neither Postfix nor Sendmail here, so the mail server is not checked.",
            "For Exim or spamc, set spamc.listen. Ignore this if the mail server runs on another machine.",
        )
        return
    yield from site.mta.findings(site.config)
    yield from _check_smtpd(site.config, site.mta, bool(site.daemon_answers))
    yield from _check_release_greeting(site)
    if missing := list(site.mta.release_listener(site.config)):
        yield (fault if site.holds_mail else warning)(
            f"{_listener(site.config)} is not set up like the one for incoming mail: a release may skip your "
            "virus scanner, or be refused.",
            _by_setup_or_by_hand(missing),
        )


def _check_spamc_client(site: Subject) -> Iterator[Finding]:
    if site.mta:
        yield warning(
            f"{site.mta.name} does not use the milter: only mail that is given to spamc is filtered.",
            "To filter all mail, and to be able to hold it, run `spamdctl setup --apply`.",
        )
    elif (client := find_spamc_client(site.machine)) and (where := site.config.spamc.address()):
        yield from client.findings(where, site.config.milter.shadow)


def check_release_port(site: Subject) -> Iterator[Finding]:
    # Without a milter nothing is held, so only the web page sends mail.
    if not (site.config.web.url or site.uses_milter):
        return
    try:
        socket.create_connection(host_and_port(site.config.quarantine.smtp), site.greeting_seconds).close()
    except OSError as error:
        yield (fault if site.holds_mail else warning)(
            f"{_listener(site.config)} does not answer, so nothing can be released: {error}.",
            "Start or reload the mail server. `spamdctl setup --apply` adds the listener if it is missing.",
        )
    else:
        yield fine(f"{_listener(site.config)} is open.")


def _check_release_greeting(site: Subject) -> Iterator[Finding]:
    """Wait for a greeting, since Postfix's master keeps the port open even if its smtpd cannot start."""
    try:
        with closing(_session(*host_and_port(site.config.quarantine.smtp))) as smtp:
            smtp.quit()
    except ConnectionRefusedError:
        return  # `check_release_port` reports it.
    except OSError as error:
        problem = fault if site.holds_mail else warning
        yield problem(f"{_listener(site.config)} gives no greeting: {error}.", "Read the MTA's log.")


def _listener(config: Config) -> str:
    return f"The listener for released mail and digests, {config.quarantine.smtp},"


def check_wiring(site: Subject) -> Iterator[Finding]:
    """A config that was right is read again only once a file has changed, since that runs many programs."""
    config, mta = site.config, site.mta
    if mta is None or not site.uses_milter:
        return
    times = [path.stat().st_ctime_ns for path in mta.running_config.parent.iterdir() if path.exists()]
    state = repr((config, mta.running_config, times))
    try:
        missing = [] if state in _well_wired else list(mta.wiring(config))
    except ConfigError as error:
        yield fault(f"{mta.name} is not wired to the daemon as it should be.", str(error))
        return
    if missing:
        yield fault(
            f"{mta.name} is not wired to {config.milter.socket} as it should be: mail passes unfiltered, "
            "is filtered twice, or stops while the daemon is down.",
            _by_setup_or_by_hand(missing),
        )
    else:
        _well_wired.add(state)
        yield fine(f"{mta.name}'s config names the daemon's socket, and lets mail pass while it is down.")


def _check_smtpd(config: Config, mta: Mta, daemon_answers: bool) -> Iterator[Finding]:
    address = mta.smtp_address(config)
    if address is None:
        return
    name, ours = f"{mta.name} on {address[0]}:{address[1]}", parse_socket(config.milter.socket)
    before = _connections_to(ours)
    try:
        with closing(_session(*address)) as smtp:
            assert smtp.sock
            own_address = smtp.sock.getsockname()[0]
            code, text = smtp.mail("")
            during = _connections_to(ours) - before
            time.sleep(_SETTLE_SECONDS)
            # The watchdog's own connections come and go.
            reached = during & _connections_to(ours)
            smtp.quit()
    except OSError as error:
        first = "" if daemon_answers else "It may be waiting for the daemon, so mend that first. "
        yield fault(f"{name} does not answer: {error}.", f"{first}Start {mta.name}, and read its log.")
        return
    if code // 100 == 4:
        yield fault(
            f"{name} is deferring mail: {code} {text.decode(errors='replace')}",
            "Its log names the cause. As a rule it is a milter that is down and does not fail open.",
        )
    elif reached:
        yield fine(f"{name} takes mail and connects to the daemon.")
    elif exemption := mta.exemption(own_address, config):
        yield fine(f"{name} takes mail. By {exemption}, it does not consult the daemon for {own_address}.")
    elif daemon_answers:
        yield fault(
            f"{name} takes mail without connecting to the daemon, so mail is not filtered.",
            f"Mend any fault above, then reload {mta.name}. Its log says why a milter was not reached.",
        )


def _by_setup_or_by_hand(changes: list[Change]) -> str:
    steps = "".join(f"\n{change.summary}\n{change.lines.rstrip()}" for change in changes)
    return f"Run `spamdctl setup --apply`, or do this and reload the MTA:{steps}"


def _session(host: str, port: int) -> smtplib.SMTP:
    smtp = smtplib.SMTP(host, port, socket.gethostname(), _SMTP_SECONDS)
    smtp.ehlo()
    return smtp


def _connections_to(where: SocketAddress) -> set[str]:
    """Return the kernel's names for the connections that are open to a listener."""
    if where.path:
        rows = [line.split(maxsplit=7) for line in _kernel_table("unix")]
        return {row[6] for row in rows if row[7:] == [where.path]}
    rows = [line.split() for table in ("tcp", "tcp6") for line in _kernel_table(table)]
    established = "01"
    return {row[1] for row in rows if row[3] == established and row[2].endswith(f":{where.port:04X}")}


def _kernel_table(name: str) -> list[str]:
    path = Path("/proc/net", name)
    return path.read_text(errors="surrogateescape").splitlines()[1:] if path.exists() else []
