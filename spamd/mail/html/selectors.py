"""Which elements a selector matches, at a bounded cost.

Lexbor matches each compound selector that is more than one name, and we follow the combinators between them.
Given a whole selector it backtracks: `x div div div div div p` on 200 nested elements ran for half a minute.
"""

import re
from functools import cache
from typing import Any, NamedTuple

import cython

from spamd.mail.html.document import Document, Element, parse
from spamd.mail.memo import Memo

_LONGEST_SELECTOR = 300
_LONGEST_LIST = 2000
# A step is about 50 ns: Lexbor's look at one tag for one simple selector.
_MOST_STEPS = 600_000
_STEPS_PER_MATCH = cython.declare(cython.int, 20)
_STEPS_PER_CLASS_CHARACTER = cython.declare(cython.int, 4)

_SIMPLE = r"(?::nth-[a-z-]++\([\s\dnodev+-]*+\)|[\w.#*-]++|:|\\[0-9a-f]{1,6}\s?|\\.|\[[^\[\]()]*+\])"
_LIST = r":(?:not|is|where)\(\s*+(?:%s|\s*+,\s*+)*\s*+\)"
# Combinators between brackets, and :has(), are left out: we could not bound their cost.
_COMPOUND = "(?>" + "|".join((_LIST % f"(?>{_LIST % f'(?>{_SIMPLE})'}|{_SIMPLE})", _SIMPLE)) + ")+"
_STEP = re.compile(rf"(\s*+[>+~]?\s*+)({_COMPOUND})", re.IGNORECASE)
_TESTS = re.compile(r"\[[^\[\]]*+\]")
_TYPE = re.compile(r"(?:^|[\s>+~(])[a-zA-Z]")
_WEIGHTLESS = re.compile(r":where\([^()]*+\)|:(?:not|is)\b")
_ONE_NAME = re.compile(r"[.#]?[a-zA-Z_][a-zA-Z0-9_-]*+")
_CLASS = re.compile(r"[^ \t\r\n\f]++")
_UNKNOWN_TO_LEXBOR = re.compile(
    r"::?(?:before|after|first-l\w+|selection|marker|placeholder|-webkit-[\w-]+"
    r"|visited|target|focus-\w+|lang\(\w+\))"
)


class Selector(NamedTuple):
    specificity: tuple[int, int, int]
    steps: list[tuple[str, str]]  # each a combinator and a compound selector


def _read_selector(text: str) -> Selector | None:
    steps = _STEP.findall(text[:_LONGEST_SELECTOR])
    if "::" in text or "".join(map("".join, steps)) != text or not steps or steps[0][0]:
        return None
    weighed = _WEIGHTLESS.sub("", _TESTS.sub("[]", text))
    return Selector(
        (weighed.count("#"), sum(map(weighed.count, ".[:")), len(_TYPE.findall(weighed))),
        [(combinator.strip(), compound) for combinator, compound in steps],
    )


def _select(tree: Any, selectors: str) -> Any:
    """Return the nodes that match, or None if the selectors are not valid."""
    from selectolax.lexbor import SelectolaxError

    try:
        return tree.css(selectors)
    except SelectolaxError:
        return None


def _is_valid(selectors: str) -> bool:
    if len(selectors) > _LONGEST_LIST:
        return True
    return _select(_empty_page(), _UNKNOWN_TO_LEXBOR.sub(".known", selectors)) is not None


@cache
def _empty_page() -> Any:
    return parse("")


# None for one that we pass over.
read_selector = Memo(_read_selector, size=2048, longest=100).__getitem__
# One bad selector in a list spoils the whole rule.
is_valid_list = Memo(_is_valid, size=512, longest=_LONGEST_LIST).__getitem__


_classes: Memo[str, list[str]] = Memo(
    lambda names: [f".{name}" for name in set(_CLASS.findall(names))], size=1024, longest=100
)


@cython.final
@cython.cclass
class Matcher:
    """Once `steps_left` is below zero, nothing matches."""

    steps_left = cython.declare(cython.double, visibility="readonly")
    _document: Any
    _pass: cython.Py_ssize_t  # the steps of one look at all elements
    _named: dict[str, list[Element]]
    _spellings: dict[str, int]
    _found: dict[str, list[Element]]
    _by_id: dict[int, Element]

    def __init__(self, document: Document, page_length: int, share: float) -> None:
        self._document = document
        self._pass = 2 * len(document.elements) + page_length // 100
        self.steps_left = _MOST_STEPS * share
        self._named = self._by_name(document.elements)
        # Case counts only on some pages, so a name that is spelled in two ways is left to Lexbor.
        self._spellings, self._found, self._by_id = {}, {}, {}
        for name in map(str.lower, self._named):
            self._spellings[name] = self._spellings.get(name, 0) + 1

    def may_match(self, selector: str) -> bool:
        """Return False if the selector asks for a class or an id that the page lacks."""
        start: cython.Py_ssize_t = -1
        for place in range(len(selector) + 1):
            character: cython.Py_UCS4 = selector[place] if place < len(selector) else " "
            if character.isalnum() or character in "_-" or character > "\x7f":
                continue
            if character == "\\":
                break
            if start >= 0 and selector[start:place].lower() not in self._spellings:
                return False
            if character in "[(":
                break
            start = place if character in ".#" else -1
        return True

    def matches(self, selector: Selector, price: int) -> list[Element]:
        """Return the elements that match. `price` is the steps that the caller will spend on each."""
        elements: list[Element] = []
        for place, (combinator, compound) in enumerate(selector.steps):
            candidates = self._compound(compound)
            elements = self._related(candidates, combinator, elements) if place else candidates
            if not elements:
                break
        self.steps_left -= len(elements) * (_STEPS_PER_MATCH + price)
        return elements if self.steps_left >= 0 else []

    @cython.cfunc
    def _by_name(self, elements: list[Any]) -> dict[str, list[Element]]:
        """Index the elements by `tag`, `.class` and `#id`, as these are spelled."""
        named: dict[str, list[Element]] = {}
        for element in elements:
            attributes: dict[str, Any] = element.attributes
            _file(named, element.tag, element)
            if classes := attributes.get("class"):
                self.steps_left -= len(classes) * _STEPS_PER_CLASS_CHARACTER
                for name in _classes[classes] if self.steps_left >= 0 else ():
                    _file(named, name, element)
            if identifier := attributes.get("id"):
                _file(named, f"#{identifier}", element)
        return named

    @cython.cfunc
    def _compound(self, selector: str) -> list[Element]:
        if selector not in self._found:
            self._found[selector] = self._search(selector)
        return self._found[selector]

    @cython.cfunc
    def _search(self, selector: str) -> list[Element]:
        if _ONE_NAME.fullmatch(selector) and self._spellings.get(selector.lower(), 0) == (
            selector in self._named
        ):
            return self._named.get(selector, [])
        elements = self._document.elements
        counts_siblings = selector.lower().count("nth-") + selector.lower().count("-of-type")
        self.steps_left -= self._pass * (1 + len(selector) // 20) + counts_siblings * len(elements) ** 2 // 50
        nodes = (self.steps_left >= 0 and _select(self._document.tree, selector)) or []
        if nodes and not self._by_id:
            self._by_id = {element.node.mem_id: element for element in elements}
        return [self._by_id[node.mem_id] for node in nodes if node.mem_id in self._by_id]

    @cython.cfunc
    def _related(self, elements: list[Element], combinator: str, to: list[Element]) -> list[Element]:
        if self.steps_left < 0:
            return []
        # Whether a search from here succeeds. Each element is passed once.
        leads_there = dict.fromkeys(to, True)
        is_upwards, goes_on = combinator in ("", ">"), combinator in ("", "~")
        related = []
        for element in elements:
            passed = []
            other = element.parent if is_upwards else element.previous
            while goes_on and other is not None and other not in leads_there:
                passed.append(other)
                other = other.parent if is_upwards else other.previous
            found = leads_there.get(other, False)
            for other in passed:
                leads_there[other] = found
            if found:
                related.append(element)
        self.steps_left -= (len(elements) + len(leads_there)) * _STEPS_PER_MATCH // 2
        return related


@cython.cfunc
def _file(named: dict[str, list[Element]], name: str, element: Any) -> None:
    found = named.get(name)
    if found is None:
        named[name] = [element]
    else:
        found.append(element)
