"""A report as one HTML page that has no script and loads nothing. Its charts are SVG."""

from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime
from io import BytesIO
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis as Ruler
from matplotlib.figure import Figure

from spamd.evaluation.report import LONGEST_LINE, TCR_AXIS, Axis, Chart, Report, Row
from spamd.text import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#3b4252", "#8c8c00")
GREY = "#5b6675"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "spamd",
    "text.parse_math": False,
    "font.size": 9.5,
    "font.sans-serif": ["Inter", "Segoe UI", "Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5ccd6",
    "axes.labelcolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9edf2",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "lines.linewidth": 1.7,
    "lines.markersize": 4,
}


def as_page(report: Report) -> str:
    templates = Environment(
        loader=PackageLoader("spamd.evaluation.report", ""),
        autoescape=True,
        finalize=lambda text: text if isinstance(text, Markup) else printable(text, LONGEST_LINE),
        trim_blocks=True,
    )
    return templates.get_template("page.html").render(report=report, draw=_draw)


def _draw(chart: Chart) -> Markup:
    """Return the picture as a data address."""
    series: dict[str, list[Row]] = {}
    for row in chart.rows:
        series.setdefault(printable(chart.series(row), 40), []).append(row)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(4.6, 3.2), layout="constrained")
        axes = figure.subplots()
        for (name, rows), colour in zip(series.items(), cycle(COLOURS)):
            _draw_series(axes, chart, name, rows, colour)
        axes.set_xscale("log" if "log" in chart.x.scale else "linear")
        axes.set_yscale("log" if "log" in chart.y.scale else "linear")
        if chart.y is TCR_AXIS:
            axes.axhline(1, color=GREY, linestyle=":", linewidth=1)
        elif chart.has_diagonal:
            axes.plot((0, 1), (0, 1), color=GREY, linestyle=":", linewidth=1)
        _label(axes.xaxis, chart.x)
        _label(axes.yaxis, chart.y)
        figure.legend(loc="outside upper center", ncols=4, frameon=False, handlelength=1, columnspacing=1)
        picture = BytesIO()
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return Markup(f"data:image/svg+xml;base64,{b64encode(picture.getvalue()).decode()}")


def _draw_series(axes: Axes, chart: Chart, name: str, rows: Sequence[Row], colour: str) -> None:
    x, y = (np.array([_position(row, axis) for row in rows], float) for axis in (chart.x, chart.y))
    if chart.style == "bars":
        axes.bar(x, y, width=0.9 * _bar_spacing(chart), color=colour, alpha=0.75, label=name)
        return
    axes.plot(x, y, color=colour, label=name, marker="" if chart.style == "lines" else "o")
    if chart.style == "intervals":
        low, high = (
            np.array([row[f"{chart.y.key}_{end}"] for row in rows], float) for end in ("low", "high")
        )
        axes.vlines(x, low, np.fmax(high, y), color=colour, alpha=0.22, linewidth=5)
    is_hollow = np.array([row[chart.x.key] is None or row[chart.y.key] is None for row in rows])
    axes.plot(x[is_hollow], y[is_hollow], "o", color=colour, markerfacecolor="white", markersize=5.5)


def _bar_spacing(chart: Chart) -> float:
    gaps = np.diff(np.unique([row[chart.x.key] for row in chart.rows]))
    return float(gaps.min()) if gaps.size else 1.0


def _position(row: Row, axis: Axis) -> float | None:
    """Return None to leave the point out."""
    value: float | None = row[axis.key]
    if value is None and axis is TCR_AXIS:
        value = row["spam"]
    if value is None or ("log" in axis.scale and value <= 0):
        return None
    if axis.scale == "time":
        return float(dates.date2num(datetime.fromtimestamp(value, UTC)))  # type: ignore[no-untyped-call]
    return value


def _label(ruler: Ruler, axis: Axis) -> None:
    ruler.set_label_text(axis.label)
    if axis.scale == "time":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ruler.set_major_locator(locator)
        ruler.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        return
    in_percent = "percent" in axis.scale
    ruler.set_major_formatter(lambda value, _: f"{value * 100:.4g}%" if in_percent else f"{value:,.7g}")
    if "log" in axis.scale:
        low, high = ruler.get_view_interval()
        ruler.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        ruler.set_minor_locator(ticker.NullLocator())
