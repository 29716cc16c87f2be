"""The figures of the overview: each day's outcomes, and what the filter's mistakes cost."""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from spamd.config import Config
from spamd.errors import DataError, TemporaryError
from spamd.metrics.figures import Figures, costs_in_use, read_figures
from spamd.metrics.live import confusions_of
from spamd.model import Model
from spamd.model.folder import ModelFolder
from spamd.policy.costs import COSTS, Confusion
from spamd.store.database import reading
from spamd.store.decisions import Tally, outcomes_by_day, tally_decisions
from spamd.web.access import LOCK_SECONDS

_MOST_DAYS = 90
_WEEK = 7
_WAIT_SECONDS = 0.12


class Point(NamedTuple):
    day: int  # An index into the overview's days.
    confusion: Confusion
    tcr: float

    @property
    def is_flawless(self) -> bool:
        """Whether there was no mistake. The ratio is then drawn as if one spam had passed."""
        return not (self.confusion.blocked_ham or self.confusion.passed_spam)


class Traffic(NamedTuple):
    """How many recipients had each outcome on each day, up to today."""

    days: list[date]
    outcomes: list[Counter[str]]

    @property
    def totals(self) -> Counter[str]:
        return sum(self.outcomes, Counter())

    @property
    def busiest(self) -> int:
        """The recipients of the busiest day, rounded up for the top of an axis."""
        most = max(1, *(day.total() for day in self.outcomes))
        step = 10 ** max(len(str(most)) - 2, 0) * 2
        return int(math.ceil(most / step) * step)


class Overview(NamedTuple):
    counted: float
    figures: Figures
    cost: int
    live: list[Point]
    tested: list[Point]

    @property
    def decades(self) -> range:
        """The powers of ten that the ratio's axis spans. It always shows 1."""
        powers = [math.log10(point.tcr) for point in (*self.live, *self.tested)]
        return range(math.floor(min([0, *powers])), math.ceil(max([1, *powers])) + 1)

    def height_of(self, tcr: float) -> float:
        """Return this ratio's place, from 0 at the foot of that axis to 1 at its top."""
        return (math.log10(tcr) - self.decades[0]) / (len(self.decades) - 1)


class Counts:
    """Keeps the last overview, since a large site takes too long to count while somebody waits."""

    def __init__(self) -> None:
        self._thread, self._lock = ThreadPoolExecutor(1, "overview"), threading.Lock()
        self._counting: Future[Overview] | None = None
        self._last: Overview | None = None

    def refresh(self, config: Config) -> Future[Overview]:
        with self._lock:
            if self._counting is None or self._counting.done():
                self._counting = self._thread.submit(self._count, config)
            return self._counting

    def latest(self, config: Config) -> Overview:
        counting, last = self.refresh(config), self._last
        if last and wait([counting], _WAIT_SECONDS).not_done:
            return last
        return counting.result()

    def _count(self, config: Config) -> Overview:
        self._last = read_overview(config, time.time())
        return self._last


def active_model(config: Config) -> Model | None:
    version = ModelFolder(config.state_dir).active()
    return _loaded(config.state_dir, version) if version else None


@lru_cache(maxsize=1)
def _loaded(state_dir: Path, version: str) -> Model:
    return ModelFolder(state_dir).load(version)


def read_traffic(config: Config, now: float, domain: str = "") -> Traffic | None:
    """Return None if the database cannot be read, which a health check reports."""
    days = _days(config, now)
    with suppress(DataError, TemporaryError), reading(config, LOCK_SECONDS) as db:
        counts = outcomes_by_day(db, days[0], domain)
        return Traffic(days, [counts.get(day, Counter()) for day in days])
    return None


def _days(config: Config, now: float) -> list[date]:
    span = min(math.ceil(config.metrics.window_days), _MOST_DAYS)
    return [date.fromtimestamp(now) - timedelta(ago) for ago in reversed(range(span))]


def read_overview(config: Config, now: float) -> Overview:
    figures = read_figures(
        config, lambda: model.manifest.version if (model := active_model(config)) else None, now
    )
    days = _days(config, now)
    tallies: list[Tally] = []
    # The figures have met the same fault, and name it.
    with suppress(DataError, TemporaryError), reading(config, LOCK_SECONDS) as db:
        tallies = tally_decisions(db, datetime.combine(days[0], datetime.min.time()).timestamp(), now)
    cost, settled = tagging_cost(config), range(len(days) - math.ceil(config.metrics.grace_days))
    weeks = {day: [each for each in tallies if day - _WEEK < each.day <= day] for day in settled}
    live = _points({day: confusions_of(week)[cost] for day, week in weeks.items()}, cost)
    tested = _points(dict(_held_out(config, days, cost)), cost)
    return Overview(now, figures, cost, live, tested)


def tagging_cost(config: Config) -> int:
    """Return the λ at which the site tags, or the nearest for which errors are counted."""
    tagging = min(costs_in_use(config), default=9)
    return min(COSTS, key=lambda each: abs(math.log(each / tagging)))


def _points(confusions: dict[int, Confusion], cost: int) -> list[Point]:
    return [Point(day, each, each.tcr(cost) or each.spam) for day, each in confusions.items() if each.spam]


def _held_out(config: Config, days: list[date], cost: int) -> Iterator[tuple[int, Confusion]]:
    folder = ModelFolder(config.state_dir)
    for version in folder.versions():
        with suppress(DataError):
            manifest = folder.manifest(version)
            for row in manifest.holdout:
                if row.cost == cost and (day := date.fromtimestamp(manifest.created)) in days:
                    yield days.index(day), Confusion(row.ham, row.spam, row.blocked_ham, row.passed_spam)
