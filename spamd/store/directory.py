"""The cache of the MTA's tables: which users get the mail of which address."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, json
from msgspec.structs import replace

from spamd.store.connection import Database, marks
from spamd.store.erasure import name_key


class TableFacts(Struct, frozen=True):
    """What the last reading of the tables found, beside addresses."""

    mta: str = ""
    delimiter: str = ""
    # An alias or a login stands for an address in each of these. The first is the usual one.
    local_domains: tuple[str, ...] = ()
    # A name in those domains that is no alias is the same account in all of them.
    has_accounts: bool = False
    # Every table was listed, so an address that is not cached has no entry of its own.
    complete: bool = False
    # Other sites' domains to which addresses of ours forward.
    outside_domains: tuple[str, ...] = ()
    read: float = 0.0
    # When any address's owners last changed.
    changed: float = 0.0
    problems: tuple[str, ...] = ()
    # Where hosts share the cache: whose tables these were, and how many addresses they listed.
    host: str = ""
    listed: int = 0
    # Who gets the mail for a name in the local domains that is neither an alias nor an account.
    unknown_to: tuple[str, ...] = ()


class Ownership(NamedTuple):
    owners: tuple[str, ...]
    # When mail last came for it, or 0 for an address that a table lists.
    seen: float = 0.0
    # False if it is certain that no table names the address, even among those that cannot be listed.
    has_entry: bool = True


def table_facts(db: Database) -> TableFacts:
    row = db.execute("SELECT facts FROM directory_facts").fetchone()
    return json.decode(row[0], type=TableFacts) if row else TableFacts()


def is_replaced_since(db: Database, read: float) -> bool:
    """Return whether a reading of the tables was undone, as by a restore. Another host's is fine."""
    stored = table_facts(db).read
    return stored < read if db.is_shared else stored != read


def is_another_hosts(db: Database, facts: TableFacts) -> bool:
    return db.is_shared and facts.host != db.host


def set_table_facts(db: Database, facts: TableFacts) -> None:
    db.execute("DELETE FROM directory_facts")
    db.execute("INSERT INTO directory_facts VALUES (%s)", (json.encode(facts).decode(),))


def cached_owners(db: Database, addresses: Sequence[str]) -> tuple[str, ...]:
    """Return the owners of the first of these addresses that is cached."""
    query = f"SELECT address, owner FROM directory WHERE address IN ({marks(addresses)})"
    rows = db.execute(query, addresses).fetchall()
    first = min((address for address, _ in rows), key=addresses.index, default=None)
    return tuple(sorted(owner for address, owner in rows if address == first))


def cached_ownership(db: Database, address: str) -> Ownership | None:
    rows = db.execute(
        "SELECT owner, seen, has_entry FROM directory WHERE address = %s ORDER BY 1", (address,)
    ).fetchall()
    return Ownership(tuple(row[0] for row in rows), rows[0][1], bool(rows[0][2])) if rows else None


def cached_addresses(db: Database, owner: str, with_shared: bool, most: int) -> list[str]:
    """Return the owner's addresses, with those that the tables list first."""
    query = "SELECT address FROM directory WHERE owner = %s AND shared = %s ORDER BY seen, address LIMIT %s"
    kinds = (0, 1) if with_shared else (0,)
    return [address for shared in kinds for (address,) in db.execute(query, (owner, shared, most))]


def owners_called(db: Database, login: str) -> list[str]:
    """Return up to two users whose name is this login, or an address with it as the local part."""
    rows = db.execute(
        """SELECT owner FROM directory WHERE owner = %(login)s
           UNION SELECT owner FROM directory WHERE owner > %(first)s AND owner < %(last)s
           ORDER BY 1 LIMIT 2""",
        {"login": login, "first": f"{login}@", "last": f"{login}A"},
    )
    return [owner for (owner,) in rows]


def whole_directory(db: Database) -> dict[str, Ownership]:
    found: dict[str, Ownership] = {}
    query = "SELECT address, owner, seen, has_entry FROM directory ORDER BY 1, 2"
    for address, owner, seen, has_entry in db.execute(query):
        others = found[address].owners if address in found else ()
        found[address] = Ownership((*others, owner), seen, bool(has_entry))
    return found


def change_directory(db: Database, changed: Mapping[str, Ownership], gone: Iterable[str] = ()) -> None:
    db.executemany("DELETE FROM directory WHERE address = %s", [(address,) for address in (*changed, *gone)])
    db.executemany(
        "INSERT INTO directory VALUES (%s, %s, %s, %s, %s)",
        [
            (address, owner, int(len(owners) > 1), seen, int(has_entry))
            for address, (owners, seen, has_entry) in changed.items()
            for owner in owners
        ],
    )


def erase_owner(db: Database, user: str, names: Collection[str], now: float) -> None:
    """Remove a user until `readmit`. Each address that they shared gets itself as an owner in their place."""
    set_table_facts(db, replace(table_facts(db), changed=now))
    db.execute(
        """INSERT INTO directory SELECT address, address, shared, seen, has_entry FROM directory
           WHERE owner = %s AND shared = 1 ON CONFLICT DO NOTHING""",
        (user,),
    )
    db.execute("DELETE FROM directory WHERE owner = %s", (user,))
    db.executemany("DELETE FROM directory WHERE address = %s", [(name,) for name in names])
    db.executemany(
        "INSERT INTO erased_users VALUES (%s) ON CONFLICT DO NOTHING", [(name_key(n),) for n in names]
    )


def is_erased(db: Database, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM erased_users WHERE key = %s", (name_key(name),)).fetchone())


def erased_among(db: Database, users: Iterable[str]) -> set[str]:
    keys = {key for (key,) in db.execute("SELECT key FROM erased_users")}
    return {user for user in users if name_key(user) in keys} if keys else set()


def readmit(db: Database, users: Iterable[str]) -> None:
    db.executemany("DELETE FROM erased_users WHERE key = %s", [(name_key(user),) for user in users])
