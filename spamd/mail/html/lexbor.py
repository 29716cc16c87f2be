"""Lexbor, imported on use for a fast start."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser, LexborNode


@cache
def _lexbor() -> ModuleType:
    return import_module("selectolax.lexbor")


def parse(html: str | bytes) -> "LexborHTMLParser":
    """Give it only what `markup.split_affordable` allows."""
    tree: LexborHTMLParser = _lexbor().LexborHTMLParser(
        html, options=_lexbor().LexborDocumentOptions.WO_EVENTS
    )
    return tree


def select(tree: "LexborHTMLParser", selectors: str) -> "list[LexborNode] | None":
    """None if they are not valid."""
    try:
        return tree.css(selectors)
    except _lexbor().SelectolaxError:
        return None
