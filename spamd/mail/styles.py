"""The little of CSS that decides whether a reader can see a piece of text."""

import re
from typing import NamedTuple
from zlib import crc32

Colour = tuple[int, int, int]
# A picture, a gradient or a notation that we do not know: text on it, or in it, counts as visible.
UNKNOWN: Colour = (-1000, -1000, -1000)
TRANSPARENT: Colour = (1000, 1000, 1000)
WHITE: Colour = (255, 255, 255)
BLACK: Colour = (0, 0, 0)

_NAMED = {
    "white": WHITE,
    "snow": (255, 250, 250),
    "ivory": (255, 255, 240),
    "ghostwhite": (248, 248, 255),
    "whitesmoke": (245, 245, 245),
    "black": BLACK,
    "red": (255, 0, 0),
    "lime": (0, 255, 0),
    "blue": (0, 0, 255),
    "yellow": (255, 255, 0),
    "green": (0, 128, 0),
    "navy": (0, 0, 128),
    "gray": (128, 128, 128),
    "grey": (128, 128, 128),
    "silver": (192, 192, 192),
    "transparent": TRANSPARENT,
    "none": TRANSPARENT,
}
_HEX = re.compile(r"#?([0-9a-f]{6})\b|#([0-9a-f]{3})\b")
_RGB = re.compile(r"rgba?\(\s*(\d{1,3})[\s,]+(\d{1,3})[\s,]+(\d{1,3})(?:[\s,/]+(\d?\.?\d{1,9}))?")
_LENGTH = re.compile(r"(-?\d{0,9}\.?\d{1,9})([a-z%]*)")
_PIXELS_PER = {"em": 16, "rem": 16, "%": 0.16, "pt": 1.33, "in": 96, "cm": 38, "mm": 3.8, "vw": 8, "vh": 8}
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_SHEET_PIECE = re.compile(r"([^{}]*+)([{}]|\Z)")
_SELECTOR = re.compile(r"[a-z0-9]*([.#][\w-]+)|([a-z0-9]+)")
_SMALLEST_READABLE_PIXELS = 3
_OFF_SCREEN_PIXELS = -500
_LEAST_CONTRAST = 48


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


def read_colour(value: str) -> Colour | None:
    if not value or value.startswith(("inherit", "current")):
        return None
    if "url(" in value or "gradient" in value:
        return UNKNOWN
    if found := _HEX.match(value):
        red, green, blue = bytes.fromhex(found[1] or "".join(digit * 2 for digit in found[2]))
        return red, green, blue
    if found := _RGB.match(value):
        return TRANSPARENT if float(found[4] or 1) < 0.1 else (int(found[1]), int(found[2]), int(found[3]))
    name = value.partition(" ")[0]
    # A name that we do not know differs from every colour but itself.
    return _NAMED.get(name) or ((crc32(name.encode()), -1000, 0) if name.isalpha() else UNKNOWN)


def read_background(value: str) -> Colour | None:
    colour = read_colour(value)
    return None if colour == TRANSPARENT else colour


def _pixels(value: str, default: float) -> float:
    found = _LENGTH.match(value)
    return float(found[1]) * _PIXELS_PER.get(found[2], 1) if found else default


def _is_removed(style: dict[str, str]) -> bool | None:
    get = style.get
    if get("display") == "none" or get("visibility") in ("hidden", "collapse"):
        return True
    if "opacity" in style and _pixels(style["opacity"], 1) < 0.1:
        return True
    if get("overflow") == "hidden" and any(
        _pixels(get(side, ""), 2) < 2 for side in ("height", "max-height", "width", "max-width")
    ):
        return True
    for offset in style.keys() & ("left", "top", "text-indent", "margin-left", "margin-top"):
        if _pixels(style[offset], 0) < _OFF_SCREEN_PIXELS:
            return True
    return False if "display" in style else None


def read_style(declarations: str) -> Look:
    if "/*" in declarations:
        declarations = _COMMENT.sub("", declarations)
    style = {}
    for declaration in declarations.lower().split(";"):
        name, _, value = declaration.partition(":")
        style[name.strip()] = value.partition("!")[0].strip()
    size = style.get("font-size") or style.get("font")
    background = style.get("background-image") or style.get("background-color") or style.get("background")
    return Look(
        _is_removed(style),
        _pixels(size, 16) < _SMALLEST_READABLE_PIXELS if size else None,
        read_colour(style.get("color", "")),
        read_background(background) if background else None,
    )


def read_sheet(css: str) -> dict[str, Look]:
    """Rules for one tag, `.class` or `#id`. Those under @media are left out: they hold on some screens."""
    rules: dict[str, Look] = {}
    depth, selectors = 0, ""
    for text, brace in _SHEET_PIECE.findall(_COMMENT.sub("", css).replace("<!--", "")):
        if brace == "{":
            selectors = text.rpartition(";")[2].lower() if depth == 0 else ""
            depth += 1
            continue
        if depth == 1 and selectors and (look := read_style(text)) != PLAIN:
            for selector in selectors.split(","):
                if found := _SELECTOR.fullmatch(selector.strip()):
                    key = found[1] or found[2]
                    rules[key] = look.over(rules.get(key, PLAIN))
        depth, selectors = max(depth - 1, 0), ""
    return rules
