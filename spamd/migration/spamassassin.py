"""Reads SpamAssassin's config files, or a user's preferences, into a plan.

A later line can take back an entry or change a score, so all is read before anything is planned. A line under
a condition that we cannot decide counts only if it makes the filter milder.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from ipaddress import ip_network
from itertools import chain, islice, product
from pathlib import Path
from typing import NamedTuple

from spamd.errors import NoInputError
from spamd.migration.patterns import Condition, Pattern
from spamd.migration.plan import Effect, Line, Plan, Thresholds, read_lines
from spamd.migration.relays import Network, add_relays
from spamd.migration.senders import Sender, add_senders
from spamd.users import SITE

# Each list, by the rule that gave its score.
_LISTS = {
    "welcomelist_from": "USER_IN_WELCOMELIST",
    "welcomelist_from_rcvd": "USER_IN_WELCOMELIST",
    "welcomelist_auth": "USER_IN_DKIM_WELCOMELIST",
    "welcomelist_from_dkim": "USER_IN_DKIM_WELCOMELIST",
    "welcomelist_from_spf": "USER_IN_SPF_WELCOMELIST",
    "blocklist_from": "USER_IN_BLOCKLIST",
    "blocklist_subject": "SUBJECT_IN_BLOCKLIST",
    "blocklist_uri_host": "URI_HOST_IN_BLOCKLIST",
}
_NETWORK_KEYS = ("trusted_networks", "internal_networks")
_LIST_SCORE = 100.0
# So far above required_score, no other rule is likely to outweigh a list.
_MARGIN = 10
_PROOFS = {"rcvd": "from one relay", "dkim": "with one DKIM signer", "spf": "with an SPF pass"}
_RULE_KINDS = ("header", "body", "uri", "meta", "rawbody", "full", "mimeheader", "uri_detail")
_HEADER_TEST = re.compile(r"([\w.-]+)(?::(addr|name))?\s*=~\s*(.+)")
_PSEUDO_HEADER = re.compile(r"ALL.*|ToCc|MESSAGEID|X-Spam-.*|X-Relay-.*|X-Languages|X-ASN.*")
_NUMBER = re.compile(r"(\()?(-?\d+(?:\.\d+)?)\)?")
_MOST_CHOICES = 1000
_UNSURE = "it stands under a condition that only SpamAssassin can decide"
_ADVICE = {
    r"(welcomelist|more_spam|all_spam)_to": "to pass all mail to an address, name it in policy.never_filter",
    r"blocklist_to": "to take all mail to an address for spam, name it in policy.spam_traps",
    r"welcomelist_(subject|uri_host)": "anyone can write mail that it allows",
    r"def_.*": "it only lowered the score",
    r"rewrite_header|rewrite_subject|subject_tag": "to tag the Subject, set milter.subject_tag",
    r".*(bayes|learn).*": "spamd learns by itself, from your users' folders",
    r".*(dns|rbl|urirhs|uribl).*": "choose DNS lists with dns.lists and dns.zones",
}


class _Statement(NamedTuple):
    line: Line
    key: str
    value: str
    is_sure: bool


def is_user_prefs(path: Path) -> bool:
    if path.is_dir():
        return path.name == ".spamassassin" or ((path / "user_prefs").exists() and not any(path.glob("*.cf")))
    return "user_prefs" in path.name or path.parent.name == ".spamassassin"


def owner_of(path: Path) -> str | None:
    """Return the user whose home holds the path, as in /home/ann or /var/vmail/example.org/ann."""
    home = next((each.parent for each in (path, path.parent) if each.name == ".spamassassin"), None)
    if home and "." in home.parent.name and "@" not in home.name:
        return f"{home.name}@{home.parent.name}"
    return home.name if home and home.name else None


def read(path: Path, plan: Plan) -> None:
    reader = _Reader(plan)
    if path.is_dir() and is_user_prefs(path.absolute()):
        path /= "user_prefs"
    elif path.is_dir() and (path / "user_prefs").exists():
        plan.left_out[Line(path / "user_prefs", 0)] = "it is a user's; import it by itself, with --user"
    elif path.suffix == ".cf":
        for other in set(path.parent.glob("*.cf")) - {path}:
            plan.left_out[Line(other, 0)] = "it may change these scores; to read it too, name the folder"
    # A user could otherwise have root read another's lists into their own.
    if plan.user != SITE and (link := next(filter(Path.is_symlink, (path, path.parent)), None)):
        raise NoInputError(
            f"{link} is a symbolic link; if it is the user's own, import its target with --user"
        )
    for statement in reader.statements(path):
        with plan.taking(statement.line):
            reader.take(statement)
    reader.finish()


def _new_name(name: str) -> str:
    """Return a setting's name, or that of a list's rule, as SpamAssassin 4 spells it."""
    renamed = name.lower().replace("whitelist", "welcomelist").replace("blacklist", "blocklist")
    return renamed if name.islower() else renamed.upper() if renamed.upper() in _LISTS.values() else name


class _Reader:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._plugins: set[str] = set()
        self._required = 5.0
        self._lists = defaultdict[str, dict[str, _Statement]](dict)
        self._rules: dict[str, _Statement] = {}
        self._scores = {name: -_LIST_SCORE if "WELCOME" in name else _LIST_SCORE for name in _LISTS.values()}
        self._score_lines: list[tuple[str, Line]] = []
        self._templates: set[str] = set()
        self._networks = {key: list[tuple[Line, Network, bool]]() for key in _NETWORK_KEYS}

    def statements(self, path: Path, is_sure: bool = True, above: Sequence[str] = ()) -> Iterator[_Statement]:
        """Yield the lines of a file or folder in SpamAssassin's order. `above` are those that include it."""
        if (real := os.path.realpath(path)) in above:
            raise ValueError("the files include each other")
        if path.is_dir():
            if not (files := [*sorted(path.glob("*.pre")), *sorted(path.glob("*.cf"))]):
                raise NoInputError(f"{path} holds no .cf file and no user_prefs")
            for file in files:
                with self._plan.taking(Line(file, 0)):
                    yield from self.statements(file, is_sure, (*above, real))
            return
        # For each open `if`: whether its lines count, or None if we cannot tell.
        conditions: list[bool | None] = [is_sure or None]
        for line in read_lines(path):
            if not (text := re.sub(r"(?<!\\)#.*", "", line.text).replace("\\#", "#").strip()):
                continue
            word, value = (*text.split(maxsplit=1), "")[:2]
            line, key = line._replace(text=text), _new_name(word.lower().replace("-", "_"))
            if key in ("if", "ifplugin"):
                plugin = value if key == "ifplugin" else re.sub(r"^plugin\s*\(\s*(\S+?)\s*\)$", r"\1", value)
                conditions.append(plugin in self._plugins or None)
            elif key in ("else", "endif") and len(conditions) > 1:
                last = conditions.pop()
                conditions += [None if last is None else not last] if key == "else" else []
            elif False in conditions:
                self._plan.left_out[line] = "SpamAssassin skipped it too"
            elif key == "include" and self._plan.user != SITE:
                self._plan.left_out[line] = "if that file is the user's own, import it with --user"
            elif key == "include":
                with self._plan.taking(line):
                    yield from self.statements(path.parent / value, all(conditions), (*above, real))
            else:
                yield _Statement(line, key, value, all(conditions))

    def take(self, statement: _Statement) -> None:
        line, key, value, is_sure = statement
        words = value.split()
        if key.removeprefix("clear_") in self._networks:
            self._take_networks(statement)
        elif not words:
            raise ValueError("spamd has no such setting")
        elif key in ("describe", "tflags", "priority"):
            return  # They belong to a rule, which is taken or named.
        elif key in ("loadplugin", "tryplugin"):
            self._plugins.update(words[:1] if is_sure else ())
        elif key in ("required_score", "required_hits"):
            self._required = _number(value) if is_sure else max(_number(value), self._required)
            raise ValueError("spamd has another scale; choose a profile instead")
        elif key == "score":
            self._score(statement, _new_name(words[0]), words[1:])
        elif key in _RULE_KINDS:
            if earlier_rule := self._rules.get(name := _new_name(words[0])):
                self._plan.left_out[earlier_rule.line] = f"{line} replaced it"
            self._rules[name] = statement._replace(value=value.removeprefix(words[0]).strip())
        elif key == "replace_rules":
            self._templates.update(words)
        elif key in _LISTS:
            self._list(statement)
        elif key.removeprefix("un") in _LISTS or key == "delist_uri_host":
            self._unlist(statement)
        else:
            advice = (text for keys, text in _ADVICE.items() if re.fullmatch(keys, key))
            raise ValueError(next(advice, "spamd has no such setting"))

    def _list(self, statement: _Statement) -> None:
        line, key, value, is_sure = statement
        items = [value] if key == "blocklist_subject" else value.split()
        if key.endswith(("_rcvd", "_dkim")):
            del items[1:]  # They name a relay or a signer.
        for item in items:
            shown = line._replace(text=f"{line.text.split()[0]} {item}") if len(items) > 1 else line
            if is_sure or item.lower() not in self._lists[key]:
                self._lists[key][item.lower()] = statement._replace(line=shown)

    def _unlist(self, statement: _Statement) -> None:
        listed = self._lists[statement.key.removeprefix("un").replace("delist", "blocklist")]
        if not (
            taken_back := [listed.pop(each) for each in {*statement.value.lower().split()} & listed.keys()]
        ):
            raise ValueError("it takes back an entry that these files do not make")
        for each in taken_back:
            self._plan.left_out[each.line] = f"{statement.line} took it back"

    def _take_networks(self, statement: _Statement) -> None:
        line, key, value, is_sure = statement
        networks = self._networks[key.removeprefix("clear_")]
        while networks and key.startswith("clear_"):
            self._plan.left_out[networks.pop()[0]] = f"{line} took it back"
        for item in value.split():
            with self._plan.taking(shown := line._replace(text=f"{key} {item}")):
                if self._plan.user != SITE:
                    raise ValueError("only the site has relays")
                if not (is_sure or item.startswith("!")):
                    raise ValueError(_UNSURE)
                networks.append((shown, _network(item), item.startswith("!")))

    def _score(self, statement: _Statement, name: str, words: list[str]) -> None:
        """Of four scores, for four set-ups, the weakest counts. One in brackets is added to the last."""
        if len(words) not in (1, 4):
            raise ValueError("SpamAssassin takes one score or four")
        before = self._scores.get(name)
        if "(" in statement.value and before is None:
            raise ValueError("it changes a score that these files do not set")
        score = min((_number(word) + (before or 0) * ("(" in statement.value) for word in words), key=abs)
        usual = self._score_of(name)
        self._scores[name] = score if statement.is_sure else min(score, usual, key=abs)
        self._score_lines.append((name, statement.line))

    def _score_of(self, name: str) -> float:
        return self._scores.get(name, 0.01 if name.startswith("T_") else 1.0)

    def finish(self) -> None:
        plan, thresholds = self._plan, Thresholds(self._required, self._required + _MARGIN)
        add_senders(plan, list(self._senders(thresholds)))
        for name, line in self._score_lines:
            if name not in self._rules and name not in _LISTS.values():
                plan.left_out[line] = "it scores one of SpamAssassin's own rules"
        for key in ("blocklist_subject", "blocklist_uri_host"):
            for item, statement in self._lists[key].items():
                with plan.taking(statement.line):
                    _require_spam(thresholds, self._scores[_LISTS[key]], statement)
                    plan.add_rules(f"{key}-", "tag", list(product(self._listed_conditions(key, item))))
        used = set()
        for name, statement in self._rules.items():
            if not name.startswith("__"):
                with plan.taking(statement.line):
                    _require_spam(thresholds, self._score_of(name), statement)
                    used.update(self._add_rule(name, statement))
        for name, statement in self._rules.items():
            if name.startswith("__") and name not in used:
                plan.left_out[statement.line] = "it is a part of meta rules, and no imported rule uses it"
        for networks in self._networks.values():
            add_relays(plan, networks)

    def _senders(self, thresholds: Thresholds) -> Iterator[Sender]:
        for key in (key for key in _LISTS if "_from" in key or "_auth" in key):
            for glob, (line, _, _, is_sure) in self._lists[key].items():
                usual: Effect = "allow" if key.startswith("welcome") else "block"
                sender = Sender(line, key, usual, Pattern.from_glob(glob), needs_proof=key.endswith("auth"))
                try:
                    sender.effect = thresholds.effect_of(self._scores[_LISTS[key]])
                    if not is_sure:
                        raise ValueError(_UNSURE)
                    if proof := _PROOFS.get(key.rpartition("_")[2]):
                        raise ValueError(
                            f"it applied only to mail {proof}; to allow the sender whenever SPF or DKIM "
                            "passes, change it to welcomelist_auth and import again"
                        )
                except ValueError as error:
                    sender.why_not = str(error)
                yield sender

    def _listed_conditions(self, key: str, item: str) -> list[Condition]:
        if key == "blocklist_subject":
            return Pattern.from_glob(f"*{item}*").conditions("subject:")
        exceptions = [f".{each[1:]}" for each in self._lists[key] if each.startswith("!")]
        if any(each.endswith(f".{item.lstrip('!')}") for each in exceptions):
            raise ValueError("our rules on links can have no exceptions")
        if not re.fullmatch(r"[\w.-]+", item):
            raise ValueError("it is no host name, so it matched no link")
        return [("link", item if "." in item else f"*.{item}")]

    def _add_rule(self, name: str, statement: _Statement) -> list[str]:
        """Plan a rule, and return the names of the rules that it is made of."""
        formula = statement.value if statement.key == "meta" else name
        parts, signs = re.findall(r"\w+", formula), set(re.findall(r"[^\w\s()]+", formula))
        if not parts or signs not in (set(), {"&&"}, {"||"}):
            raise ValueError("of meta rules we take only those with nothing but && or nothing but ||")
        conditions = list(map(self._conditions, parts))
        choices = product(chain(*conditions)) if signs == {"||"} else product(*conditions)
        self._plan.add_rules(name, "tag", list(islice(choices, _MOST_CHOICES)))
        return parts

    def _conditions(self, name: str) -> list[Condition]:
        """Return the conditions of which any one makes the rule match."""
        if name not in self._rules or not self._score_of(name):
            raise ValueError(f"it needs {name}, which these files do not define, or turn off")
        _, kind, test, is_sure = self._rules[name]
        if not is_sure:
            raise ValueError(_UNSURE)
        if test.startswith("eval:") or name in self._templates:
            raise ValueError("it needs one of SpamAssassin's plugins")
        if kind == "body":
            return Pattern.from_perl(test).within_a_line().conditions("body")
        if kind == "uri":
            return Pattern.from_perl(test).for_host().conditions("link")
        if kind != "header":
            raise ValueError("it nests meta rules" if kind == "meta" else f"we have no {kind} rules")
        if present := re.fullmatch(r"exists:([\w.-]+)", test):
            return [("header", f"{present[1]}:")]
        if not (found := _HEADER_TEST.fullmatch(test)) or _PSEUDO_HEADER.fullmatch(found[1]):
            raise ValueError("our rules can only ask that one named header, once decoded, matches")
        header, part = ("return-path", "addr") if found[1] == "EnvelopeFrom" else found.group(1, 2)
        pattern = Pattern.from_perl(found[3])
        if header.lower() == "received" and {"^", "$"} & set(pattern.tokens):
            raise ValueError("its ^ or $ meant an end of all Received headers, and we look at each one")
        return pattern.conditions(f"{header.lower()}:", part)


def _require_spam(thresholds: Thresholds, score: float, statement: _Statement) -> None:
    """SpamAssassin itself only marks mail, so whatever the score, its rules become ones that tag."""
    if thresholds.effect_of(score) == "allow":
        raise ValueError("anyone can write mail that it allows")
    if not statement.is_sure:
        raise ValueError(_UNSURE)


def _number(text: str) -> float:
    if not (found := _NUMBER.fullmatch(text)):
        raise ValueError(f"{text!r} is not a number")
    return float(found[2])


def _network(item: str) -> Network:
    """SpamAssassin also takes `192.168.` and `192.168/16`."""
    address, _, length = re.sub(r"[][!]", "", item).partition("/")
    if ":" not in address and len(octets := address.rstrip(".").split(".")) < 4:
        length = length or (str(8 * len(octets)) if address.endswith(".") else "")
        address = ".".join([*octets, "0", "0", "0"][:4]) if length else address
    try:
        return ip_network(f"{address}/{length}".rstrip("/"), strict=False)
    except ValueError:
        raise ValueError("it is no address or network") from None
