"""The filters that are compared. Each module's `trained` teaches one some mail, in a folder of its own."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import click

from bench.filters import bogofilter, ours, rspamd, spamassassin
from bench.filters.interface import Trained
from bench.mail import Labelled

Filter = Callable[[Sequence[Labelled], Path], AbstractContextManager[Trained]]

US = "spamd"
FILTERS: dict[str, Filter] = {
    US: ours.trained,
    "bogofilter": bogofilter.trained,
    "rspamd": rspamd.trained,
    "spamassassin": spamassassin.trained,
}

filter_option = click.option(
    "--filter",
    "names",
    type=click.Choice(list(FILTERS)),
    multiple=True,
    default=list(FILTERS),
    envvar="FILTERS",
    help="Run only this filter. May be repeated.",
)
limit_option = click.option(
    "--limit", type=click.IntRange(min=200), envvar="LIMIT", help="Use only this many messages of each split."
)
