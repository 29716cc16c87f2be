"""Words in, 32-bit tokens out.

A token's top two bits are its channel, so sorted tokens lie channel by channel. The hash is frozen: stored
models and cached features hold nothing else of the mail.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import chain, pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.uint32]


class Channel(IntEnum):
    HEADER = 0
    STRUCTURE = 1
    WORD = 2
    PAIR = 3


CHANNEL_SHIFT = 30
CHANNEL_STARTS = np.array([channel << CHANNEL_SHIFT for channel in Channel], np.uint32)
_MIX = np.uint32(0x9E3779B1)


class Terms(NamedTuple):
    """What is hashed. Header and structure words come in groups, each under a label such as `subject`."""

    header: Sequence[tuple[str, list[bytes]]]
    structure: Sequence[tuple[str, list[bytes]]]
    words: list[bytes]


def _in_order(terms: Terms) -> Tokens:
    """Header words, structure words and body words; then the header's pairs, then the body's."""
    words: list[bytes] = []
    seeds: list[int] = []
    ends = []
    for groups in (terms.header, terms.structure):
        for label, group in groups:
            # An empty word hashes to its seed, and so stands for the label itself.
            words += (b"", *group)
            seeds += [crc32(label.encode())] * (len(group) + 1)
        ends.append(len(words))
    header_end, body_start = ends
    count = body_start + len(terms.words)
    singles = np.fromiter(chain(map(crc32, words, seeds), map(crc32, terms.words)), np.uint32, count)
    pairs = singles[:-1] * _MIX + singles[1:]
    tokens = np.concatenate((singles, pairs[: max(header_end - 1, 0)], pairs[body_start:]))
    tokens *= _MIX
    tokens >>= 2
    tokens[header_end:body_start] |= CHANNEL_STARTS[Channel.STRUCTURE]
    tokens[body_start:count] |= CHANNEL_STARTS[Channel.WORD]
    tokens[count + max(header_end - 1, 0) :] |= CHANNEL_STARTS[Channel.PAIR]
    return tokens


def distinct(tokens: Tokens) -> Tokens:
    """Sorted, each once: several times faster than np.unique. It sorts its argument in place."""
    tokens.sort()
    is_new = np.empty(len(tokens), bool)
    is_new[:1] = True
    np.not_equal(tokens[1:], tokens[:-1], out=is_new[1:])
    return tokens[is_new]


def hash_terms(terms: Terms) -> Tokens:
    return distinct(_in_order(terms))


def _labelled(groups: Sequence[tuple[str, list[bytes]]]) -> Iterator[tuple[str, str]]:
    for label, words in groups:
        yield label, ""
        yield from ((label, word.decode(errors="replace")) for word in words)


def token_names(terms: Terms) -> dict[int, str]:
    """What each token of a message stands for, in words."""
    header = list(_labelled(terms.header))
    words = [word.decode(errors="replace") for word in terms.words]
    names = [
        *(f"{label}: {word}" for label, word in (*header, *_labelled(terms.structure))),
        *words,
        *(
            f"{label}: {word} {following}" if following else f"{label}: {word} (then {next_label}:)"
            for (label, word), (next_label, following) in pairwise(header)
        ),
        *map(" ".join, pairwise(words)),
    ]
    return dict(zip(_in_order(terms).tolist(), (" ".join(name.split()) for name in names), strict=True))
