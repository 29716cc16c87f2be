"""A spare copy of the lists, the rules and users' profiles, from which a new SQLite database starts.

Labels can be learned again from the mail, but nothing else would bring these back after a loss.
"""

from contextlib import suppress
from pathlib import Path

import msgspec

from spamd.safeio import write_file
from spamd.store.connection import Database

_FILE = "lists.json"
_TABLES = ("list_entries", "user_profiles", "rules")


class _Spare(msgspec.Struct, frozen=True):
    """The rows of the tables of these names."""

    list_entries: list[tuple[str, str, str, float, int | None]]
    user_profiles: list[tuple[str, str, float]]
    rules: list[tuple[str, str, float]] = []
    format_version: int = 1


def keep_spare(db: Database, state_dir: Path) -> None:
    """Write the spare copy. Call this last in each transaction that changes one of its tables."""
    path = state_dir / _FILE
    entries, profiles, rules = (db.execute(f"SELECT * FROM {name}").fetchall() for name in _TABLES)
    if db.is_shared or not (entries or profiles or rules):
        path.unlink(missing_ok=True)
    else:
        write_file(path, msgspec.json.encode(_Spare(entries, profiles, rules)))


def load_spare(db: Database, state_dir: Path) -> None:
    """Fill a new database from the spare copy. A missing or damaged copy is ignored."""
    with suppress(OSError, ValueError, msgspec.DecodeError):
        spare = msgspec.json.decode((state_dir / _FILE).read_bytes(), type=_Spare)
        for name in _TABLES:
            db.load(name, getattr(spare, name))
