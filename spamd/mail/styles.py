"""The little of CSS that decides whether a reader can see a piece of text."""

import re
from functools import lru_cache
from typing import NamedTuple

from spamd.mail.colours import (
    BLACK,
    LENGTH,
    TRANSPARENT,
    UNKNOWN,
    WHITE,
    Colour,
    is_faint,
    read_colour,
    read_opaque,
)

_RELATIVE_UNITS = {"em": 16, "ex": 8, "ch": 8, "%": 0.16}
_PIXELS_PER = {"rem": 16, "pt": 1.33, "in": 96, "cm": 38, "mm": 3.8, "vw": 8, "vh": 8, **_RELATIVE_UNITS}
_FONT_SIZE = re.compile(rf"(?:(?:[a-z-]++|[1-9]00)\s++)*+{LENGTH.pattern}")
_NO_AREA = re.compile(r"(?:rect\((?:[01](?:px)?[\s,]*+){4}|scale[xy]?\(0(?:,\s*0)?|inset\((?:50|100)%)\)")
_OFFSETS = ("left", "right", "top", "text-indent", "margin-left", "margin-top")
_PROPERTIES = """
    color font-size font background-color background-image background display visibility opacity overflow
    height max-height width max-width clip clip-path transform overflow-x overflow-y
""".split()
_DECLARATION = re.compile(rf";\s*+({'|'.join((*_PROPERTIES, *_OFFSETS))})\s*+:\s*+([^;!]*+)(!?)")
COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_SMALLEST_READABLE_PIXELS = 3
_OFF_SCREEN_PIXELS = -500
_LEAST_CONTRAST = 48
_REMEMBERED_LENGTH = 600


class Look(NamedTuple):
    """What an element says of itself; None leaves it to the parent."""

    removed: bool | None = None
    tiny: bool | None = None
    colour: Colour | None = None
    background: Colour | None = None

    def within(self, parent: "Look") -> "Look":
        return Look(
            parent.removed or self.removed,
            parent.tiny if self.tiny is None else self.tiny,
            self.colour or parent.colour,
            self.background or parent.background,
        )

    def over(self, weaker: "Look") -> "Look":
        """This look, where both are given to one element."""
        return self.within(weaker if self.removed is None else weaker._replace(removed=None))

    def hides_text(self) -> bool:
        ink, paper = self.colour or BLACK, self.background or WHITE
        if self.removed or self.tiny or ink == TRANSPARENT:
            return True
        contrast = abs(ink[0] - paper[0]) + abs(ink[1] - paper[1]) + abs(ink[2] - paper[2])
        return contrast < _LEAST_CONTRAST and ink != UNKNOWN


PLAIN = Look()


def _pixels(value: str, default: float) -> float:
    found = LENGTH.match(value)
    return float(found[1]) * _PIXELS_PER.get(found[2], 1) if found else default


def _is_removed(style: dict[str, str]) -> bool | None:
    get = style.get
    if get("display") == "none" or get("visibility") in ("hidden", "collapse"):
        return True
    if "opacity" in style and (found := LENGTH.match(style["opacity"])) and is_faint(found[1], found[2]):
        return True
    if (cut := get("clip") or get("clip-path") or get("transform")) and _NO_AREA.match(cut):
        return True
    for overflow, size in (("overflow-y", "height"), ("overflow-x", "width")):
        is_cut = get(overflow, get("overflow", "visible")) != "visible"
        if is_cut and min(_pixels(get(size, ""), 2), _pixels(get(f"max-{size}", ""), 2)) < 2:
            return True
    for offset in style.keys() & _OFFSETS:
        if _pixels(style[offset], 0) < _OFF_SCREEN_PIXELS:
            return True
    return False if "display" in style else None


def _is_tiny(font: str) -> bool | None:
    found = _FONT_SIZE.match(font)
    if not found:
        return None if font == "inherit" else False
    if float(found[1]) * _PIXELS_PER.get(found[2], 1) < _SMALLEST_READABLE_PIXELS:
        return True
    # A multiple of the parent's size is tiny if that is.
    return None if found[2] in _RELATIVE_UNITS else False


def _parse_style(declarations: str) -> Look:
    if "/*" in declarations:
        declarations = COMMENT.sub("", declarations)
    found = _DECLARATION.findall(";" + declarations.lower())
    if not found:
        return PLAIN
    style = {name: value.rstrip() for name, value, _ in found}
    if "!" in declarations:
        style |= {name: value.rstrip() for name, value, important in found if important}
    size = style.get("font-size") or style.get("font")
    background = None
    for layer in ("background-image", "background-color", "background"):
        if layer in style:
            background = background or read_opaque(style[layer])
    return Look(
        _is_removed(style),
        _is_tiny(size) if size else None,
        read_colour(style["color"]) if "color" in style else None,
        background,
    )


# Tags that differ in a link or a width still share their styles.
_remembered_style = lru_cache(maxsize=1024)(_parse_style)


def read_style(declarations: str) -> Look:
    return (_remembered_style if len(declarations) <= _REMEMBERED_LENGTH else _parse_style)(declarations)
