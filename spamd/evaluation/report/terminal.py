"""A report's summary for the terminal: its findings and main tables."""

import re

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from spamd.evaluation.report import LONGEST_LINE, Report, Table, TableColumn
from spamd.text import printable

COLUMN_GAP = 2
INTERVAL_DASH = re.compile(r"(?<=\d)–(?=[\d.,]+%$)")


def print_report(report: Report, console: Console) -> None:
    console.print(_plain(report.title, "bold"))
    console.print(_plain(report.method))
    for parts in report.sections.values():
        for part in parts:
            if isinstance(part, Table) and part.rows and not part.detail:
                _print_table(part, console)
    console.print()
    # Last, where they are still on the screen.
    for headline in report.headlines:
        detail = f" ({headline.detail})" if headline.detail else ""
        console.print(_plain(f"{headline.label}: {headline.value}{detail}", "bold"))
    for finding in report.findings:
        console.print(_plain(f"- {finding}"))


def _print_table(table: Table, console: Console) -> None:
    cells = [[column.show(row) for row in table.rows[: table.limit]] for column in table.columns]
    if sum(map(_least_width, table.columns, cells)) + COLUMN_GAP * (len(cells) - 1) > console.width:
        cells = [[INTERVAL_DASH.sub("–\n", cell) for cell in column] for column in cells]
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, content in zip(table.columns, cells, strict=True):
        # Figures keep their width, so that on a narrow terminal it is titles and text that wrap.
        width = _least_width(column, content) if column.numeric else None
        grid.add_column(
            _plain(column.title), justify="right" if width else "left", width=width, overflow="fold"
        )
    for row, content in zip(table.rows, map(list, zip(*cells, strict=True)), strict=False):
        grid.add_row(*map(_cell, content), style="bold" if table.stressed(row) else None)
    console.print()
    console.print(_plain(table.title, "bold underline"))
    console.print(grid)
    if table.note:
        console.print(_plain(table.note, "dim"))


def _least_width(column: TableColumn, cells: list[str]) -> int:
    pieces = (piece for cell in cells for piece in cell.split("\n" if column.numeric else None))
    return max(map(len, [*column.title.split(), *pieces]))


def _cell(content: str) -> Text:
    main, *below = content.split("\n")
    return Text("\n").join([_plain(main), *(_plain(line, "dim") for line in below)])


def _plain(content: str, style: str = "") -> Text:
    """Return a Text, which unlike a string is never read as rich's markup."""
    return Text(printable(content, LONGEST_LINE), style)
