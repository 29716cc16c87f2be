"""Turns a stored model of format 1, 2 or 3 into one that today's formula can score with.

Its tokens keep their weights, and its regressions become readings. What it never knew comes from the shipped
weights. The result has not been tested on the site's mail, so it only tags until training replaces it.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spamd.model.ensemble import Model
from spamd.model.formula import WHOLE
from spamd.model.manifest import (
    HANDICAP,
    CommonManifest,
    EarlierManifest,
    EarlierRegression,
    Formula,
    Manifest,
    Reading,
)
from spamd.model.members import VOTES, Column, Weights
from spamd.model.shipped import COMMON_SHARE, REAL_SHARES, shipped_model
from spamd.model.vocabulary import Vocabulary

# Where the earlier table of weights had each column.
_EARLIER_COLUMNS = {Column.KNOWN: 0, Column.LOGISTIC: 1, Column.SCALE_SQUARED: 2, Column.BAYES: 4}
_SHIPPED_COLUMNS = [Column.SHIPPED_BAYES, Column.SHIPPED_LOGISTIC]
# Today's votes that come nearest to one that has gone or changed its scale.
_NEAREST = {
    "spam_text": {"spam_text": 2.0},
    "spam_core": {"bounded_core": 1.0},
    "bayes_words": {"bayes_text": 1.0},
    "bayes_pairs": {"bayes_text": 1.0},
    "logistic_pairs": {"logistic_body": 0.8},
    "markup": {},
    "sender": {},
}
# A token with these log odds was in next to no real mail.
_ONLY_IN_SPAM = 4.0


def converted_manifest(earlier: EarlierManifest) -> Manifest:
    shipped, stacker, guard = shipped_model().manifest.formula, earlier.stacker, earlier.guard
    whole = _reading(stacker.plain)
    readings = {WHOLE: Reading(whole.start, whole.votes | shipped.shipped.votes)} | {
        name: _reading(regression, HANDICAP)
        for name, regression in stacker.partial.items()
        if regression.votes.keys() <= VOTES.keys() | _NEAREST.keys()
    }
    # Format 1 lists the signals that its mail lacked too, with a weight of 0.
    signals = {name: weight for name, weight in stacker.plain.signals.items() if weight}
    formula = Formula(
        shipped.shipped_signals, shipped.shipped, signals, readings, guard.known_headers, guard.trust
    )
    kept = {name: getattr(earlier, name) for name in CommonManifest.__struct_fields__}
    return Manifest(**kept, formula=formula, converted=True)


def converted(
    earlier: EarlierManifest, known: Vocabulary, table: Weights, tables: Mapping[str, NDArray[Any]]
) -> Model:
    shipped = shipped_model()
    vocabulary = Vocabulary.of(np.concatenate((known.tokens[1:], shipped.vocabulary.tokens[1:])))
    own_rows, shipped_rows = known.rows(vocabulary.tokens), shipped.vocabulary.rows(vocabulary.tokens)
    weights = np.zeros((len(vocabulary.tokens), len(Column)), np.float32)
    for column, place in _EARLIER_COLUMNS.items():
        weights[:, column] = table[own_rows, place]
    for column in _SHIPPED_COLUMNS:
        weights[:, column] = shipped.weights[shipped_rows, column]
    in_no_real_mail = (weights[:, Column.KNOWN] == 0) | (weights[:, Column.BAYES] > _ONLY_IN_SPAM)
    weights[:, Column.FOREIGN] = in_no_real_mail & (shipped.tables[REAL_SHARES][shipped_rows] > COMMON_SHARE)
    kept = {name: each for name, each in tables.items() if name != "sender_traits"}
    return Model(converted_manifest(earlier), vocabulary, weights, kept)


def _reading(regression: EarlierRegression, handicap: float = 0.0) -> Reading:
    votes: defaultdict[str, float] = defaultdict(float)
    for name, weight in regression.votes.items():
        for vote, factor in _NEAREST.get(name, {name: 1.0}).items():
            votes[vote] += factor * weight
    return Reading(regression.intercept - handicap, dict(votes))
