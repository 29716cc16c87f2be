"""A page's style sheets in; the rules that bear on what a reader sees out."""

import re
from typing import NamedTuple

from spamd.mail.colours import UNKNOWN
from spamd.mail.styles import COMMENT, PLAIN, Look, read_style

_PIECE = re.compile(r"([^{}]*+)([{}]|\Z)")
_EVERY_SCREEN = re.compile(r"\s*@media\s+(?:only\s+)?(?:screen|all)\s*")
_ATTRIBUTE_TEST = re.compile(r"""\[(class|id)~?=["']?([\w-]++)["']?\]""")
# Nearly all text has such ancestors, so a rule that names them is taken to hold.
_PLAIN_SELECTOR = re.compile(r"(?:(?:html|body|div)[\s>]++)*+[a-z0-9]*([.#][\w-]+)|([a-z0-9]+)")
_LAST_STEP = re.compile(r"[.#][\w-]++$|(?<=[\s>])[a-z0-9]++$")
_ONLY_NAMES = re.compile(r"[\w.#>\s-]{1,200}")
_NAME = re.compile(r"[.#]?[\w-]++")
_MOST_NAMES = 8
_MOST_PLACED_RULES = 8
_MOST_CHECKS = 10_000


class PlacedRule(NamedTuple):
    """It holds for an element with all of these names, inside elements with all of those."""

    own: frozenset[str]
    around: tuple[str, ...]
    look: Look


class Sheet:
    """Rules by name: a tag, `.class` or `#id`. Those that hold only on some screens are left out."""

    __slots__ = ("_checks", "placed", "rules", "surroundings")

    def __init__(self, css: str) -> None:
        self.rules: dict[str, Look] = {}
        self.placed: dict[str, list[PlacedRule]] = {}
        self.surroundings: set[str] = set()
        self._checks = 0
        depth, selectors = 0, ""
        for text, brace in _PIECE.findall(COMMENT.sub("", css).replace("<!--", "").lower()) if css else ():
            if brace == "{":
                selectors = text.rpartition(";")[2] if depth == 0 else ""
                depth += not _EVERY_SCREEN.fullmatch(selectors)
                continue
            if depth == 1 and selectors and text and (look := read_style(text)) != PLAIN:
                for selector in dict.fromkeys(_ATTRIBUTE_TEST.sub(_as_name, selectors).split(",")):
                    self._add(selector.strip(), look)
            depth, selectors = max(depth - 1, 0), ""

    def placed_rules(self, names: tuple[str, ...]) -> list[PlacedRule]:
        """Those that may hold for an element. A page has a limit: rules times elements can be millions."""
        rules = [rule for name in names for rule in self.placed.get(name, ())]
        self._checks += len(rules)
        if self._checks > _MOST_CHECKS:
            self.placed, self.surroundings = {}, set()
        return rules

    def _add(self, selector: str, look: Look) -> None:
        if found := _PLAIN_SELECTOR.fullmatch(selector):
            name = found[1] or found[2]
        elif found := _LAST_STEP.search(selector):
            name = found[0]
            self._place(name, selector, look)
            # Elsewhere it may hold or not, so we keep only what could make text visible.
            tiny = False if look.tiny is False else None
            look = Look(None, tiny, look.colour and UNKNOWN, look.background and UNKNOWN)
        else:
            return
        self.rules[name] = look.over(self.rules.get(name, PLAIN))

    def _place(self, name: str, selector: str, look: Look) -> None:
        if not _ONLY_NAMES.fullmatch(selector) or len(_NAME.findall(selector)) > _MOST_NAMES:
            return
        *outer, last = selector.replace(">", " ").split()
        around = tuple(set(_NAME.findall(" ".join(outer))) - {"html", "body"})
        self.surroundings.update(around)
        rules = self.placed.setdefault(name, [])
        rules.append(PlacedRule(frozenset(_NAME.findall(last)), around, look))
        del rules[:-_MOST_PLACED_RULES]


def _as_name(test: re.Match[str]) -> str:
    return ("." if test[1] == "class" else "#") + test[2]
