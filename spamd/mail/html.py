"""HTML in; the text that a reader sees, the text that is hidden, and the links out.

One pass in linear time, with no limit on nesting: a parser that builds a tree gives up on deep markup,
and whatever follows would go unread.
"""

import re
from typing import NamedTuple

from spamd.mail.styles import PLAIN, UNKNOWN, Look, read_sheet
from spamd.mail.tags import Tag, read_tag, unescape_text

_MARKUP = re.compile(
    r"""(<(?:
        !--(?:-?>|.*?(?:--!?>|\Z))
      | (?i:style(?=[\s/>]).*?(?:</style[^>]*+>?|\Z) | script(?=[\s/>]).*?(?:</script[^>]*+>?|\Z))
      | [a-zA-Z/!?] (?:[^>=]++ | =\s*+(?:"[^"]*+"|'[^']*+')?+)*+ >?
    ))""",
    re.DOTALL | re.VERBOSE,
)
_STYLE_SHEET = re.compile(r"<style(?=[\s/>])[^>]*+>?(.*?)(?:</style|\Z)", re.DOTALL | re.IGNORECASE)
_ENDED_BY_SIBLING = frozenset(("p", "li", "td", "th", "tr", "dd", "dt", "option", "a"))
_LINK_LOOK = Look(colour=UNKNOWN)
# Stands where markup fell between two pieces of text without parting them.
SEAM = "\x1f"


class Link(NamedTuple):
    url: str
    shown: str


class Page(NamedTuple):
    text: str
    hidden_text: str
    links: list[Link]
    images: list[str]
    tags: set[tuple[str, tuple[str, ...]]]  # names of elements, each with the names of its attributes


def _styled(tag: Tag, sheet: dict[str, Look]) -> Look | None:
    look = _LINK_LOOK if tag.name == "a" else None
    for selector in tag.selectors:
        if rule := sheet.get(selector):
            look = rule.over(look or PLAIN)
    return tag.look.over(look) if tag.look and look else tag.look or look


def read_html(html: str) -> Page:
    sheet = read_sheet(" ".join(_STYLE_SHEET.findall(html)))
    pieces = iter(_MARKUP.split(html.replace(SEAM, " ")))
    shown = [next(pieces)]
    hidden: list[str] = []
    anchors: list[tuple[str, int, int]] = []
    page = Page("", "", [], [], set())
    # Each open element, with the look and the visibility that come back when it closes.
    stack: list[tuple[str, Look, bool]] = []
    open_count: dict[str, int] = {}
    look, is_hidden = PLAIN, False

    for markup, text in zip(pieces, pieces, strict=True):
        if tag := read_tag(markup):
            name = tag.name
            if name == "a" and anchors and anchors[-1][2] < 0:
                anchors[-1] = (*anchors[-1][:2], len(shown))
            ends_sibling = name in _ENDED_BY_SIBLING and stack and stack[-1][0] == name
            if (tag.closes or ends_sibling) and open_count.get(name):
                closed = ""
                while closed != name:
                    closed, look, is_hidden = stack.pop()
                    open_count[closed] -= 1
            if tag.holds_text and name != "style" and name != "script":
                stack.append((name, look, is_hidden))
                open_count[name] = open_count.get(name, 0) + 1
                if own := (_styled(tag, sheet) if sheet or name == "a" else tag.look):
                    look = own.within(look)
                    is_hidden = look.hides_text()
            if not (tag.closes or is_hidden):
                page.tags.add((name, tag.attributes))
            if tag.url and not look.removed:
                if name == "img":
                    page.images.append(tag.url)
                elif name in ("a", "area", "form"):
                    anchors.append((tag.url, len(shown), -1 if name == "a" else len(shown)))
            if tag.is_block and not look.removed:
                shown.append("\n")
        if text:
            (hidden if is_hidden else shown).append(text)

    for url, start, end in anchors:
        label = "".join(shown[start : min(start + 20, end if end >= 0 else len(shown))])
        page.links.append(Link(url, unescape_text(label[:200]).strip()))
    return page._replace(text=unescape_text(SEAM.join(shown)), hidden_text=unescape_text(" ".join(hidden)))
