"""Keeps the directory's cache in step with the MTA's tables. Mail never waits for any of this.

Tables are read again when one of their files changes. Those that cannot be listed are asked about each
address that mail comes for. What cannot be read keeps its last answers, and is recorded for the doctor.
"""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.config.fields import DAY
from spamd.errors import SpamdError, UnavailableError
from spamd.mta.programs import find_program
from spamd.recipients.addresses import domain_of, is_plain_extension
from spamd.recipients.directory import Directory
from spamd.recipients.postfix import PostfixTables
from spamd.recipients.sendmail import SendmailTables
from spamd.recipients.tables import Tables
from spamd.store.copy import refresh_copy
from spamd.store.database import Database, host_of, reading, scoring_folder, writing
from spamd.store.directory import (
    Ownership,
    TableFacts,
    cached_ownership,
    change_directory,
    erased_among,
    is_another_hosts,
    is_replaced_since,
    readmit,
    set_table_facts,
    table_facts,
    whole_directory,
)

_SENDMAIL_CF = Path("/etc/mail/sendmail.cf")
_RETRY_SECONDS = 60
_UNLISTED_SECONDS = 300
_LISTED_SECONDS = 3600
# The most unlisted addresses that are kept, since a catch-all can be sent any number.
_MOST_SEEN = 20_000
_LONGEST_ADDRESS = 320
_LOCK_SECONDS = 2
_HOST_GONE_SECONDS = 7 * DAY

Answers = Mapping[str, tuple[str, ...] | None]


def mta_config(config: Config) -> Path | None:
    """Return the path of main.cf or sendmail.cf, if there is one."""
    if given := config.policy.mta_config:
        names = ("main.cf", "sendmail.cf") if given.is_dir() else ()
        given = given.with_suffix(".cf") if given.suffix == ".mc" else given
        return next((given / name for name in names if (given / name).exists()), given)
    main_cf = Path(os.environ.get("MAIL_CONFIG") or "/etc/postfix", "main.cf")
    # A removed package leaves its config behind.
    if os.path.exists(main_cf) and find_program("postconf"):
        return main_cf
    return _SENDMAIL_CF if os.path.exists(_SENDMAIL_CF) else None


def open_tables(path: Path, delimiter: str | None = None) -> Tables:
    try:
        tables = PostfixTables(path) if path.name == "main.cf" else SendmailTables(path)
    except OSError as error:
        raise UnavailableError(f"{error.filename or path}: {error.strerror}") from None
    except UnavailableError as error:
        raise UnavailableError(f"{path}: {error}") from None
    tables.delimiter = delimiter or tables.delimiter
    return tables


class Refresher:
    def __init__(self, config: Config, clock: Callable[[], float] = time.time) -> None:
        self._config = config
        self._clock = clock
        self._noticed: deque[str] = deque(maxlen=_MOST_SEEN)
        self._tables: Tables | None = None
        self._stamps: dict[Path, object] = {}
        self._due = -math.inf
        self._written: float | None = None

    def notice(self, recipients: Iterable[str]) -> None:
        """Note that mail has come for these recipients. Any thread may call this."""
        self._noticed.extend(recipients)

    def run(self) -> None:
        """Do what is due, about once a second. Raise UnavailableError for tables that cannot be read."""
        problems: tuple[str, ...] = ()
        has_changed = any(_stamp(path) != was for path, was in self._stamps.items())
        if time.monotonic() >= self._due or has_changed or self._is_replaced():
            self._due, self._stamps, self._written = time.monotonic() + _RETRY_SECONDS, {}, None
            problems = self._read_all()
        noticed = {self._noticed.popleft() for _ in range(len(self._noticed))}
        if noticed and self._tables:
            known = self._tables.facts().problems
            if _learn(self._config, self._tables, noticed, self._clock(), revive=True):
                self._due = -math.inf
            if (found := self._tables.facts().problems) != known:
                problems, self._due = found, time.monotonic() + _RETRY_SECONDS
                self._record(found)
        if problems:
            raise UnavailableError(f"aliases may be out of date: {'; '.join(problems)}")

    def _is_replaced(self) -> bool:
        """Return whether our last reading of the tables was undone, as by a restore."""
        if self._written is not None:
            with suppress(SpamdError), reading(self._config, _LOCK_SECONDS) as db:
                return is_replaced_since(db, self._written)
        return False

    def _read_all(self) -> tuple[str, ...]:
        self._tables = None
        if (path := mta_config(self._config)) is None:
            return ()
        self._stamps, started = {path: _stamp(path)}, time.time_ns()
        try:
            tables = open_tables(path, self._config.policy.recipient_delimiter)
        except UnavailableError as error:
            self._record((str(error),))
            return (str(error),)
        facts = _store_all(self._config, tables, self._clock())
        if facts.host in ("", host_of(self._config)):
            self._tables, self._written = tables, facts.read
        # A file that changed while it was read is read once more.
        self._stamps = {
            file: None if _changed_since(file, started) else _stamp(file) for file in tables.files
        }
        if not facts.problems:
            self._due = time.monotonic() + (_LISTED_SECONDS if facts.complete else _UNLISTED_SECONDS)
        return facts.problems

    def _record(self, problems: tuple[str, ...]) -> None:
        with writing(self._config, _LOCK_SECONDS) as db, db.transaction():
            if (facts := table_facts(db)).host in ("", db.host):
                set_table_facts(db, replace(facts, problems=problems, complete=False))


def look_up_now(config: Config, names: Collection[str] = (), revive: bool = False) -> None:
    """Bring the cache up to date for these names, for which the daemon may never have had mail.

    With `revive`, an erased user among them is a user again.
    """
    if (path := mta_config(config)) is None:
        return
    with suppress(SpamdError):
        with reading(config) as db:
            facts = table_facts(db)
            tables = open_tables(path, config.policy.recipient_delimiter)
            if facts.host not in ("", db.host) and _is_outdone(db, len(tables.listed()), time.time()):
                return
        if not facts.read or any(_changed_since(file, int(facts.read * 1e9)) for file in tables.files):
            _store_all(config, tables, time.time())
        catch_alls = [f"@{domain_of(name)}" for name in names if "@" in name]
        _learn(config, tables, catch_alls, time.time(), revive=False)
        if _learn(config, tables, names, time.time(), revive):
            _store_all(config, tables, time.time())
        with reading(config) as db:
            refresh_copy(config, db)


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError as error:
        return error.errno
    return status.st_ino, status.st_ctime_ns, status.st_size


def _changed_since(path: Path, nanoseconds: int) -> bool:
    try:
        return nanoseconds <= path.stat().st_ctime_ns <= time.time_ns()
    except OSError:
        return False


def _store_all(config: Config, tables: Tables, now: float) -> TableFacts:
    with reading(config) as db:
        cached = whole_directory(db)
    oldest = now - config.metrics.keep_decisions_days * DAY
    # An alias is kept however long ago mail came for it, since that mail may still be held.
    recent = [key for key, each in cached.items() if each.seen > (oldest if each.owners == (key,) else 0)]
    recent.sort(key=lambda address: cached[address].seen)
    policy = config.policy
    configured = [each for each in (*policy.recipients, *policy.spam_traps) if not each.startswith("@")]
    if not tables.facts().complete:
        # Only asking shows whether a trap is a catch-all.
        configured += [f"@{domain_of(each)}" for each in policy.spam_traps]
    listed = tables.listed()
    answers = tables.resolve({*recent[-_MOST_SEEN:], *configured} - listed.keys()) | listed
    with_entry = listed.keys() | tables.with_entry(answers.keys() - listed.keys())
    outside = tables.outside_domains(answers)
    unknown_to = tables.owners_of_unknown()
    facts = replace(tables.facts(), unknown_to=unknown_to)

    wanted = dict(cached) if facts.problems else {}
    with writing(config, _LOCK_SECONDS) as db, db.transaction():
        if _is_outdone(db, len(listed), now):
            return replace(facts, host=table_facts(db).host)
        for address, owners in _without_erased(db, answers).items():
            is_listed = address in listed or address in configured
            wanted[address] = Ownership(
                owners, 0.0 if is_listed else cached[address].seen, address in with_entry
            )
        changed = {address: each for address, each in wanted.items() if cached.get(address) != each}
        gone = cached.keys() - wanted.keys()
        change_directory(db, changed, gone)
        before = table_facts(db)
        outside.update(before.outside_domains if facts.problems else ())
        facts = replace(facts, outside_domains=tuple(sorted(outside)))
        is_news = changed or gone or facts != replace(before, read=0.0, changed=0.0, host="", listed=0)
        facts = replace(facts, read=now, changed=now if is_news else before.changed)
        facts = replace(facts, host=db.host, listed=len(listed))
        set_table_facts(db, facts)
    return facts


def _is_outdone(db: Database, listed: int, now: float) -> bool:
    """Return whether another host lists more addresses, as the one that delivers does beside a second MX."""
    known = table_facts(db)
    return is_another_hosts(db, known) and known.listed > listed and now - known.read < _HOST_GONE_SECONDS


def _learn(config: Config, tables: Tables, given: Iterable[str], now: float, revive: bool) -> bool:
    """Ask the tables about these addresses, store the answers, and return whether a user was revived."""
    addresses = {plain_address(each) for each in given if len(each) <= _LONGEST_ADDRESS}
    addresses = {each for each in addresses if "@" in each}
    answers = tables.resolve({*addresses, *map(tables.base, addresses)})
    sole_owners = {owners[0] for owners in answers.values() if revive and owners and len(owners) == 1}
    changed, is_complete, with_entry = {}, tables.facts().complete, tables.with_entry(answers)
    with closing(Directory(config)) as directory, reading(scoring_folder(config)) as db:
        revived = erased_among(db, sole_owners)
        for address, owners in _without_erased(db, answers, revived).items():
            cached, base = cached_ownership(db, address), tables.base(address)
            # Mostly an extension changes nothing, and is not worth a row.
            is_implied = is_complete or is_plain_extension(address, base)
            is_implied &= answers[address] == answers[base] and (address in with_entry) == (
                base in with_entry
            )
            if not cached and address != base and is_implied:
                continue
            is_fresh = cached and not 0 < cached.seen < now - DAY
            found = Ownership(owners, cached.seen if cached and is_fresh else now, address in with_entry)
            if found != cached:
                changed[address] = found
        is_news = any(directory.owners(address) != each.owners for address, each in changed.items())
    if changed:
        outside = tables.outside_domains({address: each.owners for address, each in changed.items()})
        with writing(config, _LOCK_SECONDS) as db, db.transaction():
            readmit(db, revived)
            change_directory(db, changed)
            if is_news:
                facts = table_facts(db)
                outside.update(facts.outside_domains)
                set_table_facts(db, replace(facts, outside_domains=tuple(sorted(outside)), changed=now))
    return bool(revived)


def _without_erased(
    db: Database, answers: Answers, revived: Collection[str] = ()
) -> dict[str, tuple[str, ...]]:
    """Return the answers without erased users.

    A shared address takes an erased reader's place, so that nobody becomes its only owner.
    """
    known = {address: owners for address, owners in answers.items() if owners}
    erased = erased_among(db, {owner for owners in known.values() for owner in owners} - set(revived))
    return {
        address: tuple(sorted({address if owner in erased else owner for owner in owners}))
        for address, owners in known.items()
        if not erased.issuperset(owners)
    }
