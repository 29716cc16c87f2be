"""Colours as CSS and HTML attributes write them."""

import re
from colorsys import hls_to_rgb
from functools import cache

Colour = tuple[int, int, int]
# A picture, a gradient or a notation that we do not know: text on it, or in it, counts as visible.
UNKNOWN: Colour = (-1000, -1000, -1000)
TRANSPARENT: Colour = (1000, 1000, 1000)
WHITE: Colour = (255, 255, 255)
BLACK: Colour = (0, 0, 0)
LEAST_OPACITY = 0.1
NUMBER = re.compile(r"([-+]?\d{0,9}\.?\d{1,9}(?:e[-+]?\d)?)([a-z%]*)")

_HEX = re.compile(r"#?([0-9a-f]{6})|#([0-9a-f]{8})|#([0-9a-f]{3,4})")
_FUNCTION = re.compile(r"(rgb|hsl)a?\(([^()]*+)\)?")
_NOT_HEX = re.compile("[^0-9a-f]")


@cache
def _named() -> dict[str, Colour]:
    import webcolors  # On use, for a fast start.

    return {"transparent": TRANSPARENT, **{name: webcolors.name_to_rgb(name) for name in webcolors.names()}}


def css_colour(value: str, is_background: bool = False) -> Colour | None:
    """Read a colour in lower case. Return None if a browser would ignore it."""
    if found := _HEX.fullmatch(value):
        digits = found[1] or found[2] or "".join(digit * 2 for digit in found[3])
        red, green, blue, opacity = bytes.fromhex(digits.ljust(8, "f"))
        return _with_opacity((red, green, blue), opacity / 255, is_background)
    if (found := _FUNCTION.fullmatch(value)) and len(numbers := NUMBER.findall(found[2])) in (3, 4):
        return _with_opacity(
            _mixed(found[1], numbers[:3]), fraction(*[*numbers, ("1", "")][3]), is_background
        )
    return UNKNOWN if "(" in value else _named().get(value)


def attribute_colour(value: str) -> str:
    """Return `bgcolor` or its like as CSS. Browsers make a colour of any text there."""
    value = value.strip().lower()[:128]
    if not value or (_HEX.fullmatch(value) and len(value) in (4, 6, 7)) or value in _named():
        return "" if value == "transparent" else value
    digits = _NOT_HEX.sub("0", value.removeprefix("#"))
    width = -(-len(digits) // 3) or 1
    parts = [digits.ljust(3 * width, "0")[at * width : (at + 1) * width][-8:] for at in range(3)]
    while len(parts[0]) > 2 and all(part[0] == "0" for part in parts):
        parts = [part[1:] for part in parts]
    return "#" + "".join(part[:2].zfill(2) for part in parts)


def fraction(number: str, unit: str) -> float:
    return float(number) / (100 if unit else 1)


def _mixed(function: str, numbers: list[tuple[str, str]]) -> Colour:
    if function == "hsl":
        hue, saturation, lightness = (float(number) for number, _ in numbers)
        shares = list(hls_to_rgb(hue / 360, lightness / 100, saturation / 100))
    else:
        shares = [float(number) / (100 if unit else 255) for number, unit in numbers]
    red, green, blue = (round(255 * min(max(share, 0), 1)) for share in shares)
    return red, green, blue


def _with_opacity(colour: Colour, opacity: float, is_background: bool) -> Colour:
    if opacity < LEAST_OPACITY:
        return TRANSPARENT
    return UNKNOWN if is_background and opacity < 1 - LEAST_OPACITY else colour
