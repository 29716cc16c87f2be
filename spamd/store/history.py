"""What our users have sent. It is kept under 64-bit hashes, so that it names no address or Message-ID."""

import struct
from collections.abc import Collection, Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import Literal, NamedTuple

from spamd.store.database import Database

NO_KEY = 0


class Keys(NamedTuple):
    """What history can know about one message."""

    sender: int
    domain: int
    replies: tuple[int, ...]
    links: tuple[int, ...]
    # What its From looks like to a person: the name, and the domain.
    name: int = NO_KEY
    look: int = NO_KEY
    # Its domain without the suffix, which one owner often has under several.
    brand: int = NO_KEY
    # For a bounce or an automatic reply: the address that is said to have sent what it is about.
    bounced_to: int = NO_KEY
    mailing_list: int = NO_KEY
    # Its domain as a link's key, by which the table of widely used domains knows it.
    site: int = NO_KEY
    # The first address in To. Where mail was forwarded, that is a user's other address.
    addressee: int = NO_KEY

    @property
    def kind(self) -> int:
        """The key of what a user who junks this message may not want: its list, or else its sender."""
        return self.mailing_list or self.sender


def key_of(
    kind: Literal["address", "domain", "link", "message", "name", "look", "brand", "list", "proven"],
    name: str,
) -> int:
    if not name:
        return NO_KEY
    hashed = blake2b(f"{kind}:{name.lower()}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(hashed, "little", signed=True)


def as_author(key: int) -> int:
    """Return the key of an address that sends through us, given its key as one that we write to."""
    return key and key ^ 0x3C6EF372FE94F82B


def authored_key(message_id: str, author: str) -> int:
    """Return the key of a message that we sent. It covers the author, since anyone can reuse an id."""
    return key_of("message", f"{message_id} {author}" if message_id else "")


def pack_keys(keys: tuple[int, ...]) -> bytes:
    return struct.pack(f"<{len(keys)}q", *keys)


def unpack_keys(packed: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(packed) // 8}q", packed)


def record_sent(db: Database, keys: Iterable[int], sent: float, now: float, login: str = "") -> None:
    """Store the keys. One that only this login has earned is noted as such, for a freeze to take back."""
    db.executemany(
        """INSERT INTO sent VALUES (%s, %s, %s, %s) ON CONFLICT (key) DO UPDATE
           SET first = CASE WHEN excluded.first < sent.first THEN excluded.first ELSE sent.first END,
               recorded = excluded.recorded,
               login = CASE WHEN excluded.login = sent.login THEN sent.login END""",
        ((key, sent, now, login or None) for key in keys),
    )


def among_sent(db: Database, keys: Collection[int]) -> set[int]:
    return {key for (key,) in db.execute(_among_sent(len(keys)), tuple(keys))} if keys else set()


@lru_cache(maxsize=64)
def _among_sent(count: int) -> str:
    """Return the query as a join, since for `IN` SQLite would first build a table of the keys."""
    return (
        f"SELECT key FROM (VALUES {', '.join(['(%s)'] * count)}) AS asked CROSS JOIN sent WHERE key = column1"
    )


def first_sent(db: Database) -> dict[int, float]:
    return dict(db.stream("SELECT key, first FROM sent"))


def trim_sent(db: Database, recorded_before: float, most: int) -> None:
    db.execute("DELETE FROM sent WHERE recorded < %s", (recorded_before,))
    if db.execute("SELECT count(*) FROM sent").fetchone()[0] > most:
        db.execute(
            """DELETE FROM sent
               WHERE key IN (SELECT key FROM sent ORDER BY recorded DESC, first DESC LIMIT %s OFFSET %s)""",
            (1 << 62, most),
        )


def stored_reputations(db: Database, version: str) -> dict[int, bool]:
    """Return whether each key is known from spam alone, for a model in format 1, which lacks this table."""
    return dict(db.execute("SELECT key, spam_only FROM reputations WHERE version = %s", (version,)))
