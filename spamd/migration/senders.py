"""Turns another filter's allowed and blocked senders into list entries, or else into narrower rules."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_network

import re2

from spamd.config.rules import pattern_options
from spamd.mail.domains import registered_domain
from spamd.migration.patterns import Pattern
from spamd.migration.plan import Effect, Line, Plan

_ADDRESS = re.compile(r"(?:\*|[\w.+=&'#$!~-]+)@[\w-]+(?:\.[\w-]+)*")
_ENDING = re.compile(r"(?:\*@)?\*(\.?)([\w-]+(?:\.[\w-]+)*)")
_FIXED_DOMAIN = re.compile(r"(@[\w.-]+|\.[\w-]+(?:\.[\w-]+)+)$")
_UNLIKE_ADDRESSES = ("a@b.cd", "x7@mail.example.org")


@dataclass
class Sender:
    """One item of a list. An allowed one that cannot be taken still keeps a block from covering it."""

    line: Line
    list_name: str
    effect: Effect
    pattern: Pattern | None = None  # For the whole address. A client has none.
    given_entry: str = ""
    header: str = "from"
    needs_proof: bool = False
    why_not: str = ""

    @cached_property
    def glob(self) -> str:
        return self.pattern.as_glob()[0].lower() if self.pattern else ""

    @property
    def kin(self) -> str:
        """Senders can overlap only if this is equal, or is empty for one of them."""
        found = re.search(r"[@.]([\w-]+\.[\w-]+)$", self.glob)
        return found[1] if found else ""

    def entry(self, globs: Container[str]) -> str:
        """Return the list entry that matches no other sender, if there is one. `globs` are on its list."""
        if self.given_entry or not (self.pattern and self.pattern.as_glob()[1]):
            return self.given_entry
        if _ADDRESS.fullmatch(self.glob):
            return self.glob
        if not (found := _ENDING.fullmatch(self.glob)):
            return ""
        # Our entry takes in the domain itself, where *@*.example.org takes only those below it.
        dot, domain = found.groups()
        is_suffix = registered_domain(f"x.{domain}") == f"x.{domain}"
        is_covered = (is_suffix or f"*@{domain}" in globs) if dot else "." in domain
        return f"*.{domain}" if is_covered else ""

    def matches(self, address: str) -> bool:
        try:
            return bool(self.pattern and re2.search(self.pattern.text, address, pattern_options()))
        except re2.error:
            return False

    @property
    def sample(self) -> tuple[str, str]:
        """An address that it matches, as its local part and its domain."""
        local_part, _, domain = self.glob.replace("*", "x").rpartition("@")
        return local_part or "x", domain

    def covers(self, other: "Sender") -> bool:
        if self.pattern or other.pattern:
            return bool(other.pattern) and self.matches("@".join(other.sample))
        ours, theirs = ip_network(self.given_entry), ip_network(other.given_entry)
        return ours.overlaps(theirs) and ours.prefixlen <= theirs.prefixlen

    def overlaps(self, other: "Sender") -> bool:
        crossed = f"{self.sample[0]}@{other.sample[1]}", f"{other.sample[0]}@{self.sample[1]}"
        return self.covers(other) or any(self.matches(each) and other.matches(each) for each in crossed)


def add_senders(plan: Plan, senders: Sequence[Sender]) -> None:
    globs, allowed = defaultdict[object, set[str]](set), defaultdict[str, list[Sender]](list)
    for each in senders:
        globs[each.list_name].add(each.glob)
    for each in sorted(senders, key=lambda each: each.effect != "allow"):
        with plan.taking(each.line):
            if each.effect == "allow":
                allowed[each.kin].append(each)
            elif not each.why_not:
                for kin in (each.kin, "") if each.kin else tuple(allowed):
                    _refuse_if_excepted(plan, each, allowed[kin])
            _add(plan, each, each.entry(globs[each.list_name]))


def _refuse_if_excepted(plan: Plan, blocked: Sender, allowed: Sequence[Sender]) -> None:
    for each in allowed:
        is_taken = each.line not in plan.left_out
        if each.covers(blocked) and not (is_taken and each.needs_proof):
            raise ValueError(f"{each.line} allowed this sender too")
        if not is_taken and blocked.overlaps(each):
            raise ValueError(f"it would block the sender that {each.line} allowed, and that line is left out")


def _add(plan: Plan, sender: Sender, entry: str) -> None:
    name, effect, pattern = f"{sender.list_name}-", sender.effect, sender.pattern
    if sender.why_not:
        raise ValueError(sender.why_not)
    if entry and effect != "tag" and not sender.needs_proof:
        return plan.add_entry(effect, entry)
    if not pattern:
        return plan.add_rules(name, effect, [[("client", entry)]])
    if not (entry or "*" in sender.glob):
        raise ValueError("it is no whole address, so it matched no mail")
    if all(map(sender.matches, _UNLIKE_ADDRESSES)):
        raise ValueError("it would match all mail")
    in_header = pattern.conditions(f"{sender.header}:", "addr")
    if effect != "allow":
        return plan.add_rules(name, "tag", [[each] for each in in_header])
    # An accept rule holds only for a From that is proven.
    if entry:
        return plan.add_rules(name, effect, [[("from", entry)]])
    if not (domain := _FIXED_DOMAIN.search(sender.glob)):
        raise ValueError("it names no one domain, so anyone could write an address that it allows")
    return plan.add_rules(name, effect, [[("from", f"*{domain[1]}"), each] for each in in_header])
