"""Makes erasure last: what was deleted leaves the database's files, and does not come back with a restore.

Each erasure is recorded under a hash of the user's name, in the database and in a file on every host. An
erasure that the file has and the database lacks shows that the database has gone back to before it.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

import msgspec

from spamd.errors import TemporaryError
from spamd.safeio import locked, write_file
from spamd.store.connection import Database

FILE_NAME = "erasures.json"
_TRIES = 3

Erasure = tuple[int, float]  # The key of a name, and the time.


def name_key(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), "little", signed=True)


def add_erasures(db: Database, erasures: Iterable[Erasure]) -> None:
    db.executemany("INSERT INTO erasures VALUES (%s, %s) ON CONFLICT DO NOTHING", erasures)


def _in_file(state_dir: Path) -> set[Erasure]:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((state_dir / FILE_NAME).read_bytes(), type=set[Erasure])
    return set()


def load_erasures(db: Database, state_dir: Path) -> None:
    """Mark all known erasures as done in a new database, which holds nothing that was erased."""
    add_erasures(db, _in_file(state_dir))


def undone_erasures(db: Database, state_dir: Path) -> set[Erasure]:
    """Copy the database's erasures to the file, and return those of the file that the database lacks."""
    noted = _in_file(state_dir)  # It is read first, since an erasure reaches the database first.
    stored = set(db.execute("SELECT key, time FROM erasures"))
    if not stored <= noted:
        with locked(state_dir):
            write_file(state_dir / FILE_NAME, msgspec.json.encode(sorted(stored | _in_file(state_dir))))
    return noted - stored


def stored_names(db: Database) -> set[str]:
    """Return every name that a user's things are stored under, outside the decision log."""
    columns = {
        "directory": "owner",
        "held_owners": "owner",
        "list_entries": "scope",
        "web_log": "actor",
        **dict.fromkeys(("logins", "login_tallies"), "login"),
        **dict.fromkeys(("label_events", "user_profiles", "digest_users"), '"user"'),
    }
    query = " UNION ".join(f"SELECT {column} FROM {table}" for table, column in columns.items())
    return {name for (name,) in db.execute(f"{query} UNION SELECT entry FROM list_entries")}


def start_epoch(shared: Database) -> None:
    """Clear the list of changes, which may name users, and make every host fetch its copy anew."""
    with shared.transaction():
        shared.execute("DELETE FROM changes")
        shared.execute("UPDATE site SET epoch = epoch + 1, pruned = 0")


def purge_deleted(db: Database) -> None:
    """Rewrite the database, since deleted rows stay in its free pages and its WAL."""
    if db.is_shared:
        start_epoch(db)
        db.run("VACUUM")
        return
    db.execute("VACUUM")
    for _ in range(_TRIES):
        is_busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if not is_busy:
            return
        time.sleep(1)
    raise TemporaryError(
        "the rows are deleted, but a long read of the database keeps their old pages on the disk: "
        "run this command again when the training run or backup has ended"
    )
