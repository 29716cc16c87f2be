"""What a report is made of. It is shown as terminal text, as JSON or as a self-contained page.

Tables and charts hold plain rows of unrounded values, which is what JSON shows; columns and axes say how
people see them. Any text may come from mail, so every renderer escapes all of it.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

Row = Mapping[str, Any]
LONGEST_LINE = 2000


class TableColumn(NamedTuple):
    title: str
    show: Callable[[Row], str]
    numeric: bool = True


class Table(NamedTuple):
    key: str
    title: str
    columns: Sequence[TableColumn]
    rows: Sequence[Row]
    note: str = ""
    detail: bool = False
    """Left out of the terminal's summary, and folded away on the page."""
    limit: int | None = None
    """People see only so many rows; JSON has them all."""
    stressed: Callable[[Row], bool] = lambda row: False


class Axis(NamedTuple):
    key: str
    label: str
    scale: Literal["linear", "log", "percent", "log percent", "time"] = "linear"


# A chart of this has a dotted line at 1. A row without errors has no TCR, and gets a hollow point.
TCR_AXIS = Axis("tcr", "TCR", "log")
TCR_AXIS_NOTE = (
    "Under the dotted line is worse than having no filter. "
    "A hollow point had no errors: it is drawn as if one spam passed."
)


class Chart(NamedTuple):
    key: str
    title: str
    x: Axis
    y: Axis
    rows: Sequence[Row]
    series: Callable[[Row], str]
    note: str = ""
    style: Literal["lines", "points", "intervals", "bars"] = "points"
    has_diagonal: bool = False


class Headline(NamedTuple):
    label: str
    value: str
    detail: str = ""


class Report(NamedTuple):
    title: str
    method: str
    summary: Row
    """The facts behind the headlines and findings, for programs."""
    headlines: Sequence[Headline]
    findings: Sequence[str]
    sections: Mapping[str, Sequence[Table | Chart]]
    """Each section's parts, by its title."""

    def as_json(self) -> str:
        """Return one object: the summary, the findings, and each table's and chart's rows under its key."""
        rows = {part.key: part.rows for parts in self.sections.values() for part in parts}
        whole = {"title": self.title, "summary": self.summary, "findings": self.findings, **rows}
        # This encoder escapes all but ASCII, so no control code from mail reaches a terminal.
        return json.dumps(whole, allow_nan=False)
