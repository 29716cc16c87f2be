"""The first week as a picture, for the README."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bench.first_week.report import Result
from bench.milter_client import Fate

_FILTERS = (("spamd", "ours", "#1f5fbf"), ("bogofilter", "bogofilters", "#8a8a8a"))


def draw(results: Sequence[Result], path: Path) -> None:
    """Give real mail a scale of its own, since a few in a hundred matter there."""
    days = sorted({result.day for result in results})
    figure = Figure(figsize=(7.2, 3.2), layout="constrained")
    panels = figure.subplots(1, 2)
    for panel, title, is_spam in zip(panels, ("Spam caught", "Real mail tagged"), (True, False), strict=True):
        for name, field, colour in _FILTERS:
            by_day = (
                [getattr(each, field) for each in results if (each.day, each.is_spam) == (day, is_spam)]
                for day in days
            )
            shares = [1 - fates.count(Fate.PASSED) / len(fates) for fates in by_day]
            panel.plot(days, shares, "o-", color=colour, label=name, markersize=4, clip_on=False)
        panel.set(title=title, xlabel="Day", xticks=days, ylim=(0, 1 if is_spam else 0.1))
        panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", color="#e4e4e4")
    panels[1].legend(frameon=False)
    figure.savefig(path, dpi=110)
