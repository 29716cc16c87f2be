"""Gives each element of a document the declarations that its style sheets have for it."""

import re
from typing import Any

import cython

from spamd.mail.html.declarations import relevant
from spamd.mail.html.document import Document
from spamd.mail.html.media import applies, holds_on_screen
from spamd.mail.html.selectors import Matcher, is_valid_list, read_selector
from spamd.mail.html.variables import USE
from spamd.mail.memo import Memo

_MOST_CHARACTERS = 192 * 1024
_MOST_RULES, _MOST_LIVE_RULES = 6000, 1500
_LONGEST_BLOCK = 2000  # that is remembered

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_BRACKETED = r"\[[^\[\]]*+\]|\((?:[^()]|\([^()]*+\))*+\)"
_SELECTOR = re.compile(rf"(?>[^,\[(]++|{_BRACKETED})+")

# A selector, the list that it stands in, and the text of its declarations.
Rule = tuple[str, str, str]


def apply_sheets(document: Document, page_length: int, share: float) -> bool:
    """Give the elements their declarations. If that is too much work, change none and return False."""
    texts = [sheet.node.text() for sheet in document.sheets if _is_for_screen(sheet.attributes)]
    if sum(map(len, texts)) > _MOST_CHARACTERS * share:
        return False
    rules: list[Rule] = []
    for text in texts:
        rules += _sheets[text]
        if len(rules) >= _MOST_RULES * share:
            return False
    matcher = Matcher(document, page_length, share)
    # Most rules of a template are for parts that this message lacks.
    rules = [rule for rule in rules if matcher.may_match(rule[0])]
    if len(rules) >= _MOST_LIVE_RULES * share:
        return False
    blocks = {block: _relevant[block] for block in {rule[2] for rule in rules}}
    # Frameworks give every element dozens of variables that bear on nothing that we read.
    if any("--" in declarations for declarations in blocks.values()):
        blocks = _without_unused_variables(blocks, document)
    live = [
        (selector.specificity, order, selector, declarations)
        for order, (text, listed, block) in enumerate(rules)
        if (declarations := blocks[block])
        and (selector := read_selector(text))
        and (text == listed or is_valid_list(listed))
    ]
    live.sort()
    matches = [(matcher.matches(selector, len(css) // 4), css) for _, _, selector, css in live]
    if matcher.steps_left < 0:
        return False
    declared: dict[Any, list[str]] = {}
    for elements, css in matches:
        for element in elements:
            declared.setdefault(element, []).append(css)
    for element, pieces in declared.items():
        element.declarations = "".join(pieces)
    return True


def _without_unused_variables(blocks: dict[str, str], document: Document) -> dict[str, str]:
    inline = [element.attributes.get("style") or "" for element in document.elements]
    uses = [*blocks.values(), *(each for style in inline if "--" in style for each in relevant(style))]
    used = {name for name, _ in USE.findall(";".join(uses))}
    return {
        block: "".join(
            f"{each};"
            for each in declarations.split(";")[:-1]
            if not (name := each.partition(":")[0].strip()).startswith("--") or name in used
        )
        for block, declarations in blocks.items()
    }


def _is_for_screen(attributes: dict[str, Any]) -> bool:
    is_css = (attributes.get("type") or "text/css").lower() == "text/css"
    return is_css and holds_on_screen(attributes.get("media") or "")


def _read_sheet(css: str) -> list[Rule]:
    """Return the rules of a style sheet that apply on our screen."""
    rules: list[Rule] = []
    depth: cython.Py_ssize_t = 0
    start: cython.Py_ssize_t = 0
    selectors = ""
    while start <= len(css) and len(rules) < _MOST_RULES:
        end = _next_brace(css, start)
        if end == len(css) or css[end] == "}":
            if depth == 1 and selectors:
                block = css[start:end]
                rules += [(each.strip(), selectors, block) for each in _split(selectors)[:_MOST_RULES]]
            depth, selectors = max(depth - 1, 0), ""
        elif depth:
            depth, selectors = depth + 1, ""
        else:
            selectors = css[start:end]
            if "/*" in selectors or "--" in selectors:
                selectors = _COMMENT.sub("", selectors)
            selectors, depth = selectors[selectors.rfind(";") + 1 :].strip(), 1
            if selectors.startswith("@"):
                depth, selectors = int(not _at_rules[selectors]), ""
        start = end + 1
    return rules


@cython.cfunc
def _split(selectors: str) -> list[str]:
    listed: list[str] = (
        _SELECTOR.findall(selectors) if "[" in selectors or "(" in selectors else selectors.split(",")
    )
    return listed


@cython.cfunc
def _next_brace(css: str, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """Return the place of the next brace outside comments, strings and escapes, or else the end."""
    while at < len(css):
        character: cython.Py_UCS4 = css[at]
        if character in "{}":
            return at
        at += 1
        if character == "\\":
            at += 1
        elif character in "'\"":
            while at < len(css) and css[at] != character and css[at] != "\n":
                at += 1
            at += 1
        elif character == "/" and css.startswith("*", at):
            at = css.find("*/", at + 1)
            at = at + 2 if at >= 0 else len(css)
    return len(css)


_sheets = Memo(_read_sheet, size=64, longest=24 * 1024)
_at_rules = Memo(applies, size=256, longest=200)
_relevant: Memo[str, str] = Memo(
    lambda block: "".join([f"{each};" for each in relevant(block)]), size=1024, longest=_LONGEST_BLOCK
)
