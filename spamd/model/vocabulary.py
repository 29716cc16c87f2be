"""Finds the row of each token that a model knows, in two array look-ups, and adds up their weights."""

from typing import NamedTuple

import cython
import numpy as np
from numpy.typing import NDArray

from spamd.features.tokens import Region, Regions, Tokens

UNKNOWN_ROW = 0
_REGIONS = len(Region)


class Vocabulary(NamedTuple):
    slots: NDArray[np.int32]  # a row for each value of a token's low bits; the length is a power of two
    tokens: Tokens  # each row's token

    def rows(self, tokens: Tokens) -> NDArray[np.int32]:
        """UNKNOWN_ROW for a token that is not known."""
        return _rows(self, tokens)


def _rows(vocabulary: Vocabulary, wanted: Tokens) -> NDArray[np.int32]:
    found = np.empty(len(wanted), np.int32)
    rows = cython.declare(cython.int[::1], found)
    tokens = cython.declare(cython.const[cython.uint][:], wanted)
    slots = cython.declare(cython.const[cython.int][::1], vocabulary.slots)
    known = cython.declare(cython.const[cython.uint][::1], vocabulary.tokens)
    place: cython.Py_ssize_t
    # Two loops without a branch, so that the processor can wait for many cache misses at once.
    for place in range(len(tokens)):
        rows[place] = slots[tokens[place] & (len(slots) - 1)]
    for place in range(len(tokens)):
        rows[place] *= known[rows[place]] == tokens[place]
    return found


def region_sums(
    vocabulary: Vocabulary, weights: NDArray[np.float32], tokens: Tokens, regions: Regions
) -> NDArray[np.float64]:
    """For each region: the total of each column of `weights` over its tokens, and last how many those are."""
    picked = cython.declare(cython.float[:, ::1], weights.take(vocabulary.rows(tokens), axis=0))
    region_of = cython.declare(cython.const[cython.uchar][:], regions)
    columns: cython.Py_ssize_t = picked.shape[1]
    totals = np.zeros((_REGIONS, columns + 1))
    sums = cython.declare(cython.double[:, ::1], totals)
    place: cython.Py_ssize_t
    column: cython.Py_ssize_t
    for place in range(len(picked)):
        region: cython.Py_ssize_t = region_of[place]
        for column in range(columns):
            sums[region, column] += picked[place, column]
        sums[region, columns] += 1
    return totals
