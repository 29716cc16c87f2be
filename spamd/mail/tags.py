"""One HTML tag, read into what matters for the text around it."""

import re
from functools import lru_cache
from html import unescape
from typing import NamedTuple

from spamd.mail.styles import PLAIN, UNKNOWN, Look, read_background, read_colour, read_style

_NAME = re.compile(r"<(/?)([a-zA-Z][^\s/>]{0,30})")
_ATTRIBUTE = re.compile(r"""([^\s=/>]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s>]*+)))?""")
_LONG_NUMBER = re.compile(r"&#0*+(\d{1,8})\d*+")
_BLOCKS = frozenset(
    """address article aside blockquote body br button caption center dd div dl dt fieldset figure footer
    form h1 h2 h3 h4 h5 h6 header hr img li main nav ol option p pre section table td textarea th title
    tr ul""".split()
)
_EMPTY = frozenset("area base br col embed hr img input link meta param source wbr".split())
_NEVER_SHOWN = frozenset(("title", "template"))
_REMEMBERED_LENGTH = 400


class Tag(NamedTuple):
    name: str
    closes: bool
    is_block: bool
    holds_text: bool
    look: Look | None = None
    selectors: tuple[str, ...] = ()
    url: str = ""
    attributes: tuple[str, ...] = ()


def unescape_text(text: str) -> str:
    # int() refuses a number with thousands of digits.
    return unescape(_LONG_NUMBER.sub(r"&#\1", text) if "&#" in text else text)


def _parse(markup: str) -> Tag | None:
    opening = _NAME.match(markup)
    if not opening:
        return None
    name = opening[2].lower()
    if opening[1]:
        return Tag(name, True, name in _BLOCKS, False)
    attributes = {
        key.lower(): double or single or bare
        for key, double, single, bare in reversed(_ATTRIBUTE.findall(markup, opening.end()))
    }
    selectors = [name]
    if "class" in attributes:
        selectors += ["." + each for each in attributes["class"].lower().split()[:8]]
    if "id" in attributes:
        selectors.append("#" + attributes["id"].lower())
    url = attributes.get("href") or attributes.get("src") or attributes.get("action", "")
    look = _look(name, attributes) if attributes or name in _NEVER_SHOWN else PLAIN
    return Tag(
        name,
        False,
        name in _BLOCKS,
        name not in _EMPTY,
        None if look == PLAIN else look,
        tuple(selectors),
        unescape_text(url.strip()[:2000]),
        tuple(attributes),
    )


def _look(name: str, attributes: dict[str, str]) -> Look:
    get = attributes.get
    colour = get("color") if name == "font" else get("text") if name == "body" else None
    paper = get("bgcolor")
    look = Look(
        True if "hidden" in attributes or name in _NEVER_SHOWN else None,
        True if name == "font" and get("size") == "0" else None,
        read_colour(colour.strip().lower()) if colour else None,
        UNKNOWN if get("background") else read_background(paper.strip().lower()) if paper else None,
    )
    style = get("style")
    return read_style(unescape_text(style)).over(look) if style else look


_parse_remembered = lru_cache(maxsize=2048)(_parse)


def read_tag(markup: str) -> Tag | None:
    """None for a comment, a declaration or anything else that is no element."""
    return _parse_remembered(markup) if len(markup) <= _REMEMBERED_LENGTH else _parse(markup)
