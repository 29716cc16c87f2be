"""Declarations and the parent's style in, the computed style out: as much as decides what can be seen."""

from typing import Any

import cython

from spamd.mail.html.colours import BLACK, TRANSPARENT, UNKNOWN, WHITE
from spamd.mail.html.declarations import INLINE, MEDIUM, OFFSETS, RESETS, SCREEN_HEIGHT, cascade
from spamd.mail.memo import Memo

_SMALLEST_READABLE_PIXELS = cython.declare(cython.double, 3)
_LEAST_CONTRAST = cython.declare(cython.int, 48)
_LARGEST_PIXELS = cython.declare(cython.double, SCREEN_HEIGHT)


@cython.final
@cython.no_gc
@cython.cclass
class ComputedStyle:
    foreground: Any
    background: Any
    is_legible: cython.bint
    font_size: float
    is_visible = cython.declare(cython.bint, visibility="readonly")
    is_clipped = cython.declare(cython.bint, visibility="readonly")
    is_block = cython.declare(cython.bint, visibility="readonly")
    is_shown = cython.declare(cython.bint, visibility="readonly")


@cython.final
@cython.no_gc
@cython.cclass
class _Declared:
    """What an element says of itself. An empty value leaves it to the parent."""

    foreground: Any
    background: Any
    pixels: float
    ems: float
    is_visible: cython.bint
    inherits_visibility: cython.bint
    is_displayed: cython.bint
    is_clipped: cython.bint
    is_block: cython.bint

    def __init__(self, declarations: str) -> None:
        values: dict[str, Any] = cascade(declarations)
        display: str = values.get("display", "inline")
        if display in INLINE and (values.get("float") or values.get("position") in ("absolute", "fixed")):
            display = "block"
        background = UNKNOWN if values.get("background-image") else values.get("background-color")
        visibility = values.get("visibility", "inherit")
        self.foreground = values.get("color")
        self.background = None if background == TRANSPARENT else background
        self.pixels, self.ems = values.get("font-size", (0, 1))
        self.is_visible, self.inherits_visibility = visibility in ("visible", "initial"), visibility in RESETS
        self.is_displayed = display != "none"
        self.is_clipped = _is_clipped(values, display)
        self.is_block = display not in INLINE and not display.startswith("inline")


@cython.cfunc
def _is_clipped(values: dict[str, Any], display: str) -> cython.bint:
    """Tell whether the element and all in it are out of sight, although they are laid out."""
    flags = {name for name, value in values.items() if value is True}
    if not flags:
        return False
    if "opacity" in flags or "clip-path" in flags or ("margin-left" in flags and display != "table-cell"):
        return True
    position = values.get("position")
    if position and (not flags.isdisjoint(OFFSETS) or ("clip" in flags and position != "relative")):
        return True
    if display in INLINE:
        return False
    if "transform" in flags or "text-indent" in flags or "content-visibility" in flags:
        return True
    # A table grows to fit what it holds.
    if "table" in display:
        return False
    if "margin-top" in flags:
        return True
    return ("overflow-x" in flags or "overflow-y" in flags) and (
        _has_no_room(flags, "height") or _has_no_room(flags, "width")
    )


def _has_no_room(flags: set[str], size: str) -> bool:
    return (size in flags or f"max-{size}" in flags) and f"min-{size}" not in flags


@cython.cfunc
def _is_legible(foreground: Any, background: Any) -> cython.bint:
    contrast: cython.int = 0
    channel: cython.int
    for channel in range(3):
        difference: cython.int = foreground[channel] - background[channel]
        contrast += abs(difference)
    return foreground is UNKNOWN or (foreground is not TRANSPARENT and contrast >= _LEAST_CONTRAST)


_declared = Memo(_Declared, size=4096, longest=1000)


def computed_style(parent: ComputedStyle, declarations: str) -> ComputedStyle | None:
    """Work out an element's style from its declarations, weakest first; None if it is not displayed."""
    declared: _Declared = _declared[declarations]
    if not declared.is_displayed:
        return None
    style: ComputedStyle = ComputedStyle.__new__(ComputedStyle)
    style.foreground = declared.foreground or parent.foreground
    style.background = declared.background or parent.background
    style.is_legible = parent.is_legible
    if declared.foreground or declared.background:
        if style.background == "currentcolor":
            style.background = style.foreground
        style.is_legible = _is_legible(style.foreground, style.background)
    style.font_size = min(declared.pixels + declared.ems * parent.font_size, _LARGEST_PIXELS)
    style.is_visible = declared.is_visible or (parent.is_visible and declared.inherits_visibility)
    style.is_clipped = parent.is_clipped or declared.is_clipped
    style.is_block = declared.is_block
    style.is_shown = (
        style.is_visible
        and style.is_legible
        and not style.is_clipped
        and style.font_size >= _SMALLEST_READABLE_PIXELS
    )
    return style


def _initial() -> ComputedStyle:
    style: ComputedStyle = ComputedStyle()
    style.foreground, style.background, style.font_size = BLACK, WHITE, MEDIUM
    style.is_legible = style.is_visible = style.is_block = style.is_shown = True
    style.is_clipped = False
    return style


INITIAL = _initial()
