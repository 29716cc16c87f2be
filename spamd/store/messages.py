"""What we keep of each labelled message, so that it is read once and its label outlives it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spamd.store.database import Database
from spamd.store.history import Keys, pack_keys, unpack_keys

_RENEWED = "sender domain replies links claims features evidence sketch tokenizer trust".split()
_UPSERT = f"""INSERT INTO messages (identity, arrived, {", ".join(_RENEWED)})
    VALUES (%s, %s{", %s" * len(_RENEWED)})
    ON CONFLICT (identity) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _RENEWED)}"""


class ReaderVersion(NamedTuple):
    """What a message was read with. When this changes, a message that is still there is read again."""

    tokenizer: int
    trust: int  # A hash of the config's keys that say which trace headers are believed.


class CachedMessage(NamedTuple):
    arrived: float
    keys: Keys
    features: bytes
    evidence: bytes | None


def read_by(db: Database, identity: bytes) -> ReaderVersion | None:
    row = db.execute("SELECT tokenizer, trust FROM messages WHERE identity = %s", (identity,)).fetchone()
    return ReaderVersion(*row) if row else None


def cache_message(
    db: Database, identity: bytes, message: CachedMessage, sketch: bytes, reader: ReaderVersion
) -> None:
    """Store a message. One that is stored already keeps its time of arrival."""
    arrived, (sender, domain, replies, links, *claims), features, evidence = message
    packed = map(pack_keys, (replies, links, tuple(claims)))
    db.execute(_UPSERT, (identity, arrived, sender, domain, *packed, features, evidence, sketch, *reader))


def cached_messages(db: Database) -> Iterator[tuple[bytes, CachedMessage]]:
    query = (
        "SELECT identity, arrived, sender, domain, replies, links, claims, features, evidence FROM messages"
    )
    for identity, arrived, sender, domain, replies, links, claims, *rest in db.stream(query):
        keys = Keys(sender, domain, unpack_keys(replies), unpack_keys(links), *unpack_keys(claims or b""))
        yield identity, CachedMessage(arrived, keys, *rest)


def identities_like(db: Database, prefix: bytes) -> list[bytes]:
    query = "SELECT identity FROM messages WHERE identity BETWEEN %s AND %s LIMIT 2"
    return [identity for (identity,) in db.execute(query, (prefix, prefix + b"\xff" * 64))]


def delete_messages(db: Database, identities: Iterable[bytes]) -> None:
    rows = [(identity,) for identity in identities]
    db.executemany("DELETE FROM messages WHERE identity = %s", rows)
    db.executemany("DELETE FROM label_events WHERE identity = %s", rows)
