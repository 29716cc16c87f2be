"""The web page's signing key, its revocations, and its log of who viewed or changed what."""

import secrets
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, NamedTuple

from spamd.store.connection import Database, marks
from spamd.store.decisions import search_key

LogState = Literal["done", "failed", "undone"]


class LogEntry(NamedTuple):
    time: float
    batch: str  # What one request did. It is undone together.
    place: int
    role: str
    actor: str
    action: str
    message: str = ""
    about: str = ""  # Whose mail, lists or labels; empty for the site's.
    detail: str = ""
    previous: str = ""  # The list that an entry was on.
    state: LogState = "done"


_ERASED = "(erased)"
_ADD = f"INSERT INTO web_log VALUES ({marks(LogEntry._fields)})"


def signing_key(db: Database) -> bytes | None:
    row = db.execute("SELECT secret FROM web_key").fetchone()
    return row[0] if row else None


def ensure_signing_key(db: Database) -> bytes:
    while (key := signing_key(db)) is None:
        db.execute("INSERT INTO web_key VALUES (1, %s) ON CONFLICT DO NOTHING", (secrets.token_bytes(32),))
    return key


def revoke(db: Database, names: Iterable[str], now: float) -> None:
    """Revoke all that was issued under these names until now. The rows are few, and are kept for good."""
    _put_revocations(db, [(search_key("web", name), now) for name in names])


def _put_revocations(db: Database, rows: Iterable[tuple[int, float]]) -> None:
    db.executemany(
        """INSERT INTO web_revocations VALUES (%s, %s) ON CONFLICT (key) DO UPDATE SET time = excluded.time
           WHERE excluded.time > web_revocations.time""",
        rows,
    )


def is_revoked(db: Database, names: Collection[str], issued: float) -> bool:
    query = f"SELECT 1 FROM web_revocations WHERE time >= %s AND key IN ({marks(names)})"
    return bool(db.execute(query, (issued, *(search_key("web", name) for name in names))).fetchone())


def add_to_log(db: Database, entries: Iterable[LogEntry], oldest_kept: float) -> None:
    db.execute("DELETE FROM web_log WHERE time < %s", (oldest_kept,))
    db.executemany(_ADD, entries)


def set_log_state(db: Database, entries: Iterable[LogEntry], state: LogState) -> None:
    db.executemany(
        "UPDATE web_log SET state = %s WHERE batch = %s AND place = %s",
        [(state, entry.batch, entry.place) for entry in entries],
    )


def is_in_log(db: Database, entry: LogEntry, since: float) -> bool:
    """Return whether the same actor has done the same since then."""
    same = " AND ".join(f"{name} = %({name})s" for name in LogEntry._fields[3:])
    query = f"SELECT 1 FROM web_log WHERE time >= %(since)s AND {same}"
    return bool(db.execute(query, entry._asdict() | {"since": since}).fetchone())


def was_link_made(db: Database, name: str, title: str) -> bool:
    """Return whether the log has a link for this member of staff. "admin" covers a domain's admin too."""
    query = "SELECT detail FROM web_log WHERE action = 'made link' AND about = %s"
    return any(title in (made, made.partition(" ")[0]) for (made,) in db.execute(query, (name,)))


def log_batch(db: Database, batch: str) -> list[LogEntry]:
    """Return what one request did, without the entries from which a user has been erased."""
    query = "SELECT * FROM web_log WHERE batch = %s AND %s NOT IN (about, detail) ORDER BY place"
    rows = db.execute(query, (batch, _ERASED))
    return list(map(LogEntry._make, rows))


def read_log(
    db: Database, actors: Collection[str], message: str, domain: str, offset: int, limit: int
) -> list[LogEntry]:
    """Return the newest entries first. A filter that is empty is not applied.

    A domain's entries are those by its staff, and those about the mail, lists or login of an address in it.
    """
    conditions, values = ["1 = 1"], [*actors]
    if actors:
        conditions.append(f"actor IN ({marks(actors)})")
    if message:
        conditions.append("message = %s")
        values.append(message)
    if domain:
        conditions.append(
            "(role LIKE %s ESCAPE '!' OR role NOT LIKE %s AND rtrim(about, '>') LIKE %s ESCAPE '!')"
        )
        literal = domain.replace("_", "!_")
        values += [f"% of {literal}", "% of %", f"%@{literal}"]
    query = f"SELECT * FROM web_log WHERE {' AND '.join(conditions)} ORDER BY time DESC LIMIT %s OFFSET %s"
    return list(map(LogEntry._make, db.execute(query, (*values, limit, offset))))


def _owners(names: Iterable[str]) -> set[str]:
    return {owner for name in names for owner in (name, f"<{name}>")}


def export_user(db: Database, names: Collection[str]) -> list[dict[str, Any]]:
    """Return what the user did on their page."""
    return [
        {name: getattr(entry, name) for name in ("time", "action", "message", "detail", "state")}
        for owner in sorted(_owners(names))
        for entry in read_log(db, [owner], "", "", 0, 1 << 62)
        if entry.role == "user"
    ]


def erase_user(db: Database, names: Collection[str], is_named_in: Callable[[str], bool], now: float) -> None:
    """Revoke the user's links, delete what they did, and take their name out of what others did."""
    owners = _owners(names)
    revoke(db, [f"user:{owner}" for owner in owners], now)
    for column in ("actor", "about", "detail"):
        texts = [text for (text,) in db.execute(f"SELECT DISTINCT {column} FROM web_log")]
        named = [(text,) for text in texts if text in owners or is_named_in(text)]
        if column == "actor":
            db.executemany("DELETE FROM web_log WHERE role = 'user' AND actor = %s", named)
        db.executemany(f"UPDATE web_log SET {column} = '{_ERASED}' WHERE {column} = %s", named)


def carry_over(live: Database, restored: Database) -> None:
    """Copy the key, the revocations and the log into a backup, so that a restore changes none of them."""
    with restored.transaction():
        if key := signing_key(live):
            restored.execute("DELETE FROM web_key")
            restored.execute("INSERT INTO web_key VALUES (1, %s)", (key,))
        _put_revocations(restored, live.execute("SELECT key, time FROM web_revocations"))
        restored.executemany(
            f"{_ADD} ON CONFLICT (batch, place) DO UPDATE SET state = excluded.state",
            live.execute("SELECT * FROM web_log"),
        )
