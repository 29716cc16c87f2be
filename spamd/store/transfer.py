"""Copies the tables between the shared database and a SQLite file: for a move, a backup and a restore.

The rows of held mail are left out, since each side ingests the mail and its receipts.
"""

from spamd.store.database import Database
from spamd.store.erasure import start_epoch
from spamd.store.scans import claim_scans

_NUMBERED = {"label_events": "id", "runs": "number"}


def _tables(file: Database) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%%'"
    return [name for (name,) in file.execute(query).fetchall() if not name.startswith("held_")]


def is_unused(shared: Database) -> bool:
    """Return whether it has no labels, lists, rules, profiles or models. It may have held mail."""
    tables = ("label_events", "list_entries", "rules", "user_profiles", "model_files")
    return not any(shared.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone() for table in tables)


def replace_shared(shared: Database, file: Database) -> None:
    """Replace the rows of the shared database with those of the file, in one transaction."""
    with shared.transaction():
        for table in _tables(file):
            shared.execute(f"DELETE FROM {table}")
            shared.load(table, file.stream(f"SELECT * FROM {table}"))
        for table, column in _NUMBERED.items():
            shared.execute(
                f"SELECT setval(pg_get_serial_sequence('{table}', '{column}'), max({column})) FROM {table}"
            )
        claim_scans(shared)
        start_epoch(shared)
    shared.execute("ANALYZE label_events, messages, decisions, decision_keys, directory, sent")


def seed_shared(shared: Database, copy: Database) -> None:
    """Fill a database that has been lost with the lists, rules, profiles, erasures and logins of a copy."""
    for table in ("list_entries", "rules", "user_profiles", "erased_users", "logins", "login_tallies"):
        shared.execute(f"DELETE FROM {table}")
        shared.load(table, copy.stream(f"SELECT * FROM {table}"))


def copy_shared(shared: Database, empty_file: Database) -> None:
    with shared.snapshot(), empty_file.transaction():
        for table in _tables(empty_file):
            empty_file.load(table, shared.stream(f"SELECT * FROM {table}"))
