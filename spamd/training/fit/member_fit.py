"""Fits both members for every fold, and for all the mail, in the same passes over the tokens."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spamd.model.members import LENGTH_FLOOR, Column
from spamd.model.shipped import COMMON_SHARE
from spamd.training.fit.logistic import Matrix, fit_combination

STEPS = 14
_BAYES_PRIOR = 0.01
_DECISIVE_LOG_ODDS = 2.0
_LEAST_SCALE_SQUARED = 0.5
_COST = 300.0
# No sender's header parts the classes this well. Another filter wrote it, and live mail will lack it.
_TOO_TELLING = 0.85

PerToken = NDArray[np.float32]  # a row for each token, a column for each fold


def decisive_log_odds(in_spam: PerToken, in_ham: PerToken) -> PerToken:
    """Return each token's log odds, or 0 if it leans too little for naive Bayes to count it."""
    log_odds = np.log((in_spam + _BAYES_PRIOR) / (in_ham + _BAYES_PRIOR))
    decisive: PerToken = log_odds * (np.abs(log_odds) > _DECISIVE_LOG_ODDS)
    return decisive


def _per_token(matrix: csr_array, per_message: NDArray[np.generic]) -> PerToken:
    totals: PerToken = matrix.T @ per_message.astype(np.float32).repeat(2, axis=0)
    return totals


def fit_members(
    matrix: csr_array,
    is_spam: NDArray[np.bool_],
    weights: Matrix,
    fewest: int,
    in_header: NDArray[np.bool_],
    real_shares: NDArray[np.float32],
    tick: Callable[[], None],
) -> dict[Column, PerToken | NDArray[np.bool_]]:
    """Return the site's columns of the table of weights. Each class counts the same, however large it is.

    `weights` is 0 where a fold holds a message out, and `real_shares` is how common each token is in real
    mail elsewhere. The matrix is used up.
    """
    spam, ham = weights * is_spam[:, None], weights * ~is_spam[:, None]
    spam_total, ham_total = (np.maximum(side.sum(0), 1e-9).astype(np.float32) for side in (spam, ham))
    in_spam, in_ham = _per_token(matrix, spam), _per_token(matrix, ham)
    known = _per_token(matrix, weights > 0) >= fewest
    spam_share, ham_share = in_spam[:, -1] / spam_total[-1], in_ham[:, -1] / ham_total[-1]
    known[in_header & (np.abs(spam_share - ham_share) > _TOO_TELLING)] = False

    # Counts as if both classes had the same size.
    size = 2 / (1 / spam_total + 1 / ham_total)
    in_spam *= size / spam_total
    in_ham *= size / ham_total
    foreign = (real_shares > COMMON_SHARE)[:, None] & (in_ham == 0)
    # What is common in real mail elsewhere is no sign of spam, though the site's real mail may lack it.
    in_ham = np.maximum(in_ham, np.minimum(in_spam, real_shares[:, None] * size))
    log_odds = decisive_log_odds(in_spam, in_ham) * known
    scale_squared = np.log((in_spam + 1) / (in_ham + 1)) ** 2 * known

    # The commonest tokens say next to nothing, and would take a quarter of the solver's time.
    scale_squared[scale_squared < _LEAST_SCALE_SQUARED] = 0
    matrix.data[:] = scale_squared.any(axis=1)[matrix.indices]
    matrix.eliminate_zeros()
    inverse_lengths = (matrix @ scale_squared + LENGTH_FLOOR) ** -0.5

    def token_weights(combination: Matrix) -> PerToken:
        spread = combination.astype(np.float32).repeat(2, axis=0) * inverse_lengths
        result: PerToken = scale_squared * (matrix.T @ spread)
        return result

    def kernel(combination: Matrix) -> Matrix:
        halves = inverse_lengths * (matrix @ token_weights(combination))
        margins: Matrix = (halves[0::2] + halves[1::2]).astype(float)
        return margins

    costs = _COST * weights * size / np.where(is_spam[:, None], spam_total, ham_total)
    logistic = token_weights(fit_combination(kernel, is_spam, costs, STEPS, tick))
    return {
        Column.BAYES: log_odds,
        Column.LOGISTIC: logistic,
        Column.SCALE_SQUARED: scale_squared,
        Column.KNOWN: known,
        Column.FOREIGN: foreign,
    }
