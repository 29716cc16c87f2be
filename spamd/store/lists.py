"""Allow and block entries, and the profiles that users chose. A scope is a user, `@domain`, or the site."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from spamd.store.connection import Database, marks

Kind = Literal["allow", "block"]


class ListEntry(NamedTuple):
    scope: str
    entry: str
    kind: Kind
    added: float | None = None  # None for one in the config.


def prefix_length(entry: str) -> int | None:
    """Return the prefix length of an entry that is a network, and None for any other."""
    network = re.fullmatch(r"[\da-f:.]+/(\d+)", entry)
    return int(network[1]) if network else None


def put_entry(db: Database, entry: ListEntry) -> None:
    """Store an entry. It replaces the same entry on either list of its scope."""
    db.execute(
        """INSERT INTO list_entries VALUES (%s, %s, %s, %s, %s)
           ON CONFLICT (entry, scope) DO UPDATE SET kind = excluded.kind, added = excluded.added""",
        (*entry, prefix_length(entry.entry)),
    )


def delete_entries(db: Database, entries: Collection[ListEntry]) -> None:
    db.executemany("DELETE FROM list_entries WHERE scope = %s AND entry = %s", [each[:2] for each in entries])


def entries_of(db: Database, scopes: Collection[str] | None = None) -> list[ListEntry]:
    where = "" if scopes is None else f"WHERE scope IN ({marks(scopes)})"
    query = f"SELECT scope, entry, kind, added FROM list_entries {where} ORDER BY scope, entry"
    return [ListEntry(*row) for row in db.execute(query, tuple(scopes or ()))]


def entries_among(db: Database, entries: Collection[str]) -> list[ListEntry]:
    query = f"SELECT scope, entry, kind, added FROM list_entries WHERE entry IN ({marks(entries)})"
    return [ListEntry(*row) for row in db.execute(query, tuple(entries))]


def has_entries(db: Database) -> bool:
    return bool(db.execute("SELECT 1 FROM list_entries LIMIT 1").fetchone())


def prefix_lengths(db: Database) -> list[int]:
    return [row[0] for row in db.execute("SELECT DISTINCT prefix FROM list_entries WHERE prefix IS NOT NULL")]


def chosen_profile(db: Database, names: Collection[str]) -> str | None:
    query = f'SELECT profile FROM user_profiles WHERE "user" IN ({marks(names)}) ORDER BY chosen DESC'
    row = db.execute(query, tuple(names)).fetchone()
    return row[0] if row else None


def clear_profile(db: Database, names: Collection[str]) -> None:
    db.executemany('DELETE FROM user_profiles WHERE "user" = %s', [(name,) for name in names])


def put_profile(db: Database, user: str, profile: str, now: float) -> None:
    db.execute("INSERT INTO user_profiles VALUES (%s, %s, %s)", (user, profile, now))
