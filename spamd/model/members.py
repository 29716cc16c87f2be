"""A message's tokens and a table of weights in, the votes of the ensemble's members out.

Every vote is a sum over the known tokens of some regions, divided by a measure of how many there are.
So one look-up serves all the votes, and a vote splits exactly into each token's share of it.
"""

import math
from enum import IntEnum
from functools import cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.features.tokens import CORE_FIELDS, Region, Regions, Tokens
from spamd.model.vocabulary import Vocabulary, region_sums

Weights = NDArray[np.float32]
Vector = NDArray[np.float64]


class Column(IntEnum):
    """The table of weights has these for each token."""

    KNOWN = 0
    LOGISTIC = 1  # the token's coefficient times its scale
    SCALE_SQUARED = 2
    DECISIVE = 3  # 1 if the token leans far enough for naive Bayes to count it
    LOG_ODDS = 4  # of a decisive token
    # The last two again, for a token that speaks for real mail. From format 3.
    INNOCENT = 5
    INNOCENT_LOG_ODDS = 6


class Formula(NamedTuple):
    """gain × Σ column / (Σ divisor + floor) ** power. The floor makes a few tokens weak evidence."""

    column: Column
    divisor: Column
    floor: float
    power: float
    gain: float = 1
    # The innocent tokens together count as at most so many, so that a heap of them does no more than a few.
    most_innocent: float = math.inf


LENGTH_FLOOR = 100.0
_BAYES = Formula(Column.LOG_ODDS, Column.DECISIVE, 5, 1)
_LOGISTIC = Formula(Column.LOGISTIC, Column.SCALE_SQUARED, LENGTH_FLOOR, 0.5)
_BOUNDED = _BAYES._replace(most_innocent=4)
_WORDS = (Region.OPENING_WORD, Region.LATER_WORD)
_PAIRS = (Region.OPENING_PAIR, Region.LATER_PAIR)
_OPENING = (Region.OPENING_WORD, Region.OPENING_PAIR)
_CORE = (Region.CORE_WORD, *CORE_FIELDS)
_TEXT = (*_WORDS, *_PAIRS)
_BODY = (Region.STRUCTURE, *_TEXT)
_HEADER = tuple(region for region in Region if region not in _BODY)
_BESIDE_SUBJECT = tuple(region for region in _HEADER if region not in (Region.SUBJECT_WORD, Region.SUBJECT))

# Stored models name these: add to them, but never change one.
VOTES = {
    "bayes": (_BAYES, tuple(Region)),
    "bayes_header": (_BAYES, _HEADER),
    "bayes_beside_subject": (_BAYES, _BESIDE_SUBJECT),
    "bayes_structure": (_BAYES, (Region.STRUCTURE,)),
    "bayes_text": (_BAYES, _TEXT),
    "bayes_words": (_BAYES, _WORDS),
    "bayes_pairs": (_BAYES, _PAIRS),
    "bayes_opening": (_BAYES, _OPENING),
    "bounded_header": (_BOUNDED, _BESIDE_SUBJECT),
    "bounded_core": (_BOUNDED, _CORE),
    "bounded_structure": (_BOUNDED, (Region.STRUCTURE,)),
    "spam_core": (_BAYES._replace(floor=13, gain=2, most_innocent=0), _CORE),
    "spam_text": (_BAYES._replace(floor=65, gain=2, most_innocent=0), _TEXT),
    "logistic_header": (_LOGISTIC, _HEADER),
    "logistic_body": (_LOGISTIC, _BODY),
    "markup": (Formula(Column.KNOWN, Column.KNOWN, 30, 1, gain=6), (Region.STRUCTURE,)),
    # Only formats 1 and 2 use the rest.
    "bayes_core": (_BAYES, _CORE),
    "logistic_core": (_LOGISTIC, _CORE),
    "logistic_words": (_LOGISTIC, _WORDS),
    "logistic_structure": (_LOGISTIC, (Region.STRUCTURE,)),
    "logistic_pairs": (_LOGISTIC, _PAIRS),
    "logistic_opening": (_LOGISTIC, _OPENING),
    "length": (Formula(Column.KNOWN, Column.KNOWN, 50, 1, gain=8), _WORDS),
}
# So many word pairs of a field count towards knowing it. More words in it change nothing.
_PAIRS_OF_A_FIELD = 4
# With this many links, files and kinds of markup, a message is no longer plain text.
_RICH = 12

_FORMULAS = np.array([formula for formula, _ in VOTES.values()], float)
_COLUMNS, _DIVISOR_COLUMNS = _FORMULAS[:, :2].T.astype(np.intp)
_FLOORS, _POWERS, _GAINS, _MOST_INNOCENT = _FORMULAS[:, 2:].T.copy()
_READS = np.array([[region in regions for region in Region] for _, regions in VOTES.values()], float)
_IN_HEADER = itemgetter(*_HEADER)
_IN_PAIRS = itemgetter(*_PAIRS)


class View(NamedTuple):
    """How a model sees a message, or one excerpt of it."""

    votes: dict[str, float]
    # The share that the model knows of a few word pairs of each core field: additions hardly move it.
    field_familiarity: float
    # How many header tokens the model knows, and how many word pairs of the text.
    known_headers: float
    known_pairs: float
    # How many tokens each region has.
    sizes: list[float]

    @property
    def bayes(self) -> float:
        return self.votes["bayes"]

    @property
    def logistic(self) -> float:
        return self.votes["logistic_header"] + self.votes["logistic_body"]

    @property
    def is_rich(self) -> bool:
        return self.sizes[Region.STRUCTURE] >= _RICH

    @property
    def familiarity(self) -> float:
        """The share of all header tokens that the model knows."""
        return float((self.known_headers + 1) / (sum(_IN_HEADER(self.sizes)) + 1))


@cache
def _places(width: int) -> NDArray[np.intp]:
    """Where each vote's four sums stand, in a flat table with `width` totals for each vote.

    A table from before format 3 has other figures in the innocent columns, but no vote that bounds them.
    """
    innocent = (np.full(len(VOTES), column) for column in (Column.INNOCENT, Column.INNOCENT_LOG_ODDS))
    columns: NDArray[np.intp] = np.array([_COLUMNS, _DIVISOR_COLUMNS, *innocent])
    return columns + width * np.arange(len(VOTES))


def _tally(totals: Vector) -> tuple[Vector, Vector, Vector]:
    """For each vote: its sum, the factor for that, and the share of innocent tokens that it ignores."""
    sums, divisors, innocent, innocent_log_odds = _READS.dot(totals).take(_places(totals.shape[1]))
    surplus = np.maximum(innocent - _MOST_INNOCENT, 0)
    ignored = surplus / np.maximum(innocent, 1)
    return sums - ignored * innocent_log_odds, _GAINS / (divisors - surplus + _FLOORS) ** _POWERS, ignored


def weigh(vocabulary: Vocabulary, weights: Weights, tokens: Tokens, regions: Regions, sender: float) -> View:
    """`sender` is the vote of the member that reads no tokens."""
    totals = region_sums(vocabulary, weights, tokens, regions)
    sums, factors, _ = _tally(totals)
    known, sizes = totals[:, Column.KNOWN].tolist(), totals[:, -1].tolist()
    found = wanted = 1
    for region in CORE_FIELDS:
        found += known[region] if known[region] < _PAIRS_OF_A_FIELD else _PAIRS_OF_A_FIELD
        wanted += sizes[region] if sizes[region] < _PAIRS_OF_A_FIELD else _PAIRS_OF_A_FIELD
    votes = dict(zip(VOTES, (sums * factors).tolist(), strict=True), sender=sender)
    return View(votes, found / wanted, sum(_IN_HEADER(known)), sum(_IN_PAIRS(known)), sizes)


def token_shares(
    vocabulary: Vocabulary, weights: Weights, tokens: Tokens, regions: Regions
) -> dict[str, Vector]:
    """What each token adds to each vote."""
    columns = weights[vocabulary.rows(tokens)].T
    _, factors, ignored = _tally(region_sums(vocabulary, weights, tokens, regions))
    counted = columns[_COLUMNS] - np.outer(ignored, columns[Column.LOG_ODDS].clip(max=0))
    return dict(zip(VOTES, counted * _READS[:, regions] * factors[:, None], strict=True))
