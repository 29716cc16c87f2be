"""Each user's own layer over the shared model: it knows the mail that this user alone labels as they do."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.features.tokens import CHANNEL_STARTS, Channel, Tokens
from spamd.store.history import key_of

Tables = Mapping[str, NDArray[Any]]
# A few tokens are weak evidence.
_LENGTH_FLOOR = 50
# A labelled message has a likeness of 1, later mail of its kind about 0.5, and unrelated mail under 0.1.
UNLIKE, _ALIKE = 0.1, 0.4
# Short of the odds of 999, which only the shared model has been tested for.
_FURTHEST = math.log(400)


class Layer(NamedTuple):
    tokens: Tokens  # Sorted.
    weights: NDArray[np.float32]

    def likeness(self, tokens: Tokens) -> float:
        """Above 0 for mail like the layer's spam, and below for mail like its real mail."""
        rows = self.tokens.searchsorted(tokens)
        known = self.tokens.take(rows, mode="clip") == tokens
        return float(self.weights[rows[known]] @ token_values(tokens)[known])

    def applied(self, tokens: Tokens, log_odds: float, required: float = 0) -> float:
        """The shared model's log odds, moved towards the layer's label as far as the mail is like it.

        They can always get past the `required` log odds, at which the user's profile tags.
        """
        likeness = self.likeness(tokens)
        share = min(max(abs(likeness) - UNLIKE, 0) / (_ALIKE - UNLIKE), 1)
        goal = max(log_odds, _FURTHEST, required + 1) if likeness > 0 else min(log_odds, -_FURTHEST)
        return log_odds + share * (goal - log_odds)


def token_values(tokens: Tokens) -> NDArray[np.float32]:
    """The header and the body count alike, whatever their lengths."""
    in_header = int(tokens.searchsorted(CHANNEL_STARTS[Channel.STRUCTURE]))
    counts = np.array([in_header, len(tokens) - in_header])
    return np.repeat((counts + _LENGTH_FLOOR) ** -0.5, counts).astype(np.float32)


def layer_tables(layers: Mapping[tuple[str, ...], Layer]) -> Tables:
    """`layers` stand under all the names of their users. The tables hold only hashes of those."""
    if not layers:
        return {}
    users = [(key_of("address", name), number) for number, names in enumerate(layers) for name in names]
    return {
        "layer_users": np.array(users, np.int64),
        "layer_starts": np.cumsum([0, *(len(layer.tokens) for layer in layers.values())]),
        "layer_tokens": np.concatenate([layer.tokens for layer in layers.values()]),
        "layer_weights": np.concatenate([layer.weights for layer in layers.values()]),
    }


def without_user(tables: Tables, names: Iterable[str]) -> Tables | None:
    """A model's tables without the layer of the user who goes by these names. None if there is none."""
    if "layer_users" not in tables:
        return None
    users, sizes = tables["layer_users"], np.diff(tables["layer_starts"])
    theirs = users[np.isin(users[:, 0], [key_of("address", name) for name in names]), 1]
    if not len(theirs):
        return None
    is_kept = ~np.isin(np.arange(len(sizes)), theirs)
    users, rows = users[is_kept[users[:, 1]]], is_kept.repeat(sizes)
    return {
        **tables,
        "layer_users": np.column_stack((users[:, 0], (is_kept.cumsum() - 1)[users[:, 1]])),
        "layer_starts": np.append(0, sizes[is_kept].cumsum()),
        "layer_tokens": tables["layer_tokens"][rows],
        "layer_weights": tables["layer_weights"][rows],
    }


class Layers:
    def __init__(self, tables: Tables) -> None:
        self._by_key: dict[int, Layer] = {}
        for key, number in tables["layer_users"].tolist() if "layer_users" in tables else ():
            rows = slice(*tables["layer_starts"][number : number + 2])
            self._by_key[key] = Layer(tables["layer_tokens"][rows], tables["layer_weights"][rows])

    def of(self, names: Iterable[str]) -> Layer | None:
        """That of the user who goes by these names."""
        found = (self._by_key.get(key_of("address", name)) for name in names)
        return next(filter(None, found), None) if self._by_key else None
