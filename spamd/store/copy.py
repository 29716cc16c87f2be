"""A host's own copy of what scoring asks of the shared database, so that no message waits for that.

It is a SQLite database of the usual format, with few of its rows. Triggers list the keys of rows that change,
and those alone are fetched again, unless the list does not reach back far enough.
"""

from typing import NamedTuple

from spamd.config import Config
from spamd.store.database import Database, copy_folder, writing
from spamd.store.erasure import purge_deleted
from spamd.store.hosts import INCARNATION, site_of
from spamd.store.site import remember_site

_LISTED_HOURS = 6


class _Copied(NamedTuple):
    table: str
    key: str
    key_type: str
    condition: str = "true"
    columns: str = "*"
    also_after: str = ""  # Another table whose changes bear on this one.


_COPIED = (
    _Copied("sent", "key", "bigint", columns="key, first, recorded, NULL::text"),
    _Copied("logins", "login", "text"),
    _Copied("login_tallies", "started", "bigint"),
    _Copied("reputations", "key", "bigint"),
    _Copied("erased_users", "key", "bigint"),
    _Copied("directory", "address", "text"),
    _Copied("directory_facts", "facts", "text"),
    _Copied("user_profiles", '"user"', "text"),
    _Copied("list_entries", "entry", "text"),
    _Copied("rules", "name", "text"),
    _Copied("label_events", "identity", "bytea", "immediate = 1"),
    _Copied(
        "messages",
        "identity",
        "bytea",
        "identity IN (SELECT identity FROM label_events WHERE immediate = 1)",
        "identity, arrived, sender, domain, replies, links, sketch, tokenizer, ''::bytea, "
        "claims, evidence, trust",
        "label_events",
    ),
)


class _Position(NamedTuple):
    epoch: str = ""
    serial: int = 0


def refresh_copy(config: Config, shared: Database) -> None:
    """Bring this host's copy up to date. A site on SQLite has none."""
    if not shared.is_shared:
        return
    remember_site(config, site_of(shared))
    with writing(copy_folder(config)) as local:
        local.execute("CREATE TABLE IF NOT EXISTS copied (epoch TEXT NOT NULL, serial INTEGER NOT NULL)")
        if _position_of(local) == _latest(shared)[0]:
            return
        with local.transaction(), shared.snapshot():
            before, (latest, pruned) = _position_of(local), _latest(shared)
            is_listed = before.epoch == latest.epoch and pruned <= before.serial <= latest.serial
            for copied in _COPIED:
                _fetch(shared, local, copied, before.serial if is_listed else None)
            local.execute("DELETE FROM copied")
            local.execute("INSERT INTO copied VALUES (%s, %s)", latest)
        if before.epoch.split()[:2] not in ([], latest.epoch.split()[:2]):
            purge_deleted(local)  # A user may have been erased.


def _position_of(local: Database) -> _Position:
    return _Position(*local.execute("SELECT * FROM copied").fetchone() or ())


def _latest(shared: Database) -> tuple[_Position, int]:
    """Return the shared database's position, and the serial up to which its changes are pruned.

    A restart changes the epoch, since the server may then be a standby that lacks changes we have copied.
    """
    query = f"""SELECT concat_ws(' ', id, epoch, {INCARNATION}),
                       coalesce((SELECT max(serial) FROM changes), pruned), pruned FROM site"""
    epoch, serial, pruned = shared.execute(query).fetchone()
    return _Position(epoch, serial), pruned


def _fetch(shared: Database, local: Database, copied: _Copied, since: int | None) -> None:
    table, key, key_type, condition, columns, also_after = copied
    if since is None:
        local.execute(f"DELETE FROM {table}")
    else:
        changed = f"""SELECT DISTINCT key::{key_type} FROM changes
                      WHERE serial > {since:d} AND name IN ('{table}', '{also_after}')"""
        if not (keys := shared.execute(changed).fetchall()):
            return
        local.executemany(f"DELETE FROM {table} WHERE {key} = %s", keys)
        condition += f" AND {key} = ANY (ARRAY ({changed}))"
    local.load(table, shared.stream(f"SELECT {columns} FROM {table} WHERE {condition}"))


def prune_changes(shared: Database) -> None:
    query = f"SELECT max(serial) FROM changes WHERE noted < now() - interval '{_LISTED_HOURS} hours'"
    if last := shared.execute(query).fetchone()[0]:
        with shared.transaction():
            shared.execute("DELETE FROM changes WHERE serial <= %s", (last,))
            shared.execute("UPDATE site SET pruned = greatest(pruned, %s)", (last,))
