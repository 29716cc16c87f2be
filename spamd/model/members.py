"""A message's tokens and a table of weights in, the votes of the Bayes and logistic members out.

A vote is a sum over the known tokens of some regions, divided by a measure of how many there are. So one
compiled pass over the tokens serves all votes, and a vote splits exactly into each token's share of it.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import cython
import numpy as np
from numpy.typing import NDArray

from spamd.features.tokens import CORE_FIELDS, Region, Regions, Tokens
from spamd.model.vocabulary import Vocabulary

Weights = NDArray[np.float32]
Vector = NDArray[np.float64]


class Column(IntEnum):
    """The table of weights has these for each token. Stored by number."""

    BAYES = 0  # the token's log odds, or 0 if they are too weak to count
    LOGISTIC = 1  # its coefficient times its scale
    SCALE_SQUARED = 2
    SHIPPED_BAYES = 3
    SHIPPED_LOGISTIC = 4
    KNOWN = 5  # 1 if the site's mail had it
    FOREIGN = 6  # 1 if it is common in real mail elsewhere, and the site's real mail never had it


class Vote(NamedTuple):
    column: Column
    regions: tuple[Region, ...]
    # The term under which it is explained.
    term: str
    # This is added to the divisor, which makes a few tokens weak evidence.
    floor: float = 5
    # The innocent tokens together count as at most so many, so that a heap of them does no more than a few.
    most_innocent: float = math.inf


LENGTH_FLOOR = 100.0
_OPENING = (Region.OPENING_WORD, Region.OPENING_PAIR)
_TEXT = (*_OPENING, Region.LATER_WORD, Region.LATER_PAIR)
_STRUCTURE = (Region.STRUCTURE,)
_BODY = (*_STRUCTURE, *_TEXT)
_CORE = (Region.CORE_WORD, *CORE_FIELDS)
_HEADER = tuple(region for region in Region if region not in _BODY)
_BESIDE_SUBJECT = tuple(region for region in _HEADER if region not in (Region.SUBJECT_WORD, Region.SUBJECT))

# Stored models name these: add to them, but never change one.
VOTES = {
    "bayes": Vote(Column.BAYES, tuple(Region), "CONTENT"),
    "bayes_header": Vote(Column.BAYES, _HEADER, "HEADERS"),
    "bayes_beside_subject": Vote(Column.BAYES, _BESIDE_SUBJECT, "HEADERS"),
    "bayes_structure": Vote(Column.BAYES, _STRUCTURE, "CONTENT"),
    "bayes_opening": Vote(Column.BAYES, _OPENING, "CONTENT"),
    "bayes_text": Vote(Column.BAYES, _TEXT, "CONTENT"),
    "bounded_header": Vote(Column.BAYES, _BESIDE_SUBJECT, "HEADERS", most_innocent=4),
    "bounded_core": Vote(Column.BAYES, _CORE, "HEADERS", most_innocent=4),
    "bounded_structure": Vote(Column.BAYES, _STRUCTURE, "CONTENT", most_innocent=4),
    "spam_text": Vote(Column.BAYES, _TEXT, "CONTENT", floor=65, most_innocent=0),
    "logistic_header": Vote(Column.LOGISTIC, _HEADER, "HEADERS", LENGTH_FLOOR),
    "logistic_body": Vote(Column.LOGISTIC, _BODY, "CONTENT", LENGTH_FLOOR),
    "shipped_bayes": Vote(Column.SHIPPED_BAYES, _TEXT, "COMMON_WORDS"),
    "shipped_logistic": Vote(Column.SHIPPED_LOGISTIC, _TEXT, "COMMON_WORDS", LENGTH_FLOOR),
}

# The pass keeps these totals: each column's sum, each column's count of tokens that are not 0, and then the
# sum and the count of the tokens that Bayes finds innocent.
_COUNTS = cython.declare(cython.Py_ssize_t, len(Column))
_INNOCENT_SUM = cython.declare(cython.Py_ssize_t, 2 * _COUNTS)
_INNOCENT_COUNT = cython.declare(cython.Py_ssize_t, _INNOCENT_SUM + 1)
_TOTALS = (len(Region), _INNOCENT_COUNT + 1)
# For each column that votes: the total that divides its sum, and the power of that.
_DIVISORS = {
    Column.BAYES: (_COUNTS + Column.BAYES, 1),
    Column.LOGISTIC: (Column.SCALE_SQUARED, 0.5),
    Column.SHIPPED_BAYES: (_COUNTS + Column.SHIPPED_BAYES, 1),
    Column.SHIPPED_LOGISTIC: (_COUNTS + Column.SHIPPED_LOGISTIC, 0.5),
}
_RECIPES = [
    (name, int(column), *_DIVISORS[column], floor, most_innocent, bytes(regions))
    for name, (column, regions, _, floor, most_innocent) in VOTES.items()
]
_IN_HEADER = bytes(_HEADER)
# Later text is left out, since anyone can add some.
_AT_A_GLANCE = bytes((*_HEADER, *_STRUCTURE, *_OPENING))
_KNOWN, _FOREIGN = int(Column.KNOWN), int(Column.FOREIGN)


class View(NamedTuple):
    """How a model sees a message, or one excerpt of it."""

    votes: dict[str, float]
    # How many tokens of its headers are KNOWN, and how many before the later text are FOREIGN.
    known: float
    foreign: float

    @property
    def bayes(self) -> float:
        return self.votes["bayes"]

    @property
    def logistic(self) -> float:
        return self.votes["logistic_header"] + self.votes["logistic_body"]

    @property
    def shipped(self) -> float:
        return (self.votes["shipped_bayes"] + self.votes["shipped_logistic"]) / 2


@cython.cfunc
def _add_up(
    vocabulary: Vocabulary, table: Weights, message: Tokens, places: Regions, totals: cython.double[:, ::1]
) -> None:
    slots = cython.declare(cython.const[cython.int][::1], vocabulary.slots)
    known = cython.declare(cython.const[cython.uint][::1], vocabulary.tokens)
    tokens = cython.declare(cython.const[cython.uint][:], message)
    regions = cython.declare(cython.const[cython.uchar][:], places)
    found = np.empty(len(tokens), np.int32)
    rows = cython.declare(cython.int[::1], found)
    place: cython.Py_ssize_t
    column: cython.Py_ssize_t
    weight: cython.double
    # These two loops have no branch, so that the processor can wait for many cache misses at once.
    for place in range(len(tokens)):
        rows[place] = slots[tokens[place] & (len(slots) - 1)]
    for place in range(len(tokens)):
        rows[place] *= known[rows[place]] == tokens[place]
    weights = cython.declare(cython.float[:, ::1], table.take(found, axis=0))
    for place in range(len(tokens)):
        if not rows[place]:
            continue
        region: cython.Py_ssize_t = regions[place]
        for column in range(_COUNTS):
            weight = weights[place, column]
            totals[region, column] += weight
            totals[region, _COUNTS + column] += weight != 0
        weight = weights[place, 0]
        totals[region, _INNOCENT_SUM] += min(weight, 0.0)
        totals[region, _INNOCENT_COUNT] += weight < 0


@cython.cfunc
def _total(totals: cython.double[:, ::1], regions: bytes, which: cython.Py_ssize_t) -> cython.double:
    total: cython.double = 0
    region: cython.uchar
    for region in regions:
        total += totals[region, which]
    return total


def weigh(
    vocabulary: Vocabulary,
    weights: Weights,
    tokens: Tokens,
    regions: Regions,
    factors: dict[str, list[float]] | None = None,
) -> View:
    """Return the votes. `factors` gets what each vote multiplies a token by: any other, an innocent one."""
    totals = cython.declare(cython.double[:, ::1], np.zeros(_TOTALS))
    _add_up(vocabulary, weights, tokens, regions, totals)
    votes = {}
    power: cython.double
    floor: cython.double
    most_innocent: cython.double
    for name, column, divisor, power, floor, most_innocent, read in _RECIPES:
        innocent: cython.double = _total(totals, read, _INNOCENT_COUNT)
        surplus: cython.double = max(innocent - most_innocent, 0.0)
        ignored: cython.double = surplus / max(innocent, 1.0)
        factor: cython.double = (_total(totals, read, divisor) - surplus + floor) ** -power
        votes[name] = factor * (_total(totals, read, column) - ignored * _total(totals, read, _INNOCENT_SUM))
        if factors is not None:
            factors[name] = [factor, factor * (1 - ignored)]
    return View(votes, _total(totals, _IN_HEADER, _KNOWN), _total(totals, _AT_A_GLANCE, _FOREIGN))


def token_shares(
    vocabulary: Vocabulary, weights: Weights, tokens: Tokens, regions: Regions
) -> dict[str, Vector]:
    """Return what each token adds to each vote."""
    factors: dict[str, list[float]] = {}
    weigh(vocabulary, weights, tokens, regions, factors)
    columns = weights[vocabulary.rows(tokens)].T
    is_innocent = (columns[Column.BAYES] < 0).astype(np.intp)
    return {
        name: columns[vote.column] * np.isin(regions, vote.regions) * np.take(factors[name], is_innocent)
        for name, vote in VOTES.items()
    }
