"""Fits a layer: token weights that give some labelled mail a likeness of ±1, and other mail none.

A sample of the shared model's mail shows which tokens are common, and holds the weights back from them.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array, vstack

from spamd.features.tokens import Tokens, distinct
from spamd.model.layers import Layer, token_values

_SAMPLE = 2000
_MOST_LABELS = 2000
_MOST_TOKENS = 20_000
_COST = 30.0
_STEPS = 25
_BACKGROUND_WEIGHT = 0.1
# A token counts for more with each labelled message that has it, up to this many. What the messages share
# is what later mail of their kind will have; without this, 7 posts of a list tagged 1% of its later ones.
_MOST_REPEATS = 8


class ScoredMail(NamedTuple):
    """A labelled message, and its log odds from a model that has not seen it."""

    tokens: Tokens
    is_spam: bool
    log_odds: float
    kind: int  # The key of its list or its sender.


class Background:
    def __init__(self, mail: Sequence[ScoredMail]) -> None:
        self.mail = mail[:: len(mail) // _SAMPLE + 1]
        self._tokens = _tokens_in(self.mail)
        self._by_token = _matrix(self.mail, self._tokens).tocsc()

    def columns(self, tokens: Tokens) -> csr_array:
        places = self._tokens.searchsorted(tokens)
        known = np.flatnonzero(self._tokens.take(places, mode="clip") == tokens)
        part = self._by_token[:, places[known]].tocsr()
        return csr_array((part.data, known[part.indices], part.indptr), shape=(len(self.mail), len(tokens)))


def fit_layer(
    labels: Sequence[ScoredMail],
    anchors: Sequence[ScoredMail],
    background: Background,
    overruled: Container[tuple[int, bool]] | None = None,
) -> Layer:
    """`anchors` need only stay on their own side, as the background must.

    A user's own layer gives `overruled`: the kinds of mail, each with a class, on which the background has
    no say. It reaches far only from labels of one kind, such as the posts of a list.
    """
    labels, anchors = labels[-_MOST_LABELS:], anchors[-_MOST_LABELS:]
    tokens, count, mail = _tokens_in(labels), len(labels), [*labels, *anchors, *background.mail]
    common = background.columns(tokens)
    rows = vstack((_matrix([*labels, *anchors], tokens), common), format="csr")
    rarity = 1 - np.log1p(np.bincount(common.indices, minlength=len(tokens))) / np.log1p(len(mail))
    signs = np.array([1.0 if each.is_spam else -1.0 for each in mail])
    goals, costs = (np.arange(len(mail)) < count).astype(float), np.full(len(mail), _COST)
    costs[count + len(anchors) :] *= _BACKGROUND_WEIGHT

    present = (rows[:count] > 0).astype(np.float32)
    if overruled is None:
        repeats = present.sum(axis=0)
    else:
        costs[
            [row for row in range(count, len(mail)) if (mail[row].kind, mail[row].is_spam) in overruled]
        ] = 0
        kinds = [(each.kind or row, each.is_spam) for row, each in enumerate(labels)]
        groups = np.unique(kinds, axis=0, return_inverse=True)[1].ravel()
        repeats = (
            (csr_array((np.ones(count), (groups, np.arange(count)))) @ present).max(axis=0).toarray().ravel()
        )
    scale = (rarity * np.minimum(repeats, _MOST_REPEATS)).astype(np.float32)
    rows.data *= scale[rows.indices]

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        short = np.maximum(goals - signs * (rows @ weights.astype(np.float32)), 0)
        pull = rows.T @ (costs * signs * short).astype(np.float32)
        return (weights @ weights + costs @ short**2) / 2, weights - pull

    fitted = minimize(loss, np.zeros(len(tokens)), jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
    weights = (fitted.x * scale).astype(np.float32)
    kept = np.sort(np.argsort(-np.abs(weights), kind="stable")[:_MOST_TOKENS])
    return Layer(tokens[kept], weights[kept])


def _tokens_in(mail: Sequence[ScoredMail]) -> Tokens:
    """Never empty, so that it can be searched."""
    return distinct(np.concatenate([np.zeros(1, np.uint32), *(each.tokens for each in mail)]))


def _matrix(mail: Sequence[ScoredMail], columns: Tokens) -> csr_array:
    if not mail:
        return csr_array((0, len(columns)), dtype=np.float32)
    tokens = np.concatenate([each.tokens for each in mail])
    values = np.concatenate([token_values(each.tokens) for each in mail])
    places = columns.searchsorted(tokens)
    known = columns.take(places, mode="clip") == tokens
    ends = np.append(0, known.cumsum())[np.cumsum([0, *(len(each.tokens) for each in mail)])]
    return csr_array((values[known], places[known], ends), shape=(len(mail), len(columns)))
