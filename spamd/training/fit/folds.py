"""Finds near-duplicates, and splits mail into folds that keep them together.

With copies on both sides of a fold, held-out figures measure memory, and calibration is too sure of itself.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from spamd.features import Features
from spamd.features.tokens import CHANNEL_SHIFT, CHANNEL_STARTS, Channel, Tokens

_BINS = 24
_BAND = 3
_LEAST_AGREEMENT = 0.65
_FEWEST_PAIRS = 8
_SAMPLE = 1000
_SLOT_MASK = (1 << 24) - 1
_PAIR_BINS = (CHANNEL_STARTS[Channel.PAIR] + np.arange(_BINS) * ((1 << CHANNEL_SHIFT) // _BINS)).astype(
    np.uint32
)
_ALL_BINS = (np.arange(_BINS) * ((1 << 32) // _BINS)).astype(np.uint32)


def _signature(tokens: Tokens) -> NDArray[np.uint32]:
    """Return a MinHash: the lowest token in each range, of the word pairs or, if they are few, of all."""
    if not len(tokens):
        return _ALL_BINS
    positions = tokens.searchsorted(_PAIR_BINS)
    if len(tokens) - positions[0] < _FEWEST_PAIRS:
        positions = tokens.searchsorted(_ALL_BINS)
    signature: NDArray[np.uint32] = tokens.take(positions, mode="clip")
    return signature


def near_duplicate_groups(features: Sequence[Features]) -> NDArray[np.intp]:
    """Number the messages, alike for those that have about two thirds of their text in common."""
    return _groups(each.tokens for each in features)


def count_distinct(features: Sequence[Features]) -> int:
    """Count the groups of near-duplicates, whatever numbers and times are filled into them."""
    sample = np.sort(np.concatenate([each.tokens for each in features[:: len(features) // _SAMPLE + 1]]))
    recurs = np.zeros(_SLOT_MASK + 1, bool)
    recurs[sample[1:][sample[1:] == sample[:-1]] & _SLOT_MASK] = True
    return int(_groups(each.tokens[recurs.take(each.tokens & _SLOT_MASK)] for each in features).max()) + 1


def _groups(messages: Iterable[Tokens]) -> NDArray[np.intp]:
    signatures = np.array([_signature(tokens) for tokens in messages]).reshape(-1, _BINS)
    members, leaders = [], []
    for start in range(0, _BINS, _BAND):
        band = np.ascontiguousarray(signatures[:, start : start + _BAND]).view(f"V{4 * _BAND}").ravel()
        _, first, bucket = np.unique(band, return_index=True, return_inverse=True)
        alike = np.flatnonzero((signatures == signatures[first[bucket]]).mean(axis=1) >= _LEAST_AGREEMENT)
        members.append(alike)
        leaders.append(first[bucket[alike]])
    edges = (np.concatenate(members), np.concatenate(leaders))
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(signatures),) * 2)
    groups: NDArray[np.intp] = connected_components(graph, directed=False)[1].astype(np.intp)
    return groups


def deal_groups(groups: NDArray[np.intp], is_spam: NDArray[np.bool_], count: int) -> NDArray[np.intp]:
    """Return each message's fold. Groups are dealt out in turn, class by class and the largest first."""
    sizes = np.bincount(groups)
    mostly_spam = np.bincount(groups, is_spam) * 2 > sizes
    order = np.lexsort((np.random.default_rng(0).random(len(sizes)), -sizes, mostly_spam))
    fold_of_group = np.empty(len(sizes), np.intp)
    fold_of_group[order] = np.arange(len(sizes)) % count
    return fold_of_group[groups]


def assign_folds(features: Sequence[Features], is_spam: Sequence[bool], count: int) -> NDArray[np.intp]:
    return deal_groups(near_duplicate_groups(features), np.array(is_spam, bool), count)
