"""The tokens that a model knows. A token's row is found in two array look-ups."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.features.tokens import Tokens

UNKNOWN_ROW = 0
_SLOTS_PER_TOKEN = 4


class Vocabulary(NamedTuple):
    slots: NDArray[np.int32]  # a row for each value of a token's low bits; the length is a power of two
    tokens: Tokens  # each row's token

    @classmethod
    def of(cls, wanted: Tokens) -> "Vocabulary":
        """Give the tokens rows, in their order. Where two need one slot, the earlier gets it."""
        slots = np.zeros(1 << (_SLOTS_PER_TOKEN * len(wanted)).bit_length(), np.int32)
        kept = wanted[np.sort(np.unique(wanted & (len(slots) - 1), return_index=True)[1])]
        slots[kept & (len(slots) - 1)] = np.arange(1, len(kept) + 1)
        return cls(slots, np.insert(kept, UNKNOWN_ROW, 0))

    def rows(self, tokens: Tokens) -> NDArray[np.int32]:
        """Return each token's row, or UNKNOWN_ROW."""
        rows: NDArray[np.int32] = self.slots.take(tokens & (len(self.slots) - 1))
        rows *= self.tokens.take(rows) == tokens
        return rows
