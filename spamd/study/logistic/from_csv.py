"""A dataset from a table with a row a message. Each column of numbers, or yes and no, is a predictor."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path

from spamd.errors import DataError
from spamd.study.logistic.dataset import SIGNALS, Dataset, make_dataset
from spamd.study.logistic.sheet import DecimalMark, Sheet, cell_value, decimal_mark, plain_name, read_sheet

# OpenIntro's `email` data set has these names for the same signals, or for the nearest thing.
OTHER_NAMES = {
    "to_multiple": "multiple_sent",
    "re_subj": "re_subject",
    "exclaim_mess": "exclamation",
    "sent_email": "prior_corr",
}
ROW_AND_TIME_NAMES = frozenset(
    {"id", "row", "rownames", "index", "#", "date", "time", "datetime", "timestamp"}
)
CLASS_WORDS = {"spam": "1", "junk": "1", "ham": "0", "real": "0", "legit": "0", "not spam": "0"}


def read_dataset(
    path: Path, label: str = "spam", wanted: Collection[str] = (), mark: DecimalMark | None = None
) -> tuple[Dataset, list[str]]:
    """Return the data, and notes on how its columns were read. `wanted` leaves out all others."""
    label = plain_name(label)
    try:
        return _dataset(read_sheet(path, label), label, {plain_name(name) for name in wanted}, mark)
    except DataError as error:
        raise DataError(f"{path}: {error}") from error


def _dataset(
    sheet: Sheet, label: str, wanted: set[str], mark: DecimalMark | None
) -> tuple[Dataset, list[str]]:
    columns, renamed = _chosen_columns(sheet, label, wanted)
    mark = mark or decimal_mark({cell for cells in columns.values() for cell in cells}, sheet.separator)
    classes = [CLASS_WORDS.get(cell.casefold(), cell) for cell in columns.pop(label)]
    is_spam = _values(classes, mark)
    _check(sheet, label, classes, [value in (0, 1) for value in is_spam], "1, yes or spam, or 0, no or ham")
    predictors, unused = {}, []
    for name, cells in columns.items():
        values = _values(cells, mark)
        numbers = [value for value in values if value is not None]
        if wanted or name in SIGNALS or _is_predictor(name, numbers, sum(map(bool, cells))):
            _check(sheet, name, cells, [value is not None for value in values], "a number, yes or no")
            predictors[name] = numbers
        elif any(cells):
            unused.append(name)
    if sheet.lines and not predictors:
        raise DataError(f"no column beside `{label}` holds numbers, or yes and no")
    notes = [f"Columns read as named signals: {', '.join(renamed)}."] if renamed else []
    if unused:
        notes.append(f"Columns of text, times or row numbers, not used: {', '.join(sorted(unused))}.")
    return make_dataset(predictors, [value == 1 for value in is_spam]), notes


def _chosen_columns(sheet: Sheet, label: str, wanted: set[str]) -> tuple[dict[str, list[str]], list[str]]:
    present = {name for name, _ in sheet.columns}
    aliases = {
        old: new for old, new in OTHER_NAMES.items() if old in present - {label} and new not in present
    }
    wanted = {aliases.get(name, name) for name in wanted}
    columns = {}
    for written, cells in sheet.columns:
        name = aliases.get(written, written)
        if name in columns:
            raise DataError(f"two columns are named `{written}`")
        if not wanted or name in wanted or name == label:
            columns[name] = cells
    if absent := wanted - set(columns):
        raise DataError(f"there is no column `{min(absent)}`; there are: {', '.join(sorted(present))}")
    return columns, [f"{old} as {new}" for old, new in aliases.items() if new in columns]


def _values(cells: Sequence[str], mark: DecimalMark) -> list[float | None]:
    distinct = {cell: cell_value(cell, mark) for cell in set(cells)}
    return [distinct[cell] for cell in cells]


def _is_predictor(name: str, numbers: Sequence[float], filled_cells: int) -> bool:
    """Rule out row numbers and times, which give away a class that was collected apart."""
    numbering = all(abs(later - earlier) == 1 for earlier, later in pairwise(sorted(numbers)))
    return 2 * len(numbers) > filled_cells and name not in ROW_AND_TIME_NAMES and not numbering


def _check(sheet: Sheet, name: str, cells: Sequence[str], valid: Sequence[bool], expected: str) -> None:
    if not all(valid):
        row = valid.index(False)
        found = f"`{cells[row][:40]}`" if cells[row] else "an empty cell"
        raise DataError(f"line {sheet.lines[row]}, column `{name}`: expected {expected}, but found {found}")
