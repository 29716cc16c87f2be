"""The text of CSS declarations in; the values of those that bear on what can be seen out.

A declaration that a browser would ignore is ignored. One that we cannot work out, such as `env()` or
`round()`, hides nothing.
"""

import re
from collections.abc import Callable
from typing import Any

import cython

from spamd.mail.html import colours
from spamd.mail.html.arithmetic import FUNCTION, worked_out
from spamd.mail.html.colours import NUMBER, TRANSPARENT, Colour, css_colour
from spamd.mail.memo import Memo

SCREEN_WIDTH, SCREEN_HEIGHT = 1024, 768
MEDIUM = 16.0
_SMALLEST_BOX_PIXELS = 2
_BEFORE_THE_PAGE, _PAST_THE_PAGE = -500, 3000
LONGEST_DECLARATION = 400

_PIXELS_PER = {
    "": 1,
    "px": 1,
    "pt": 4 / 3,
    "pc": 16,
    "in": 96,
    "cm": 37.8,
    "mm": 3.78,
    "q": 0.95,
    "rem": MEDIUM,
    **dict.fromkeys(("vw", "vmax"), SCREEN_WIDTH / 100),
    **dict.fromkeys(("vh", "vmin"), SCREEN_HEIGHT / 100),
}
_EMS_PER = {"em": 1, "ex": 0.5, "ch": 0.5, "lh": 1.2, "%": 0.01}
RESETS = ("initial", "unset", "revert", "inherit")
_SIZE_NAMES = frozenset("xx-small x-small small medium large x-large xx-large xxx-large initial".split())
INLINE = frozenset(("inline", "contents", "ruby", *RESETS))
_DISPLAYS = INLINE | frozenset(
    """none block flow-root list-item flex grid table inline-block inline-flex inline-grid inline-table
    table-cell table-row table-row-group table-header-group table-footer-group table-caption -webkit-box
    """.split()
)
_FONT_SHORTHAND = re.compile(
    r"(?:(?:[a-z-]+|[1-9]00)\s+)*?([-+.\d]+[a-z%]+|0|(?:x+-)?(?:small|large)|medium)[\s/].*"
)
_NO_AREA = re.compile(
    r"rect\((?:[01](?:px)?[\s,]*){4}\)|scale[xy]?\(0(?:,\s*0)?\)|inset\((?:50|100)%\)|circle\(0\w*\)"
)
_TRANSLATION = re.compile(r"translate[xy]?\(([^,()]*)")
_LAYER = re.compile(r"[^\s(]++(?:\([^()]*+\))?")
IMPORTANT = re.compile(r"!\s*important\s*$")
_VARIABLE = re.compile(r"--[\w-]++")
# A semicolon or a brace inside one of these ends nothing.
_OPAQUE = re.compile(
    r"""\\(?:([0-9a-f]{1,6})\s?|(.))|/\*.*?(?:\*/|\Z)|url\((?!\s*["'])[^)]*+\)?"""
    r"""|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?""",
    re.DOTALL,
)


def pixels(value: str) -> float | None:
    """Return a length in pixels. One that depends on the parent is taken of an ordinary parent."""
    found = NUMBER.fullmatch(value)
    if not found:
        return None
    unit = found[2]
    scale = SCREEN_WIDTH / 100 if unit == "%" else _PIXELS_PER.get(unit) or _EMS_PER.get(unit, 0) * MEDIUM
    return float(found[1]) * scale if scale else None


def _font_size(value: str) -> tuple[float, float] | None:
    """Return a size as the sum of so many pixels and so many times the parent's size."""
    if value in _SIZE_NAMES or "(" in value:
        return MEDIUM, 0
    if value in ("smaller", "larger", *RESETS):
        return 0, {"smaller": 1 / 1.2, "larger": 1.2}.get(value, 1)
    found = NUMBER.fullmatch(value)
    if not found or (size := float(found[1])) < 0:
        return None
    if found[2] in _EMS_PER:
        return 0, size * _EMS_PER[found[2]]
    return (size * _PIXELS_PER[found[2]], 0) if found[2] in _PIXELS_PER else None


def _foreground(value: str) -> Colour | str | None:
    if value == "initial":
        return colours.BLACK
    return "" if value in ("currentcolor", *RESETS) else css_colour(value)


def _background_colour(value: str) -> Colour | str | None:
    if value == "currentcolor":
        return value
    return TRANSPARENT if value in RESETS else css_colour(value, is_background=True)


def _is_faint(value: str) -> bool:
    found = NUMBER.fullmatch(value)
    return found is not None and colours.fraction(found[1], found[2]) < colours.LEAST_OPACITY


def _is_tiny(value: str) -> bool:
    length = pixels(value)
    return length is not None and 0 <= length < _SMALLEST_BOX_PIXELS


def _is_far(value: str) -> bool:
    return not _BEFORE_THE_PAGE <= (pixels(value) or 0) <= _PAST_THE_PAGE


def _vanishes(value: str) -> bool:
    moved = _TRANSLATION.match(value)
    return _is_far(moved[1]) if moved else _NO_AREA.match(value) is not None


def _one_of(*keywords: str) -> Callable[[str], str | None]:
    return lambda value: value if value in keywords else "initial" if "(" in value else None


OFFSETS = ("left", "right", "top", "bottom")
_SIZES = ("height", "max-height", "width", "max-width")
# Each gives None for a value that is not valid.
_READERS: dict[str, Callable[[str], object]] = {
    "color": _foreground,
    "background-color": _background_colour,
    "background-image": lambda value: "(" in value,
    "font-size": _font_size,
    "display": _one_of(*_DISPLAYS),
    "visibility": _one_of("visible", "hidden", "collapse", *RESETS),
    "content-visibility": lambda value: value == "hidden",
    "opacity": _is_faint,
    "position": lambda value: value if value in ("absolute", "fixed", "relative") else "",
    "float": lambda value: value in ("left", "right"),
    **dict.fromkeys(
        ("overflow-x", "overflow-y"), lambda value: value in ("hidden", "clip", "auto", "scroll")
    ),
    **dict.fromkeys(("min-height", "min-width"), lambda value: (pixels(value) or 0) >= _SMALLEST_BOX_PIXELS),
    **dict.fromkeys(_SIZES, _is_tiny),
    **dict.fromkeys((*OFFSETS, "text-indent", "margin-left", "margin-top"), _is_far),
    **dict.fromkeys(("clip", "clip-path", "transform"), _vanishes),
}
_PROPERTIES = frozenset((*_READERS, "font", "overflow", "background"))


def _expanded(name: str, value: str) -> list[tuple[str, str]]:
    if name == "font":
        found = _FONT_SHORTHAND.fullmatch(value)
        return [("font-size", found[1] if found else value if value in RESETS else "")]
    if name == "overflow":
        return [("overflow-x", value.partition(" ")[0]), ("overflow-y", value.rpartition(" ")[2])]
    if name == "background":
        layers = _LAYER.findall(value)
        colour = next((layer for layer in layers if _background_colour(layer)), "transparent")
        is_picture = "url(" in value or "gradient(" in value
        return [("background-color", colour), ("background-image", "url()" if is_picture else "none")]
    return [(name, value)]


def _calculated(name: str, value: str) -> str:
    percent = MEDIUM / 100 if name.startswith("font") else SCREEN_WIDTH / 100
    result = worked_out(value, lambda unit: percent if unit == "%" else pixels(f"1{unit}"))
    found = NUMBER.fullmatch(result)
    if found and not found[2] and name != "opacity":
        # A calculation that gives a bare number is no length, not even if that is zero.
        return value
    return "0" if found and result[0] == "-" and name in ("font-size", *_SIZES) else result


def _read_declaration(declaration: str) -> tuple[dict[str, object], bool]:
    """Return a declaration's valid longhands, and whether it is important."""
    name, _, value = declaration.partition(":")
    value, important = " ".join(value.split())[:LONGEST_DECLARATION], 0
    if "!" in value:
        value, important = IMPORTANT.subn("", value)
    name, value = name.strip(), value.rstrip()
    if "(" in value and FUNCTION.search(value):
        value = _calculated(name, value)
    longhands = {}
    for longhand, text in _expanded(name, value):
        if (found := _READERS[longhand](text)) is not None:
            longhands[longhand] = found
    return longhands, important > 0


_longhands = Memo(_read_declaration, size=4096, longest=200)


def _emptied(found: re.Match[str]) -> str:
    if found[1] or found[2]:
        letter = found[2] or chr(min(int(found[1], 16), 0x7F))
        return letter.lower() if letter.isalpha() else "_"
    return {"/": " ", "u": "url()"}.get(found[0][0], "''")


@cython.cfunc
def _end_of_declaration(css: str, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """Return the place of the semicolon, or -1 if a string, comment or escape leaves it in doubt."""
    awaited: cython.Py_UCS4 = ";"
    while at < len(css):
        character: cython.Py_UCS4 = css[at]
        if character in ";\\/\n'\"()":
            if character == awaited == ";":
                return at
            if character == awaited:
                awaited = ";"
            elif awaited == ";" and character in "'\"(":
                awaited = ")" if character == "(" else character
            elif awaited != ";" or character in "\\/":
                return -1
        at += 1
    return at if awaited == ";" else -1


def _keep_case(name: re.Match[str]) -> str:
    """Spell a variable's name so that it stays distinct in lower case."""
    return "".join([f"^{letter}" if letter.isupper() else letter for letter in name[0]])


@cython.cfunc
def _is_relevant(name: str) -> cython.bint:
    return name in _PROPERTIES or name.startswith("--")


def relevant(declarations: str) -> list[str]:
    """Return the declarations that can bear on what is seen. They can be joined in any order."""
    css = (_VARIABLE.sub(_keep_case, declarations) if "--" in declarations else declarations).lower()
    found: list[str] = []
    start: cython.Py_ssize_t = 0
    while start < len(css):
        end = _end_of_declaration(css, start)
        if end < 0:
            rest = _OPAQUE.sub(_emptied, css[start:]).split(";")
            return found + [each for each in rest if _is_relevant(_name_in(each, 0, len(each)))]
        if _is_relevant(_name_in(css, start, end)):
            found.append(css[start:end])
        start = end + 1
    return found


@cython.cfunc
def _name_in(css: str, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> str:
    """Return the name of the declaration between two places, or nothing if it has no colon."""
    colon: cython.Py_ssize_t = start
    while colon < end and css[colon] != ":":
        colon += 1
    if colon == end:
        return ""
    while start < colon and css[start].isspace():
        start += 1
    while colon > start and css[colon - 1].isspace():
        colon -= 1
    return css[start:colon]


def cascade(declarations: str) -> dict[str, Any]:
    """Return each property's value. Later declarations win, unless an earlier one is important."""
    values: dict[str, Any] = {}
    important: dict[str, Any] = {}
    longhands: dict[str, Any]
    for declaration in relevant(declarations):
        longhands, is_important = _longhands[declaration]
        winners: dict[str, Any] = important if is_important else values
        for name, value in longhands.items():
            winners[name] = value
    if important:
        values.update(important)
    return values
