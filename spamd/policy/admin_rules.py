"""The admin's rules: lists and changes them for the commands and for pages, and keeps them ready for scoring.

A change is in force within seconds. Whatever is wrong with the input is a SpamdError whose text can be shown.
"""

import re
import time
from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from spamd.config import Config
from spamd.config.rules import CONDITIONS, Rule, address_entry, rule_name, until_from
from spamd.errors import NoInputError, NotPermittedError, UsageError
from spamd.mail.domains import is_top_level, unicode_host
from spamd.policy.actions import Action
from spamd.policy.lists import why_dead
from spamd.recipients.directory import RecentAnswers
from spamd.store.database import reading, writing
from spamd.store.rules import Hits, RuleRow, Stamp, delete_rule, hits_of, put_rule, rules_unless, stored_rules
from spamd.store.spare import keep_spare

if TYPE_CHECKING:
    from spamd.policy.matching import RuleSet

_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


class NamedRule(NamedTuple):
    name: str
    rule: Rule | None  # None if what is stored cannot be used.
    added: float | None = None  # None for one in the config.
    problem: str = ""


def rule_from(
    action: str,
    conditions: Mapping[str, Iterable[str]],
    until: str | None = None,
    unless_allowed: bool = False,
) -> Rule:
    """Make a rule of what was typed. `conditions` has the keys of a rule in the config."""
    values: dict[str, object] = {"action": action, "unless_allowed": unless_allowed}
    try:
        for key, texts in conditions.items():
            values[key] = list(dict.fromkeys(map(CONDITIONS[key], texts)))
        key = "until"
        values[key] = None if until is None else until_from(_absolute(until))
    except ValueError as error:
        raise UsageError(f"{key}: {error}") from None
    try:
        rule = msgspec.convert(values, Rule)
        rule.check()
    except ValueError as error:
        raise UsageError(str(error)) from None
    return rule


def _absolute(until: str) -> str:
    """Turn an end that counts from now into a date or a time."""
    if (word := until.strip().lower()) in ("today", "tomorrow"):
        return str(date.today() + timedelta(word == "tomorrow"))
    if span := re.fullmatch(r"\+?(\d{1,4}) ?(h|d|w|hours?|days?|weeks?)", word):
        return (datetime.now().astimezone() + timedelta(**{_UNITS[span[2][0]]: int(span[1])})).isoformat()
    if not word[:4].isdigit():
        raise ValueError(f"{until!r} is not YYYY-MM-DD [HH:MM], today, tomorrow, 12h, 7d or 2w")
    return until


def _decoded(row: RuleRow) -> NamedRule:
    """Check a stored rule as a typed one, since a damaged one might match all mail."""
    try:
        stored = msgspec.json.decode(row.definition, type=Rule)
        conditions = {key: [text for its, text in stored.conditions if its == key] for key in CONDITIONS}
        rule = rule_from(stored.action, conditions, stored.until, stored.unless_allowed)
        return NamedRule(rule_name(row.name), rule, row.added)
    except (ValueError, TypeError, UsageError) as error:
        return NamedRule(row.name, None, row.added, f"broken, and left out: {error}")


def _with_configured(config: Config, rows: Iterable[RuleRow]) -> list[NamedRule]:
    return [*map(_decoded, rows), *(NamedRule(*each) for each in config.policy.rules.items())]


def list_rules(config: Config) -> list[NamedRule]:
    """Return the rules in the database, and then those in the config."""
    with reading(config) as db:
        return _with_configured(config, stored_rules(db))


def count_hits(config: Config, rules: Iterable[NamedRule]) -> list[Hits]:
    with reading(config) as db:
        return hits_of(db, [(each.name, each.added or 0) for each in rules])


def add_rule(config: Config, name: str, rule: Rule) -> NamedRule | None:
    """Add a rule, and return the one of the same name that it replaces."""
    return next(iter(add_rules(config, {name: rule})), None)


def add_rules(config: Config, rules: Mapping[str, Rule]) -> list[NamedRule]:
    """Add all or none, and return the rules of the same names that they replace."""
    for name, rule in rules.items():
        check_new_rule(config, name, rule)
    with writing(config) as db, db.transaction():
        replaced = [delete_rule(db, name) for name in rules]
        for name, rule in rules.items():
            put_rule(db, RuleRow(name, msgspec.json.encode(rule).decode(), time.time()))
        keep_spare(db, config.state_dir)
    return [_decoded(row) for row in replaced if row]


def check_new_rule(config: Config, name: str, rule: Rule) -> None:
    """Raise a SpamdError if the rule cannot be added under this name."""
    try:
        rule_name(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if is_configured(config, name):
        raise NotPermittedError(
            f"the config file has a rule named {name}; change it there, or use another name"
        )
    _refuse_unreal_domains(rule)
    if rule.end <= time.time():
        raise UsageError(f"until: {rule.until} has passed, so the rule could never match")


def _refuse_unreal_domains(rule: Rule) -> None:
    """Only new rules are checked, so that a stored one survives a new list of top-level domains."""
    for key, text in rule.conditions:
        if key in ("from", "to", "link") and (entry := address_entry(text)) and entry[0] in "@*":
            ending = unicode_host(entry.rpartition(".")[2])
            if why_dead(entry) and not is_top_level(ending):
                pattern = re.escape(entry.lstrip("@*"))
                raise UsageError(
                    f"{key}: no domain ends in .{ending}, so the rule could never match. For that text, "
                    f"write /{pattern}/; a file's name is the condition `attachment`"
                )


def remove_rule(config: Config, name: str) -> NamedRule:
    with writing(config) as db, db.transaction():
        removed = delete_rule(db, name.encode(errors="replace").decode())
        keep_spare(db, config.state_dir)
    if removed:
        return _decoded(removed)
    if is_configured(config, name):
        raise NotPermittedError(f"{name} is in the config file, and can only be removed there")
    raise NoInputError(f"there is no rule named {name}; `spamdctl rule list` shows them all")


def is_configured(config: Config, name: str) -> bool:
    return name.lower() in map(str.lower, config.policy.rules)


def harshest_for_rules(config: Config) -> Action:
    return Action(config.policy.harshest_rule_action or config.policy.harshest_action)


class ActiveRules:
    """The rules that are in force, compiled. While the database is out of order, they stay as they were."""

    def __init__(self, config: Config, recent: RecentAnswers | None) -> None:
        self._config, self._recent = config, recent
        self._stamp: Stamp | None = None
        self._is_compiled = False
        self.in_force: RuleSet | None = None

    @property
    def is_incomplete(self) -> bool:
        """Whether the database's rules have never been read."""
        return self._stamp is None

    def refresh(self) -> list[str]:
        """Compile the rules anew if they have changed, and return what is wrong with any of them."""
        changed = self._recent.ask_or(None, rules_unless, self._stamp) if self._recent else None
        if changed is None and self._is_compiled:
            return []
        self._stamp, rows = changed or (None, [])
        self._is_compiled, named = True, _with_configured(self._config, rows)
        self.in_force = compiled((each.name, each.rule) for each in named if each.rule)
        return [f"the rule {each.name} is {each.problem}" for each in named if each.problem]


def compiled(rules: Iterable[tuple[str, Rule]]) -> "RuleSet | None":
    if not (rules := list(rules)):
        return None
    from spamd.policy.matching import RuleSet  # A site without rules never loads RE2.

    return RuleSet(rules)
