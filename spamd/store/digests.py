"""Who has been told of which held message, how often each user wants a digest, and the day's round."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from spamd.store.connection import marks
from spamd.store.database import Database
from spamd.store.held import COLUMNS, HELD_FOR_OWNER, OWNER_ROWS, MessageRow

# The reader of the digest of what rules and the site's block list hold. No user has such a name.
POSTMASTER = "<the postmaster>"
_UNTOLD = """r.time <= %(until)s AND r.message <= %(serial)s AND m.serial = r.message AND NOT EXISTS (
    SELECT 1 FROM digest_lines d
    WHERE d.id = m.id AND d.recipient_index = r.recipient_index AND d."user" IN ('', %(user)s))"""
_USERS_NEWS = f"""FROM {OWNER_ROWS} CROSS JOIN held_messages m
    WHERE {HELD_FOR_OWNER} AND r.notice = 'digest' AND {_UNTOLD}"""
_POSTMASTERS_NEWS = f"""FROM held_recipients r CROSS JOIN held_messages m
    WHERE r.state = 'held' AND r.notice IN ('postmaster', 'staff') AND {_UNTOLD}"""


class Round(NamedTuple):
    started: float = 0.0
    finished: bool = True


class Subscription(NamedTuple):
    frequency: str = "daily"
    last_digest: float = 0.0
    language: str = ""  # It is empty until the user has chosen one.


class News(NamedTuple):
    """What is held for a user who has not been told, up to a time and a serial number."""

    user: str
    owner: str  # The user, or one of their addresses.
    until: float
    serial: int

    @property
    def rows(self) -> str:
        return _POSTMASTERS_NEWS if self.owner == POSTMASTER else _USERS_NEWS


def latest_round(db: Database) -> Round:
    return Round(*db.execute("SELECT started, finished FROM digest_round").fetchone() or ())


def set_round(db: Database, latest: Round) -> None:
    with db.transaction():
        db.execute("DELETE FROM digest_round")
        db.execute("INSERT INTO digest_round VALUES (%s, %s)", latest)


def subscription_of(db: Database, user: str) -> Subscription:
    query = 'SELECT frequency, last_digest, language FROM digest_users WHERE "user" = %s'
    return Subscription(*db.execute(query, (user,)).fetchone() or ())


def set_frequency(db: Database, user: str, frequency: str) -> None:
    _set(db, user, Subscription(frequency=frequency), "frequency")


def set_language(db: Database, user: str, language: str) -> None:
    _set(db, user, Subscription(language=language), "language")


def set_last_digest(db: Database, user: str, time: float) -> None:
    _set(db, user, Subscription(last_digest=time), "last_digest")


def _set(db: Database, user: str, new: Subscription, column: str) -> None:
    db.execute(
        f"""INSERT INTO digest_users ("user", frequency, last_digest, language) VALUES (%s, %s, %s, %s)
            ON CONFLICT ("user") DO UPDATE SET {column} = excluded.{column}""",
        (user, *new),
    )


def users_with_mail(db: Database) -> Iterator[str]:
    """Yield the users in order. The rows may change between two of them."""
    query = """SELECT DISTINCT owner FROM held_owners WHERE owner > %s AND owner NOT LIKE '<%%'
               ORDER BY owner LIMIT 500"""
    last = ""
    while users := [user for (user,) in db.execute(query, (last,))]:
        yield from users
        last = users[-1]


def news_for(db: Database, user: str, until: float) -> News:
    return News(user, user, until, db.execute("SELECT max(serial) FROM held_messages").fetchone()[0] or 0)


def count_news(db: Database, news: News) -> tuple[int, str]:
    """Return the number of messages, and one of the addresses that they came for."""
    query = f"SELECT count(DISTINCT r.message), min(r.recipient) {news.rows}"
    count, recipient = db.execute(query, news._asdict()).fetchone()
    return count, recipient or ""


def recipients_in(db: Database, news: News) -> list[str]:
    return [name for (name,) in db.execute(f"SELECT DISTINCT r.recipient {news.rows}", news._asdict())]


def first_arrival(db: Database, news: News) -> float:
    return float(db.execute(f"SELECT min(r.time) {news.rows}", news._asdict()).fetchone()[0] or 0)


def all_told_at(db: Database, message_id: str) -> float | None:
    """Return by when each recipient for whom a message is held was told of it, or None if one has yet to be.

    A recipient who has declined digests, or has asked for this message, needs no telling.
    """
    query = """SELECT (SELECT min(told) FROM digest_lines d
                       WHERE d.id = m.id AND d.recipient_index = r.recipient_index)
               FROM held_messages m CROSS JOIN held_recipients r
               WHERE m.id = %s AND r.message = m.serial AND r.state = 'held' AND r.notice <> 'declined'
               AND NOT EXISTS (
                   SELECT 1 FROM held_owners p JOIN digest_users u ON u."user" = p.owner
                   WHERE p.address = r.address AND u.frequency = 'never' AND r.notice IN ('digest', 'none')
                   AND (SELECT shared FROM held_addresses a WHERE a.address = r.address) = 0)"""
    times = [told for (told,) in db.execute(query, (message_id,))]
    return None if None in times else max(times, default=0.0)


def least_certain(db: Database, news: News, most: int) -> list[MessageRow]:
    query = f"SELECT {COLUMNS} {news.rows} GROUP BY m.serial ORDER BY min(r.rank), m.serial LIMIT %(most)s"
    return [MessageRow(*row) for row in db.execute(query, news._asdict() | {"most": most})]


def note_told(db: Database, news: News, readers: Collection[str], now: float) -> None:
    """Note that all who got the digest know of the news.

    An unshared address is noted without its owner, who may be renamed.
    """
    shared = "(SELECT shared FROM held_addresses a WHERE a.address = r.address)"
    whom = f"CASE WHEN {shared} = 1 THEN %(reader)s ELSE '' END"
    query = f"INSERT INTO digest_lines SELECT m.id, r.recipient_index, {whom}, %(now)s {news.rows}"
    # The user comes last, since nothing is news once they have been told.
    for reader in sorted(readers, key=lambda reader: reader == news.user):
        db.execute(f"{query} ON CONFLICT DO NOTHING", news._asdict() | {"reader": reader, "now": now})


def note_all_told(db: Database, recipients: Iterable[tuple[str, int]]) -> None:
    db.executemany("INSERT INTO digest_lines VALUES (%s, %s, '', 0) ON CONFLICT DO NOTHING", recipients)


def prune_digests(db: Database, before: float) -> None:
    db.execute(
        "DELETE FROM digest_lines AS d WHERE NOT EXISTS (SELECT 1 FROM held_messages m WHERE m.id = d.id)"
    )
    db.execute(
        "DELETE FROM digest_users WHERE frequency = 'daily' AND language = '' AND last_digest < %s", (before,)
    )


def forget_users(db: Database, users: Collection[str]) -> None:
    for table in ("digest_lines", "digest_users"):
        db.execute(f'DELETE FROM {table} WHERE "user" IN ({marks(users)})', tuple(users))


def copy_digests(source: Database, target: Database) -> None:
    """Add what the source knows. What users have chosen stays as the target has it."""
    with target.transaction():
        target.executemany(
            "INSERT INTO digest_lines VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING",
            source.stream("SELECT * FROM digest_lines"),
        )
        for user, last_digest in source.execute('SELECT "user", last_digest FROM digest_users'):
            set_last_digest(target, user, last_digest)
    set_round(target, max(latest_round(source), latest_round(target)))
