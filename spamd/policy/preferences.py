"""Changes the lists and users' profiles in the database, for the commands and for pages.

A change is in force within seconds. `user` is a login, any of a user's addresses, `@domain`, or empty for
the site. Whatever is wrong with the input is a SpamdError whose text can be shown.
"""

import re
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

from spamd.config import Config
from spamd.config.entries import entry_from, plain_address, recipient_from
from spamd.config.policy import ProfileName
from spamd.errors import DataError, NoInputError, NotPermittedError, UsageError
from spamd.policy.lists import why_dead
from spamd.policy.rulebook import Rulebook, configured_entries
from spamd.recipients import Directory
from spamd.recipients.existence import check_exists
from spamd.recipients.refresh import look_up_now
from spamd.store.database import Database, reading, writing
from spamd.store.lists import (
    Kind,
    ListEntry,
    clear_profile,
    delete_entries,
    entries_of,
    put_entry,
    put_profile,
)
from spamd.store.spare import keep_spare
from spamd.users import SITE

MOST_ENTRIES_A_USER = 10_000
_LOGIN = re.compile(r"[\w.$-]{1,128}")
_COMMENT = re.compile(r"(?:^|\s)#.*")


class ListFullError(DataError):
    pass


def name_from(text: str) -> str:
    """Return the plain form of a typed login, address or `@domain`."""
    if _LOGIN.fullmatch(text.strip()):
        return plain_address(text)
    try:
        return recipient_from(text)
    except ValueError:
        raise UsageError(f"{text!r} is not one login, address or @domain") from None


def scopes_of(config: Config, user: str) -> tuple[str, ...]:
    """Return every name that a user's entries may be stored under. New ones go under the first."""
    if user == SITE:
        return (SITE,)
    name = name_from(user)
    with closing(Directory(config)) as directory:
        if "@" not in name and "." in name and not directory.knows(name):
            name = name_from(f"@{name}")
        if name.startswith("@"):
            return (name,)
        found = directory.user(name)
        scopes = tuple(dict.fromkeys((*directory.names(found), directory.without_extension(name))))
        directory.confirm()
        return scopes


def list_entries(config: Config, user: str | None = SITE) -> list[ListEntry]:
    """Return a user's entries, or everyone's for None: the database's, and then the config's."""
    scopes = None if user is None else scopes_of(config, user)
    with reading(config) as db:
        stored = entries_of(db, scopes)
    return stored + [each for each in configured_entries(config.policy) if not scopes or each.scope in scopes]


def add_entries(config: Config, kind: Kind, texts: Sequence[str], user: str = SITE) -> list[ListEntry]:
    """Add all or none, and return the entries that they replace on either list, for an undo."""
    entries = set(map(parsed_entry, texts))
    scopes = _fresh_scopes(config, user)
    with _changing(config) as db:
        before = entries_of(db, scopes)
        if user != SITE and len({each.entry for each in before} | entries) > MOST_ENTRIES_A_USER:
            raise ListFullError(
                f"a user's lists hold at most {MOST_ENTRIES_A_USER:,} entries: remove some first"
            )
        replaced = [each for each in before if each.entry in entries]
        delete_entries(db, replaced)
        for entry in entries:
            put_entry(db, ListEntry(scopes[0], entry, kind, time.time()))
    return replaced


def remove_entries(config: Config, kind: Kind, texts: Sequence[str], user: str = SITE) -> list[ListEntry]:
    """Remove all or none, and return the entries that were removed."""
    listed = [each for each in list_entries(config, user) if each.kind == kind]
    names = {each.entry for each in listed}
    entries = {listed_entry(text, names) for text in texts}
    found = [each for each in listed if each.entry in entries]
    stored = [each for each in found if each.added is not None]
    for entry in sorted(entries - {each.entry for each in stored}):
        if any(each.entry == entry for each in found):
            raise NotPermittedError(f"{entry} is in the config file, and can only be removed there")
        raise NoInputError(f"{entry} is not on the {kind} list of {user or 'the site'}")
    with _changing(config) as db:
        delete_entries(db, stored)
    return stored


def parsed_entry(text: str) -> str:
    """Return the stored form of a new entry."""
    entry = listed_entry(text, ())
    if why := why_dead(entry):
        raise UsageError(f"{text!r} would match no mail: {why}")
    return entry


def listed_entry(text: str, listed: Container[str]) -> str:
    """Return the entry that `text` names, which may be one that only an earlier release would store."""
    try:
        return text.lower() if text.lower() in listed else entry_from(text)
    except ValueError as error:
        raise UsageError(str(error)) from None


def entries_in(lines: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the entries of a file that has one a line, and what is wrong with each of its other lines."""
    entries, problems = [], []
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise DataError("the file is not UTF-8 text; if it is UTF-16 or a spreadsheet, save it as UTF-8")
        try:
            if text := _COMMENT.sub("", line).strip():
                entries.append(parsed_entry(text))
        except UsageError as error:
            problems.append(f"line {number}: {error}")
    return entries, problems


def profile_of(config: Config, user: str) -> ProfileName:
    """Return the profile that is in force for a user, whoever set it."""
    with closing(Directory(config)) as directory, closing(Rulebook(config, directory)) as rulebook:
        found = scopes_of(config, user)[0]
        return rulebook.profile(directory.address(found), found)


def choose_profile(config: Config, user: str, profile: str | None) -> None:
    """Store a user's own profile. None goes back to the one in the config."""
    permitted = config.policy.user_profiles
    if profile is not None and profile not in permitted:
        choices = f"only {' or '.join(permitted)}" if permitted else "no profile"
        raise NotPermittedError(f"users may choose {choices} (policy.user_profiles)")
    scopes = _fresh_scopes(config, user)
    if scopes[0] == SITE or scopes[0].startswith("@"):
        raise UsageError("the profile of the site or of a domain is set in the config file")
    with _changing(config) as db:
        clear_profile(db, scopes)
        if profile:
            put_profile(db, scopes[0], profile, time.time())


@contextmanager
def _changing(config: Config) -> Iterator[Database]:
    with writing(config) as db, db.transaction():
        yield db
        keep_spare(db, config.state_dir)


def _fresh_scopes(config: Config, user: str) -> tuple[str, ...]:
    if user != SITE:
        check_exists(config, name_from(user))
        look_up_now(config, [name_from(user)], revive=True)
    return scopes_of(config, user)
