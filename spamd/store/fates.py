"""What became of mail after its decision: each recipient's last state in the quarantine, and the copies sent.

The rows outlive the mail, and are pruned with the decision log.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from spamd.store.connection import Database, marks
from spamd.store.erasure import name_key


class Fate(NamedTuple):
    state: str
    time: float


def record_fates(db: Database, message_id: str, fates: Iterable[tuple[str, Fate]]) -> None:
    """Store the fate of each address. A state that is stored already keeps its time."""
    db.executemany(
        """INSERT INTO fates VALUES (%s, %s, %s, %s) ON CONFLICT (id, recipient)
           DO UPDATE SET state = excluded.state, time = excluded.time WHERE fates.state <> excluded.state""",
        [(message_id, name_key(address), *fate) for address, fate in fates],
    )


def fates_of(db: Database, message_id: str, addresses: Iterable[str]) -> dict[str, Fate]:
    """Return the fate of each of these addresses that has one."""
    rows = db.execute("SELECT recipient, state, time FROM fates WHERE id = %s", (message_id,))
    fates = {key: Fate(state, time) for key, state, time in rows}
    return {address: fates[key] for address in addresses if fates and (key := name_key(address)) in fates}


def erase_fates(db: Database, addresses: Collection[str]) -> None:
    db.execute(f"DELETE FROM fates WHERE recipient IN ({marks(addresses)})", list(map(name_key, addresses)))


def record_copy(db: Database, message_id: str, queue_ids: Iterable[str], now: float) -> None:
    db.executemany(
        "INSERT INTO sent_copies VALUES (%s, %s, %s)", [(each.lower(), message_id, now) for each in queue_ids]
    )


def copied_as(db: Database, queue_id: str) -> list[str]:
    """Return the ids of the messages of which a copy had this queue id. An MTA may use one again."""
    rows = db.execute("SELECT DISTINCT id FROM sent_copies WHERE queue_id = %s", (queue_id.lower(),))
    return [message_id for (message_id,) in rows]
