"""All that is kept of a message for scoring and learning: hashes and counts, never text."""

import struct
from dataclasses import dataclass

import numpy as np

from spamd.errors import DataError
from spamd.features.signals import SIGNAL_NAMES
from spamd.features.tokens import CHANNEL_STARTS, Channel, Tokens

SKETCH_SIZE = 32
_STORED = np.dtype("<u4")
_PREFIX = struct.Struct("<BB?x")  # signals, token arrays, GTUBE


@dataclass(frozen=True, slots=True, eq=False)
class Features:
    tokens: Tokens
    signals: bytes
    gtube: bool = False
    # The tokens of pieces of the message that are also scored on their own.
    excerpts: tuple[Tokens, ...] = ()

    def signal(self, name: str) -> int:
        return self.signals[SIGNAL_NAMES.index(name)]

    @property
    def sketch(self) -> bytes:
        """The lowest hashes of the body's word pairs: a fair sample, the same for the same text."""
        start = int(self.tokens.searchsorted(CHANNEL_STARTS[Channel.PAIR]))
        if len(self.tokens) - start < SKETCH_SIZE // 4:
            start = 0
        return self.tokens[start : start + SKETCH_SIZE].astype(_STORED).tobytes()

    def to_bytes(self) -> bytes:
        arrays = (self.tokens, *self.excerpts)
        lengths = np.array([len(array) for array in arrays], _STORED)
        numbers = np.concatenate((lengths, *arrays), dtype=_STORED)
        return _PREFIX.pack(len(self.signals), len(arrays), self.gtube) + numbers.tobytes() + self.signals

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Features":
        try:
            signal_count, array_count, gtube = _PREFIX.unpack_from(stored)
            offset, arrays = _PREFIX.size + 4 * array_count, []
            for length in struct.unpack_from(f"<{array_count}I", stored, _PREFIX.size):
                arrays.append(np.frombuffer(stored, _STORED, length, offset))
                offset += 4 * length
            (signals,) = struct.unpack_from(f"{signal_count}s", stored, offset)
        except (struct.error, ValueError) as error:
            raise DataError(f"a message's cached features are damaged: {error}") from error
        return cls(arrays[0], signals.ljust(len(SIGNAL_NAMES), b"\0"), gtube, tuple(arrays[1:]))


def similarity(first: bytes, second: bytes) -> float:
    """The share of word pairs that two messages have in common, estimated from their sketches."""
    ours, theirs = (set(struct.unpack(f"<{len(sketch) // 4}I", sketch)) for sketch in (first, second))
    if ours.isdisjoint(theirs):
        return 0.0
    sample = sorted(ours | theirs)[:SKETCH_SIZE]
    return len(ours.intersection(theirs, sample)) / len(sample)
