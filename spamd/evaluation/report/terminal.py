"""A report's summary for the terminal: its findings and main tables."""

from io import TextIOWrapper

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from spamd.evaluation.report.structure import Report, Table
from spamd.text import printable

LONGEST_LINE = 2000


def print_report(report: Report, console: Console) -> None:
    if isinstance(console.file, TextIOWrapper):
        console.file.reconfigure(errors="replace")  # Not every locale has a λ.
    console.print(_plain(report.title, "bold"))
    console.print(_plain(report.method))
    for section in report.sections:
        for part in section.parts:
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
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    rows = table.rows[: table.limit]
    for column in table.columns:
        if column.numeric:
            # Figures keep their width, so that on a narrow terminal it is titles and text that wrap.
            pieces = [*column.title.split(), *(line for row in rows for line in column.show(row).split("\n"))]
            grid.add_column(
                _plain(column.title), justify="right", width=max(map(len, pieces)), overflow="fold"
            )
        else:
            grid.add_column(_plain(column.title), overflow="fold")
    for row in rows:
        cells = (_cell(column.show(row)) for column in table.columns)
        grid.add_row(*cells, style="bold" if table.stressed(row) else None)
    console.print()
    console.print(_plain(table.title, "bold underline"))
    console.print(grid)
    if table.note:
        console.print(_plain(table.note, "dim"))


def _cell(content: str) -> Text:
    main, _, below = content.partition("\n")
    return Text.assemble(_plain(main), "\n", _plain(below, "dim")) if below else _plain(main)


def _plain(content: str, style: str = "") -> Text:
    """Unlike a string, a Text is never read as rich's markup."""
    return Text(printable(content, LONGEST_LINE), style)
