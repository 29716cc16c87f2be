"""HTML in; the text that a reader sees, the text that is hidden, and the links out.

One pass in linear time, with no limit on nesting: a parser that builds a tree gives up on deep markup,
and whatever follows would go unread.
"""

import re
import sys
from functools import lru_cache
from typing import NamedTuple

from spamd.mail.colours import UNKNOWN
from spamd.mail.nesting import OpenElements
from spamd.mail.sheet import Sheet
from spamd.mail.styles import Look
from spamd.mail.tags import Tag, read_tag, unescape_text

# Captures the markup, and the rules in it if it is a style sheet.
_MARKUP = re.compile(
    r"""(<(?:
        !--(?:-?>|.*?(?:--!?>|\Z))
      | (?i:style(?=[\s/>])[^>]*+>?(.*?)(?:</style[^>]*+>?|\Z))
      | (?i:script(?=[\s/>]).*?(?:</script[^>]*+>?|\Z))
      | [!?] [^>]*+ >?
      | [a-zA-Z/] (?:[^>=]++ | =\s*+(?:"[^"]*+"|'[^']*+')?+)*+ >?
    ))""",
    re.DOTALL | re.VERBOSE,
)
_LINK_LOOK = Look(colour=UNKNOWN)
_over = lru_cache(maxsize=1024)(Look.over)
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


def _styled(tag: Tag, sheet: Sheet, elements: OpenElements) -> Look | None:
    look = _LINK_LOOK if tag.name == "a" and tag.url else None
    for selector in tag.selectors if sheet.rules else ():
        if rule := sheet.rules.get(selector):
            look = _over(rule, look) if look else rule
    for own, around, rule in sheet.placed_rules(tag.selectors) if sheet.placed else ():
        if own.issubset(tag.selectors) and all(map(elements.include, around)):
            look = _over(rule, look) if look else rule
    return _over(tag.look, look) if tag.look and look else tag.look or look


def read_html(html: str) -> Page:
    pieces = _MARKUP.split(html.replace(SEAM, " "))
    sheet = Sheet(" ".join(filter(None, pieces[2::3])))
    shown = [pieces[0]]
    hidden: list[str] = []
    anchors: list[list[int]] = []  # where in `shown` each link's text starts, and then where it ends
    urls, images, forms = [], [], set()
    elements = OpenElements()

    for tag, text in zip(map(read_tag, pieces[1::3]), pieces[3::3], strict=True):
        name, closes, is_block, holds_text, own, selectors, url, form = tag
        if name == "a" and anchors:
            anchors[-1].append(len(shown))
        if closes:
            elements.end(name)
        elif holds_text:
            elements.start(name, _styled(tag, sheet, elements) if sheet.rules or name == "a" else own)
            if sheet.surroundings:
                elements.name_innermost(sheet.surroundings.intersection(selectors))
        if form and not elements.is_hidden:
            forms.add(form)
        if url and not elements.look.removed:
            if name == "img":
                images.append(url)
            elif name in ("a", "area", "form"):
                urls.append(url)
                anchors.append([len(shown)] * (1 if name == "a" else 2))
        if is_block and not elements.look.removed:
            shown.append(" ")
        if text:
            (hidden if elements.is_hidden else shown).append(text)

    links = [Link(url, _label(shown, *anchor[:2])) for url, anchor in zip(urls, anchors, strict=True)]
    text = SEAM.join(shown).replace(SEAM + " ", " ").replace(" " + SEAM, " ")
    return Page(unescape_text(text), unescape_text(" ".join(hidden)), links, images, forms)


def _label(shown: list[str], start: int, end: int = sys.maxsize) -> str:
    return unescape_text("".join(shown[start : min(end, start + 20)]).strip()[:200])
