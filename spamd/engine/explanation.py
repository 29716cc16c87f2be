"""Splits a message's score into what each word and signal added to it."""

from typing import NamedTuple

import numpy as np

from spamd.features import History, Reading
from spamd.features.tokens import token_names
from spamd.model import Model
from spamd.model.members import token_shares
from spamd.model.stacker import signal_values


class Explanation(NamedTuple):
    """In log odds. Together they make up the score before the guard."""

    baseline: float
    words: list[tuple[str, float]]
    signals: list[tuple[str, float]]


def explain(model: Model, reading: Reading, history: History) -> Explanation:
    excerpt = model.score(reading.features, history).excerpt
    if excerpt is None:
        tokens, terms = reading.features.tokens, reading.terms
    else:
        tokens, terms = reading.features.excerpts[excerpt], reading.excerpt_terms[excerpt]
    stacker = model.manifest.stacker
    shares = token_shares(model.vocabulary, model.weights, tokens)
    weights = np.sum([stacker.members[member] * share for member, share in shares.items()], axis=0)
    names = token_names(terms)
    words = [
        (names[token], weight)
        for token, weight in zip(tokens.tolist(), weights.tolist(), strict=True)
        if weight
    ]
    signals = [
        (name.upper(), stacker.signals.get(name, 0.0) * value)
        for name, value in signal_values(reading.features.signals, history).items()
    ]
    return Explanation(
        stacker.intercept,
        sorted(words, key=lambda word: -word[1]),
        sorted(signals, key=lambda signal: -signal[1]),
    )
