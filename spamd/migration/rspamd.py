"""Reads rspamd's multimap and its maps into a plan. Only files on this machine are read."""

import glob
import os
import re
from collections.abc import Iterator
from functools import cached_property
from ipaddress import ip_network
from pathlib import Path

from spamd.mail.domains import registered_domain
from spamd.migration.patterns import Condition, Pattern
from spamd.migration.plan import Effect, Line, Plan, Thresholds, read_lines
from spamd.migration.senders import Sender, add_senders
from spamd.migration.ucl import Section, read_ucl

_ACTIONS: dict[str, Effect] = {
    **dict.fromkeys(("accept", "no action"), "allow"),
    **dict.fromkeys(("add header", "rewrite subject"), "tag"),
    **dict.fromkeys(("reject", "discard", "quarantine"), "block"),
}
# Any other key, such as require_symbols, may narrow a rule in a way that we cannot follow.
_KEYS = set(
    """type map url filter header symbol score action prefilter regexp glob multi description message group
    one_shot extract_from enabled""".split()
)
_PARTS = {"email": "addr", "email:addr": "addr", "email:domain": "domain", "email:name": "name"}
_FILTERS = {
    "ip": [""],
    "from": ["", "email", "email:addr", "email:domain", "email:domain:tld"],
    "header": ["", *_PARTS, "email:domain:tld"],
    "url": ["", "tld", "full"],
    "content": ["text", "oneline"],
}
_ADVICE = {
    "rcpt": "; see policy.never_filter, and `spamdctl rule add --to`",
    "filename": "; see `spamdctl rule add --attachment`",
}
_SCORE_FILE = re.compile(r"(actions|metrics|groups|.*_group)\.conf")
_MAP_LINE = re.compile(r'(?:"((?:[^"\\]|\\.)*)"|(/(?:[^/\\]|\\.)*/[^\s#]*|[^\s#]+))\s*([^#]*)')
_MAP_VALUE = re.compile(r"([A-Za-z_]\w*)?:?([+-]?\d*\.?\d+)?")
_LOCATION = re.compile(
    r"(?:(regexp|glob|hash|set|radix|ipnet)(?:_multi)?;)?(?:fallback\+)?(?:file://)?(.*)", re.DOTALL
)
_REMOTE = re.compile(r"[\w+=]+://")
_FILE = re.compile(r"\$|\.*/(?!.*/[imsux]*$)")
_YES = ("true", "yes", "on")


def read(path: Path, plan: Plan) -> None:
    if path.is_dir():
        folder = path / "local.d" if (path / "local.d").is_dir() else path
        main = folder / "multimap.conf"
    else:
        folder, main = path.parent, path
    _Reader(plan, folder).read(main, is_whole=path.is_dir())


class _Reader:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self._plan, self._folder = plan, folder
        is_inside = folder.absolute().name in ("local.d", "override.d", "modules.d")
        self._root = (folder.absolute() if folder == Path() else folder).parent if is_inside else folder
        self._local = self._root / "local.d" if is_inside else folder
        self._senders: list[Sender] = []
        self._scoring: list[tuple[str, Section]] = []

    def read(self, main: Path, is_whole: bool) -> None:
        override = self._root / "override.d/multimap.conf"
        rules = Section()
        for file in [each for each in (main, override) if each.exists()] or [main]:
            found = read_ucl(file, self._included)
            rules.update(inner if isinstance(inner := found.get("multimap"), Section) else found)
        for file in sorted((*self._local.glob("*.conf"), *self._root.glob("override.d/*.conf"))):
            if _SCORE_FILE.fullmatch(file.name):
                self._scoring += read_ucl(file, self._included).walk(file.stem.removesuffix("_group"))
            elif is_whole and not file.name.startswith("multimap"):
                self._plan.left_out[Line(file, 0)] = "only the multimap and the scores are read"
        for name, rule in rules.items():
            if isinstance(rule, Section):
                with self._plan.taking(rule.line):
                    if not all(each.text("enabled", "yes") in _YES for each in (rules, rule)):
                        raise ValueError("it is turned off")
                    self._add_map(rule.text("symbol", name), rule)
        add_senders(self._plan, self._senders)

    def _path(self, written: str, beside: Path) -> Path:
        """A copy of the config folder stands in for /etc/rspamd."""
        written = re.sub(r"^\$\{?DBDIR\}?", "/var/lib/rspamd", written)
        inside = re.fullmatch(
            r"(?:\$\{?(?:LOCAL_)?CONFDIR\}?|(?:/usr/local)?/etc/rspamd)/+(local\.d/)?(.*)", written
        )
        if not inside:
            return beside.parent / written
        copy = (self._local if inside[1] else self._root) / inside[2]
        return Path(written) if os.path.isfile(written) and not copy.exists() else copy

    def _included(self, line: Line, written: str) -> list[Path]:
        path = self._path(written, line.path)
        found = sorted(map(Path, glob.glob(str(path)))) if "://" not in written else []
        if not found:
            self._plan.left_out[line._replace(text=f".include {written}")] = "there is no such file here"
        return found

    def _numbers(self, name: str, *keys: str) -> list[float]:
        """Return the values under these keys of every section of this name."""
        texts = (
            text for its, each in self._scoring if its == name for key in keys for text in each.texts(key)
        )
        return [float("inf") if text == "null" else _number(text) for text in texts]

    @cached_property
    def _thresholds(self) -> Thresholds:
        """Where the files differ, the highest counts."""
        spam, sure = (
            max([*self._numbers("actions", *names), *self._numbers(names[0], "score")], default=usual)
            for names, usual in ((("add_header", "add header"), 6.0), (("reject",), 15.0))
        )
        return Thresholds(min(spam, sure), sure)

    def _score(self, symbol: str, rule: Section) -> float:
        """A score in the groups replaces the rule's own, and a group may have a ceiling."""
        score = min(
            self._numbers(symbol, "weight", "score"), key=abs, default=_number(rule.text("score", "0"))
        )
        groups = [name for name, each in self._scoring if symbol in dict(each.walk())]
        groups.append(rule.text("group", "multimap"))
        return min([score, *(ceiling for name in groups for ceiling in self._numbers(name, "max_score"))])

    def _effect(self, symbol: str, score: float, value: str) -> Effect:
        """In a map, a key may be followed by another symbol, or by a factor for the score."""
        other, factor = _MAP_VALUE.findall(value)[0]
        if other not in ("", symbol):
            raise ValueError(f"it gave the score of another symbol, {other}")
        return self._thresholds.effect_of(score * float(factor or 1))

    def _add_map(self, symbol: str, rule: Section) -> None:
        kind, chosen, action = rule.text("type"), rule.text("filter"), rule.text("action").replace("_", " ")
        if kind not in _FILTERS:
            raise ValueError(f"we take no maps of the type {kind!r}{_ADVICE.get(kind, '')}")
        if chosen not in _FILTERS[kind]:
            raise ValueError(f"we take no {kind} maps with the filter {chosen or 'left out'}")
        if action and action not in _ACTIONS:
            raise ValueError(f"spamd has no action like {action}")
        headers = [each.lower() for each in rule.texts("header")] if kind == "header" else [""]
        is_sender = kind in ("ip", "from") or (headers == ["from"] and chosen not in ("", "email:name"))
        score = self._score(symbol, rule)
        lowers = _ACTIONS[action] == "allow" if action else score < 0
        for line, key, form, value in self._map_lines(rule):
            effect: Effect = "allow" if lowers else "tag"
            line, why_not = line._replace(text=f"{key} (in {symbol})"), ""
            try:
                if unknown := rule.keys() - _KEYS:
                    raise ValueError(f"it depends on {min(unknown)}, which our lists and rules cannot follow")
                effect = _ACTIONS.get(action) or self._effect(symbol, score, value)
                if effect == "allow" and not is_sender:
                    raise ValueError("anyone can write mail that it allows")
            except ValueError as error:
                # A reason that holds for a whole map is given once, with its rule.
                line, why_not = line if value else rule.line, str(error)
                self._plan.left_out[line] = why_not
            with self._plan.taking(line):
                if is_sender and (lowers or not why_not):
                    sender = Sender(line, symbol, effect, why_not=why_not)
                    self._senders.append(_filled_in(sender, key, form, rule))
                elif not why_not:
                    found = [each for name in headers for each in _conditions(key, form, kind, chosen, name)]
                    self._plan.add_rules(f"{symbol}-", effect, [[each] for each in found])

    def _map_lines(self, rule: Section) -> Iterator[tuple[Line, str, str, str]]:
        """Yield each line with its key, the key's form (regexp, glob or plain) and the value after it."""
        usual = next((form for form in ("regexp", "glob") if rule.text(form) in _YES), "")
        if not (locations := rule.texts("map") or rule.texts("url")):
            raise ValueError("it names no map that we can read")
        for location in locations:
            form, place = _LOCATION.findall(location)[0]
            # A rule may list its keys in place of a file.
            lines = [rule.line._replace(text=place)]
            with self._plan.taking(rule.line._replace(text=f"{rule.line.text}: {location}")):
                if _REMOTE.match(place):
                    raise ValueError("remote maps are never fetched; save it as a file, and name that")
                if place != location or _FILE.match(place):
                    lines = read_lines(self._path(place, rule.line.path))
                for line in lines:
                    if found := _MAP_LINE.match(line.text):
                        yield line, found[1] or found[2] or "", form or usual, found[3]


def _pattern(key: str, form: str) -> Pattern:
    if form == "regexp":
        return Pattern.from_perl(key if key.startswith("/") else f"/{key}/")
    return Pattern.from_glob(key) if form == "glob" else Pattern(f"^{re.escape(key)}$".replace("\\ ", " "))


def _registered(key: str, form: str) -> str:
    """Return the domain or the ending that a key names, where rspamd looked up a registered domain."""
    text, is_exact = _pattern(key, form).as_glob()
    domain = text.lower().removeprefix("*.").removeprefix("*")
    is_suffix = registered_domain(f"x.{domain}") == f"x.{domain}"
    is_named = (
        text.startswith("*.") if is_suffix else registered_domain(domain) == domain and text[:2] != "*."
    )
    if not (is_exact and is_named and re.fullmatch(r"[\w.-]+", domain)):
        raise ValueError(
            "under the filter tld we take only one registered domain, or an ending as in /\\.top$/"
        )
    return f"*.{domain}"


def _filled_in(sender: Sender, key: str, form: str, rule: Section) -> Sender:
    kind, chosen = rule.text("type"), rule.text("filter")
    if kind == "from" and rule.text("extract_from") != "mime":
        sender.header = "return-path"
    if kind == "ip":
        sender.given_entry = str(ip_network(key.strip("[]"), strict=False))
    elif chosen == "email:domain:tld":
        sender.given_entry = _registered(key, form)
        sender.pattern = Pattern(f"[@.]{re.escape(sender.given_entry[2:])}$")
    elif chosen == "email:domain" or not (chosen or form in ("regexp", "glob") or "@" in key):
        text, is_exact = _pattern(key, form).as_glob()
        if "@" in text or not set(text) & set(".*"):
            raise ValueError("it is no domain, so it matched no mail or only a name before the @")
        sender.pattern = Pattern.from_glob(f"*@{text}") if is_exact else _pattern(key, form).in_part("domain")
    else:
        sender.pattern = _pattern(key, form)
    return sender


def _conditions(key: str, form: str, kind: str, chosen: str, header: str) -> list[Condition]:
    if chosen == "tld":
        return [("link", _registered(key, form))]
    if chosen == "email:domain:tld":
        return Pattern(f"[@.]{re.escape(_registered(key, form)[2:])}$").conditions(f"{header}:", "addr")
    pattern = _pattern(key, form)
    if kind == "url":
        return (pattern.for_host() if chosen else pattern).conditions("link")
    if kind == "content":
        return (pattern if chosen == "oneline" else pattern.within_a_line()).conditions("body")
    return pattern.conditions(f"{header}:", _PARTS.get(chosen))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"the score {text!r} is not a number") from None
