"""Which HTML elements are open, and so how the next text looks.

Missing and misplaced end tags are mended much as a browser mends them. No step searches the stack, so
any nesting takes linear time.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from spamd.mail.styles import PLAIN, Look
from spamd.mail.tags import BLOCKS

_FORMATTING = frozenset("a b big code em font i s small strike strong tt u".split())
_FORMATTING_AND_BLOCKS = _FORMATTING | BLOCKS
_TABLE_PARTS = frozenset("caption table tbody td tfoot th thead tr".split())
_NEVER_CLOSED = frozenset(("body", "html"))
_WITHIN_PARAGRAPH = frozenset("body br button img option table textarea title".split())
# The elements that a start tag ends, if they are open.
_ENDS = {
    **dict.fromkeys(BLOCKS - _WITHIN_PARAGRAPH, ("p",)),
    **dict.fromkeys(("td", "th"), ("td", "th")),
    "tr": ("td", "th", "tr"),
    "a": ("a",),
    "body": ("head",),
}
_LIST_ITEMS = frozenset(("li", "dd", "dt", "option"))
_MOST_REOPENED = 3


@lru_cache(maxsize=1024)
def _nested(own: Look, parent: Look) -> tuple[Look, bool]:
    look = own.within(parent)
    return look, look.hides_text()


class OpenElements:
    __slots__ = ("_depths", "_named", "_stack", "is_hidden", "look")

    def __init__(self) -> None:
        self.look, self.is_hidden = PLAIN, False
        # Each with its own look, then the look and the visibility that come back when it closes.
        self._stack: list[tuple[str, Look | None, Look, bool]] = []
        self._depths: defaultdict[str, list[int]] = defaultdict(list)
        # Elements that a style rule asks about, each with its depth. Closed ones are dropped when met.
        self._named: defaultdict[str, list[tuple[int, object]]] = defaultdict(list)

    def name_innermost(self, names: Iterable[str]) -> None:
        for name in names:
            self._named[name].append((len(self._stack) - 1, self._stack[-1]))

    def include(self, name: str) -> bool:
        named = self._named[name]
        while named:
            depth, element = named[-1]
            if depth < len(self._stack) and self._stack[depth] is element:
                return True
            named.pop()
        return False

    def start(self, name: str, own: Look | None, again: bool = False) -> None:
        if name in _ENDS and not again:
            if name in _LIST_ITEMS and self._stack and self._stack[-1][0] == name:
                self.end(name)
            for ended in _ENDS[name]:
                if self._depths[ended]:
                    self.end(ended)
        self._depths[name].append(len(self._stack))
        self._stack.append((name, own, self.look, self.is_hidden))
        if own:
            self.look, self.is_hidden = _nested(own, self.look)

    def end(self, name: str) -> None:
        stack, depths = self._stack, self._depths
        if not depths[name] or name in _NEVER_CLOSED:
            return
        depth = depths[name][-1]
        if depth == len(stack) - 1:
            depths[name].pop()
            _, _, self.look, self.is_hidden = stack.pop()
        elif not depths["table"] or depths["table"][-1] <= depth:  # Nothing in a table ends what is outside.
            self._end_misnested(name, depth)

    def _end_misnested(self, name: str, depth: int) -> None:
        """Formatting outlives all but its table cell, and a block outlives the inline element around it."""
        ended = self._stack[depth:]
        del self._stack[depth:]
        _, _, self.look, self.is_hidden = ended[0]
        for element in ended:
            self._depths[element[0]].pop()
        if name not in _TABLE_PARTS:
            lasting = _FORMATTING if name in BLOCKS else _FORMATTING_AND_BLOCKS
            for inner, own, _, _ in [each for each in ended[1:] if each[0] in lasting][-_MOST_REOPENED:]:
                self.start(inner, own, again=True)
