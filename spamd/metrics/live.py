"""Compares the daemon's decisions with the labels that people gave later, over a rolling window."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.policy.costs import COSTS, Confusion
from spamd.store.database import reading
from spamd.store.decisions import BAND_ODDS, UNSCORED, Tally, last_decision_time, tally_decisions

# A locked database must not make a scrape time out, which would look like a daemon that is down.
LOCK_SECONDS = 0.5
_RECENT = 3 * DAY
_USUAL_COST = 9

# Every λ is the edge of a band of scores, so the bands also say what was blocked.
_BOUNDS = ["0", *(f"{odds / (1 + odds):.3g}" for odds in BAND_ODDS), "1"]
BANDS = tuple(f"{low}-{high}" for low, high in pairwise(_BOUNDS))

# labelled: a person said what it is. assumed: one who sorts their mail left it, or a correspondent sent it.
# The others are left out of the error counts, since mail that nobody checks would make any model look good.
STANDINGS = ("labelled", "assumed", "pending", "unchecked", "unreviewed", "unscored")


class Live(NamedTuple):
    confusions: dict[int, Confusion]
    standings: dict[str, int]
    bands: dict[str, int]
    taken: Counter[str]
    guarded_share: float | None
    last_message: float | None


def read_live(config: Config, now: float) -> Live:
    since, settled_by = now - config.metrics.window_days * DAY, now - config.metrics.grace_days * DAY
    with reading(config, LOCK_SECONDS) as db:
        tallies = tally_decisions(db, since, settled_by)
        last_message = last_decision_time(db)
    standings, bands, taken = dict.fromkeys(STANDINGS, 0), dict.fromkeys(BANDS, 0), Counter[str]()
    for tally in tallies:
        standings[_standing(tally)] += tally.messages
        taken[tally.taken] += tally.messages
        if tally.band != UNSCORED:
            bands[BANDS[tally.band]] += tally.messages
    scored = sum(bands.values())
    guarded = sum(tally.messages for tally in tallies if tally.guarded and tally.band != UNSCORED)
    guarded_share = guarded / scored if scored else None
    return Live(confusions_of(tallies), standings, bands, taken, guarded_share, last_message)


def recent_misses(config: Config, now: float) -> tuple[int, int]:
    """Return how many spams scored too low for a tag, and of how many, in the last days that have settled."""
    settled_by = now - config.metrics.grace_days * DAY
    with reading(config, LOCK_SECONDS) as db:
        tallies = [each for each in tally_decisions(db, settled_by - _RECENT, settled_by) if each.settled]
    counts = confusions_of(tallies)[_USUAL_COST]
    held = sum(tally.messages for tally in tallies if _standing(tally) == "unreviewed")
    return counts.passed_spam, counts.spam + held


def confusions_of(tallies: Iterable[Tally]) -> dict[int, Confusion]:
    judged = [tally for tally in tallies if _standing(tally) in ("labelled", "assumed")]
    return {cost: _confusion(judged, cost) for cost in COSTS}


def _standing(tally: Tally) -> str:
    if tally.band == UNSCORED:
        return "unscored"
    if tally.standing == "labelled":
        return "labelled"
    if tally.taken in ("quarantine", "reject"):
        return "unreviewed"
    if not tally.settled:
        return "pending"
    return tally.standing or "unchecked"


def _confusion(judged: Sequence[Tally], cost: int) -> Confusion:
    counts = Counter[tuple[str | None, bool]]()
    for tally in judged:
        counts[tally.label, tally.band > BAND_ODDS.index(cost)] += tally.messages
    return Confusion(
        ham=counts["ham", False] + counts["ham", True],
        spam=counts["spam", False] + counts["spam", True],
        blocked_ham=counts["ham", True],
        passed_spam=counts["spam", False],
    )
