"""What an import would add to the site, and what it leaves out. Only `apply` changes anything."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, get_args
from zlib import crc32

from spamd.config import Config
from spamd.config.rules import Rule
from spamd.errors import DataError, NoInputError, SpamdError
from spamd.migration.patterns import Condition
from spamd.policy import admin_rules, preferences
from spamd.store.lists import Kind
from spamd.users import SITE

Effect = Literal["allow", "tag", "block"]
_LONGEST_NAME = 40


class Line(NamedTuple):
    path: Path
    number: int  # 0 stands for the whole file.
    text: str = ""

    def __str__(self) -> str:
        return f"{self.path}:{self.number}" if self.number else str(self.path)


def read_text(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():
            raise NoInputError(f"{path} is not a file")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise NoInputError(f"{path} cannot be read: {error.strerror}") from None
    if "\0" in text:
        raise DataError(f"{path} is not UTF-8 text; if it is UTF-16, save it as UTF-8")
    return text


def read_lines(path: Path) -> list[Line]:
    return [Line(path, number, text.strip()) for number, text in enumerate(read_text(path).split("\n"), 1)]


class Thresholds(NamedTuple):
    """The scores at which the old filter marked mail as spam, and at which no other sign mattered."""

    spam: float
    sure: float

    def effect_of(self, score: float) -> Effect:
        """Raise ValueError for a score that decided nothing by itself."""
        if score >= self.spam:
            return "block" if score >= self.sure else "tag"
        if score <= -self.sure:
            return "allow"
        if score < 0:
            raise ValueError(f"it only lowered the score by {-score:g}, and did not always let mail through")
        raise ValueError(f"it only added {score:g} to the score, and spam needed {self.spam:g}")


class Plan:
    def __init__(self, config: Config, user: str = SITE) -> None:
        self.config, self.user = config, user
        self.entries: dict[str, Kind] = {}
        self.rules: dict[str, Rule] = {}
        self.relays: list[str] = []
        self.left_out: dict[Line, str] = {}
        # The entries, rules and networks that the site has already.
        self.present: set[object] = set()
        self._listed = {each.entry: each.kind for each in preferences.list_entries(config, user)}
        named = admin_rules.list_rules(config)
        self._names = {each.name.lower() for each in named}
        self._stored = {_gist(each.rule) for each in named if each.rule}
        self._planned: set[object] = set()

    @contextmanager
    def taking(self, line: Line) -> Iterator[None]:
        """Leave the line out if the block raises, with the error as the reason."""
        try:
            yield
        except (ValueError, SpamdError) as error:
            self.left_out[line] = str(error)

    def add_entry(self, kind: Kind, text: str) -> None:
        entry = preferences.parsed_entry(text)
        if (listed := self._listed.get(entry, self.entries.get(entry, kind))) != kind:
            raise ValueError(f"{entry} is on the {listed} list, and stays there")
        if entry in self._listed:
            self.present.add(entry)
        else:
            self.entries[entry] = kind

    def add_rules(self, name: str, effect: Effect, choices: Sequence[Sequence[Condition]]) -> None:
        """Add a rule for each set of conditions.

        Where several rules share a name, or it ends in a hyphen, each gets a checksum of its conditions.
        """
        if self.user != SITE:
            raise ValueError("only a rule could express it, and a user has lists but no rules")
        action = {"allow": "accept", "tag": "tag", "block": "quarantine"}[effect]
        rules = []
        for conditions in choices:
            by_key = {key: [text for its, text in conditions if its == key] for key, _ in conditions}
            rules.append(admin_rules.rule_from(action, by_key, unless_allowed=effect != "allow"))
        for rule in rules:
            self._add_rule(name + "-" * (len(rules) > 1), rule)

    def _add_rule(self, name: str, rule: Rule) -> None:
        if (gist := _gist(rule)) in self._stored:
            self.present.add(gist)
        elif gist not in self._planned:
            # Sieve rules look for "yes" in the header that names the rule.
            name = re.sub(r"(?i)(y)(es)", r"\1_\2", re.sub(r"[^A-Za-z0-9-]", "_", name)).lstrip("_-")
            if name.endswith("-") or not 0 < len(name) <= _LONGEST_NAME:
                name = f"{name[: _LONGEST_NAME - 9].rstrip('-') or 'rule'}-{crc32(repr(gist).encode()):08x}"
            if name.lower() in self._names:
                raise ValueError(f"there is another rule named {name}, which stays")
            admin_rules.check_new_rule(self.config, name, rule)
            self.rules[name] = rule
            self._names.add(name.lower())
            self._planned.add(gist)

    def apply(self) -> None:
        """Store the entries and rules. What lets mail through goes first, in case a later step fails."""
        allow, block = (
            [each for each, its in self.entries.items() if its == kind] for kind in get_args(Kind)
        )
        if allow:
            preferences.add_entries(self.config, "allow", allow, self.user)
        if self.rules:
            admin_rules.add_rules(self.config, self.rules)
        if block:
            preferences.add_entries(self.config, "block", block, self.user)


def _gist(rule: Rule) -> tuple[object, ...]:
    """A rule that the admin has since made milder or harsher is still the same rule."""
    return rule.action == "accept", *sorted(rule.conditions)
