"""HTML in; the text that a reader sees, the text that is hidden, and the links out.

One pass in linear time, with no limit on nesting: a parser that builds a tree gives up on deep markup,
and whatever follows would go unread.
"""

import re
import sys
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from spamd.mail.styles import PLAIN, UNKNOWN, Look, read_sheet
from spamd.mail.tags import read_tag, unescape_text

# Captures the markup, and the rules in it if it is a style sheet.
_MARKUP = re.compile(
    r"""(<(?:
        !--(?:-?>|.*?(?:--!?>|\Z))
      | (?i:style(?=[\s/>])[^>]*+>?(.*?)(?:</style[^>]*+>?|\Z))
      | (?i:script(?=[\s/>]).*?(?:</script[^>]*+>?|\Z))
      | [a-zA-Z/!?] (?:[^>=]++ | =\s*+(?:"[^"]*+"|'[^']*+')?+)*+ >?
    ))""",
    re.DOTALL | re.VERBOSE,
)
_ENDED_BY_SIBLING = frozenset(("p", "li", "td", "th", "tr", "dd", "dt", "option", "a"))
_LINK_LOOK = Look(colour=UNKNOWN)
# Stands where markup fell between two pieces of text without parting them.
SEAM = "\x00"


class Link(NamedTuple):
    url: str
    shown: str


class Page(NamedTuple):
    text: str
    hidden_text: str
    links: list[Link]
    images: list[str]
    tags: set[str]  # names of elements, each with the names of its attributes


def _styled(
    name: str, inline: Look | None, selectors: tuple[str, ...], sheet: dict[str, Look]
) -> Look | None:
    look = _LINK_LOOK if name == "a" else None
    for selector in selectors if sheet else ():
        if rule := sheet.get(selector):
            look = rule.over(look or PLAIN)
    return inline.over(look) if inline and look else inline or look


@lru_cache(maxsize=1024)
def _nested(own: Look, parent: Look) -> tuple[Look, bool]:
    look = own.within(parent)
    return look, look.hides_text()


def read_html(html: str) -> Page:
    pieces = _MARKUP.split(html.replace(SEAM, " "))
    sheet = read_sheet(" ".join(filter(None, pieces[2::3])))
    shown = [pieces[0]]
    hidden: list[str] = []
    anchors: list[list[int]] = []  # where in `shown` each link's text starts, and then where it ends
    urls, images, forms = [], [], set()
    # Each open element, with the look and the visibility that come back when it closes.
    stack = [("", PLAIN, False)]
    open_count: defaultdict[str, int] = defaultdict(int)
    look, is_hidden = PLAIN, False

    for tag, text in zip(map(read_tag, pieces[1::3]), pieces[3::3], strict=True):
        name, closes, is_block, holds_text, own, selectors, url, form = tag
        if name == "a" and anchors:
            anchors[-1].append(len(shown))
        if open_count[name] if closes else stack[-1][0] == name and name in _ENDED_BY_SIBLING:
            closed = ""
            while closed != name:
                closed, look, is_hidden = stack.pop()
                open_count[closed] -= 1
        if holds_text:
            stack.append((name, look, is_hidden))
            open_count[name] += 1
            if sheet or name == "a":
                own = _styled(name, own, selectors, sheet)
            if own:
                look, is_hidden = _nested(own, look)
        if form and not is_hidden:
            forms.add(form)
        if url and not look.removed:
            if name == "img":
                images.append(url)
            elif name in ("a", "area", "form"):
                urls.append(url)
                anchors.append([len(shown)] * (1 if name == "a" else 2))
        if is_block and not look.removed:
            shown.append(" ")
        if text:
            (hidden if is_hidden else shown).append(text)

    links = [Link(url, _label(shown, *anchor[:2])) for url, anchor in zip(urls, anchors, strict=True)]
    text = SEAM.join(shown).replace(SEAM + " ", " ").replace(" " + SEAM, " ")
    return Page(unescape_text(text), unescape_text(" ".join(hidden)), links, images, forms)


def _label(shown: list[str], start: int, end: int = sys.maxsize) -> str:
    return unescape_text("".join(shown[start : min(end, start + 20)]).strip()[:200])
