"""Finds a recipient's profile, and the list entry that decides about a message for them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.config.policy import PolicySection, ProfileName, RecipientRules
from spamd.errors import SpamdError
from spamd.policy.admin_rules import ActiveRules
from spamd.policy.lists import ClaimedSender, entries_for
from spamd.recipients.addresses import domain_of
from spamd.recipients.directory import Directory, RecentAnswers
from spamd.store.lists import (
    ListEntry,
    chosen_profile,
    entries_among,
    has_entries,
    prefix_length,
    prefix_lengths,
)
from spamd.users import SITE

_BY_HARSHNESS: tuple[ProfileName, ...] = ("cautious", "average", "aggressive")


class UserRules(NamedTuple):
    """What a ruling depends on, besides the score and the user's corrections."""

    profile: ProfileName
    listed: Literal["allow", "block", "binding block", "trap", "unfiltered"] | None = None
    # The entry is the user's own, and not their domain's or the site's.
    own: bool = False
    # An allow entry matched, and was passed over for signs of forgery.
    allow_ignored: bool = False
    # The entry that `listed` rests on.
    entry: ListEntry | None = None


class Match(NamedTuple):
    rank: int
    entry: ListEntry
    # No sign of forgery speaks against the name that it matched.
    holds: bool


class Matches(NamedTuple):
    """The entries that one message matches."""

    by_scope: dict[str, list[Match]]
    # Why the database could not be read, in which case only the config's entries are here.
    fault: SpamdError | None = None

    def of(self, *scopes: str) -> list[Match]:
        """Return the matches in these scopes, most specific first. The database's precede the config's."""
        found = [match for scope in scopes for match in self.by_scope.get(scope, ())]
        return sorted(found, key=lambda match: (match.rank, match.entry.added is None))


def _block_among(matches: list[Match]) -> ListEntry | None:
    """Return the first entry that holds, if it is a block."""
    first = next((entry for _, entry, holds in matches if holds or entry.kind == "block"), None)
    return first if first and first.kind == "block" else None


def configured_entries(policy: PolicySection) -> Iterator[ListEntry]:
    scopes: dict[str, PolicySection | RecipientRules] = {SITE: policy, **policy.recipients}
    for scope, lists in scopes.items():
        yield from (ListEntry(scope, entry, "allow") for entry in lists.allow)
        yield from (ListEntry(scope, entry, "block") for entry in lists.block)


class Rulebook:
    """Its methods never raise. Without a directory it uses the config alone, and reads no database."""

    def __init__(self, config: Config, directory: Directory | None = None) -> None:
        self._config = config
        self._directory = directory or Directory(config, cached=False)
        self._recent = RecentAnswers(config) if directory else None
        self.admin_rules = ActiveRules(config, self._recent)
        self._configured = defaultdict[str, list[ListEntry]](list)
        for each in configured_entries(config.policy):
            self._configured[each.entry].append(each)
        self._prefix_lengths = set(filter(None, map(prefix_length, self._configured)))
        self._traps = frozenset(config.policy.spam_traps)
        self._unfiltered = frozenset(config.policy.never_filter)

    def matches(self, origin: ClaimedSender) -> Matches:
        """Return the entries of all users that match a message, in one query."""
        if self._recent is None:
            return self._ranked(entries_for(origin, self._prefix_lengths), [])
        try:
            if not self._configured and not self._recent.ask(has_entries):
                return Matches({})
            entries = entries_for(origin, {*self._prefix_lengths, *self._recent.ask(prefix_lengths)})
            return self._ranked(entries, self._recent.ask(entries_among, tuple(entries)) if entries else [])
        except SpamdError as error:
            return self._ranked(entries_for(origin, self._prefix_lengths), [])._replace(fault=error)

    def rules_for(self, matches: Matches, recipient: str = "", user: str = "") -> UserRules:
        """Return the rules for one owner of a recipient, or the site's if neither is given."""
        address = plain_address(recipient)
        base, domain = self._directory.without_extension(address), f"@{domain_of(address)}"
        profile = self.profile(recipient, user)
        for name in (address, base):
            if name in self._traps or name in self._unfiltered:
                return UserRules(profile, "trap" if name in self._traps else "unfiltered")
        if domain in self._unfiltered:
            return UserRules(profile, "unfiltered")
        if self._traps and not matches.fault and self._falls_into_trap(address, domain):
            return UserRules(profile, "trap")
        if not matches.by_scope:
            return UserRules(profile)
        if self._config.policy.site_block_binds and (block := _block_among(matches.of(SITE))):
            return UserRules(profile, "binding block", entry=block)
        found = matches.of(address) if address != base else []
        found += matches.of(*self._scopes(base, user)) if address else []
        ignored = False
        for _, entry, holds in (*found, *matches.of(domain), *matches.of(SITE)):
            if holds or entry.kind == "block":
                return UserRules(profile, entry.kind, entry.scope not in (domain, SITE), ignored, entry)
            ignored = True
        return UserRules(profile, allow_ignored=ignored)

    def awaits_owner(self, recipient: str) -> bool:
        return self._directory.awaits_answer(recipient)

    def profile(self, recipient: str = "", user: str = "") -> ProfileName:
        """Return the user's own choice, or else the config's for the address, user, domain or site."""
        if not recipient:
            return self._config.profile
        address = plain_address(recipient)
        base = self._directory.without_extension(address)
        names = self._directory.names(user or base)
        if chosen := self._chosen(self._scopes(base, user)):
            return chosen
        usual = self._configured_profile(f"@{domain_of(address)}") or self._config.profile
        if not self._config.policy.recipients:
            return usual
        if profile := self._configured_profile(address, base, names[0], self._directory.address(names[0])):
            return profile
        # What was meant for an alias such as sales@ must not put the user's other mail at more risk.
        return min(self._configured_profile(*names) or usual, usual, key=_BY_HARSHNESS.index)

    def close(self) -> None:
        if self._recent:
            self._recent.reader.close()

    def _scopes(self, address: str, user: str) -> tuple[str, ...]:
        """Return the names whose lists and choices hold for this reader of the address.

        An address that names one of its readers carries that user's own, which must bind no colleague.
        """
        names = self._directory.names(user or address)
        is_colleagues = user and user != address and address in self._directory.owners(address)
        return names if is_colleagues else (address, *names)

    def _falls_into_trap(self, address: str, domain: str) -> bool:
        """Where a domain has a catch-all, only the addresses that nothing else takes are traps."""
        directory = self._directory
        if owners := directory.catch_all(domain):
            is_named = domain in self._traps or self._traps.issuperset(map(directory.address, owners))
            return is_named and directory.is_unknown(address)
        return domain in self._traps and not directory.facts().problems

    def _ranked(self, entries: dict[str, bool], stored: list[ListEntry]) -> Matches:
        ranks = {entry: rank for rank, entry in enumerate(entries)}
        by_scope: dict[str, list[Match]] = {}
        for each in (*stored, *(each for entry in entries for each in self._configured.get(entry, ()))):
            by_scope.setdefault(each.scope, []).append(Match(ranks[each.entry], each, entries[each.entry]))
        return Matches(by_scope)

    def _chosen(self, names: tuple[str, ...]) -> ProfileName | None:
        chosen = self._recent.ask_or(None, chosen_profile, names) if self._recent else None
        return next((name for name in self._config.policy.user_profiles if name == chosen), None)

    def _configured_profile(self, *names: str) -> ProfileName | None:
        rules = self._config.policy.recipients
        return next((rules[name].profile for name in names if name in rules and rules[name].profile), None)
