"""Reads a table as spreadsheets save it: any usual separator, a title above, empty rows and columns."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import webencodings

from spamd.errors import DataError, NoInputError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 30
LARGEST_FILE = 100_000_000


class Sheet(NamedTuple):
    separator: str
    columns: list[tuple[str, list[str]]]
    """Each column's plain name and its cells."""
    lines: list[int]
    """Where in the file each row ends."""


def plain_name(name: str) -> str:
    """`Multiple sent`, `multiple-sent` and `MULTIPLE_SENT` are one name."""
    return re.sub(r"[\s_-]+", "_", _tidy(name).casefold())


def read_sheet(path: Path, known_column: str) -> Sheet:
    """The header is the widest row near the top that names `known_column`."""
    text = _read_text(path)
    try:
        separator, above = _find_header(text, known_column)
        (_, header), *rows = islice(_rows(text, separator), above, None)
    except csv.Error as error:
        raise DataError(f"this is not a CSV file ({error})") from error
    for line, cells in rows:
        if len(cells) < len(_without_padding(header)) or any(cells[len(header) :]):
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
    """The separator, and how many rows lie above the header."""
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


def _without_padding(cells: list[str]) -> list[str]:
    return cells[: max(place for place, cell in enumerate(cells) if cell) + 1]


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip()
