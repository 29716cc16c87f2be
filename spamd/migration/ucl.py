"""Reads UCL, the language of rspamd's config files, and keeps the line that each section begins on."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from spamd.errors import DataError
from spamd.migration.plan import Line, read_text

_TOKEN = re.compile(
    r"""(?P<skip>\s+|\#[^\n]*|/\*.*?\*/)
    | <<(?P<end>[A-Z]+)\n(?P<long>.*?)\n(?P=end)\b
    | "(?P<double>(?:[^"\\]|\\.)*)" | '(?P<single>(?:[^'\\]|\\.)*)'
    | (?P<macro>\.\w+)\s*(?:\([^)]*\))?
    | (?P<sign>[][{}=:;,])
    | (?P<word>(?:\$\{\w+\}|:(?=[\w/:])|[^][{}=:;,\s"'\#])+)
    | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_DEEPEST = 20
_Token = tuple[str, str, int]  # Its kind, text and line.


class Section(dict[str, "Section | list[str]"]):
    """A key has a section, or all the values that it was given. Sections of one name are merged."""

    line: Line

    def walk(self, name: str = "") -> Iterator[tuple[str, "Section"]]:
        yield name, self
        for key, value in self.items():
            if isinstance(value, Section):
                yield from value.walk(key)

    def texts(self, key: str) -> list[str]:
        value = self.get(key, [])
        return value if isinstance(value, list) else []

    def text(self, key: str, default: str = "") -> str:
        if len(values := set(self.texts(key))) > 1:
            raise ValueError(f"it has more than one {key}")
        return values.pop() if values else default


# Returns the files that an `.include` on this line names.
Includes = Callable[[Line, str], list[Path]]


def read_ucl(path: Path, includes: Includes) -> Section:
    section = Section()
    section.line = Line(path, 0)
    _Parser(path, includes).fill(section, 0)
    return section


class _Parser:
    def __init__(self, path: Path, includes: Includes) -> None:
        self._path, self._includes = path, includes
        self._tokens = list(_tokens(read_text(path)))[::-1]

    def fill(self, section: Section, depth: int, end: str = "end") -> None:
        while (token := self._tokens.pop())[0] != end:
            kind, text, number = token
            line = Line(self._path, number, text)
            if depth > _DEEPEST:
                raise DataError(f"{line}: sections or included files are nested too deeply")
            if kind == "macro":
                for included in self._includes(line, self._values()[0]) if "include" in text else ():
                    _Parser(included, self._includes).fill(section, depth + 1)
            elif kind == "{":
                self.fill(section, depth + 1, "}")
            elif kind == "text":
                self._member(section, line, depth)
            elif kind not in ";,":
                raise DataError(f"{line}: {text or 'the end of the file'} is not expected here")

    def _member(self, section: Section, line: Line, depth: int) -> None:
        if self._tokens[-1][0] in "=:":
            self._tokens.pop()
        is_named = self._tokens[-1][0] == "text" and self._tokens[-2][0] == "{"
        if not (is_named or self._tokens[-1][0] == "{"):
            section[line.text] = section.texts(line.text) + self._values()
            return
        if not isinstance(inner := section.get(line.text), Section):
            inner = section[line.text] = Section()
            inner.line = line
        _, text, _ = self._tokens.pop()
        if is_named:
            self._member(inner, line._replace(text=text), depth + 1)
        else:
            self.fill(inner, depth + 1, "}")

    def _values(self) -> list[str]:
        """Return one value, or all those of a list, flattened."""
        values, depth = [], 0
        while True:
            kind, text, number = self._tokens.pop()
            depth += (kind in "[{") - (kind in "]}")
            if kind == "text":
                values.append(text)
            elif kind == "end" or (depth <= 0 and kind != "]") or depth < 0:
                raise DataError(f"{self._path}:{number}: a value or a ] is missing")
            if not depth:
                return values or [""]


def _tokens(text: str) -> Iterator[_Token]:
    number = 1
    for found in _TOKEN.finditer(text):
        kind = found.lastgroup or ""
        if kind == "double":
            yield "text", re.sub(r'\\([\\"/])', r"\1", found[kind]), number
        elif kind in ("single", "long", "word"):
            yield "text", found[kind], number
        elif kind != "skip":
            yield found[kind] if kind == "sign" else kind, found[kind], number
        number += found[0].count("\n")
    yield "end", "", number
