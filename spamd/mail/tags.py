"""One HTML tag, read into what matters for the text around it."""

import re
from html import unescape
from typing import NamedTuple

from spamd.mail.colours import UNKNOWN, read_opaque
from spamd.mail.styles import PLAIN, Look, read_style

_NAME = re.compile(r"<(/?)([a-zA-Z][^\s/>]{0,30})")
_ATTRIBUTE = re.compile(r"""([^\s=/>]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s>]*+)))?""")
_LONG_NUMBER = re.compile(r"&#0*(\d{1,8})\d*+")
BLOCKS = frozenset(
    """address article aside blockquote body br button caption center dd div dl dt fieldset figure footer
    form h1 h2 h3 h4 h5 h6 header hr img li main nav ol option p pre section table td textarea th title
    tr ul""".split()
)
_EMPTY = frozenset("area base br col embed hr img input link meta param source wbr".split())
_STYLING = frozenset(("background", "bgcolor", "color", "hidden", "size", "style", "text"))
_NEVER_SHOWN = frozenset(("iframe", "noembed", "noframes", "template", "title"))
_REMEMBERED_LENGTH = 400
_REMEMBERED_TAGS = 4096


class Tag(NamedTuple):
    name: str = ""  # empty for a comment, a declaration, a script or a style sheet
    closes: bool = False
    is_block: bool = False
    holds_text: bool = False
    look: Look | None = None
    selectors: tuple[str, ...] = ()
    url: str = ""
    form: str = ""  # an opening tag's name and the names of its attributes


def unescape_text(text: str) -> str:
    # int() refuses a number with thousands of digits.
    return unescape(_LONG_NUMBER.sub(r"&#\1", text) if "&#" in text else text)


def _parse(markup: str) -> Tag:
    opening = _NAME.match(markup)
    name = opening[2].lower() if opening else ""
    if not opening or name in ("script", "style"):
        return Tag()
    if opening[1]:
        return Tag(name, True, name in BLOCKS)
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
    look = PLAIN if _STYLING.isdisjoint(attributes) and name not in _NEVER_SHOWN else _look(name, attributes)
    return Tag(
        name,
        False,
        name in BLOCKS,
        name not in _EMPTY,
        None if look == PLAIN else look,
        tuple(selectors),
        unescape_text(url.strip()[:2000]),
        f"{name} {' '.join(attributes)}",
    )


def _look(name: str, attributes: dict[str, str]) -> Look:
    get = attributes.get
    colour = get("color") if name == "font" else get("text") if name == "body" else None
    paper = get("bgcolor")
    look = Look(
        True if "hidden" in attributes or name in _NEVER_SHOWN else None,
        get("size") == "0" if name == "font" and get("size") else None,
        read_opaque(colour.strip().lower()) if colour else None,
        UNKNOWN if get("background") else read_opaque(paper.strip().lower()) if paper else None,
    )
    style = get("style")
    if not style:
        return look
    styled = read_style(unescape_text(style))
    return styled if look == PLAIN else styled.over(look)


class _KnownTags(dict[str, Tag]):
    """Mail repeats its tags, and a look-up here is several times cheaper than a call."""

    def __missing__(self, markup: str) -> Tag:
        tag = _parse(markup)
        if len(markup) <= _REMEMBERED_LENGTH:
            if len(self) >= _REMEMBERED_TAGS:
                self.clear()
            self[markup] = tag
        return tag


read_tag = _KnownTags().__getitem__
