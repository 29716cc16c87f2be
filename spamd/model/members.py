"""A message's tokens and a table of weights in, what each member of the ensemble makes of them out.

Everything is a sum over the known tokens, so one look-up and one pass serve all the members.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.features.tokens import CHANNEL_STARTS, Channel, Tokens
from spamd.model.vocabulary import Vocabulary

Weights = NDArray[np.float32]


class Column(IntEnum):
    KNOWN = 0
    LOGISTIC = 1  # the token's coefficient times its scale
    SCALE_SQUARED = 2
    DECISIVE = 3  # 1 if the token leans far enough for the Bayes member to count it
    LOG_ODDS = 4  # of a decisive token
    SURPRISE = 5  # -log P(real), of a decisive token


# Added to the divisors, so that a handful of tokens is weak evidence, however one-sided.
LENGTH_FLOOR = 100.0
DECISIVE_FLOOR = 5.0


class Evidence(NamedTuple):
    bayes: float
    logistic: float
    # The share of the header tokens that the model knows.
    familiarity: float
    # Robinson and Fisher's indicator: near 1 only if much speaks for spam and little against.
    agreement: float
    header_length: float
    body_length: float
    decisive: float
    raw: object = None


def _chi_square_tail(half_statistic: float, count: float) -> float:
    """P(χ² > statistic) with 2 × count degrees of freedom, by Wilson and Hilferty's approximation."""
    spread = 1 / (9 * count)
    deviation = (math.cbrt(half_statistic / count) - 1 + spread) / math.sqrt(spread)
    return math.erfc(deviation / math.sqrt(2)) / 2


def weigh(vocabulary: Vocabulary, weights: Weights, tokens: Tokens) -> Evidence:
    rows = weights.take(vocabulary.rows(tokens), axis=0)
    header_count = int(tokens.searchsorted(CHANNEL_STARTS[Channel.STRUCTURE]))
    membership = np.zeros((2, len(tokens)), np.float32)
    membership[0, :header_count] = membership[1, header_count:] = 1
    header, body = (membership @ rows).tolist()

    header_length = math.sqrt(header[Column.SCALE_SQUARED] + LENGTH_FLOOR)
    body_length = math.sqrt(body[Column.SCALE_SQUARED] + LENGTH_FLOOR)
    decisive = header[Column.DECISIVE] + body[Column.DECISIVE]
    log_odds = header[Column.LOG_ODDS] + body[Column.LOG_ODDS]
    against_ham = header[Column.SURPRISE] + body[Column.SURPRISE]
    agreement = 0.5
    if decisive:
        agreement += (
            _chi_square_tail(against_ham - log_odds, decisive) - _chi_square_tail(against_ham, decisive)
        ) / 2
    return Evidence(
        bayes=log_odds / (decisive + DECISIVE_FLOOR),
        logistic=header[Column.LOGISTIC] / header_length + body[Column.LOGISTIC] / body_length,
        familiarity=header[Column.KNOWN] / header_count if header_count else 1.0,
        agreement=agreement,
        header_length=header_length,
        body_length=body_length,
        decisive=decisive,
        raw=(header, body, header_count, len(tokens)),
    )


def token_shares(vocabulary: Vocabulary, weights: Weights, tokens: Tokens) -> dict[str, NDArray[np.float64]]:
    """What each token adds to each member's score."""
    evidence = weigh(vocabulary, weights, tokens)
    rows = weights[vocabulary.rows(tokens)].astype(float)
    lengths = np.where(
        tokens < CHANNEL_STARTS[Channel.STRUCTURE], evidence.header_length, evidence.body_length
    )
    return {
        "bayes": rows[:, Column.LOG_ODDS] / (evidence.decisive + DECISIVE_FLOOR),
        "logistic": rows[:, Column.LOGISTIC] / lengths,
    }
