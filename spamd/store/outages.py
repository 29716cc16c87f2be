"""The times in which a host's daemon was stopped or stalled. They are pruned with the decision log."""

from typing import NamedTuple

from spamd.store.connection import Database


class Outage(NamedTuple):
    host: str
    began: float
    ended: float | None  # None while it lasts.


def add_outage(db: Database, outage: Outage) -> None:
    db.execute("INSERT INTO outages VALUES (%s, %s, %s)", outage)


def outages_between(db: Database, since: float, before: float) -> list[Outage]:
    """Return those that overlap this time, the newest first."""
    query = "SELECT * FROM outages WHERE ended >= %s AND began < %s ORDER BY began DESC"
    return list(map(Outage._make, db.execute(query, (since, before))))
