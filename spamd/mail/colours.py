"""Colours as CSS and HTML attributes write them."""

import re
from colorsys import hls_to_rgb
from functools import cache
from zlib import crc32

Colour = tuple[int, int, int]
# A picture, a gradient or a notation that we do not know: text on it, or in it, counts as visible.
UNKNOWN: Colour = (-1000, -1000, -1000)
TRANSPARENT: Colour = (1000, 1000, 1000)
WHITE: Colour = (255, 255, 255)
BLACK: Colour = (0, 0, 0)

_HEX = re.compile(r"#?([0-9a-f]{6}(?:[0-9a-f]{2})?)\b|#([0-9a-f]{3,4})\b")
_FUNCTION = re.compile(r"(rgb|hsl)a?\(([^()]{5,60})\)")
# What else `background` can say: with only these, the parent's colour shows through.
_NO_COLOUR = re.compile(
    r"(?:(?:none|initial|inherit|unset|currentcolor|(?:no-)?repeat|scroll|0%?)(?:\s+|$))*+"
)
LENGTH = re.compile(r"(-?\d{0,9}\.?\d{1,9})([a-z%]*)")
_LEAST_OPACITY = 0.1


@cache
def _named() -> dict[str, Colour]:
    import webcolors  # On use, for a fast start.

    return {"transparent": TRANSPARENT, **{name: webcolors.name_to_rgb(name) for name in webcolors.names()}}


def read_colour(value: str) -> Colour | None:
    if "url(" in value or "gradient" in value:
        return UNKNOWN
    if lead := _NO_COLOUR.match(value):
        value = value[lead.end() :]
    if not value:
        return None
    if found := _HEX.match(value):
        red, green, blue, *alpha = bytes.fromhex(found[1] or "".join(digit * 2 for digit in found[2]))
        return TRANSPARENT if alpha and alpha[0] < 255 * _LEAST_OPACITY else (red, green, blue)
    if found := _FUNCTION.match(value):
        return _from_function(found[1], LENGTH.findall(found[2]))
    name = value.partition(" ")[0]
    # A name that we do not know differs from every colour but itself.
    return _named().get(name) or ((crc32(name.encode()), -1000, 0) if name.isalpha() else UNKNOWN)


def _from_function(name: str, arguments: list[tuple[str, str]]) -> Colour:
    if len(arguments) < 3:
        return UNKNOWN
    if arguments[3:] and is_faint(*arguments[3]):
        return TRANSPARENT
    if name == "hsl":
        hue, saturation, lightness = (float(number) for number, _ in arguments[:3])
        shares = hls_to_rgb(hue / 360, lightness / 100, saturation / 100)
        red, green, blue = (round(255 * share) for share in shares)
    else:
        red, green, blue = (round(float(number) * (2.55 if unit else 1)) for number, unit in arguments[:3])
    return red, green, blue


def is_faint(opacity: str, unit: str) -> bool:
    return float(opacity) / (100 if unit else 1) < _LEAST_OPACITY


def read_opaque(value: str) -> Colour | None:
    """For a background, or a colour in an attribute: neither can make text vanish by being transparent."""
    colour = read_colour(value)
    return None if colour == TRANSPARENT else colour
