"""Answers whose mail an address is, from the cache alone. No answer raises, or asks the MTA.

A user is named by their mailbox: the login of an account on this machine, or else the address at which the
aliases end. An address that the cache does not know is a user of its own.
"""

import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.errors import SpamdError
from spamd.recipients.addresses import (
    USUAL_DELIMITER,
    domain_of,
    is_plain_extension,
    local_part,
    without_extension,
)
from spamd.store.database import Reader
from spamd.store.directory import (
    TableFacts,
    cached_addresses,
    cached_owners,
    cached_ownership,
    is_erased,
    owners_called,
    table_facts,
)

FRESH_SECONDS = 1.0
# A catch-all has no end of addresses.
_MOST_NAMES = 200
_MOST_ADDRESSES = 10_000
_MOST_REMEMBERED = 10_000

Answer = TypeVar("Answer")


class RecentAnswers:
    """Spares the database a question that it answered within the last second."""

    def __init__(self, config: Config) -> None:
        self.reader = Reader(config)
        self.fault: SpamdError | None = None
        self._answers: dict[Hashable, Any] = {}
        self._until = self._broken_until = 0.0

    def ask(self, query: Callable[..., Answer], *arguments: Hashable) -> Answer:
        if (now := time.monotonic()) > self._until:
            self._answers, self._until = {}, now + FRESH_SECONDS
        answers, key = self._answers, (query, arguments)
        if key not in answers:
            answers[key] = self.reader.ask(lambda db: query(db, *arguments))
        answer: Answer = answers[key]
        return answer

    def ask_or(self, otherwise: Answer, query: Callable[..., Answer], *arguments: Hashable) -> Answer:
        """Return the query's answer, or `otherwise` if the database fails.

        A database that has failed is left alone for a moment, since each try may wait for it.
        """
        if time.monotonic() < self._broken_until:
            return otherwise
        try:
            return self.ask(query, *arguments)
        except SpamdError as error:
            self.fault = error
            self._broken_until = time.monotonic() + FRESH_SECONDS
            return otherwise

    def derive(self, question: Callable[[str], Answer], subject: str) -> Answer:
        """Return `question(subject)`, and remember it as long as the answers, unless the database failed."""
        answers, key = self._answers, (question, subject)
        if key in answers and time.monotonic() <= self._until:
            answer: Answer = answers[key]
            return answer
        answer = question(subject)
        if time.monotonic() >= self._broken_until:
            answers[key] = answer
        return answer


class Directory:
    """Keep one for as long as the config stays the same, and use it from one thread at a time."""

    def __init__(self, config: Config, cached: bool = True) -> None:
        """Without `cached`, the directory knows no aliases and reads no database."""
        self._delimiter = config.policy.recipient_delimiter
        self._recent = RecentAnswers(config) if cached else None
        self._names: dict[str, tuple[str, ...]] = {}
        self._named_under = TableFacts()

    def owners(self, address: str) -> tuple[str, ...]:
        """Return the users who get this address's mail. There is always at least one."""
        return self._derived(self._owners, address)

    def _owners(self, address: str) -> tuple[str, ...]:
        address, facts = plain_address(address), self.facts()
        base = self._base(address)
        if facts.mta and not facts.complete and not is_plain_extension(address, base):
            # Until the tables have been asked, anne-marie@ may be somebody other than anne@.
            base = address
        is_local = domain_of(address) in facts.local_domains
        keys = [address, base]
        # An entry that comes before these may be in a table that cannot be listed, or be an erased user's.
        if facts.complete and "@" in address and not self._ask(False, is_erased, base):
            keys.append(f"@{domain_of(address)}")
            keys += [local_part(address), local_part(base)] if is_local else []
        is_account = is_local and facts.complete and facts.has_accounts
        return self._cached(*keys) or (local_part(base) if is_account else base,)

    def user(self, name: str) -> str:
        """Return the user whom a login or an address names. A shared address names only itself."""
        name = plain_address(name)
        if "@" not in name and len(called := self._called(name)) == 1:
            return called[0]
        owners = self.owners(name)
        return owners[0] if len(owners) == 1 else self.without_extension(name)

    def names(self, user: str) -> tuple[str, ...]:
        """Return the names under which this user's things, and nobody else's, may be stored.

        The user's own name comes first. The part before its @ counts as a login, unless the tables know
        another user of that name.
        """
        return self._derived(self._names_of, user)

    def _names_of(self, user: str) -> tuple[str, ...]:
        # These take many questions, and so are kept until the tables are next read or changed.
        facts = self.facts()
        if facts != self._named_under or not facts.mta or len(self._names) > _MOST_REMEMBERED:
            self._names, self._named_under = {}, facts
        if user in self._names:
            return self._names[user]
        login = local_part(user)
        logins = [login] if set(self._called(login)) <= {user} and self._is_free(login, user) else []
        names = tuple(dict.fromkeys([user, *logins, *self._addresses(user, False, _MOST_NAMES)]))
        # The facts differ if the database has failed meanwhile.
        if self.facts() == facts:
            self._names[user] = names
        return names

    def addresses(self, user: str) -> tuple[str, ...]:
        """Return the known addresses whose mail this user gets, alone or with others."""
        return tuple(self._addresses(user, True, _MOST_ADDRESSES))

    def address(self, user: str) -> str:
        """Return an address whose mail this user alone gets, or the user's name if none is known."""
        own = self._addresses(user, False, _MOST_NAMES)
        return own[0] if own else user

    def knows(self, login: str) -> bool:
        return bool(self._called(login) or self._cached(login))

    def awaits_answer(self, address: str) -> bool:
        """Return whether a table that cannot be listed has yet to be asked whose address this is."""
        facts, address = self.facts(), plain_address(address)
        if not (address and facts.mta) or facts.complete or facts.problems:
            return False
        base = self._base(address)
        return not self._cached(address, base if is_plain_extension(address, base) else address)

    def is_caught(self, address: str) -> bool:
        """Return whether it may be only a catch-all that takes this address, as when its user has left."""
        address = self.without_extension(address)
        owners, name = self.owners(address), local_part(address)
        rows = [self._ask(None, cached_ownership, key) for key in (address, name)]
        is_listed = any(row and not row.seen for row in rows)
        is_own = name in map(local_part, owners)
        domain = f"@{domain_of(address)}"
        return not (is_listed or is_own) and owners == (self._cached(domain) or self.catch_all(domain))

    def is_unknown(self, address: str) -> bool:
        """Return whether it is certain that only a catch-all takes this address."""
        rows = [self._ask(None, cached_ownership, key) for key in (address, self.without_extension(address))]
        return self.is_caught(address) and not any(row and row.has_entry for row in rows)

    def catch_all(self, domain: str) -> tuple[str, ...]:
        """Return who gets the mail for unknown addresses at `@domain`, if the tables say so."""
        facts, row = self.facts(), self._ask(None, cached_ownership, domain)
        if row and not row.seen:
            return row.owners
        return facts.unknown_to if domain[1:] in facts.local_domains else ()

    def is_outside(self, user: str) -> bool:
        """Return whether the user is a mailbox at another site, to which an address of ours forwards."""
        return domain_of(user) in self.facts().outside_domains

    def is_shared(self, address: str) -> bool:
        return len(self.owners(address)) > 1

    def without_extension(self, address: str) -> str:
        """Return the address without its extension, unless that would be somebody else's."""
        return self._derived(self._without_extension, address)

    def _without_extension(self, address: str) -> str:
        address = plain_address(address)
        base = self._base(address)
        return base if base == address or self.owners(base) == self.owners(address) else address

    def facts(self) -> TableFacts:
        return self._ask(TableFacts(), table_facts)

    def confirm(self) -> None:
        """Raises if any answer so far had to do without the cache. For those who change things by them."""
        if self._recent and self._recent.fault:
            raise self._recent.fault

    def close(self) -> None:
        if self._recent:
            self._recent.reader.close()

    def _base(self, address: str) -> str:
        return without_extension(address, self._delimiter or self.facts().delimiter or USUAL_DELIMITER)

    def _called(self, login: str) -> list[str]:
        return self._ask([], owners_called, login)

    def _is_free(self, login: str, user: str) -> bool:
        return self._cached(login) in ((), (user,))

    def _cached(self, *keys: str) -> tuple[str, ...]:
        return self._ask((), cached_owners, tuple(dict.fromkeys(keys)))

    def _addresses(self, user: str, with_shared: bool, most: int) -> list[str]:
        """Return the user's addresses. Those that carry the user's own name come first."""
        cached: list[str] = self._ask([], cached_addresses, user, with_shared, most)
        found = dict.fromkeys(cached)
        for name in (user, *cached):
            # An alias or a login is an address in each local domain where nothing else takes its place.
            for address in [name] if "@" in name else [f"{name}@{at}" for at in self.facts().local_domains]:
                if address not in found and len(found) < most:
                    owners = self.owners(address)
                    if owners == (user,) or (with_shared and user in owners):
                        found[address] = None
        whole = [address for address in found if address.find("@") > 0]
        usual = self.facts().local_domains[:1]

        def order(address: str) -> tuple[bool, ...]:
            # A mailbox that no table lists may be at another site, to which an address of ours forwards.
            is_unlisted = address == user and user not in cached
            return (
                local_part(address) != local_part(user),
                is_unlisted,
                address != user,
                domain_of(address) not in usual,
            )

        return sorted(whole, key=order)

    def _derived(self, question: Callable[[str], Answer], subject: str) -> Answer:
        return self._recent.derive(question, subject) if self._recent else question(subject)

    def _ask(self, otherwise: Answer, query: Callable[..., Answer], *arguments: Hashable) -> Answer:
        return self._recent.ask_or(otherwise, query, *arguments) if self._recent else otherwise
