"""What each login has sent, and which logins have stood out or are frozen."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from spamd.config.fields import DAY
from spamd.store.connection import Database, marks

SECOND = 1_000_000  # In the unit of `Tally.started`.

# A login is `spamming` where it would have been frozen, but the config only allows an alert.
State = Literal["normal", "unusual", "spamming", "frozen", "frozen by hand"]
FROZEN: tuple[State, ...] = ("frozen", "frozen by hand")


class Tally(NamedTuple):
    """One daemon's count of up to an hour of a login's mail. Storing it twice changes nothing."""

    started: int
    login: str
    messages: int = 0
    recipients: int = 0
    # How many of those recipients were sent mail that scored as spam.
    spam: int = 0


class Standing(NamedTuple):
    login: str
    state: State = "normal"
    since: float = 0.0
    # What it sent before this time no longer counts.
    thawed: float = 0.0
    # 0 until the postmaster has been told of this state.
    announced: int = 1


def put_tallies(db: Database, tallies: Iterable[Tally]) -> None:
    db.executemany(
        """INSERT INTO login_tallies VALUES (%s, %s, %s, %s, %s) ON CONFLICT (started, login) DO UPDATE
           SET messages = excluded.messages, recipients = excluded.recipients, spam = excluded.spam""",
        tallies,
    )


def tallies_of(db: Database, login: str, after: float = 0) -> list[Tally]:
    query = "SELECT * FROM login_tallies WHERE login = %s AND started > %s ORDER BY started"
    return [Tally(*row) for row in db.execute(query, (login, int(after * SECOND)))]


def busiest_days(db: Database, login: str, after: float, before: float, most: int) -> list[int]:
    """Return the recipients of real mail on each of the login's busiest days, the busiest first."""
    query = f"""SELECT sum(recipients - spam) FROM login_tallies
                WHERE login = %s AND started > %s AND started < %s
                GROUP BY started / {DAY * SECOND} ORDER BY 1 DESC LIMIT %s"""
    return [
        int(row[0]) for row in db.execute(query, (login, int(after * SECOND), int(before * SECOND), most))
    ]


def standing_of(db: Database, login: str) -> Standing:
    row = db.execute("SELECT * FROM logins WHERE login = %s", (login,)).fetchone()
    return Standing(*row) if row else Standing(login)


def standings(db: Database) -> list[Standing]:
    return [Standing(*row) for row in db.execute("SELECT * FROM logins ORDER BY login")]


def put_standing(db: Database, standing: Standing) -> None:
    """Store it. A freeze also takes back the trust that this login alone has lately earned recipients."""
    db.execute("DELETE FROM logins WHERE login = %s", (standing.login,))
    db.execute("INSERT INTO logins VALUES (%s, %s, %s, %s, %s)", standing)
    if standing.state in FROZEN:
        db.execute("DELETE FROM sent WHERE login = %s", (standing.login,))


def set_announced(db: Database, standing: Standing, announced: int) -> bool:
    """Return whether that changed it, so that of several hosts only one sends the alert."""
    query = "UPDATE logins SET announced = %s WHERE login = %s AND since = %s AND announced <> %s"
    return db.execute(query, (announced, standing.login, standing.since, announced)).rowcount > 0


def known_logins(db: Database) -> list[str]:
    return [row[0] for row in db.execute("SELECT login FROM login_tallies UNION SELECT login FROM logins")]


def prune_logins(db: Database, sent_before: float, earned_before: float) -> None:
    """Forget old counts, and which login earned older trust. A freeze never expires."""
    db.execute("DELETE FROM login_tallies WHERE started < %s", (int(sent_before * SECOND),))
    db.execute(
        f"DELETE FROM logins WHERE since < %s AND state NOT IN ({marks(FROZEN)})", (sent_before, *FROZEN)
    )
    db.execute("UPDATE sent SET login = NULL WHERE login IS NOT NULL AND first < %s", (earned_before,))


def export_login(db: Database, login: str) -> dict[str, object]:
    standing = standing_of(db, login)
    sent = [
        {
            "time": each.started / SECOND,
            "messages": each.messages,
            "recipients": each.recipients,
            "spam": each.spam,
        }
        for each in tallies_of(db, login)
    ]
    return {"login": login, "state": standing.state, "since": standing.since or None, "sent": sent}


def erase_logins(db: Database, logins: Collection[str]) -> None:
    for action in ("DELETE FROM login_tallies", "DELETE FROM logins", "UPDATE sent SET login = NULL"):
        db.execute(f"{action} WHERE login IN ({marks(logins)})", tuple(logins))
