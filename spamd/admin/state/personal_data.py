"""Exports or erases all that the state holds about one user. Others' share of the same mail stays."""

import dataclasses
import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from spamd.cluster.sharing import Sharing
from spamd.config import Config
from spamd.errors import DataError, UsageError
from spamd.metrics.decision_log import (
    LoggedDecision,
    Particulars,
    keys_of,
    logged_from,
    outcomes_of,
    particulars_of,
    row_of,
)
from spamd.model.folder import ModelFolder
from spamd.policy.preferences import name_from
from spamd.quarantine import personal
from spamd.quarantine.digest import frequency_of, language_of
from spamd.quarantine.owners import address_owner
from spamd.recipients import Directory
from spamd.recipients.addresses import USUAL_DELIMITER, without_extension
from spamd.recipients.refresh import look_up_now
from spamd.store import events, logins, recalls, runs, web
from spamd.store.backup import files_set_aside
from spamd.store.copy import refresh_copy
from spamd.store.database import Database, has_database, reading, writing
from spamd.store.decisions import decisions_after, drop_search_keys, rewrite_decision, search_key
from spamd.store.directory import erase_owner
from spamd.store.erasure import add_erasures, name_key, purge_deleted, stored_names, undone_erasures
from spamd.store.fates import erase_fates
from spamd.store.lists import chosen_profile, clear_profile, delete_entries, entries_of
from spamd.store.spare import keep_spare
from spamd.training.lock import training_lock

_ROWS_AT_ONCE = 2000


class Erased(NamedTuple):
    labels: int = 0
    entries: int = 0
    decisions: int = 0
    held: int = 0


class Person:
    """One user, as the directory knows them now."""

    def __init__(self, config: Config, given: str) -> None:
        name = name_from(given)
        if name.startswith("@"):
            raise UsageError(f"{given!r} is a domain; name one user")
        look_up_now(config, [name])
        self.directory = Directory(config)
        # A mistyped or a former user's address must not stand for whoever reads the catch-all.
        is_caught = self.directory.is_caught(name)
        if not is_caught and len(owners := self.directory.owners(name)) > 1:
            raise UsageError(f"{name} is shared by {', '.join(owners[:10])}; name one of them")
        self.user = self.directory.without_extension(name) if is_caught else self.directory.user(name)
        self.owner = address_owner(self.user) if is_caught else self.user
        self.addresses = self.directory.addresses(self.user)
        own = [address for address in self.addresses if not self.directory.is_shared(address)]
        names = (*self.directory.names(self.user), self.directory.without_extension(name), *own)
        self.names = tuple(dict.fromkeys(names))
        self.directory.confirm()
        # A mailing list writes a member's address into its own, with = for the @.
        spelled = "|".join(re.escape(name).replace("@", "[@=]") for name in self.names if "@" in name)
        self._mention = re.compile(rf"(?<![^\W_])(?<!\.)(?:{spelled or '(?!)'})(?![\w-]|\.\w)", re.IGNORECASE)
        self._owners = lru_cache(maxsize=100_000)(self._owners_of)

    def gets(self, recipient: str) -> bool:
        return any(owner in self.names for owner in self._owners(recipient))

    def alone_gets(self, recipient: str) -> bool:
        return all(owner in self.names for owner in self._owners(recipient))

    def is_named_in(self, text: str) -> bool:
        return bool(
            self._mention.search(text) or self._mention.search(without_extension(text, USUAL_DELIMITER))
        )

    def _owners_of(self, recipient: str) -> tuple[str, ...]:
        is_own = self.directory.without_extension(recipient) in self.names
        owners = (self.user,) if is_own else self.directory.owners(recipient)
        self.directory.confirm()
        return owners

    def close(self) -> None:
        self.directory.close()


def export(config: Config, person: Person) -> Iterator[tuple[str, Any]]:
    """Yield each part with its name. A long part is an iterator, to be used up before the next part."""
    with reading(config) as db:
        yield "user", person.user
        yield "addresses", person.addresses
        yield "profile", chosen_profile(db, person.names)
        yield (
            "lists",
            [{"list": e.kind, "entry": e.entry, "added": e.added} for e in entries_of(db, person.names)],
        )
        yield "digest", frequency_of(config, person.user)
        yield "language", language_of(config, person.user) or None
        yield "labels", events.export_user(db, person.names)
        yield (
            "logins",
            [logins.export_login(db, name) for name in logins.known_logins(db) if name in person.names],
        )
        yield "recalled", recalls.export_user(db, person.names)
        yield "web_log", web.export_user(db, person.names)
        received = _log_where(db, lambda mail: any(map(person.gets, mail.recipients)))
        yield "decisions", (_own_part(logged, person) for logged in received)
    yield "held", (_held(entry, raw) for entry, raw in personal.export_user(config, person.owner))


def _log_where(db: Database, is_wanted: Callable[[Particulars], bool]) -> Iterator[LoggedDecision]:
    """Scan the whole log, since its index misses mail from before the user had their present addresses."""
    after = (-math.inf, "")
    while rows := decisions_after(db, after, _ROWS_AT_ONCE):
        yield from (logged_from(row) for row in rows if is_wanted(particulars_of(row)))
        after = (rows[-1].time, rows[-1].id)


def _own_part(logged: LoggedDecision, person: Person) -> dict[str, Any]:
    """Return a decision without its other recipients, who may have been blind copies."""
    outcomes = [each for each in outcomes_of(logged) if person.gets(each.recipient)]
    mail = logged.particulars
    return {
        "id": logged.id,
        "time": logged.time,
        "sender": mail.sender,
        "from": mail.from_address,
        "message_id": mail.message_id,
        "queue_id": mail.queue_id,
        "subject": mail.subject or None,
        "recipients": [
            {"address": each.recipient, "action": each.action, "reasons": each.reasons} for each in outcomes
        ],
    }


def _held(entry: object, raw: bytes) -> dict[str, Any]:
    try:
        return {"entry": entry, "message": raw.decode()}
    except UnicodeDecodeError:
        return {"entry": entry, "message_base64": raw}


def erase(config: Config, person: Person) -> Erased:
    """Erase the user. This is safe to repeat after a failure, since their aliases are forgotten last."""
    # A training run that is at work could record their labels again.
    with training_lock(config):
        for path in files_set_aside(config.state_dir):
            path.unlink(missing_ok=True)
        erased = _erase(config, person, held_before=math.inf)
        with writing(config) as db:
            add_erasures(db, [(name_key(person.user), time.time())])
            undone_erasures(db, config.state_dir)  # This notes it on the disk.
    _purge(config)
    return erased


def repeat_erasures(config: Config, is_locked: bool = False) -> int:
    """Erase again the users whom a restored database has brought back. Return how many there were.

    `is_locked` says that the caller holds the training lock.
    """
    if not has_database(config):
        return 0
    with writing(config) as db:
        if not (undone := undone_erasures(db, config.state_dir)):
            return 0
        times = dict(sorted(undone))
        with nullcontext() if is_locked else training_lock(config), closing(Directory(config)) as directory:
            Sharing().flush(config)
            names = stored_names(db)
            for logged in _log_where(db, lambda _: True):
                mail = logged.particulars
                names.update(map(directory.user, (mail.sender, mail.from_address, *mail.recipients)))
            users = {name: times[name_key(name)] for name in names if name_key(name) in times}
            for user, erased_at in users.items():
                with suppress(UsageError), closing(Person(config, user)) as person:
                    # The name may have become an alias of somebody else since. And mail that came after
                    # the erasure is for a user who has come back.
                    if person.user == user:
                        _erase(config, person, held_before=erased_at)
            add_erasures(db, undone)
    _purge(config)
    return len(users)


def _erase(config: Config, person: Person, held_before: float) -> Erased:
    Sharing().flush(config)
    _erase_layers(config, person)
    held = personal.erase_user(config, person.owner, held_before)
    return _erase_rows(config, person)._replace(held=held)


def _purge(config: Config) -> None:
    with writing(config) as db:
        purge_deleted(db)
        refresh_copy(config, db)
    Sharing().flush(config)


def _erase_layers(config: Config, person: Person) -> None:
    """Remove the tables for single users that models from before 0.4.0 hold, and that nothing reads.

    A version never changes, so a copy without those tables takes its place, on every host.
    """
    models = ModelFolder(config.state_dir)
    for version in models.versions():
        try:
            model = models.load(version)
        except DataError as error:
            raise DataError(
                f"{models.path / version} cannot be read, and may hold what was learned for {person.user}: "
                "delete that folder, and run this command again"
            ) from error
        tables = {name: table for name, table in model.tables.items() if not name.startswith("layer_")}
        if len(tables) == len(model.tables):
            continue
        amended = models.publish_amended(dataclasses.replace(model, tables=tables))
        with writing(config) as db, db.transaction():
            if scores := runs.load_scores(db, version):
                runs.save_scores(db, amended, scores)
            if run := runs.run_of(db, version):
                runs.finish_run(db, run._replace(version=amended))
        models.supersede(version, amended)


def _erase_rows(config: Config, person: Person) -> Erased:
    with writing(config) as db:
        decisions = 0
        for logged in _log_where(db, lambda mail: _without(mail, person) != mail):
            _erase_from(db, logged, person)
            decisions += 1
        with db.transaction():
            drop_search_keys(db, [search_key(kind, name) for kind in ("from", "to") for name in person.names])
            erase_fates(db, person.names)
            labels = events.erase_user(db, person.names)
            entries = [each for each in entries_of(db) if {each.scope, each.entry} & set(person.names)]
            delete_entries(db, entries)
            clear_profile(db, person.names)
            logins.erase_logins(db, person.names)
            keep_spare(db, config.state_dir)
            recalls.erase_user(db, person.names)
            web.erase_user(db, person.names, person.is_named_in, time.time())
            erase_owner(db, person.user, person.names, time.time())
    return Erased(labels, len(entries), decisions)


def _without(mail: Particulars, person: Person) -> Particulars:
    others = tuple(each for each in mail.recipients if not person.alone_gets(each))
    texts = {name: getattr(mail, name) for name in ("sender", "from_address", "message_id", "subject")}
    named = [name for name, text in texts.items() if person.is_named_in(text)]
    if mail.recipients and not others:
        return Particulars()
    return replace(mail, recipients=others, **dict.fromkeys(named, ""))


def _erase_from(db: Database, logged: LoggedDecision, person: Person) -> None:
    """Take the user out of a decision. Its row stays, so that the live figures still add up."""
    mail, kept = logged.particulars, _without(logged.particulars, person)
    outcomes = tuple(
        replace(each, entry="") if person.is_named_in(each.entry) else each
        for each in logged.decision.outcomes
        if not person.alone_gets(each.recipient)
    )
    row = row_of(replace(logged, decision=replace(logged.decision, outcomes=outcomes)), kept)
    with db.transaction():
        rewrite_decision(db, row, keys_of(mail, person.directory) - keys_of(kept, person.directory))


def names_in_config(config: Config, person: Person) -> list[str]:
    policy = config.policy
    keys = {*policy.recipients, *policy.spam_traps, *policy.never_filter, *policy.allow, *policy.block}
    return [name for name in person.names if name in keys]
