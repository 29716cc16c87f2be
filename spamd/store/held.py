"""Held mail: each message, its state for each recipient, its reviewers, and its files in the Maildir.

Addresses lead to their owners through a table of their own, so that a changed alias rewrites no message.
"""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from spamd.store.connection import marks
from spamd.store.database import Database
from spamd.store.fates import Fate, record_fates

Order = Literal["oldest", "newest", "least certain"]
FileName = tuple[bytes, bytes]  # A folder under the quarantine, and a name in it.

_PARTS = ("held_files", "held_recipients", "held_senders", "held_reviewers")
_ROWS_A_QUERY = 500
# So many messages of one sender or owner are not sorted. A page of them is soon found among all, in order.
BROAD = 100_000
# What an owner has confirmed is confirmed for that owner, even if others share it or it has been delivered.
_STATE_FOR_OWNER = """CASE WHEN r.state <> 'confirmed' AND EXISTS (
    SELECT 1 FROM held_reviewers c
    WHERE c.message = r.message AND c.owner = %(owner)s AND c.review = 'confirmed'
) THEN 'confirmed' ELSE r.state END"""
# CROSS JOIN fixes the order: an owner has few addresses, and the planner has no statistics to tell it so.
OWNER_ROWS = "held_owners p CROSS JOIN held_recipients r"
OF_OWNER = "p.owner = %(owner)s AND r.address = p.address"
HELD_FOR_OWNER = f"{OF_OWNER} AND {_STATE_FOR_OWNER} = 'held'"


class MessageRow(NamedTuple):
    id: str
    state: str
    time: float
    changed: float
    log_odds: float | None
    sender: str
    author: str
    subject: str
    model: str | None
    reasons: str
    client: str
    queue_id: str
    size: int
    words: str
    verdict: str | None = None  # The admin's review of the whole message.
    queued: bool = False  # A mail client has asked for its release.
    pending: bool = False  # The daemon has something left to do about a release.


class RecipientRow(NamedTuple):
    address: str
    recipient_index: int
    recipient: str
    # Who is told: `digest`, the recipient; `declined` by the recipient; `none`, for one at another site;
    # `postmaster`; or `staff`, which is the same for mail that its owners are not shown.
    notice: str
    time: float
    rank: float


class NewMessage(NamedTuple):
    row: MessageRow
    recipients: Sequence[RecipientRow]
    senders: Collection[str]


class ReviewRow(NamedTuple):
    """The part of a message's rows that changes."""

    state: str
    states: dict[int, str]  # By the recipient's index.
    confirmed_by: frozenset[str]
    unlearned: frozenset[str]
    verdict: str | None
    is_queued: bool
    is_pending: bool


class Selection(NamedTuple):
    """With an owner, `states` are those of that owner's mail; without, those of whole messages."""

    states: Collection[str] = ("held",)
    owner: str | None = None
    sender: str | None = None  # `ann@example.org` or `@example.org`, in lower case.
    since: float | None = None
    before: float | None = None
    min_score: float | None = None
    max_score: float | None = None
    queue_id: str | None = None
    search: str = ""  # Words that must all be in the sender, From or Subject.
    id: str | None = None
    by_staff: bool = False  # An owner's mail then includes what is held for staff alone.


COLUMNS = ", ".join(f"m.{name}" for name in MessageRow._fields)
_FILTERS = {
    "since": "m.time >= %(since)s",
    "before": "m.time < %(before)s",
    "min_score": "m.log_odds >= %(min_score)s",
    "max_score": "m.log_odds <= %(max_score)s",
    "queue_id": "m.queue_id = %(queue_id)s",
    "id": "m.id = %(id)s",
}


def add_messages(db: Database, new: Sequence[tuple[NewMessage, ReviewRow]]) -> None:
    """Add many messages that have no rows yet, in few statements."""
    rows = [
        each.row._replace(
            state=review.state, verdict=review.verdict, queued=review.is_queued, pending=review.is_pending
        )
        for each, review in new
    ]
    db.load("held_messages", rows, ", ".join(MessageRow._fields))
    for state in {row.state for row in rows}:
        sizes = [row.size for row in rows if row.state == state]
        _add_to_totals(db, state, len(sizes), sum(sizes))
    query = f"SELECT id, serial FROM held_messages WHERE id IN ({marks(rows)})"
    serials = dict(db.execute(query, [row.id for row in rows]))
    numbered = [(serials[each.row.id], each, review) for each, review in new]
    recipients = [
        (row.address, serial, *row[1:], review.states[row.recipient_index])
        for serial, each, review in numbered
        for row in each.recipients
    ]
    db.load("held_recipients", recipients)
    db.executemany(
        "INSERT INTO held_addresses VALUES (%s, 0, '') ON CONFLICT DO NOTHING",
        {row[:1] for row in recipients},
    )
    db.load("held_senders", [(name, serial) for serial, each, _ in numbered for name in each.senders])
    db.load("held_reviewers", [row for serial, _, review in numbered for row in _reviewers(serial, review)])


def _reviewers(serial: int, review: ReviewRow) -> list[tuple[int, str, str]]:
    confirmed = [(serial, owner, "confirmed") for owner in review.confirmed_by]
    return confirmed + [(serial, user, "unlearned") for user in review.unlearned]


def sizes_of(db: Database, ids: Collection[str]) -> dict[str, int]:
    """Return the size of each of these messages that has rows."""
    return dict(db.execute(f"SELECT id, size FROM held_messages WHERE id IN ({marks(ids)})", list(ids)))


def messages_by_id(db: Database, ids: Sequence[str]) -> list[MessageRow]:
    query = f"SELECT {COLUMNS} FROM held_messages m WHERE id IN ({marks(ids)})"
    return list(map(MessageRow._make, db.execute(query, ids)))


def reviews_of(db: Database, ids: Sequence[str]) -> dict[str, ReviewRow]:
    among = f"m.id IN ({marks(ids)})"
    states, reviewers = defaultdict[str, dict[int, str]](dict), defaultdict[tuple[str, str], set[str]](set)
    query = "SELECT m.id, r.recipient_index, r.state FROM held_messages m CROSS JOIN held_recipients r"
    for message_id, index, state in db.execute(f"{query} WHERE {among} AND r.message = m.serial", ids):
        states[message_id][index] = state
    query = "SELECT m.id, c.review, c.owner FROM held_messages m CROSS JOIN held_reviewers c"
    for message_id, review, owner in db.execute(f"{query} WHERE {among} AND c.message = m.serial", ids):
        reviewers[message_id, review].add(owner)
    return {
        row.id: ReviewRow(
            row.state,
            states[row.id],
            frozenset(reviewers[row.id, "confirmed"]),
            frozenset(reviewers[row.id, "unlearned"]),
            row.verdict,
            bool(row.queued),
            bool(row.pending),
        )
        for row in messages_by_id(db, ids)
    }


def put_review(db: Database, message_id: str, review: ReviewRow, size: int, now: float) -> None:
    """Store a message's new state. A recipient that `review` lacks has been deleted."""
    if (serial := _take_from_totals(db, message_id)) is None:
        return
    _add_to_totals(db, review.state, 1, size)
    db.execute(
        """UPDATE held_messages SET changed = CASE WHEN state = %(state)s THEN changed ELSE %(now)s END,
               state = %(state)s, verdict = %(verdict)s, queued = %(is_queued)s,
               pending = %(is_pending)s, size = %(size)s
           WHERE serial = %(serial)s""",
        {name: getattr(review, name) for name in ("state", "verdict", "is_queued", "is_pending")}
        | {"serial": serial, "size": size, "now": now},
    )
    before = _record_changes(db, serial, message_id, review.states, now)
    db.executemany(
        "DELETE FROM held_recipients WHERE message = %s AND recipient_index = %s",
        [(serial, index) for index in before.keys() - review.states.keys()],
    )
    db.executemany(
        "UPDATE held_recipients SET state = %s WHERE message = %s AND recipient_index = %s",
        [(state, serial, index) for index, state in review.states.items() - before.items()],
    )
    db.execute("DELETE FROM held_reviewers WHERE message = %s", (serial,))
    db.load("held_reviewers", _reviewers(serial, review))


def drop_message(db: Database, message_id: str) -> None:
    if (serial := _take_from_totals(db, message_id)) is not None:
        _record_changes(db, serial, message_id, {}, time.time())
        db.execute("DELETE FROM held_messages WHERE serial = %s", (serial,))
        for table in _PARTS:
            db.execute(f"DELETE FROM {table} WHERE message = %s", (serial,))


def _record_changes(
    db: Database, serial: int, message_id: str, states: Mapping[int, str], now: float
) -> dict[int, str]:
    """Record the fate of each recipient who gets a new state or leaves, and return the old states."""
    query = """SELECT recipient_index, address, r.state, changed
               FROM held_recipients r JOIN held_messages ON serial = message WHERE message = %s"""
    rows, fates = db.execute(query, (serial,)).fetchall(), []
    for index, address, old, changed in rows:
        if index not in states:
            # A review remains the last word when its copy is deleted.
            fates.append(
                (address, Fate("deleted", now) if old in ("held", "rejected") else Fate(old, changed))
            )
        elif states[index] != old:
            fates.append((address, Fate(states[index], now)))
    record_fates(db, message_id, fates)
    return {index: old for index, _, old, _ in rows}


def _take_from_totals(db: Database, message_id: str) -> int | None:
    """Return the message's serial number, if it has rows."""
    query = "SELECT serial, state, size FROM held_messages WHERE id = %s"
    if (found := db.execute(query, (message_id,)).fetchone()) is None:
        return None
    serial, state, size = found
    _add_to_totals(db, state, -1, -size)
    return int(serial)


def _add_to_totals(db: Database, state: str, messages: int, stored: int) -> None:
    db.execute(
        """INSERT INTO held_totals VALUES (%s, %s, %s) ON CONFLICT (state) DO UPDATE
           SET messages = held_totals.messages + excluded.messages,
               stored = held_totals.stored + excluded.stored""",
        (state, int(messages), stored),
    )


def clear(db: Database) -> None:
    for table in ("held_messages", *_PARTS, "held_addresses", "held_owners", "held_totals", "held_folders"):
        db.execute(f"DELETE FROM {table}")


def forget_stamps(db: Database) -> None:
    """Have every folder compared and every address looked up again."""
    with db.transaction():
        db.execute("UPDATE held_folders SET stamp = ''")
        db.execute("UPDATE held_addresses SET stamp = ''")


def totals(db: Database) -> tuple[dict[str, int], int]:
    """Return the number of messages by state, and the bytes of all."""
    rows = db.execute("SELECT state, messages, stored FROM held_totals").fetchall()
    return {state: messages for state, messages, _ in rows}, sum(stored for _, _, stored in rows)


def files_of(db: Database, message_id: str) -> list[FileName]:
    return db.execute(
        "SELECT folder, name FROM held_messages JOIN held_files ON message = serial WHERE id = %s",
        (message_id,),
    ).fetchall()


def set_files(db: Database, message_id: str, names: Iterable[FileName]) -> None:
    for (serial,) in db.execute("SELECT serial FROM held_messages WHERE id = %s", (message_id,)).fetchall():
        db.execute("DELETE FROM held_files WHERE message = %s", (serial,))
        db.executemany(
            """INSERT INTO held_files VALUES (%s, %s, %s)
               ON CONFLICT (folder, name) DO UPDATE SET message = excluded.message""",
            [(*name, serial) for name in names],
        )


def known_names(db: Database, folder: bytes, names: Sequence[bytes]) -> set[bytes]:
    query = f"SELECT name FROM held_files WHERE folder = %s AND name IN ({marks(names)})"
    return {name for (name,) in db.execute(query, (folder, *names))}


def count_files(db: Database, folder: bytes, at_most: int) -> int:
    query = "SELECT count(*) FROM (SELECT 1 FROM held_files WHERE folder = %s LIMIT %s) AS files"
    return int(db.execute(query, (folder, at_most)).fetchone()[0])


def names_in(db: Database, folder: bytes) -> Iterator[bytes]:
    """The rows may change between two of them."""
    query = "SELECT name FROM held_files WHERE folder = %s AND name > %s ORDER BY name LIMIT %s"
    last = b""
    while names := [name for (name,) in db.execute(query, (folder, last, _ROWS_A_QUERY))]:
        yield from names
        last = names[-1]


def id_of_file(db: Database, file: FileName) -> str | None:
    query = """SELECT id FROM held_files JOIN held_messages ON serial = message
               WHERE folder = %s AND name = %s"""
    row = db.execute(query, file).fetchone()
    return row[0] if row else None


def folder_stamps(db: Database) -> dict[bytes, str]:
    """Return each folder's stamp. There are none until the whole Maildir has been read once."""
    return dict(db.execute("SELECT folder, stamp FROM held_folders"))


def set_folder_stamps(db: Database, stamps: Mapping[bytes, str]) -> None:
    db.executemany(
        "INSERT INTO held_folders VALUES (%s, %s) ON CONFLICT (folder) DO UPDATE SET stamp = excluded.stamp",
        stamps.items(),
    )


def stale_addresses(db: Database, stamp: str | None, most: int) -> list[str]:
    """Return addresses that were looked up under another stamp, or with None those that never were."""
    if stamp is None:
        rows = db.execute("SELECT address FROM held_addresses WHERE stamp = '' LIMIT %s", (most,))
    else:
        query = (
            "SELECT address FROM held_addresses WHERE stamp < %(stamp)s OR stamp > %(stamp)s LIMIT %(most)s"
        )
        rows = db.execute(query, {"stamp": stamp, "most": most})
    return [address for (address,) in rows]


def set_owners(db: Database, address: str, owners: Iterable[str], shared: bool, stamp: str) -> None:
    db.execute(
        "UPDATE held_addresses SET shared = %s, stamp = %s WHERE address = %s", (shared, stamp, address)
    )
    db.execute("DELETE FROM held_owners WHERE address = %s", (address,))
    db.executemany("INSERT INTO held_owners VALUES (%s, %s)", [(owner, address) for owner in owners])


def prune_addresses(db: Database) -> None:
    """Delete the addresses for which no mail is left."""
    for table in ("held_addresses", "held_owners"):
        db.execute(
            f"DELETE FROM {table} WHERE NOT EXISTS "
            f"(SELECT 1 FROM held_recipients r WHERE r.address = {table}.address)"
        )


def all_reviewers(db: Database) -> set[str]:
    return {owner for (owner,) in db.execute("SELECT DISTINCT owner FROM held_reviewers")}


def reviewed_by(db: Database, owners: Collection[str]) -> list[str]:
    query = f"""SELECT DISTINCT id FROM held_reviewers JOIN held_messages ON serial = message
                WHERE owner IN ({marks(owners)})"""
    return [message_id for (message_id,) in db.execute(query, tuple(owners))]


def forget_owners(db: Database, owners: Collection[str]) -> None:
    for table in ("held_owners", "held_reviewers"):
        db.execute(f"DELETE FROM {table} WHERE owner IN ({marks(owners)})", tuple(owners))


def _is_broad(db: Database, rows: str, values: dict[str, Any]) -> bool:
    return bool(db.execute(f"SELECT 1 FROM {rows} LIMIT 1 OFFSET {BROAD}", values).fetchone())


def _is_shown(selection: Selection) -> str:
    return "true" if selection.by_staff else "r.notice <> 'staff'"


def _matching(db: Database, selection: Selection, order: Order | None) -> tuple[str, dict[str, Any]]:
    values: dict[str, Any] = {name: getattr(selection, name) for name in (*_FILTERS, "owner", "sender")}
    conditions = [condition for name, condition in _FILTERS.items() if values[name] is not None]
    for number, word in enumerate(selection.search.casefold().split()[:10]):
        values[f"word{number}"] = "%" + re.sub(r"[!%_]", r"!\g<0>", word[:200]) + "%"
        conditions.append(f"m.words LIKE %(word{number})s ESCAPE '!'")
    # A message that may have been delivered is listed with the held mail.
    wanted = [*selection.states, *(["releasing"] if "held" in selection.states and selection.owner else [])]
    values |= {f"state{number}": str(state) for number, state in enumerate(wanted)}
    states = ", ".join(f"%(state{number})s" for number in range(len(wanted)))
    own = f"{OF_OWNER} AND {_is_shown(selection)} AND {_STATE_FOR_OWNER} IN ({states})"
    # Only for these states is an owner's mail among whole messages of the same. Its rank is then its score.
    gets_much = (
        selection.owner is not None
        and selection.id is None
        and set(selection.states) in ({"held"}, {"held", "rejected", "confirmed", "released"})
        and _is_broad(db, f"{OWNER_ROWS} WHERE {OF_OWNER} AND r.state IN ({states})", values)
    )
    if gets_much:
        rows = "held_recipients r CROSS JOIN held_owners p"
        conditions.append(f"EXISTS (SELECT 1 FROM {rows} WHERE r.message = m.serial AND {own})")
    sent = "held_senders s WHERE s.sender = %(sender)s"
    is_led_by_owner = selection.owner is not None and not gets_much
    is_led_by_sender = selection.sender and not is_led_by_owner and not _is_broad(db, sent, values)
    if is_led_by_sender:
        conditions.append(f"m.serial IN (SELECT s.message FROM {sent})")
    elif selection.sender is not None:
        conditions.append(f"EXISTS (SELECT 1 FROM {sent} AND s.message = m.serial)")
    if not is_led_by_owner:
        # Where a filter has an index of its own, the one on the state must not be preferred to it.
        state = "m.state || ''" if is_led_by_sender or selection.queue_id or selection.id else "m.state"
        conditions.append(f"{state} IN ({states})")
        query = f"SELECT m.serial FROM held_messages m WHERE {' AND '.join(conditions)}"
        time, rank, serial = "m.time", "m.log_odds", "m.serial"
    else:
        tables = OWNER_ROWS + (" CROSS JOIN held_messages m" if conditions else "")
        conditions += ["m.serial = r.message"] if conditions else []
        if selection.id:
            conditions.append("r.message = (SELECT serial FROM held_messages WHERE id = %(id)s)")
        conditions.append(own)
        query = f"SELECT r.message FROM {tables} WHERE {' AND '.join(conditions)} GROUP BY r.message"
        time, rank, serial = "min(r.time)", "min(r.rank)", "r.message"
    orders = {
        "oldest": f" ORDER BY {time}, {serial}",
        "newest": f" ORDER BY {time} DESC, {serial} DESC",
        "least certain": f" ORDER BY {rank} NULLS FIRST, {serial}",
        None: "",
    }
    return query + orders[order], values


def count_matching(db: Database, selection: Selection, at_most: int = 1 << 62) -> int:
    query, values = _matching(db, selection, None)
    return int(db.execute(f"SELECT count(*) FROM ({query} LIMIT {at_most:d}) AS few", values).fetchone()[0])


def matching(
    db: Database, selection: Selection, order: Order, offset: int, limit: int, only_own: bool
) -> Iterator[tuple[MessageRow, dict[str, str], set[str]]]:
    """Yield each message, its recipients with their states, and its states for the selection's owner."""
    query, values = _matching(db, selection, order)
    found = db.execute(
        f"{query} LIMIT %(limit)s OFFSET %(offset)s", values | {"limit": limit, "offset": offset}
    )
    while serials := [serial for (serial,) in found.fetchmany(_ROWS_A_QUERY)]:
        among = f"IN ({', '.join(map(str, serials))})"
        rows = db.execute(f"SELECT m.serial, {COLUMNS} FROM held_messages m WHERE serial {among}")
        messages = {serial: MessageRow(*row) for serial, *row in rows}
        recipients: defaultdict[int, dict[str, str]] = defaultdict(dict)
        own_states = defaultdict(set)
        is_own = "EXISTS (SELECT 1 FROM held_owners p WHERE p.owner = %(owner)s AND p.address = r.address)"
        is_own = f"({is_own} AND {_is_shown(selection)})"
        for serial, recipient, state, own_state, own in db.execute(
            f"""SELECT r.message, r.recipient, r.state, {_STATE_FOR_OWNER}, {is_own} FROM held_recipients r
                WHERE r.message {among} {f"AND {is_own}" if only_own else ""}
                ORDER BY r.message, r.recipient_index""",
            {"owner": selection.owner},
        ):
            recipients[serial][recipient] = own_state if own and state != "released" else state
            if own:
                own_states[serial].add(own_state)
        for serial in filter(messages.__contains__, serials):
            yield messages[serial], recipients[serial], own_states[serial]


def states_of(db: Database, message_id: str) -> dict[str, str]:
    query = """SELECT address, state FROM held_recipients
               WHERE message = (SELECT serial FROM held_messages WHERE id = %s)"""
    return dict(db.execute(query, (message_id,)))


def pending_ids(db: Database) -> list[str]:
    return [message_id for (message_id,) in db.execute("SELECT id FROM held_messages WHERE pending = 1")]


def every_message(db: Database) -> Iterator[MessageRow]:
    """The rows may change between two of them."""
    query = f"SELECT m.serial, {COLUMNS} FROM held_messages m WHERE serial > %s ORDER BY serial LIMIT %s"
    last = 0
    while rows := db.execute(query, (last, _ROWS_A_QUERY)).fetchall():
        yield from (MessageRow(*row[1:]) for row in rows)
        last = rows[-1][0]
