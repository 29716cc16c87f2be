"""Reads a table as spreadsheets save it: any usual separator, a title above, empty rows and columns.

A cell is read as a number. Yes and no are 1 and 0.
"""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

import webencodings

from spamd.errors import DataError, NoInputError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 30
LARGEST_FILE = 100_000_000

DecimalMark = Literal[".", ","]

# Spreadsheets save TRUE and FALSE in their user's language.
YES = frozenset(
    {"yes", "y", "true", "t", "ja", "oui", "sí", "sì", "wahr", "vrai", "verdadero", "vero", "waar", "sant"}
)
NO = frozenset(
    {"no", "n", "false", "f", "nein", "nej", "nee", "non", "falsch", "faux", "falso", "onwaar", "falskt"}
)
NUMBER = {
    mark: re.compile(
        rf"[-+]?((\d+|[1-9]\d{{0,2}}([ '’{grouping}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?%?", re.I
    )
    for mark, grouping in (".,", ",.")
}
# Beyond this, a product of two predictors could overflow.
LARGEST_NUMBER = 1e50


class Sheet(NamedTuple):
    separator: str
    columns: list[tuple[str, list[str]]]
    """Each column's plain name and its cells."""
    lines: list[int]
    """Where in the file each row ends."""


def plain_name(name: str) -> str:
    """Return one name for `Multiple sent`, `multiple-sent` and `MULTIPLE_SENT`."""
    return re.sub(r"[\s_-]+", "_", _tidy(name).casefold())


def read_sheet(path: Path, known_column: str) -> Sheet:
    """Read the table whose header is the widest row near the top that names `known_column`."""
    text = _read_text(path)
    try:
        separator, above = _find_header(text, known_column)
        (_, header), *rows = islice(_rows(text, separator), above, None)
    except csv.Error as error:
        raise DataError(f"this is not a CSV file ({error})") from error
    last_named = max(place for place, name in enumerate(header) if name)
    for line, cells in rows:
        if len(cells) <= last_named or any(cells[len(header) :]):
            raise DataError(f"line {line} has {len(cells)} fields, but the header has {len(header)}")
    columns = [
        (plain_name(name), [cells[place] for _, cells in rows]) for place, name in enumerate(header) if name
    ]
    return Sheet(separator, columns, [line for line, _ in rows])


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise NoInputError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > LARGEST_FILE:
        raise DataError(f"the file is larger than the limit of {LARGEST_FILE // 1_000_000} MB")
    # Escapes keep apart the names that a spreadsheet saved in some older charset.
    text: str = webencodings.decode(content, "utf-8", "backslashreplace")[0]
    return text


def _find_header(text: str, known_column: str) -> tuple[str, int]:
    """Return the separator, and how many rows lie above the header."""
    top = "".join(islice(StringIO(text, newline=""), HEADER_WITHIN_LINES))
    found = [
        (sum(map(bool, cells)), -above, separator)
        for separator in SEPARATORS
        for above, (_, cells) in enumerate(_rows(top, separator))
        if known_column in map(plain_name, cells)
    ]
    width, above, separator = max(found, default=(0, 0, ""))
    if width < 2:
        raise DataError(
            f"found no header row with a `{known_column}` column and others beside it. "
            "Save the table as CSV, and if the class is in another column, name it with --label"
        )
    return separator, -above


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [_tidy(cell) for cell in row]):
            yield reader.line_num, cells


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip()


def cell_value(cell: str, mark: DecimalMark) -> float | None:
    word = cell.casefold().replace("\N{MINUS SIGN}", "-")
    if word in YES or word in NO:
        return float(word in YES)
    if not NUMBER[mark].fullmatch(word):
        return None
    value = float(re.sub(rf"[^-+\de{mark}]", "", word).replace(mark, "."))
    value /= 100 if word.endswith("%") else 1
    return value if math.fabs(value) < LARGEST_NUMBER else None


def decimal_mark(cells: Iterable[str], separator: str) -> DecimalMark:
    """Return the mark that the numbers show. Only the likes of `1,234` could be read both ways."""
    readings = {cell: (cell_value(cell, "."), cell_value(cell, ",")) for cell in cells}
    differing = {cell: both for cell, both in readings.items() if both[0] != both[1]}
    only_point = sum(with_comma is None for _, with_comma in differing.values())
    only_comma = sum(with_point is None for with_point, _ in differing.values())
    if only_comma > only_point:
        return ","
    if differing and not only_point and separator != ",":
        raise DataError(
            f"`{min(differing)}` could hold a decimal mark or a thousands separator; "
            "say which mark the file uses, with --decimal-mark"
        )
    return "."
