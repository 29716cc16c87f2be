"""Finds the row of each token that a model knows, in two array look-ups."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.features.tokens import Tokens

UNKNOWN_ROW = 0


class Vocabulary(NamedTuple):
    slots: NDArray[np.int32]  # a row for each value of a token's low bits; the length is a power of two
    tokens: Tokens  # each row's token

    def rows(self, tokens: Tokens) -> NDArray[np.int32]:
        """UNKNOWN_ROW for a token that is not known."""
        rows: NDArray[np.int32] = self.slots.take(tokens & (len(self.slots) - 1))
        rows *= self.tokens.take(rows) == tokens
        return rows
