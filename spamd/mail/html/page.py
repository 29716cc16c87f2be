"""Walks the tree that Lexbor builds, and sorts its text into what is shown and what is hidden."""

import re
from typing import Any, NamedTuple

import cython

from spamd.mail.html.colours import attribute_colour
from spamd.mail.html.document import Document, parse, read_document
from spamd.mail.html.markup import split_affordable, without_markup
from spamd.mail.html.sheets import apply_sheets
from spamd.mail.html.styles import INITIAL, computed_style
from spamd.mail.html.variables import Variables, with_variables
from spamd.mail.memo import Memo

# Stands where markup fell between two pieces of text without parting them.
SEAM = "\x00"
_MOST_ELEMENTS = 6000
_MOST_STYLE_CHARACTERS = 250_000
# In such characters: one that must be worked out, and the copy of the variables that an element inherits.
_PRICE_OF_COMPUTING = cython.declare(cython.int, 3)
_VARIABLES_A_CHARACTER = 4
# A pattern that starts with the bracket is far quicker to look for.
_COMPUTED = re.compile(r"\((?i:(?<=var.|min.|max.)|(?<=calc.)|(?<=clamp.))")
_LONGEST_URL = 2000
_LONGEST_LABEL, _LABEL_PIECES = 200, 30

# A browser's own style sheet. A colour that is a function is one that we do not know, and so can be seen.
_BLOCKS = """
    address article aside blockquote body br button center dd details dir div dl dt fieldset figcaption figure
    footer form h1 h2 h3 h4 h5 h6 header hgroup hr html img legend li listing main menu nav ol option p
    plaintext pre section summary textarea ul xmp
"""
_NOT_DISPLAYED = "audio datalist desc iframe metadata noembed noframes rp template title video"
_DEFAULTS = {
    **dict.fromkeys(_BLOCKS.split(), "display:block;"),
    **dict.fromkeys("caption tbody td tfoot th thead tr".split(), "display:table-cell;"),
    **dict.fromkeys(_NOT_DISPLAYED.split(), "display:none;"),
    **dict.fromkeys(("button", "option", "textarea"), "display:block;color:own();font-size:medium;"),
    "table": "display:table;",
    "mark": "color:own();",
}
_MODERN_DOCTYPE = re.compile(rb"\s*+<!doctype html(?:\s*+>|[^>]{0,200}(?:xhtml|\.dtd))", re.IGNORECASE)
# Without such a doctype, a table inherits neither.
_QUIRKY_TABLE = "color:own();font-size:medium;"
_PAINTED = frozenset("body marquee table tbody td tfoot th thead tr".split())
_URL_ATTRIBUTES = {"a": ("href", "xlink:href"), "area": ("href",), "form": ("action",), "img": ("src",)}
# The parser adds these where the sender wrote none.
_IMPLIED = frozenset(("html", "head", "body", "tbody"))


class Link(NamedTuple):
    url: str
    shown: str


class Opening(NamedTuple):
    tag: str
    attributes: dict[str, Any]
    is_block: bool
    is_visible: bool


# What is displayed, in order: text, an element where it starts, and None where one ends.
Outline = list["Opening | str | None"]


class Page(NamedTuple):
    text: str
    hidden_text: str
    links: list[Link]
    images: list[str]
    tags: set[str]  # names of elements, each with the names of its attributes
    over_limit: bool  # some text was taken as shown without a look at its style


@cython.final
@cython.cclass
class _Form:
    """What follows from the names of an element and of its attributes."""

    name: str  # as models know it
    default_style: str
    quirky_style: str  # the same without a modern doctype
    hints: list[tuple[str, str]]  # attributes that hold a colour, and the property that each sets
    url_attribute: str

    def __init__(self, form: tuple[str, ...]) -> None:
        tag, *names = form
        style = _DEFAULTS.get(tag, "")
        if "hidden" in names or "popover" in names or (tag == "dialog" and "open" not in names):
            style += "display:none;"
        if tag == "a" and "href" in names:
            style += "color:own();"
        if tag == "font" and "size" in names:
            style += "font-size:medium;"
        hints = {"color": "color"} if tag == "font" else {"text": "color"} if tag == "body" else {}
        if tag in _PAINTED:
            hints |= {"bgcolor": "background-color", "background": "background-image"}
        self.name = f"{tag} {' '.join(names[::-1])}"
        self.default_style, self.quirky_style = style, style + _QUIRKY_TABLE if tag == "table" else style
        self.hints = [hint for hint in hints.items() if hint[0] in names]
        urls = [name for name in _URL_ATTRIBUTES.get(tag, ()) if name in names]
        self.url_attribute = urls[0] if urls else ""


_forms = Memo(_Form, size=2048, longest=200, length=lambda form: len(" ".join(form)))
_attribute_colours = Memo(attribute_colour, size=256, longest=30)


def read_html(html: str, share: float = 1.0, outline: Outline | None = None) -> Page:
    """Read any page, lose none of its text, and fill in `outline` if one is given.

    `share` is this page's part of the work that a message may cost.
    """
    affordable, rest, written = split_affordable(html.encode(), share)
    page = _read_tree(affordable, written, share, outline)
    if page is None:
        page, rest = Page("", "", [], [], set(), True), affordable + rest
    if not rest:
        return page
    escaped, urls = without_markup(rest.decode())
    unstyled = f" {parse(escaped).text()}"
    if outline is not None:
        outline.append(unstyled)
    return page._replace(
        text=page.text + unstyled,
        links=page.links + [Link(url, "") for url in urls],
        over_limit=True,
    )


def _read_tree(html: bytes, written: set[str], share: float, outline: Outline | None) -> Page | None:
    """Read a page, or return None if it is too large. `written` are the names of its start tags."""
    document = read_document(html, int(_MOST_ELEMENTS * share) + len(_IMPLIED))
    if document is None:
        return None
    over_limit = bool(document.sheets) and not apply_sheets(document, len(html), share)
    page = _walk(
        document, not _MODERN_DOCTYPE.match(html), int(_MOST_STYLE_CHARACTERS * share), over_limit, outline
    )
    if page is not None:
        page.tags.difference_update([f"{tag} " for tag in _IMPLIED - written])
    return page


@cython.cfunc
def _declarations(form: _Form, attributes: dict[str, Any], from_sheets: str, is_quirky: cython.bint) -> str:
    """Return all declarations that apply to an element, the weakest first."""
    css = form.quirky_style if is_quirky else form.default_style
    for attribute, name in form.hints:
        if value := attributes.get(attribute):
            css += f"{name}:{'url()' if attribute == 'background' else _attribute_colours[value]};"
    inline: str = attributes.get("style") or ""
    return css + from_sheets + inline


@cython.cfunc
def _part_words(shown: list[str]) -> None:
    last: str = shown[-1]
    if last != " ":
        shown.append(" ")


@cython.cfunc
def _add_text(shown: list[str], text: str) -> None:
    last: str = shown[-1]
    if not (last[-1] == " " or text[0] == " "):
        shown.append(SEAM)
    shown.append(text)


def _walk(
    document: Document,
    is_quirky: cython.bint,
    characters_left: cython.Py_ssize_t,
    over_limit: bool,
    outline: Any,
) -> Page | None:
    pieces: list[Any] = document.pieces
    shown = [" "]
    hidden: list[str] = []
    links: list[Link] = []
    images: list[str] = []
    forms: set[str] = set()
    seen: Outline = []
    # For each open element: its parent's style and variables, and its link with where the label starts.
    open_elements: list[tuple[Any, Variables, str, int]] = []
    style = INITIAL
    variables: Variables = {}
    place: cython.Py_ssize_t = 0
    while place < len(pieces):
        piece = pieces[place]
        place += 1
        if piece is None:
            if outline is not None:
                seen.append(None)
            if style.is_block:
                _part_words(shown)
            style, variables, url, start = open_elements.pop()
            if url:
                label = "".join(shown[start : start + _LABEL_PIECES]).replace(SEAM, "")
                links.append(Link(url, label.strip()[:_LONGEST_LABEL]))
        elif type(piece) is str:
            text: str = piece
            if outline is not None and (style.is_shown or text.isspace()):
                seen.append(text)
            if text.isspace():
                _part_words(shown)
            elif not style.is_shown:
                hidden.append(text)
            elif text:
                _add_text(shown, text)
        else:
            attributes: dict[str, Any] = piece.attributes
            form: _Form = _forms[(piece.tag, *attributes)]
            css = _declarations(form, attributes, piece.declarations, is_quirky)
            is_computed: cython.bint = "(" in css and _COMPUTED.search(css) is not None
            characters_left -= len(css) * (_PRICE_OF_COMPUTING if is_computed else 1)
            if characters_left < 0:
                return None
            own_variables = variables
            if "--" in css or "\\" in css:
                css, own_variables = with_variables(css, variables)
                copied = 0 if own_variables is variables else len(own_variables)
                characters_left -= len(css) + copied // _VARIABLES_A_CHARACTER
            own = None if piece.is_folded else computed_style(style, css)
            if own is None:
                hidden += [each for each in pieces[place : piece.end] if type(each) is str]
                place = piece.end + 1
                continue
            url = ""
            if own.is_shown:
                forms.add(form.name)
            if form.url_attribute and own.is_visible and not own.is_clipped:
                url = (attributes[form.url_attribute] or "").strip()[:_LONGEST_URL]
                if url and piece.tag == "img":
                    images.append(url)
                    url = ""
            if own.is_block:
                _part_words(shown)
            if outline is not None:
                seen.append(
                    Opening(piece.tag, attributes, own.is_block, own.is_visible and not own.is_clipped)
                )
            open_elements.append((style, variables, url, len(shown)))
            style, variables = own, own_variables
    if outline is not None:
        outline += seen
    return Page("".join(shown), " ".join(hidden + document.folded), links, images, forms, over_limit)
