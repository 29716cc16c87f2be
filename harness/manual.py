"""What the manual's pages show, for tests to run."""

import functools
import re
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from harness import CHECKOUT

DOCS = CHECKOUT / "docs"
# A page is known by its file's name, whatever its folder.
PAGES = {path.stem: path for path in sorted(DOCS.rglob("*.md"))}
PAGES |= {"index": DOCS / "README.md", "README": CHECKOUT / "README.md"}
HOW_TO = ["README", *(page for page, path in PAGES.items() if path.parent == DOCS / "how-to")]

# One line, with those that continue it or are its here-document.
_COMMAND = re.compile(r"^(?=[^#\s])(?:.*<<(\w+)\n(?:.*\n)*?\1$|(?:.*\\\n)*.*)", re.MULTILINE)
_COMMENT = re.compile(r" +# .*")


class Block(NamedTuple):
    language: str
    text: str

    @property
    def commands(self) -> list[str]:
        if self.language == "console":
            return re.findall(r"^\$ (.*)", self.text, re.MULTILINE)
        lines = _COMMAND.finditer(self.text) if self.language == "sh" else ()
        return [_COMMENT.sub("", line[0]) for line in lines]


@functools.cache
def tokens(page: str) -> list[Token]:
    outer = MarkdownIt().enable("table").parse(PAGES[page].read_text(encoding="utf-8"))
    return [each for token in outer for each in (token, *(token.children or ()))]


def blocks(page: str) -> list[Block]:
    return [Block(each.info, each.content) for each in tokens(page) if each.type in ("fence", "code_block")]


def commands(page: str) -> list[str]:
    return [command for each in blocks(page) for command in each.commands]


def code_spans(page: str) -> list[str]:
    return [each.content for each in tokens(page) if each.type == "code_inline"]


def shown(page: str, start: str) -> str:
    """The page's command that is, or else begins with, `start`. Failing one in a block, one in its prose."""
    for candidates in (commands(page), code_spans(page)):
        if start in candidates:
            return start
        if found := {command for command in candidates if command.startswith(start)}:
            return _only(found, page, start)
    return _only(set(), page, start)


def shown_block(page: str, start: str) -> Block:
    """The page's block that begins with `start`."""
    text = _only({each.text for each in blocks(page) if each.text.startswith(start)}, page, start)
    return next(each for each in blocks(page) if each.text == text)


def _only(found: set[str], page: str, start: str) -> str:
    if len(found) != 1:
        raise LookupError(f"{PAGES[page].name} shows {start!r} in {len(found)} ways: {sorted(found)}")
    return found.pop()
