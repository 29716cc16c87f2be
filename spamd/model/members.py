"""A message's tokens and a table of weights in, the votes of the ensemble's members out.

Every vote is a sum over the known tokens of some regions, divided by a measure of how many there are.
So one look-up serves all the votes, and a vote splits exactly into each token's share of it.
"""

import math
from enum import IntEnum
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.features.tokens import CORE_FIELDS, MAIN_FIELDS, Region, Regions, Tokens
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
    SURPRISE = 5  # -log P(real) of a decisive token


class Formula(NamedTuple):
    """gain × Σ column / (Σ divisor + floor) ** power. The floor makes a few tokens weak evidence."""

    column: Column
    divisor: Column
    floor: float
    power: float
    gain: float = 1


LENGTH_FLOOR = 100.0
_BAYES = Formula(Column.LOG_ODDS, Column.DECISIVE, 5, 1)
_LOGISTIC = Formula(Column.LOGISTIC, Column.SCALE_SQUARED, LENGTH_FLOOR, 0.5)
_WORDS = (Region.OPENING_WORD, Region.LATER_WORD)
_PAIRS = (Region.OPENING_PAIR, Region.LATER_PAIR)
_OPENING = (Region.OPENING_WORD, Region.OPENING_PAIR)
_CORE = (Region.CORE_WORD, *CORE_FIELDS)
_BODY = (Region.STRUCTURE, *_WORDS, *_PAIRS)
_HEADER = tuple(region for region in Region if region not in _BODY)
_BESIDE_SUBJECT = tuple(region for region in _HEADER if region not in (Region.SUBJECT_WORD, Region.SUBJECT))

# Stored models name these: add to them, but never change one.
VOTES = {
    "bayes": (_BAYES, tuple(Region)),
    "bayes_header": (_BAYES, _HEADER),
    "bayes_beside_subject": (_BAYES, _BESIDE_SUBJECT),
    "bayes_core": (_BAYES, _CORE),
    "bayes_structure": (_BAYES, (Region.STRUCTURE,)),
    "bayes_words": (_BAYES, _WORDS),
    "bayes_pairs": (_BAYES, _PAIRS),
    "bayes_opening": (_BAYES, _OPENING),
    "logistic_header": (_LOGISTIC, _HEADER),
    "logistic_body": (_LOGISTIC, _BODY),
    "logistic_core": (_LOGISTIC, _CORE),
    "logistic_words": (_LOGISTIC, _WORDS),
    "logistic_structure": (_LOGISTIC, (Region.STRUCTURE,)),
    "logistic_pairs": (_LOGISTIC, _PAIRS),
    "logistic_opening": (_LOGISTIC, _OPENING),
    "length": (Formula(Column.KNOWN, Column.KNOWN, 50, 1, gain=8), _WORDS),
    "markup": (Formula(Column.KNOWN, Column.KNOWN, 30, 1, gain=6), (Region.STRUCTURE,)),
}
# So many word pairs of a field count towards knowing it. More words in it change nothing.
_PAIRS_OF_A_FIELD = 4
# With this many links, files and kinds of markup, a message is no longer plain text.
_RICH = 12


def _selector(columns: list[Column]) -> Vector:
    """For each vote, which regions and column to add up."""
    selector = np.zeros((len(VOTES), len(Region), len(Column)))
    for row, column, (_, regions) in zip(selector, columns, VOTES.values(), strict=True):
        row[list(regions), column] = 1
    return selector


_FLOORS, _POWERS, _GAINS = np.array([formula[2:] for formula, _ in VOTES.values()], float).T
_NUMERATORS = _selector([formula.column for formula, _ in VOTES.values()]) * _GAINS[:, None, None]
_DIVISORS = _selector([formula.divisor for formula, _ in VOTES.values()])
_IN_HEADER = itemgetter(*_HEADER)


class View(NamedTuple):
    """How a model sees a message, or one excerpt of it."""

    votes: dict[str, float]
    # The share of the header tokens that the model knows.
    familiarity: float
    # Robinson and Fisher's indicator: near 1 only if much speaks for spam and little against it.
    agreement: float
    # How many header tokens the model knows.
    known_headers: float
    # As `familiarity`, but for a few word pairs of each main field: what a sender adds hardly moves it.
    field_familiarity: float
    # The main fields that the message has.
    fields: list[int]
    is_rich: bool

    @property
    def bayes(self) -> float:
        return self.votes["bayes"]

    @property
    def logistic(self) -> float:
        return self.votes["logistic_header"] + self.votes["logistic_body"]


def _chi_square_tail(half_statistic: float, count: float) -> float:
    """P(χ² > statistic) with 2 × count degrees of freedom, by Wilson and Hilferty's approximation."""
    spread = 1 / (9 * count)
    deviation = (math.cbrt(half_statistic / count) - 1 + spread) / math.sqrt(spread)
    return math.erfc(deviation / math.sqrt(2)) / 2


def _agreement(totals: list[float]) -> float:
    count, against_ham = totals[Column.DECISIVE], totals[Column.SURPRISE]
    if not count:
        return 0.5
    against_spam = against_ham - totals[Column.LOG_ODDS]
    return (1 + _chi_square_tail(against_spam, count) - _chi_square_tail(against_ham, count)) / 2


def _divisors(sums: Vector) -> Vector:
    divisors: Vector = (_DIVISORS.reshape(len(VOTES), -1).dot(sums.ravel()) + _FLOORS) ** _POWERS
    return divisors


def weigh(vocabulary: Vocabulary, weights: Weights, tokens: Tokens, regions: Regions, sender: float) -> View:
    """`sender` is the vote of the member that reads no tokens."""
    totals = region_sums(vocabulary, weights, tokens, regions)
    sums = totals[:, :-1]
    votes = _NUMERATORS.reshape(len(VOTES), -1).dot(sums.ravel()) / _divisors(sums)
    known, counts = sums[:, Column.KNOWN].tolist(), totals[:, -1].tolist()
    known_headers = sum(_IN_HEADER(known))
    familiarity = (known_headers + 1) / (sum(_IN_HEADER(counts)) + 1)
    fields = [region for region in MAIN_FIELDS if counts[region]]
    found = wanted = 1
    for region in fields:
        found += known[region] if known[region] < _PAIRS_OF_A_FIELD else _PAIRS_OF_A_FIELD
        wanted += counts[region] if counts[region] < _PAIRS_OF_A_FIELD else _PAIRS_OF_A_FIELD
    return View(
        dict(zip(VOTES, votes.tolist(), strict=True), sender=sender),
        familiarity,
        _agreement(sums.sum(axis=0).tolist()),
        known_headers,
        found / wanted if fields else familiarity,
        fields,
        counts[Region.STRUCTURE] >= _RICH,
    )


def token_shares(
    vocabulary: Vocabulary, weights: Weights, tokens: Tokens, regions: Regions
) -> dict[str, Vector]:
    """What each token adds to each vote."""
    rows = weights[vocabulary.rows(tokens)]
    sums = region_sums(vocabulary, weights, tokens, regions)[:, :-1]
    shares = (_NUMERATORS[:, regions] * rows).sum(axis=2) / _divisors(sums)[:, None]
    return dict(zip(VOTES, shares, strict=True))
