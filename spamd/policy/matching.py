"""Finds the admin's rules that a message meets, and which of them wins for each recipient.

Every condition has a number. Those that are met are found by one search and a few look-ups, and only their
rules are then looked at.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

from spamd.config.entries import plain_address
from spamd.config.rules import Rule, address_entry, glob_pattern, is_media_type, pattern_in
from spamd.features import ParsedMessage
from spamd.features.content import Content, as_read
from spamd.mail.addresses import authors
from spamd.mail.decoding import decode_words
from spamd.mail.domains import unicode_host
from spamd.mail.files import list_files
from spamd.policy.actions import Action, harshest, mildest
from spamd.policy.lists import ClaimedSender, address_entries, ascii_address, client_entries
from spamd.policy.rules import RuleVerdict
from spamd.policy.searching import Searcher
from spamd.store.lists import prefix_length

_MOST_NAMED = 10
_LONGEST_NAMES = 500
_ADDRESS_IN_NAME = re.compile(r"[\w.+@-]+\.\w+")


class _Compiled(NamedTuple):
    name: str
    action: Action
    end: float
    # The numbers of its conditions: on the recipient, on files, and on all else.
    on_recipient: frozenset[int]
    on_files: frozenset[int]
    on_message: frozenset[int]
    # An accept rule that names a sender and no client needs a From that is not forged, or is proven.
    doubts_author: bool
    needs_proof: bool
    unless_allowed: bool


class RuleSet:
    """Compiled rules. A field is a condition's key, `name` (in From), `type` (of a file) or `HEADER:`."""

    def __init__(self, rules: Iterable[tuple[str, Rule]]) -> None:
        self._searcher = Searcher()
        self._headers: set[str] = set()
        # By the field, and then by an address, `@domain`, `*.domain` or a network.
        self._entries = defaultdict[str, dict[str, list[int]]](dict)
        self._prefix_lengths: set[int] = set()
        # Each rule is under the number of one of its conditions, or under 0 if all are on the recipient.
        self._by_condition = defaultdict[int, list[_Compiled]](list)
        self._file_rules: list[_Compiled] = []
        self._count = 0
        for name, rule in rules:
            self._add(name, rule)
        self._searcher.compile()

    def _add(self, name: str, rule: Rule) -> None:
        on_recipient, on_files, on_message = set[int](), set[int](), set[int]()
        accepts = rule.action == "accept"
        for key, condition in rule.conditions:
            self._count += 1
            {"to": on_recipient, "attachment": on_files}.get(key, on_message).add(self._count)
            self._add_condition(key, condition, self._count, accepts)
        doubts_author = accepts and bool(rule.named_authors) and not rule.client
        compiled = _Compiled(
            name,
            Action(rule.action),
            rule.end,
            frozenset(on_recipient),
            frozenset(on_files),
            frozenset(on_message),
            doubts_author,
            doubts_author and not rule.to,
            rule.unless_allowed,
        )
        self._by_condition[min(on_files or on_message, default=0)].append(compiled)
        if on_files:
            self._file_rules.append(compiled)

    def _add_condition(self, key: str, condition: str, number: int, accepts: bool) -> None:
        if key in ("subject", "header"):
            name, _, text = (f"subject:{condition}" if key == "subject" else condition).partition(":")
            self._headers.add(name)
            self._searcher.add(f"{name}:", text.strip() or "/^/", number)
        elif key == "client":
            self._entries[key].setdefault(condition, []).append(number)
            self._prefix_lengths.update(filter(None, [prefix_length(condition)]))
        elif key == "body" or pattern_in(condition) is not None:
            self._searcher.add(key, condition, number)
        elif key == "link":
            self._entries[key].setdefault(f"*.{condition.removeprefix('*.')}", []).append(number)
        elif key != "attachment" and (entry := address_entry(condition)):
            # An address that a sender has only put in the name is what many mail clients show.
            for field in (key, "name") if key == "from" and not accepts else (key,):
                self._entries[field].setdefault(entry, []).append(number)
        elif key == "attachment" or "*" in condition:
            field = "type" if key == "attachment" and is_media_type(condition) else key
            self._searcher.add(field, f"/{glob_pattern(condition)}/", number)
        else:
            self._searcher.add(key, condition, number)

    def verdicts(
        self,
        parsed: ParsedMessage,
        origin: ClaimedSender,
        recipients: Iterable[str],
        base_of: Callable[[str], str],
        now: float,
        is_allowed: Callable[[str], bool] = lambda recipient: False,
    ) -> dict[str, RuleVerdict]:
        """Return what the rules say for each recipient.

        `base_of` takes the extension off an address. `is_allowed` tells if a recipient allows the sender.
        """
        if (content := parsed.content) is None:
            return {}
        met = {
            0,
            *self._met_by_message(parsed, content, origin),
            *self._named("client", client_entries(origin, self._prefix_lengths)),
        }

        def is_open(rule: _Compiled) -> bool:
            return rule.on_message <= met and now < rule.end

        candidates: set[_Compiled] = set()
        if content.may_have_files() and any(map(is_open, self._file_rules)):
            names, media_types, is_whole = list_files(content.source)
            files = {"attachment": names, "type": media_types}
            met.update(self._searcher.met({field: found for field, found in files.items() if found}))
            if not is_whole:
                # What could not be listed is taken to hold the files that a rule asks for.
                candidates = {each for each in self._file_rules if each.action is not Action.ACCEPT}
        for number in met:
            candidates.update(each for each in self._by_condition.get(number, ()) if each.on_files <= met)
        if not (rules := list(filter(is_open, candidates))):
            return {}
        verdicts = {}
        for recipient in recipients:
            addresses = (plain_address(recipient), base_of(recipient))
            own = (
                {*self._among("to", addresses), *self._searcher.met({"to": addresses})}
                if recipient
                else set()
            )
            theirs = [each for each in rules if each.on_recipient <= own]
            if any(each.unless_allowed for each in theirs) and is_allowed(recipient):
                theirs = [each for each in theirs if not each.unless_allowed]
            if verdict := _verdict(theirs, met, origin):
                verdicts[recipient] = verdict
        return verdicts

    def _met_by_message(self, parsed: ParsedMessage, content: Content, origin: ClaimedSender) -> list[int]:
        headers, searched, met = parsed.headers, self._searcher.fields, list[int]()
        values: dict[str, list[str]] = {}
        for name, value in headers.fields:
            if name in self._headers:
                values.setdefault(f"{name}:", []).append(decode_words(value))
        values.setdefault("subject:", [""])
        if origin.envelope_sender:
            # The mail server adds this header only on delivery.
            values["return-path:"] = [f"<{origin.envelope_sender}>"]
        if "from" in searched or "from" in self._entries:
            # A From with no address in it is still shown.
            names = [each.name for each in authors(headers.all("from"))] or [headers.text("from")]
            values["from"] = [*filter(None, names), *origin.authors]
            met += self._among("from", map(ascii_address, origin.authors))
            if "." in (shown := " ".join(names)[:_LONGEST_NAMES]):
                met += self._among("name", _ADDRESS_IN_NAME.findall(as_read(shown).decode().lower()))
        if "body" in searched:
            values["body"] = content.texts()
        if ("link" in searched or "link" in self._entries) and (hosts := content.link_hosts()):
            values["link"] = hosts + [unicode_host(host) for host in hosts if "xn--" in host]
            met += self._among("link", hosts)
        return [*met, *self._searcher.met(values)]

    def _among(self, field: str, addresses: Iterable[str]) -> list[int]:
        """Return the conditions of a field that name one of these addresses or hosts."""
        return self._named(field, chain.from_iterable(map(address_entries, addresses)))

    def _named(self, field: str, entries: Iterable[str]) -> list[int]:
        numbers = self._entries.get(field)
        return [number for entry in entries for number in numbers.get(entry, ())] if numbers else []


def _verdict(rules: list[_Compiled], met: set[int], origin: ClaimedSender) -> RuleVerdict | None:
    """Return the verdict of the rules that match: an accept rule wins, and otherwise the harshest."""
    evidence = origin.evidence
    is_forged = evidence.shows_forgery or len(set(origin.authors)) != 1
    accepting = [
        each for each in rules if each.action is Action.ACCEPT and not (each.doubts_author and is_forged)
    ]
    if proven := [each.name for each in accepting if evidence.from_authenticated or not each.needs_proof]:
        return RuleVerdict(Action.ACCEPT, tuple(sorted(proven)[:_MOST_NAMED]))
    actions = {
        each: each.action if each.on_files <= met else mildest(each.action, Action.QUARANTINE)
        for each in rules
        if each.action is not Action.ACCEPT
    }
    if not actions:
        return None
    action = harshest(*actions.values())
    winners = [each for each in actions if actions[each] is action]
    sure = [each for each in winners if each.on_files <= met]
    names = tuple(sorted(each.name for each in sure or winners)[:_MOST_NAMED])
    return RuleVerdict(action, names, not sure, bool(accepting) and evidence.resolver_failed)
