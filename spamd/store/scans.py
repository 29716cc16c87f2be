"""What each folder or mbox held when it was last read, so that a training run reads only new mail."""

import os
from collections.abc import Iterable
from zlib import crc32

from spamd.store.database import Database


def _key(db: Database, place: str) -> bytes:
    """Return the key of a place. A path gets the host's prefix, since on each host it is another folder."""
    prefix = b"%08x:" % crc32(os.fsencode(db.host)) if db.is_shared and place.startswith("/") else b""
    return prefix + os.fsencode(place)


def claim_scans(shared: Database) -> None:
    """Mark the scans that have come from a single host's database as this host's."""
    shared.execute(
        "UPDATE scans SET place = %s || substr(place, 2) WHERE substr(place, 1, 1) = %s",
        (_key(shared, "/"), b"/"),
    )


def scanned_names(db: Database, place: str, purpose: str) -> set[str]:
    """Return the names that were seen, or none if the place was last read for another purpose."""
    query = "SELECT names FROM scans WHERE place = %s AND purpose = %s"
    row = db.execute(query, (_key(db, place), purpose)).fetchone()
    return set(os.fsdecode(row[0]).split("\0")) if row and row[0] else set()


def record_scan(db: Database, place: str, purpose: str, names: Iterable[str], now: float) -> None:
    db.execute(
        """INSERT INTO scans VALUES (%s, %s, %s, %s) ON CONFLICT (place) DO UPDATE
           SET purpose = excluded.purpose, scanned = excluded.scanned, names = excluded.names""",
        (_key(db, place), purpose, now, os.fsencode("\0".join(names))),
    )


def delete_scans(db: Database, scanned_before: float) -> None:
    db.execute("DELETE FROM scans WHERE scanned < %s", (scanned_before,))
