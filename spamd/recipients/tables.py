"""Follows an address through an MTA's tables to the mailboxes that get its mail.

Postfix and Sendmail agree on the outline: virtual aliases, then local aliases, then a mailbox. Each fills in
its own order of look-ups. A table that cannot be read costs only the answers that depend on it.
"""

import pwd
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TypeVar

from spamd.config.entries import plain_address
from spamd.errors import UnavailableError
from spamd.recipients.addresses import USUAL_DELIMITER, domain_of, local_part, without_extension
from spamd.store.directory import TableFacts

# Stands for every address that a catch-all takes.
_ANYONE = "spamd.catch.all.probe"
# Postfix refuses to expand an address to more. Beyond it, the address is its own user.
_MOST_OWNERS = 1000
_DEEPEST = 40
_MOST_SEEDED_DOMAINS = 8
_TARGET = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|[^,"])+""")
_INCLUDE = ":include:"

Answer = TypeVar("Answer")


def is_account(login: str) -> bool:
    try:
        pwd.getpwnam(login)
    except (KeyError, ValueError):
        return False
    return True


def logical_lines(text: str) -> list[str]:
    """Return the lines without comments, and with indented lines joined to the one before."""
    lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    return re.sub(r"\n[ \t]+", " ", "\n".join(lines)).splitlines()


def targets_in(value: str) -> list[str]:
    """Return the targets of an alias. Commands, files and includes stay as they are written."""
    found = []
    for item in map(str.strip, _TARGET.findall(value)):
        if (bare := item.strip('"')).startswith(("|", "/", _INCLUDE)):
            found.append(bare)
        else:
            names = re.findall("<([^<>]+)>", item) or re.sub(r"\([^()]*\)", "", item).split()
            found += [plain_address(name if "@" in name else name.strip('"')) for name in names]
    return list(filter(None, found))


class Map:
    """One table: listed whole, or else asked about many keys at once."""

    def __init__(
        self,
        name: str,
        entries: dict[str, str] | None = None,
        *,
        ask: Callable[[Collection[str]], dict[str, str]] | None = None,
        takes_parts: bool = True,
        problem: str = "",
    ) -> None:
        self.name = name
        self.entries = entries or {}
        self.is_listed = entries is not None
        # A table of patterns sees only the whole address.
        self.takes_parts = takes_parts
        self.problem = problem
        self._ask = ask
        self._answers: dict[str, str | None] = {}
        self._unasked: set[str] = set()

    def get(self, key: str) -> str | None:
        """Return the key's value. One that has yet to be asked has none until `catch_up` is called."""
        if self.problem:
            raise UnavailableError(self.problem)
        if self.is_listed:
            return self.entries.get(key)
        if key not in self._answers:
            self._unasked.add(key)
        return self._answers.get(key)

    def catch_up(self) -> bool:
        """Ask the table for the keys that `get` could not answer, and return whether there were any."""
        keys, self._unasked = self._unasked, set()
        if not (keys and self._ask):
            return False
        try:
            self._answers |= dict.fromkeys(keys) | self._ask(keys)
        except (UnavailableError, OSError) as error:
            self.problem = str(error)
        return True

    def forget(self) -> None:
        self._answers.clear()


def look_up(maps: Iterable[Map], whole: str, *parts: str) -> str | None:
    """Return the first value that is found. Each key is tried in every table before the next key is."""
    for key in dict.fromkeys((whole, *parts)):
        for table in maps:
            if (key == whole or table.takes_parts) and (value := table.get(key)):
                return value
    return None


class Tables(ABC):
    mta: str

    def __init__(self) -> None:
        self.delimiter = USUAL_DELIMITER
        self.local_domains: list[str] = []
        self.canonical_maps: list[list[Map]] = []
        self.virtual_maps: list[Map] = []
        self.alias_maps: list[Map] = []
        self.mailbox_maps: list[Map] = []
        # Every table in use, and the files whose change calls for a new reading.
        self.maps: list[Map] = []
        self.files: set[Path] = set()
        self.has_accounts = True
        self.unknown_to = ""
        # Files that a table or a list of domains names.
        self.includes: dict[str, Map] = {}

    @abstractmethod
    def virtual(self, address: str) -> list[str]:
        """Return the targets of the address's virtual alias, if it has one."""

    @abstractmethod
    def alias(self, name: str) -> str | None: ...

    @abstractmethod
    def is_ours(self, domain: str) -> bool: ...

    @abstractmethod
    def exists(self, address: str) -> bool:
        """Return whether an address in one of our domains gets mail, or True if the tables do not say."""

    def is_local(self, domain: str) -> bool:
        return domain in self.local_domains

    def listed_domains(self) -> list[str]:
        """Return the domains that the MTA takes mail for, as far as they can be listed."""
        return self.local_domains

    def canonical(self, address: str) -> str:
        return address

    def qualified(self, target: str) -> str:
        """Return a local alias's target with a domain, unless it goes straight to local delivery."""
        return target

    def account(self, name: str, domain: str) -> str:
        """Return the user who gets the mail for a local name that is no alias."""
        return self.base(name)

    def mailbox(self, address: str) -> str:
        return self.base(address)

    def base(self, address: str) -> str:
        return without_extension(address, self.delimiter)

    def facts(self) -> TableFacts:
        problems = [f"{table.name}: {table.problem}" for table in self.maps if table.problem]
        return TableFacts(
            mta=self.mta,
            delimiter=self.delimiter,
            local_domains=tuple(self.local_domains),
            has_accounts=self.has_accounts,
            complete=all(table.is_listed for table in self.maps),
            problems=tuple(dict.fromkeys(problems)),
        )

    def listed(self) -> dict[str, tuple[str, ...] | None]:
        """Return the owners of every address, `@domain` and local name that the tables list."""
        keys = {key for table in (*self.virtual_maps, *self.mailbox_maps) for key in table.entries}
        domains = set(map(domain_of, keys))
        aliases = {key for table in self.alias_maps for key in table.entries if "@" not in key}
        # A key that is a domain only declares it.
        names = {key for key in keys if "@" not in key and key not in domains}
        found = self._resolved(
            {*aliases, *(key for key in keys if "@" in key), *self._in_local_domains(names)}
        )

        more = set()
        if not self.facts().complete:
            logins = {owner for owners in found.values() for owner in owners or () if "@" not in owner}
            more |= set(self._in_local_domains(aliases | logins))
        # One domain may mirror another, name for name.
        for key in [key for key in found if key.startswith("@")]:
            if mirrored := {domain_of(owner) for owner in found[key] or () if _ANYONE in owner}:
                del found[key]
                more |= {local_part(each) + key for each in (*keys, *aliases) if domain_of(each) in mirrored}
        return found | self.resolve(each for each in more - found.keys() if not each.startswith("@"))

    def resolve(self, addresses: Iterable[str]) -> dict[str, tuple[str, ...] | None]:
        """Return each address's owners, or None where they depend on a table that cannot be read.

        `@domain` is left out unless one catch-all takes all its other addresses.
        """
        found = self._resolved(addresses)
        return {key: owners for key, owners in found.items() if _ANYONE not in "".join(owners or ())}

    def owners_of_unknown(self) -> tuple[str, ...]:
        """Return who gets the mail for a local name that is neither an alias nor an account."""
        target = self.unknown_to and self.qualified(self.unknown_to)
        return (self.resolve([target]).get(target) or ()) if target else ()

    def takes_mail_for(self, address: str) -> bool | None:
        """Return whether the address exists, or None if its domain is foreign or a table is unreadable."""
        answers = self._settled(
            [address], lambda _: self.exists(address) if self.is_ours(domain_of(address)) else None
        )
        return answers[address]

    def has_domain(self, domain: str) -> bool | None:
        """Return whether the MTA takes mail for this domain, or None if a table cannot be read."""
        return self._settled([domain], self.is_ours)[domain]

    def lacks_login(self, login: str) -> bool:
        """Return whether none of the MTA's domains has an address of this name, other than by a catch-all."""
        addresses = [f"{login}@{domain}" for domain in self.listed_domains()]
        found = self._settled(addresses, self.exists)
        answers = {exists and not self.catch_all_owners(address) for address, exists in found.items()}
        return self.facts().complete and answers == {False} and not is_account(login)

    def with_entry(self, addresses: Iterable[str]) -> set[str]:
        """Return those that a table names, or might if it could be read. `@domain` names none."""
        maps = [*chain(*self.canonical_maps), *self.virtual_maps, *self.alias_maps, *self.mailbox_maps]

        def has_entry(address: str) -> bool:
            base = self.base(address)
            return bool(look_up(maps, address, base, local_part(address), local_part(base)))

        return {
            address for address, answer in self._settled(addresses, has_entry).items() if answer is not False
        }

    def catch_all_owners(self, address: str) -> tuple[str, ...]:
        """Return who gets this address's mail if the tables treat it as they do any name, and else nobody."""
        anyone = f"{_ANYONE}@{domain_of(address)}"
        answers = self._resolved([address, anyone])
        owners = answers[address] or ()
        is_own = local_part(self.base(address)) in map(local_part, owners)
        is_caught = owners == answers[anyone] and not is_own and self.with_entry(answers) != {address}
        return owners if is_caught else ()

    def outside_domains(self, answers: Mapping[str, tuple[str, ...] | None]) -> set[str]:
        """Return the domains of other sites to which these addresses forward."""
        targets = {
            domain_of(owner)
            for key, owners in answers.items()
            for owner in owners or ()
            if owner != self.base(key)
        }
        return {
            domain for domain, ours in self._settled(targets - {""}, self.is_ours).items() if ours is False
        }

    def _resolved(self, addresses: Iterable[str]) -> dict[str, tuple[str, ...] | None]:
        return self._settled(
            addresses, lambda key: self._owners(_ANYONE + key if key.startswith("@") else key)
        )

    def _settled(self, keys: Iterable[str], question: Callable[[str], Answer]) -> dict[str, Answer | None]:
        found: dict[str, Answer | None] = dict.fromkeys(keys)
        # Each round asks the unlisted tables what the last one left open, and so gets one step further.
        for _ in range(_DEEPEST * 2):
            for key in found:
                found[key] = None
                with suppress(UnavailableError):
                    found[key] = question(key)
            if not [table for table in self.maps if table.catch_up()]:
                break
        for table in self.maps:
            table.forget()
        return found

    def included(self, path: str) -> str:
        if path not in self.includes:
            self.files.add(Path(path))
            try:
                table = Map(path, {"": ",".join(logical_lines(Path(path).read_text(errors="replace")))})
            except OSError as error:
                table = Map(path, problem=error.strerror or "cannot be read")
            self.includes[path] = table
            self.maps.append(table)
        return self.includes[path].get("") or ""

    def _owners(self, address: str) -> tuple[str, ...]:
        owners = _Expansion(self).follow(self.canonical(address) if "@" in address else address)
        return tuple(sorted(owners)) if 0 < len(owners) <= _MOST_OWNERS else (self.base(address),)

    def _in_local_domains(self, names: Iterable[str]) -> Iterator[str]:
        return (f"{name}@{domain}" for name in names for domain in self.local_domains[:_MOST_SEEDED_DOMAINS])


class _Expansion:
    """Follows one address. An alias that names itself delivers, and one that is met twice counts once."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._met: set[str] = set()

    def follow(self, address: str, above: tuple[str, ...] = ()) -> set[str]:
        tables = self._tables
        if "@" not in address:
            return self._local(address, next(iter(tables.local_domains), ""), above)
        if address not in above and (targets := tables.virtual(address)):
            return self._spread(address, targets, above)
        if tables.is_local(domain_of(address)):
            return self._local(local_part(address), domain_of(address), above)
        return {tables.mailbox(address)}

    def _local(self, name: str, domain: str, above: tuple[str, ...]) -> set[str]:
        tables = self._tables
        if name in above or not (value := tables.alias(name)):
            return {tables.account(name, domain)}
        return self._spread(name, targets_in(value), above)

    def _spread(self, alias: str, targets: list[str], above: tuple[str, ...]) -> set[str]:
        if alias in self._met:
            return set()
        self._met.add(alias)
        tables, owners, itself = self._tables, set(), self._tables.base(alias)
        if len(above) >= _DEEPEST:
            return {itself}
        # The list grows by what it includes.
        for target in targets:
            if target.startswith(_INCLUDE):
                if target not in self._met:
                    self._met.add(target)
                    targets += targets_in(tables.included(target.removeprefix(_INCLUDE).strip()))
            elif target.startswith(("|", "/")):
                # A program or a file is a reader too, whose mail the others must not lose.
                owners.add(itself)
            elif target.startswith("\\"):
                owners.add(tables.base(target[1:]))
            else:
                owners |= self.follow(target if "@" in alias else tables.qualified(target), (*above, alias))
        if itself in owners or local_part(itself) in owners:
            # Whoever keeps their mail and forwards a copy is still one user.
            return {
                each
                for each in owners
                if each == itself or "@" not in each or tables.is_ours(domain_of(each))
            }
        return owners
