"""What the admin can see of a login and do to it, for the commands and for pages.

A name is a login as the MTA reports it, or any address of the user whose login it is.
"""

import shlex
import time
from contextlib import closing
from typing import NamedTuple

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.errors import NoInputError, UsageError
from spamd.logins.limits import Usage, state_in_force, usage_of
from spamd.recipients import Directory
from spamd.store.database import Database, reading, writing
from spamd.store.logins import FROZEN, Standing, State, known_logins, put_standing, standing_of, standings
from spamd.text import local_minute

_LONGEST_LOGIN = 320
_UNSEEN = "No mail from that login has been counted. Check its spelling against `login=` in the log."


class Report(NamedTuple):
    login: str
    state: State
    since: float
    usage: Usage

    @property
    def headline(self) -> str:
        since = local_minute(self.since)
        return (
            f"Login {self.login} "
            + {
                "normal": "may send mail.",
                "unusual": f"passed its limit of recipients at {since}. It is not frozen.",
                "spamming": f"passed its limit of spam at {since}. The config keeps it from being frozen.",
                "frozen": f"was frozen at {since}, since too much of its mail scored as spam.",
                "frozen by hand": f"was frozen by hand at {since}.",
            }[self.state]
        )

    @property
    def counts(self) -> list[str]:
        usage = self.usage
        habit = f"{usage.habit:,} recipients a day" if usage.habit else "none yet"
        return [
            f"Messages in 24 hours: {usage.messages:,}",
            f"Recipients:           {usage.recipients:,}; an alert above {usage.limit:,}",
            f"Recipients of spam:   {usage.spam:,}; the limit is {usage.spam_limit:,}",
            f"Habit:                {habit}",
        ]

    @property
    def advice(self) -> str:
        login = shlex.quote(self.login)
        if self.state in FROZEN:
            return f"If it was hijacked, change its password. Then run `spamdctl user thaw {login}`."
        return f"If that mail is not its user's own, run `spamdctl user freeze {login}`."


def report_on(config: Config, db: Database, standing: Standing, now: float) -> Report:
    state = state_in_force(config, standing, now)
    return Report(standing.login, state, standing.since, usage_of(config, db, standing, now))


def standing_out(config: Config, db: Database, now: float) -> list[Report]:
    """Return the logins that are frozen, or have raised an alert within a day."""
    found = (each for each in standings(db) if state_in_force(config, each, now) != "normal")
    return [report_on(config, db, each, now) for each in found]


def reports_for(config: Config, name: str) -> list[Report]:
    """Return nothing if no such login has been seen."""
    with reading(config) as db:
        logins = logins_named(config, db, name)
        return [report_on(config, db, standing_of(db, login), time.time()) for login in logins]


def logins_named(config: Config, db: Database, name: str) -> list[str]:
    """Of the logins that have been seen: one user may log in both as `ann` and as `ann@example.org`."""
    name = plain_address(name)
    with closing(Directory(config)) as directory:
        names = {name, *directory.names(directory.user(name))}
    return sorted(names.intersection(known_logins(db)))


def freeze(config: Config, name: str) -> tuple[list[str], list[str]]:
    """Return what was done, and any warnings, as sentences. An unseen login is frozen as it is spelled."""
    login, now = plain_address(name), time.time()
    if not (login and login.isprintable() and len(login) <= _LONGEST_LOGIN) or login.startswith(("@", "*")):
        raise UsageError(f"{name!r} is not one login; write it as in the log, such as ann or ann@example.org")
    with writing(config) as db:
        seen = logins_named(config, db, login)
        logins = seen or [login]
        with db.transaction():
            for each in logins:
                put_standing(
                    db, standing_of(db, each)._replace(state="frozen by hand", since=now, announced=1)
                )
    warnings = [] if seen else [_UNSEEN]
    if config.milter.shadow:
        return [], ["The freeze is stored, but shadow mode refuses no mail (milter.shadow).", *warnings]
    queued = "Mail that the server took earlier may still be in its queue."
    return [f"{each} is frozen. {queued}" for each in logins], warnings


def thaw(config: Config, name: str) -> list[str]:
    """End a freeze or an alert, and start the login's counts and habit anew. Return what was done."""
    now = time.time()
    with writing(config) as db:
        found = [standing_of(db, login) for login in logins_named(config, db, name)]
        thawed = [
            each.login
            for each in found
            if each.state in FROZEN or state_in_force(config, each, now) != "normal"
        ]
        if not thawed:
            raise NoInputError(f"{name} is not frozen; `spamdctl status` names the logins that are")
        with db.transaction():
            for login in thawed:
                put_standing(db, Standing(login, since=now, thawed=now))
    return [f"{login} may send mail, and its counts start anew." for login in thawed]
