"""All that is kept of a message for scoring and learning: hashes and counts, never text."""

import struct
from dataclasses import dataclass

import numpy as np

from spamd.errors import DataError
from spamd.features.signals import SIGNAL_NAMES
from spamd.features.tokens import CHANNEL_SHIFT, CHANNEL_STARTS, Channel, Regions, Tokens

SKETCH_SIZE = 32
_STORED = np.dtype("<u4")
_PREFIX = struct.Struct("<BB??")  # signals, token arrays, GTUBE, whether regions follow the signals


@dataclass(frozen=True, slots=True, eq=False)
class Features:
    tokens: Tokens
    signals: bytes
    gtube: bool = False
    # The tokens of pieces of the message that are also scored on their own.
    excerpts: tuple[Tokens, ...] = ()
    # One for each token. Features cached by the first tokenizer have none.
    regions: Regions | None = None

    def regions_of(self, tokens: Tokens) -> Regions:
        """Return the regions of `self.tokens` or of an excerpt, whose text all counts as an opening."""
        if tokens is self.tokens and self.regions is not None:
            return self.regions
        regions = (tokens >> CHANNEL_SHIFT).astype(np.uint8)
        if self.regions is not None:
            header_end = self.tokens.searchsorted(CHANNEL_STARTS[Channel.STRUCTURE])
            regions[:header_end] = self.regions[:header_end]
        return regions

    def signal(self, name: str) -> int:
        return self.signals[SIGNAL_NAMES.index(name)]

    @property
    def sketch(self) -> bytes:
        """A sample of the body's word pairs, or of the headers if it has too few."""
        return sketch_of_pairs(self.tokens) or self.tokens[:SKETCH_SIZE].astype(_STORED).tobytes()

    def to_bytes(self) -> bytes:
        arrays = (self.tokens, *self.excerpts)
        lengths = np.array([len(array) for array in arrays], _STORED)
        numbers = np.concatenate((lengths, *arrays), dtype=_STORED)
        prefix = _PREFIX.pack(len(self.signals), len(arrays), self.gtube, self.regions is not None)
        return (
            prefix
            + numbers.tobytes()
            + self.signals
            + (b"" if self.regions is None else self.regions.tobytes())
        )

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Features":
        try:
            signal_count, array_count, gtube, has_regions = _PREFIX.unpack_from(stored)
            offset, arrays = _PREFIX.size + 4 * array_count, []
            for length in struct.unpack_from(f"<{array_count}I", stored, _PREFIX.size):
                arrays.append(np.frombuffer(stored, _STORED, length, offset))
                offset += 4 * length
            (signals,) = struct.unpack_from(f"{signal_count}s", stored, offset)
            regions = (
                np.frombuffer(stored, np.uint8, len(arrays[0]), offset + signal_count)
                if has_regions
                else None
            )
        except (struct.error, ValueError) as error:
            raise DataError(f"a message's cached features are damaged: {error}") from error
        return cls(arrays[0], signals.ljust(len(SIGNAL_NAMES), b"\0"), gtube, tuple(arrays[1:]), regions)


def sketch_of_pairs(tokens: Tokens) -> bytes:
    """Return the lowest hashes of the word pairs, which are a fair sample; or nothing if they are too few."""
    pairs = tokens[tokens.searchsorted(CHANNEL_STARTS[Channel.PAIR]) :]
    return pairs[:SKETCH_SIZE].astype(_STORED).tobytes() if len(pairs) >= SKETCH_SIZE // 4 else b""


def is_of_pairs(sketch: bytes) -> bool:
    """Return whether a sketch was drawn from the body, and not from the headers."""
    return int.from_bytes(sketch[: _STORED.itemsize], "little") >> CHANNEL_SHIFT == Channel.PAIR


def similarity(first: bytes, second: bytes) -> float:
    """Estimate from two messages' sketches what share of their word pairs they have in common."""
    ours, theirs = (set(struct.unpack(f"<{len(sketch) // 4}I", sketch)) for sketch in (first, second))
    if ours.isdisjoint(theirs):
        return 0.0
    sample = sorted(ours | theirs)[:SKETCH_SIZE]
    return len(ours.intersection(theirs, sample)) / len(sample)
