"""Tells what will happen to the mail that a list entry names, by having the engine decide on a sample of it.

A sample has no text, and its sender is proven. The shipped weights score it, since no list goes by a score.
"""

from collections.abc import Collection, Iterator
from itertools import islice

from msgspec.structs import replace

from spamd.config import Config
from spamd.config.entries import LIST_PREFIX
from spamd.engine.decision import Envelope, Outcome
from spamd.engine.engine import Engine
from spamd.policy import preferences
from spamd.policy.lists import ClaimedSender, entries_for
from spamd.recipients import Directory
from spamd.recipients.addresses import domain_of
from spamd.sender.evidence import Evidence
from spamd.store.lists import Kind, ListEntry, prefix_length
from spamd.users import SITE

# This stands for a mailbox or a subdomain that no entry names.
_ANYONE = "anyone-at-all"
_MOST_ADDRESSES = 200
_MOST_RIVALS = 100


class Forecast:
    """It is for one owner of lists: a user, `@domain` or the site. Make it after the lists have changed."""

    def __init__(self, config: Config, owner: str) -> None:
        self._scopes = preferences.scopes_of(config, owner)
        self._is_user = self._scopes[0][:1] not in (SITE, "@")
        if not self._is_user:
            # Where a domain's unknown addresses are traps, a sample would fall into one.
            config = replace(config, policy=replace(config.policy, spam_traps=()))
        self._config, self._engine, self._directory = config, Engine(config, None), Directory(config)
        self._recipient = self._recipient_for(self._scopes[0])

    def outcome(self, entry: str) -> Outcome:
        """Return the outcome at the owner's usual address."""
        return self._outcomes(_sample(entry), [self._recipient])[0]

    def outcomes(self, entry: str) -> tuple[Outcome, ...]:
        """Return the outcome at each of a user's addresses, with the usual one first."""
        others = self._directory.addresses(self._scopes[0]) if self._is_user else ()
        return self._outcomes(_sample(entry), dict.fromkeys((self._recipient, *others[:_MOST_ADDRESSES])))

    def exceptions(self, kind: Kind, entries: Collection[str]) -> list[ListEntry]:
        """Return the entries of the other kind that decide for a part of what these entries name."""
        return [
            rival
            for rival, sample, recipient in islice(self._rivals(kind, entries), _MOST_RIVALS)
            if self._outcomes(sample, [recipient])[0].entry == rival.entry
        ]

    def close(self) -> None:
        self._engine.close()
        self._directory.close()

    def _rivals(self, kind: Kind, entries: Collection[str]) -> Iterator[tuple[ListEntry, ClaimedSender, str]]:
        """Yield each entry of the other kind that overlaps these, with a sample and a recipient of both."""
        owner = self._scopes[0]
        listed = preferences.list_entries(self._config, owner if self._is_user else None)
        lengths = {length for each in listed if (length := prefix_length(each.entry))}
        wider = {name: _sample(entry) for entry in entries for name in entries_for(_sample(entry), lengths)}
        for rival in (each for each in listed if each.kind != kind):
            if rival.scope in self._scopes:
                recipient, sample = self._recipient, _sample(rival.entry)
                if rival.entry in entries:
                    continue  # It is in the config, and the stored entry comes first.
            else:
                recipient = self._recipient_for(rival.scope)
                sample = wider.get(rival.entry) or _sample(rival.entry)
            is_for_owner = self._is_user or owner in (SITE, f"@{domain_of(recipient)}")
            if is_for_owner and entries_for(sample, lengths).keys() & entries:
                yield rival, sample, recipient

    def _recipient_for(self, scope: str) -> str:
        if scope.startswith("@"):
            return _ANYONE + scope
        return scope and self._directory.address(scope)

    def _outcomes(self, sample: ClaimedSender, recipients: Collection[str]) -> tuple[Outcome, ...]:
        headers = [f"From: <{author}>\n" for author in sample.authors]
        headers += [f"List-Id: <{sample.list_id}>\n"] if sample.list_id else []
        envelope = Envelope(sample.envelope_sender, tuple(recipients), sample.client, sample.evidence)
        return self._engine.decide("".join([*headers, "\n"]).encode(), envelope).outcomes


def _sample(entry: str) -> ClaimedSender:
    """Return a sender whom the entry names, and no narrower entry does."""
    if entry.startswith(LIST_PREFIX):
        return ClaimedSender(list_id=entry.removeprefix(LIST_PREFIX))
    if entry.startswith("*."):
        entry = f"@{_ANYONE}{entry[1:]}"
    if "@" not in entry:
        return ClaimedSender(client=entry.partition("/")[0])
    address = _ANYONE + entry if entry.startswith("@") else entry
    proof = Evidence(("dmarc_pass",), from_domain=domain_of(address), from_authenticated=True)
    return ClaimedSender((address,), address, evidence=proof)
