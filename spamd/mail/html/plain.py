"""HTML as a mail client's text view shows it: paragraphs, lists, table rows and the alt text of pictures."""

import re
from dataclasses import dataclass, field

from spamd.mail.html.page import Opening, Outline, read_html

RIGHT_TO_LEFT = "\u200f"
_PARAGRAPHS = frozenset("blockquote dl h1 h2 h3 h4 h5 h6 hr ol p pre table ul".split())
_DEEPEST_INDENT = 6
_SPACES = re.compile(r"[ \t\r\n\f]+")


@dataclass
class _Box:
    """The lines of a block, as far as it has been read. An empty line parts two paragraphs."""

    tag: str = ""
    lines: list[str] = field(default_factory=list)
    line: str = ""
    cells: list[list[str]] = field(default_factory=list)
    items: int = 0
    depth: int = 0  # Among lists and quotations.
    is_right_to_left: bool = False
    keeps_spaces: bool = False

    def end_line(self, even_if_empty: bool = False) -> None:
        text = self.line.strip("\n") if self.keeps_spaces else _SPACES.sub(" ", self.line).strip()
        if text or even_if_empty:
            self.lines.append(RIGHT_TO_LEFT + text if text and self.is_right_to_left else text)
        self.line = ""

    def inner(self, opening: Opening) -> "_Box":
        direction = (opening.attributes.get("dir") or "").lower()
        return _Box(
            opening.tag,
            depth=self.depth + (opening.tag in ("li", "blockquote")),
            is_right_to_left=direction == "rtl" if direction else self.is_right_to_left,
            keeps_spaces=self.keeps_spaces or opening.tag == "pre",
        )

    def add(self, box: "_Box") -> None:
        self.end_line(even_if_empty=box.tag == "br")
        lines = box.finish()
        if box.tag in ("td", "th") and self.tag == "tr":
            self.cells += [lines] if lines else []
            return
        if box.tag == "li" and lines:
            self.items += 1
            marker = f"{self.items}. " if self.tag == "ol" else "• "
            lines = [marker + lines[0], *self._indented(lines[1:], "  ")]
        elif box.tag == "blockquote":
            lines = self._indented(lines, "> ")
        self.lines += ["", *lines, ""] if box.tag in _PARAGRAPHS and self.tag != "li" else lines

    def _indented(self, lines: list[str], margin: str) -> list[str]:
        return [margin + line for line in lines] if self.depth < _DEEPEST_INDENT else lines

    def finish(self) -> list[str]:
        """Return the lines. A row whose cells have several is a page's layout, and is not put on one line."""
        self.end_line()
        if self.cells and all(len(cell) == 1 for cell in self.cells):
            self.lines.append(" | ".join(cell[0] for cell in self.cells))
        else:
            self.lines += [line for cell in self.cells for line in ("", *cell, "")]
        filled = [index for index, line in enumerate(self.lines) if line]
        return self.lines[filled[0] : filled[-1] + 1] if filled else []


def plain_text(html: str) -> str:
    """Return the text that a reader sees. A line that the page writes from right to left has that mark."""
    outline: Outline = []
    read_html(html, outline=outline)
    boxes, are_blocks = [_Box()], list[bool]()
    for piece in outline:
        if isinstance(piece, str):
            boxes[-1].line += piece
        elif piece is None:
            if are_blocks.pop():
                boxes[-2].add(boxes.pop())
        else:
            is_picture = piece.tag == "img"
            if is_picture and piece.is_visible:
                alt = (piece.attributes.get("alt") or "").strip()
                boxes[-1].line += f" [{alt}] " if alt else " "
            are_blocks.append(piece.is_block and not is_picture)
            if are_blocks[-1]:
                boxes.append(boxes[-1].inner(piece))
    return "\n".join(boxes[0].finish())
