"""The delivered copies that `recall` has shown or taken, and the reports that ask for a recall."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from spamd.store.connection import Database, marks
from spamd.store.events import Authority
from spamd.users import SITE

# A `learned` row stands for all the labels that were recorded at its time.
CopyState = Literal["shown", "shown with similar", "moved", "learned"]


class CopyRow(NamedTuple):
    campaign: str
    id: str
    user: str
    mailbox: str
    uid: int
    state: CopyState
    time: float


def note_copies(db: Database, rows: Iterable[CopyRow]) -> None:
    db.load("recalled_copies", rows)


def noted_copies(db: Database, campaign: str, state: CopyState) -> list[CopyRow]:
    query = """SELECT * FROM recalled_copies WHERE campaign = %s AND state = %s
               ORDER BY time, id, mailbox <> 'INBOX', mailbox, uid"""
    return list(map(CopyRow._make, db.execute(query, (campaign, state))))


def campaign_that_took(db: Database, decision_id: str) -> str | None:
    """Return the recall that was begun with this message, or else the latest that took it in."""
    query = """SELECT campaign FROM recalled_copies
               WHERE %(id)s IN (campaign, id) AND state IN ('moved', 'learned')
               ORDER BY campaign = %(id)s DESC, time DESC LIMIT 1"""
    row = db.execute(query, {"id": decision_id}).fetchone()
    return row[0] if row else None


def recall_times(db: Database, decision_id: str) -> dict[str, float]:
    """Return when this message was moved to Junk, for each user whose copy was."""
    query = """SELECT "user", time FROM recalled_copies WHERE id = %s AND state = 'moved'"""
    return dict(db.execute(query, (decision_id,)))


def is_recalled(db: Database, identity: bytes) -> bool:
    query = "SELECT 1 FROM decisions JOIN recalled_copies USING (id) WHERE identity = %s AND state = 'moved'"
    return db.execute(f"{query} LIMIT 1", (identity,)).fetchone() is not None


def delete_copies(db: Database, rows: Iterable[CopyRow]) -> None:
    db.executemany(
        """DELETE FROM recalled_copies
           WHERE (campaign, id, "user", mailbox, uid, state, time) = (%s, %s, %s, %s, %s, %s, %s)""",
        rows,
    )


def delete_labels(db: Database, campaign: str) -> int:
    """Delete the labels that the admin gave by this recall, and return how many there were."""
    rows = noted_copies(db, campaign, "learned")
    delete_copies(db, rows)
    statement = """DELETE FROM label_events WHERE "user" = %s AND source = 'learn' AND recorded = %s"""
    return sum(db.execute(statement, (SITE, row.time)).rowcount for row in rows)


def open_reports(db: Database, since: float, most: int) -> list[tuple[str, bytes]]:
    """Return the user and message of the latest spam reports, oldest first.

    Those are left out that their user has taken back, and those whose message the admin has labelled.
    """
    query = f"""SELECT "user", identity FROM label_events AS report
                WHERE recorded >= %(since)s AND acted >= %(since)s AND label = 'spam' AND "user" <> %(site)s
                AND authority = {Authority.STATED:d} AND source <> 'quarantine' AND state <> 'undone'
                AND NOT EXISTS (
                    SELECT 1 FROM label_events WHERE identity = report.identity AND state <> 'undone'
                    AND ("user" = report."user" AND id > report.id OR "user" = %(site)s AND source = 'learn')
                )
                ORDER BY id DESC LIMIT %(most)s"""
    return db.execute(query, {"since": since, "site": SITE, "most": most}).fetchall()[::-1]


def export_user(db: Database, names: Collection[str]) -> list[dict[str, object]]:
    rows = db.execute(f'SELECT * FROM recalled_copies WHERE "user" IN ({marks(names)})', tuple(names))
    return [CopyRow._make(row)._asdict() for row in rows]


def erase_user(db: Database, names: Collection[str]) -> None:
    db.execute(f'DELETE FROM recalled_copies WHERE "user" IN ({marks(names)})', tuple(names))
