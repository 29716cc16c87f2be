"""The held messages themselves, and receipts for those that have no rows, in the shared database.

A site on SQLite has the messages in its Maildir, and none of these tables.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from spamd.store import held
from spamd.store.database import Database

PART_BYTES = 1 << 20
# A host that has been away for longer than this may bring back mail that was deleted.
RECEIPT_DAYS = 90
_ROWS_A_QUERY = 100


class StoredMail(NamedTuple):
    id: str
    size: int  # With the envelope.
    envelope: bytes


def is_kept_in(db: Database) -> bool:
    return db.is_shared


def add_mail(db: Database, mail: Iterable[StoredMail], parts: Iterable[tuple[str, int, bytes]]) -> None:
    db.load("held_mail", mail)
    db.load("held_content", parts)


def stored_mail(db: Database, message_id: str) -> StoredMail | None:
    row = db.execute("SELECT id, size, envelope FROM held_mail WHERE id = %s", (message_id,)).fetchone()
    return StoredMail(*row) if row else None


def all_mail(db: Database) -> Iterator[StoredMail]:
    return map(StoredMail._make, db.stream("SELECT id, size, envelope FROM held_mail"))


def content_of(db: Database, mail: StoredMail) -> Iterator[bytes]:
    """Yield the message in parts. Raise FileNotFoundError if it has been deleted meanwhile."""
    for part, _ in enumerate(range(len(mail.envelope), mail.size, PART_BYTES)):
        query = "SELECT content FROM held_content WHERE id = %s AND part = %s"
        if (row := db.execute(query, (mail.id, part)).fetchone()) is None:
            raise FileNotFoundError(mail.id)
        yield row[0]


def change_envelope(db: Database, message_id: str, envelope: bytes) -> StoredMail:
    statement = """UPDATE held_mail SET size = size - length(envelope) + %s, envelope = %s WHERE id = %s
                   RETURNING id, size, envelope"""
    return StoredMail(*db.execute(statement, (len(envelope), envelope, message_id)).fetchone())


def delete_mail(db: Database, message_id: str, receipt: bytes) -> None:
    """Delete a message and keep its receipt, so that no host ingests its own file of it again."""
    with db.transaction():
        db.execute("DELETE FROM held_mail WHERE id = %s", (message_id,))
        held.drop_message(db, message_id)
        leave_receipts(db, {message_id: receipt})
        db.execute("UPDATE held_receipts SET is_deleted = true WHERE id = %s", (message_id,))


def deleted_among(db: Database, ids: Collection[str]) -> set[str]:
    query = "SELECT id FROM held_receipts WHERE is_deleted AND id = ANY (%s)"
    return {each for (each,) in db.execute(query, (list(ids),))} if is_kept_in(db) else set()


def leave_receipts(db: Database, receipts: Mapping[str, bytes]) -> None:
    """Keep this host's receipts for whoever ingests these messages."""
    db.executemany(
        """INSERT INTO held_receipts (id, host, receipt) VALUES (%s, %s, %s)
           ON CONFLICT (id, host) DO UPDATE SET receipt = excluded.receipt""",
        [(message_id, db.host, receipt) for message_id, receipt in receipts.items()],
    )


def take_receipts(db: Database, ids: Collection[str]) -> dict[str, list[bytes]]:
    """Remove and return these messages' receipts. Call this in the transaction that ingests them."""
    found = defaultdict(list)
    if is_kept_in(db):
        statement = "DELETE FROM held_receipts WHERE id = ANY (%s) RETURNING id, receipt"
        for message_id, receipt in db.execute(statement, (list(ids),)):
            found[message_id].append(receipt)
        db.execute("DELETE FROM held_upgrades WHERE id = ANY (%s)", (list(ids),))
    return found


def prune_receipts(db: Database, clock_error: float) -> None:
    statement = "DELETE FROM held_receipts WHERE noted < now() - make_interval(days => %s::int, secs => %s)"
    db.execute(statement, (RECEIPT_DAYS, clock_error))


def left_by_upgrade(db: Database) -> list[tuple[StoredMail, str, float, bool]]:
    """Return some messages that an earlier format has left without rows.

    Each comes with its folder, its time of change, and whether a host had begun to release it.
    """
    query = """SELECT folder, changed, was_releasing, id, size, envelope
               FROM held_upgrades JOIN held_mail USING (id) LIMIT %s"""
    rows = db.execute(query, (_ROWS_A_QUERY,))
    return [(StoredMail(*mail), folder, changed, begun) for folder, changed, begun, *mail in rows]
