"""Words in, 32-bit tokens out.

A token's top two bits are its channel, so sorted tokens lie channel by channel. The hash is frozen: stored
models and cached features hold nothing else of the mail.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import pairwise, repeat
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


def _grouped_hashes(groups: Sequence[tuple[str, list[bytes]]]) -> list[int]:
    hashes: list[int] = []
    for label, words in groups:
        seed = crc32(label.encode())
        hashes.append(seed)
        hashes += map(crc32, words, repeat(seed))
    return hashes


def _in_order(terms: Terms) -> Tokens:
    """Header words, their pairs, structure words, body words and their pairs."""
    hashes = _grouped_hashes(terms.header)
    header_end = len(hashes)
    hashes += _grouped_hashes(terms.structure)
    body_start = len(hashes)
    hashes += map(crc32, terms.words)
    singles = np.array(hashes, np.uint32)
    pairs = (singles[:-1] * _MIX + singles[1:]) * _MIX
    singles *= _MIX
    singles >>= 2
    pairs >>= 2
    return np.concatenate(
        (
            singles[:header_end],
            pairs[: max(header_end - 1, 0)],
            singles[header_end:body_start] | CHANNEL_STARTS[Channel.STRUCTURE],
            singles[body_start:] | CHANNEL_STARTS[Channel.WORD],
            pairs[body_start:] | CHANNEL_STARTS[Channel.PAIR],
        )
    )


def distinct(tokens: Tokens) -> Tokens:
    """Sorted, each once: several times faster than np.unique. It sorts its argument in place."""
    tokens.sort()
    is_new = np.ones(len(tokens), bool)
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
        *(f"{label}: {word}".rstrip() for label, word in header),
        *(
            f"{label}: {word} {following}" if following else f"{label}: {word} (then {next_label}:)"
            for (label, word), (next_label, following) in pairwise(header)
        ),
        *(f"{label}: {word}".rstrip() for label, word in _labelled(terms.structure)),
        *words,
        *map(" ".join, pairwise(words)),
    ]
    return dict(zip(_in_order(terms).tolist(), (" ".join(name.split()) for name in names), strict=True))
