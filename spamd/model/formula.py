"""Votes and signals in, log odds of spam out. `conclude` is the whole formula of docs/design/model.md."""

import math
from operator import itemgetter
from typing import NamedTuple

import cython

from spamd.model.manifest import Formula, Reading
from spamd.model.members import VOTES, View
from spamd.odds import probability_of

WHOLE, SHIPPED = "whole", "shipped"
# So many foreign tokens halve the trust in the site's model.
_HALF_TRUST_FOREIGN = 13
# Of mail whose text reads like the site's real mail, at least this share is real, whatever else it shows.
_LEAST_REAL_IF_INNOCENT = 1 / 500


class Score(NamedTuple):
    log_odds: float
    # The log odds with full trust in the site's model, and the code of the chief reason to have less.
    unguarded: float
    doubt: str
    # The log odds as far as the site's own mail has tested them. Only these may hold a message.
    tested: float
    # The reading that decided, and the excerpt that it read if that was not the whole message.
    reading: str
    excerpt: int | None
    view: View
    # What each signal that is present added.
    signals: dict[str, float]

    @property
    def probability(self) -> float:
        return probability_of(self.log_odds)


def conclude(formula: Formula, views: list[View], signals: dict[str, float]) -> Score:
    """Work out the score. `views` are of the whole message, and then of each excerpt."""
    by_shipped = {name: value * formula.shipped_signals.get(name, 0.0) for name, value in signals.items()}
    by_site = {
        name: value * formula.signals[name] for name, value in signals.items() if name in formula.signals
    }
    added = by_shipped | by_site
    untested = sum([weight for name, weight in added.items() if weight > 0 and name not in by_site])
    shipped_sum, site_sum = sum(by_shipped.values()), sum(added.values())
    scores, tested = [], 0.0
    for excerpt, view in zip((None, *range(len(views))), views, strict=False):
        shipped = shipped_sum + read(formula.shipped, view)
        own = {name: site_sum + read(reading, view) for name, reading in formula.readings.items()}
        reading, unguarded = max(own.items(), key=itemgetter(1), default=(SHIPPED, shipped))
        trust, doubt = _trust(formula, view)
        log_odds = min(unguarded, shipped + trust * (unguarded - shipped))
        if view.votes["bayes_text"] < 0 < log_odds:
            trusted, log_odds = log_odds, -math.log(math.exp(-log_odds) + _LEAST_REAL_IF_INNOCENT)
            doubt = "GUARD_INNOCENT_TEXT" if trusted - log_odds > unguarded - trusted else doubt
        if excerpt is None and own:
            tested = trust * (own[WHOLE] - untested)
        scores.append(Score(log_odds, unguarded, doubt, tested, reading, excerpt, view, added))
    return max(scores, key=itemgetter(0))


def read(reading: Reading, view: View) -> float:
    total: float = reading.start
    weight: cython.double
    votes: dict[str, float] = view.votes
    for name, weight in reading.votes.items():
        total += weight * votes[name]
    return total


def reading_of(formula: Formula, score: Score) -> Reading:
    return formula.readings.get(score.reading, formula.shipped)


def terms_of(formula: Formula, score: Score) -> dict[str, float]:
    """Return what the reading added, term by term. With the signals that makes the unguarded score."""
    reading = reading_of(formula, score)
    terms = {f"START_{score.reading.upper()}": reading.start}
    for name, weight in reading.votes.items():
        term = VOTES[name].term
        terms[term] = terms.get(term, 0.0) + weight * score.view.votes[name]
    return terms


def _trust(formula: Formula, view: View) -> tuple[float, str]:
    """Return how far the site's mail speaks for a message of this kind, from 0 to 1, and the chief doubt.

    Only tokens that a model has met are counted, so made-up headers and words change nothing.
    """
    familiar = min((view.known + 1) / (formula.fewest_known + 1), 1.0) ** 2
    usual = _HALF_TRUST_FOREIGN / (_HALF_TRUST_FOREIGN + view.foreign)
    _, doubt = min(
        (formula.experience, "GUARD_LITTLE_MAIL"), (familiar, "GUARD_UNFAMILIAR"), (usual, "GUARD_NEW_KIND")
    )
    return formula.experience * familiar * usual, doubt
