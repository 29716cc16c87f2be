"""Stores what the daemon has counted, and mails the postmaster about each login that stands out."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from email.message import EmailMessage
from email.policy import SMTP
from io import BytesIO

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import SpamdError, TemporaryError
from spamd.logins.freezing import Report, report_on
from spamd.logins.limits import KEPT_DAYS, SETTLING_DAYS, is_worse, state_in_force
from spamd.logins.watch import Counted
from spamd.quarantine.own_mail import own_mail, postmaster
from spamd.quarantine.reinject import send
from spamd.recipients import Directory
from spamd.store import logins
from spamd.store.clock import clock_error
from spamd.store.database import Database, has_database, writing
from spamd.text import printable

_MOST_UNSTORED = 100_000
_LOCK_SECONDS = 10
_RETRY_SECONDS = 60
_PRUNE_SECONDS = 3600
_SUBJECTS = {"unusual": "sends unusually much mail", "spamming": "is sending spam", "frozen": "is frozen"}


class Recorder:
    """One thread calls `note`, and another the rest."""

    def __init__(self) -> None:
        self._unstored: deque[Counted] = deque(maxlen=_MOST_UNSTORED)
        self._alerts_due = self._pruning_due = -math.inf

    def note(self, counted: Counted) -> None:
        self._unstored.append(counted)

    def run(self, config: Config, now: float) -> Iterator[str]:
        """Yield lines for the log. An alert that the MTA could not take is tried again in a minute."""
        if self.store(config):
            self._alerts_due = now
        if now < self._alerts_due or not has_database(config):
            return
        self._alerts_due = now + _RETRY_SECONDS
        with writing(config, _LOCK_SECONDS) as db:
            if now >= self._pruning_due:
                believed = now - clock_error(config, db)
                with db.transaction():
                    logins.prune_logins(db, believed - KEPT_DAYS * DAY, believed - SETTLING_DAYS * DAY)
                self._pruning_due = now + _PRUNE_SECONDS
            for standing in logins.standings(db):
                if not standing.announced and logins.set_announced(db, standing, 1):
                    yield from _announce(config, db, standing, now)

    def store(self, config: Config) -> bool:
        """Return whether any login's state has changed. What cannot be stored is kept for the next call."""
        if not self._unstored:
            return False
        with writing(config, _LOCK_SECONDS) as db:
            batch = [self._unstored.popleft() for _ in range(len(self._unstored))]
            try:
                return _store(config, db, batch)
            except Exception:
                self._unstored.extendleft(reversed(batch))
                raise


def _store(config: Config, db: Database, batch: list[Counted]) -> bool:
    # Threads report in any order, and of one tally's versions the highest is the latest.
    tallies = {tally[:2]: tally for tally in sorted(each.tally for each in batch)}
    findings = {(tally.login, state): when for tally, state, when in batch if state != "normal"}
    has_changed = False
    with db.transaction():
        logins.put_tallies(db, tallies.values())
        for (login, state), when in findings.items():
            standing = logins.standing_of(db, login)
            if when > standing.thawed and is_worse(state, state_in_force(config, standing, when)):
                logins.put_standing(db, standing._replace(state=state, since=when, announced=0))
                has_changed = True
    return has_changed


def _announce(config: Config, db: Database, standing: logins.Standing, now: float) -> Iterator[str]:
    report = report_on(config, db, standing, now)
    if report.state not in _SUBJECTS:
        return
    yield report.headline
    with closing(Directory(config)) as directory:
        address = postmaster(config, directory, report.login)
    try:
        refusal = send(config, "", [address], BytesIO(_alert(address, report, now))).refused.get(address)
        if refusal and not refusal.permanent:
            raise TemporaryError(f"the MTA put off the alert to {address}: {refusal}")
    except Exception:
        logins.set_announced(db, standing, 0)
        raise
    if refusal:
        raise SpamdError(f"the MTA refused the alert to {address}: {refusal}; set quarantine.digest_from")


def _alert(address: str, report: Report, now: float) -> bytes:
    paragraphs = [
        report.headline,
        "\n".join(report.counts),
        report.advice,
        "Mail that the server took earlier may still be in its queue.",
        "If this login is meant to send such mail, add it to outgoing.exempt in spamd's config.",
    ]
    body = EmailMessage(SMTP)
    body.set_content("\n\n".join(paragraphs) + "\n", cte="quoted-printable")
    login = printable(report.login).encode("ascii", "replace").decode()
    return own_mail(address, address, f"Login {login} {_SUBJECTS[report.state]}", body, now)
