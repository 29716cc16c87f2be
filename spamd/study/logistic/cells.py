"""Reads a cell as a number. Yes and no are 1 and 0."""

import math
import re
from collections.abc import Iterable
from typing import Literal

from spamd.errors import DataError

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
    """The mark that the numbers themselves show. Only `1,234` and `1.234` could be read both ways."""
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
