"""The figures that are read from the state folder, and so outlive any process.

A source that cannot be read is named among the problems; the others still give theirs.
"""

import shutil
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from spamd.config import Config
from spamd.errors import SpamdError, explain
from spamd.logins.freezing import Report, standing_out
from spamd.metrics.campaigns import Campaign, reported_campaigns
from spamd.metrics.live import LOCK_SECONDS, Live, read_live
from spamd.model.folder import ModelFolder
from spamd.model.manifest import Manifest
from spamd.policy.actions import Action
from spamd.policy.costs import Confusion
from spamd.quarantine import layout
from spamd.quarantine.index import usage
from spamd.store.database import reading
from spamd.store.events import Unshared, count_pending, count_unshared
from spamd.store.runs import GateResult, Progress, Run, last_gated_run, last_run

SOURCES = ("model", "decisions", "training", "quarantine", "logins")
_T = TypeVar("_T")


class Training(NamedTuple):
    last: Run
    gated: Run | None  # The last run whose candidate had a model to be compared with.
    pending: int
    unshared: list[Unshared]
    # The errors of the model before the last run, on new mail of that run which we had never filtered.
    fresh: dict[int, Confusion]
    progress: Progress | None

    @property
    def gate(self) -> GateResult:
        return self.gated.gate if self.gated else "none"


class Storage(NamedTuple):
    usage: layout.Usage
    limit: float
    free: int
    min_free: int


class Figures(NamedTuple):
    manifest: Manifest | None
    live: Live | None
    training: Training | None
    quarantine: Storage | None
    problems: dict[str, str]
    # The logins that are frozen, or have raised an alert.
    logins: list[Report] | None = None
    campaigns: Sequence[Campaign] = ()

    @property
    def has_live_rates(self) -> bool:
        """Whether the live counts hold more than corrections. They are then the fairest sample."""
        return bool(self.live and self.live.standings["assumed"])

    def confusions(self) -> dict[str, dict[int, Confusion]]:
        """Return the errors by source and λ. A source with no mail behind it is left out."""
        holdout = {
            int(row.cost): Confusion(row.ham, row.spam, row.blocked_ham, row.passed_spam)
            for row in (self.manifest.holdout if self.manifest else ())
        }
        sources = {"holdout": holdout, "feedback": self.live.confusions if self.live else {}}
        return {name: rows for name, rows in sources.items() if any(map(any, rows.values()))}


def costs_in_use(config: Config) -> set[float]:
    """Return the λ of each action that the site's profile takes."""
    profile, harshest = config.profiles.named(config.profile), Action(config.policy.harshest_action)
    return {cost for action, cost in profile.in_use().items() if Action(action).severity <= harshest.severity}


def read_figures(config: Config, model_version: Callable[[], str | None], now: float) -> Figures:
    problems: dict[str, str] = {}

    def attempt(source: str, read: Callable[[], _T]) -> _T | None:
        try:
            return read()
        except (SpamdError, OSError) as error:
            problems[source] = explain(error)
            return None

    return Figures(
        attempt("model", lambda: _manifest(config, model_version())),
        attempt("decisions", lambda: read_live(config, now)),
        attempt("training", lambda: _training(config)),
        attempt("quarantine", lambda: _storage(config)),
        problems,
        attempt("logins", lambda: _logins(config, now)),
        attempt("decisions", lambda: reported_campaigns(config, now)) or (),
    )


def _logins(config: Config, now: float) -> list[Report]:
    with reading(config, LOCK_SECONDS) as db:
        return standing_out(config, db, now)


def _manifest(config: Config, version: str | None) -> Manifest | None:
    return ModelFolder(config.state_dir).manifest(version) if version else None


def _training(config: Config) -> Training | None:
    with reading(config, LOCK_SECONDS) as db:
        if (last := last_run(db)) is None:
            return None
        tried = last_run(db, "fresh_errors")
        fresh = (
            msgspec.json.decode(tried.fresh_errors, type=dict[int, Confusion])
            if tried and tried.fresh_errors
            else {}
        )
        counted = last_run(db, "progress")
        progress = (
            msgspec.json.decode(counted.progress, type=Progress) if counted and counted.progress else None
        )
        return Training(last, last_gated_run(db), count_pending(db), count_unshared(db), fresh, progress)


def _storage(config: Config) -> Storage:
    layout.check_format(config)
    root, limits = layout.root_of(config), config.quarantine
    nearest = next(folder for folder in (root, *root.parents) if folder.exists())
    return Storage(
        usage(config),
        limits.max_megabytes * layout.MEGABYTE,
        shutil.disk_usage(nearest).free,
        limits.min_free_megabytes * layout.MEGABYTE,
    )
