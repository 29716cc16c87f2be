"""The decision log: what was done with each message and why.

Beside the rows, `decision_keys` finds them by what a helpdesk knows, and by their text and links. It is
ordered by day first, so that writing touches only today's pages, and pruning only the oldest.
`decision_counts` holds each hour's totals, so that the live figures need not read the rows, and
`outcome_counts` each day's recipients.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from hashlib import blake2b
from itertools import product
from typing import Any, NamedTuple

from spamd.store.database import Database

# The odds that part the bands of scores. The counts are stored by band, so a change needs a migration.
BAND_ODDS = (1 / 999, 1 / 99, 1 / 9, 1, 9, 99, 999)
_EDGES = tuple(map(math.log, BAND_ODDS))
_BANDS = " ".join(f"WHEN log_odds <= {edge!r} THEN {band}" for band, edge in enumerate(_EDGES))
FAR_FUTURE = 2.0**40
UNSCORED = -1
_BAND = f"CASE WHEN log_odds IS NULL THEN {UNSCORED} {_BANDS} ELSE {len(_EDGES)} END"
_HOUR, _DAY = 3600, 86400
# The first pruning after a shorter retention time must not keep the database locked.
_PRUNED_AT_ONCE = 5000
_KEYS_A_ROW = 20
_COLUMNS = "id, time, identity, taken, verdict, log_odds, guarded, details, particulars"


class DecisionRow(NamedTuple):
    id: str
    time: float
    identity: bytes
    taken: str
    verdict: str
    log_odds: float | None
    guarded: bool
    details: bytes
    # The envelope and so on; None in rows of format 1.
    particulars: bytes | None = None


class Tally(NamedTuple):
    """How many decisions are alike in all that the live figures ask."""

    day: int  # Whole days since the first hour that was asked for.
    band: int  # How many of BAND_ODDS the score is above, or UNSCORED.
    taken: str
    verdict: str
    guarded: bool
    settled: bool
    label: str | None  # Only a label that a person stands behind.
    standing: str | None
    messages: int


class OutcomeCount(NamedTuple):
    day: str  # As 2030-01-31, in the server's time zone.
    domain: str
    outcome: str  # An action, or "unscored".
    recipients: int


def search_key(kind: str, name: str) -> int:
    digest = blake2b(f"{kind}:{name}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def add_decisions(db: Database, rows: Sequence[DecisionRow]) -> None:
    db.load("decisions", rows, _COLUMNS)
    counts = Counter(
        (int(row.time // _HOUR), _band(row.log_odds), row.taken, row.verdict, int(row.guarded))
        for row in rows
    )
    db.executemany(
        """INSERT INTO decision_counts VALUES (%s, %s, %s, %s, %s, %s)
           ON CONFLICT (hour, band, taken, verdict, guarded)
           DO UPDATE SET messages = decision_counts.messages + excluded.messages""",
        [(*kind, messages) for kind, messages in counts.items()],
    )


def add_outcomes(db: Database, counts: Iterable[OutcomeCount]) -> None:
    db.executemany(
        """INSERT INTO outcome_counts VALUES (%s, %s, %s, %s) ON CONFLICT (day, domain, outcome)
           DO UPDATE SET recipients = outcome_counts.recipients + excluded.recipients""",
        counts,
    )


def outcomes_by_day(db: Database, first: date, domain: str = "") -> dict[date, Counter[str]]:
    """Return how many recipients had each outcome on each day, in one domain or in all."""
    query = """SELECT day, outcome, sum(recipients) FROM outcome_counts
               WHERE day >= %s AND %s IN ('', domain) GROUP BY day, outcome"""
    days: dict[date, Counter[str]] = {}
    for day, outcome, recipients in db.execute(query, (str(first), domain)):
        days.setdefault(date.fromisoformat(day), Counter())[outcome] = int(recipients)
    return days


def _band(log_odds: float | None) -> int:
    return UNSCORED if log_odds is None else bisect_left(_EDGES, log_odds)


def add_search_keys(db: Database, keys: Iterable[tuple[int, DecisionRow]]) -> None:
    db.executemany(
        "INSERT INTO decision_keys VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING",
        [(int(row.time // _DAY), key, row.time, row.id) for key, row in keys],
    )


def add_new_decisions(db: Database, decisions: Sequence[tuple[DecisionRow, list[int]]]) -> None:
    """Add decisions, each with its search keys. None of them may be in the log yet."""
    add_decisions(db, [row for row, _ in decisions])
    db.load(
        "decision_keys",
        ((int(row.time // _DAY), key, row.time, row.id) for row, keys in decisions for key in keys),
    )


def rewrite_decision(db: Database, row: DecisionRow, dropped_keys: Iterable[int]) -> None:
    db.execute(
        "UPDATE decisions SET details = %s, particulars = %s WHERE id = %s AND time = %s",
        (row.details, row.particulars, row.id, row.time),
    )
    db.executemany(
        "DELETE FROM decision_keys WHERE day = %s AND key = %s AND time = %s AND id = %s",
        [(int(row.time // _DAY), key, row.time, row.id) for key in dropped_keys],
    )


def drop_search_keys(db: Database, keys: Collection[int]) -> None:
    days = list(days_with_keys(db, 0, FAR_FUTURE))
    db.executemany("DELETE FROM decision_keys WHERE day = %s AND key = %s", product(days, keys))


def prune_decisions(db: Database, before: float) -> bool:
    """Delete the oldest of all that is from before this time. Return whether there may be more."""
    query = "SELECT time FROM decisions WHERE time < %s ORDER BY time LIMIT 1 OFFSET %s"
    last_row = db.execute(query, (before, _PRUNED_AT_ONCE)).fetchone()
    db.execute(f"DELETE FROM decisions WHERE time {'<=' if last_row else '<'} %s", last_row or (before,))
    db.execute("DELETE FROM decision_counts WHERE hour < %s", (int(before // _HOUR),))
    db.execute("DELETE FROM outcome_counts WHERE day < %s", (str(date.fromtimestamp(max(before, 0))),))
    db.execute("DELETE FROM outages WHERE ended < %s", (before,))
    for table in ("recalled_copies", "fates", "sent_copies"):
        db.execute(f"DELETE FROM {table} WHERE time < %s", (before,))
    day = int(before // _DAY)
    query = "SELECT day, key FROM decision_keys WHERE day < %s ORDER BY day, key LIMIT 1 OFFSET %s"
    if last_key := db.execute(query, (day, _PRUNED_AT_ONCE * _KEYS_A_ROW)).fetchone():
        db.execute("DELETE FROM decision_keys WHERE (day, key) <= (%s, %s)", last_key)
    else:
        db.execute("DELETE FROM decision_keys WHERE day < %s", (day,))
    return bool(last_row or last_key)


def decision_by_id(db: Database, message_id: str) -> DecisionRow | None:
    row = db.execute(f"SELECT {_COLUMNS} FROM decisions WHERE id = %s", (message_id,)).fetchone()
    return DecisionRow(*row) if row else None


def decisions_by_identity(db: Database, identity: bytes, most: int = 100) -> list[DecisionRow]:
    """Return the newest first. One message has several if it came in several transactions."""
    query = f"SELECT {_COLUMNS} FROM decisions WHERE identity = %s ORDER BY time DESC LIMIT %s"
    return [DecisionRow(*row) for row in db.execute(query, (identity, most))]


def decisions_after(db: Database, after: tuple[float, str], most: int) -> list[DecisionRow]:
    """Return the next decisions in order of time and id."""
    query = f"SELECT {_COLUMNS} FROM decisions WHERE (time, id) > (%s, %s) ORDER BY time, id LIMIT %s"
    return [DecisionRow(*row) for row in db.execute(query, (*after, most))]


def search_decisions(
    db: Database, wanted: Sequence[Collection[int]], since: float, before: float, most: int
) -> list[DecisionRow]:
    """Return those that have one key out of each collection, the newest first."""
    if not wanted:
        query = f"SELECT {_COLUMNS} FROM decisions WHERE time >= %s AND time < %s ORDER BY time DESC LIMIT %s"
        return [DecisionRow(*row) for row in db.execute(query, (since, before, most))]
    ids: list[str] = []
    for day in days_with_keys(db, since, before):
        ids += _search_day(db, day, wanted, since, before, most - len(ids))
        if len(ids) == most:
            break
    return [row for message_id in ids if (row := decision_by_id(db, message_id))]


def days_with_keys(db: Database, since: float, before: float) -> Iterator[int]:
    """Yield the days that have any search key, the newest first."""
    day = before // _DAY + 1
    query = "SELECT max(day) FROM decision_keys WHERE day < %s"
    while (day := db.execute(query, (day,)).fetchone()[0]) is not None and day >= since // _DAY:
        yield int(day)


def _key_among(keys: Collection[int]) -> str:
    if isinstance(keys, range):
        return f"key BETWEEN {keys[0]:d} AND {keys[-1]:d}"
    return f"key IN ({', '.join(f'{key:d}' for key in keys)})"


def filed_under(
    db: Database, keys: Collection[int], since: float, before: float
) -> Iterator[list[tuple[int, str]]]:
    """Yield each day's keys among these, with the id of a decision that has it. The newest comes first."""
    query = f"""SELECT key, id FROM decision_keys
                WHERE day = %s AND {_key_among(keys)} AND time >= %s AND time < %s ORDER BY time DESC"""
    for day in days_with_keys(db, since, before) if keys else ():
        yield db.execute(query, (day, since, before)).fetchall()


def _search_day(
    db: Database, day: int, wanted: Sequence[Collection[int]], since: float, before: float, most: int
) -> list[str]:
    def rows(keys: Collection[int]) -> str:
        return f"FROM decision_keys WHERE day = {day:d} AND {_key_among(keys)}"

    def size(keys: Collection[int]) -> int:
        query = f"SELECT count(*) FROM (SELECT 1 {rows(keys)} LIMIT 5000) AS few"
        return int(db.execute(query).fetchone()[0])

    rarest, *others = sorted(wanted, key=size) if len(wanted) > 1 else wanted
    also = "".join(
        f" AND EXISTS (SELECT 1 {rows(keys)} AND time = found.time AND id = found.id)" for keys in others
    )
    query = f"""SELECT DISTINCT time, id FROM (SELECT time, id {rows(rarest)}) AS found
                WHERE time >= %s AND time < %s {also} ORDER BY time DESC LIMIT %s"""
    return [message_id for _, message_id in db.execute(query, (since, before, most))]


def last_decision_time(db: Database) -> float | None:
    time: float | None = db.execute("SELECT max(time) FROM decisions").fetchone()[0]
    return time


def tally_decisions(db: Database, since: float, settled_by: float) -> list[Tally]:
    """Count the decisions since a time, by their kind.

    Whole hours come from their totals. Only the two hours that are cut, and labelled mail, are read.
    """
    first_hour, cut_hour = int(since // _HOUR), int(settled_by // _HOUR)
    query = f"""SELECT (hour - {first_hour:d}) / 24, band, taken, verdict, guarded,
                       CASE WHEN hour < %s THEN 1 ELSE 0 END, sum(messages)
                FROM decision_counts WHERE hour > %s AND hour <> %s GROUP BY 1, 2, 3, 4, 5, 6"""
    totals = db.execute(query, (cut_hour, first_hour, cut_hour)).fetchall()
    kind = f"""(CAST(floor(time / {_HOUR}) AS INTEGER) - {first_hour:d}) / 24, {_BAND},
               taken, verdict, guarded, CASE WHEN time <= %s THEN 1 ELSE 0 END"""
    query = f"SELECT {kind}, count(*) FROM decisions WHERE time >= %s AND time < %s GROUP BY 1, 2, 3, 4, 5, 6"
    for hour in {first_hour, cut_hour}:
        totals += db.execute(query, (settled_by, max(since, hour * _HOUR), (hour + 1) * _HOUR))
    counts = Counter[tuple[Any, ...]]()
    for *alike, messages in totals:
        counts[(*alike, None, None)] += messages

    # In order, each page of the index is read once. The limit keeps the planner from dropping that order.
    query = f"""SELECT {kind}, label, standing, count(*)
                FROM (SELECT identity, label, standing FROM labels ORDER BY 1 LIMIT {1 << 62}) AS said
                CROSS JOIN decisions WHERE decisions.identity = said.identity AND time >= %s
                GROUP BY 1, 2, 3, 4, 5, 6, 7, 8"""
    for *alike, label, standing, messages in db.execute(query, (settled_by, since)):
        counts[(*alike, None, None)] -= messages
        counts[(*alike, label, standing)] += messages
    return [Tally._make((*alike, messages)) for alike, messages in (+counts).items()]
