"""Chooses the tokens that a model will know, and lays the training mail out as a sparse matrix of them."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from spamd.features.tokens import CHANNEL_STARTS, Channel, Tokens
from spamd.model.vocabulary import UNKNOWN_ROW, Vocabulary

# This bounds a model's size, however much mail there is.
MOST_TOKENS = 500_000
_MESSAGES_PER_BATCH = 2000
# A token in so many messages gets its slot before a shipped one does.
_COMMON = 5


def choose_vocabulary(messages: Sequence[Tokens], shipped: Tokens) -> tuple[Vocabulary, int]:
    """Return the shipped tokens with the commonest others, and how many messages those had to be in."""
    everything = np.concatenate(messages)
    everything.sort()
    fewest = 1
    while len(tokens := _occurring(everything, fewest)) > MOST_TOKENS:
        fewest += 1 + fewest // 4
    counts = everything.searchsorted(tokens, "right") - everything.searchsorted(tokens, "left")
    # This order also keeps the weights that most messages need close together in memory.
    commonest_first = tokens[np.argsort(-counts, kind="stable")]
    common, rare = np.split(commonest_first, [np.count_nonzero(counts >= _COMMON)])
    return Vocabulary.of(np.concatenate((common, shipped, rare))), fewest


def _occurring(everything: Tokens, times: int) -> Tokens:
    """Return the tokens that stand at least so many times in a sorted array."""
    span = max(len(everything) - times + 1, 0)
    wanted = everything[:span] == everything[times - 1 :]
    wanted[1:] &= everything[1:span] != everything[: max(span - 1, 0)]
    tokens: Tokens = everything[:span][wanted]
    return tokens


def presence_matrix(vocabulary: Vocabulary, messages: Sequence[Tokens]) -> csr_array:
    """Return two rows for each message, its header and its body, with a 1 for each known token."""
    columns, lengths = [], []
    for start in range(0, len(messages), _MESSAGES_PER_BATCH):
        batch = messages[start : start + _MESSAGES_PER_BATCH]
        tokens = np.concatenate(batch)
        rows = vocabulary.rows(tokens)
        known = rows != UNKNOWN_ROW
        halves = np.repeat(2 * np.arange(len(batch)), [len(message) for message in batch])
        halves += tokens >= CHANNEL_STARTS[Channel.STRUCTURE]
        columns.append(rows[known])
        lengths.append(np.bincount(halves[known], minlength=2 * len(batch)))
    ends = np.concatenate(([0], *lengths)).cumsum().astype(np.int32)
    indices = np.concatenate(columns)
    columns.clear()
    return csr_array(
        (np.ones(len(indices), np.float32), indices, ends), shape=(len(ends) - 1, len(vocabulary.tokens))
    )
