"""Fits the logistic member for every fold at once, by conjugate gradients.

The weights are a combination of the messages, so the search keeps one number a message and fold, not one a
token. A step then costs two passes over the tokens for all folds together, and its line search costs none.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]  # a row for each message, a column for each fold
_TINY = 1e-12


def sigmoid(values: Matrix) -> Matrix:
    return 0.5 + 0.5 * np.tanh(values / 2)


def fit_combination(
    kernel: Callable[[Matrix], Matrix],
    is_spam: NDArray[np.bool_],
    costs: Matrix,
    steps: int,
    tick: Callable[[], None],
) -> Matrix:
    """Return the c that minimises |w|²/2 + Σ cost × log loss, for w = Xᵀc. `kernel` multiplies by XXᵀ."""
    target = is_spam[:, None].astype(float)
    combination = margins = direction = direction_margins = last_gradient = np.zeros(costs.shape)
    last_size = np.full(costs.shape[1], np.inf)
    for _ in range(steps):
        gradient = combination + costs * (sigmoid(margins) - target)
        gradient_margins = kernel(gradient)
        momentum = np.maximum(((gradient - last_gradient) * gradient_margins).sum(0) / last_size, 0)
        last_gradient, last_size = gradient, (gradient * gradient_margins).sum(0) + _TINY
        direction = momentum * direction - gradient
        direction_margins = momentum * direction_margins - gradient_margins

        start, bend = (combination * direction_margins).sum(0), (direction * direction_margins).sum(0) + _TINY
        length = _line_search(margins, direction_margins, target, costs, start, bend)
        combination = combination + length * direction
        margins = margins + length * direction_margins
        tick()
    return combination


def _line_search(
    margins: Matrix, step: Matrix, target: Matrix, costs: Matrix, start: Matrix, bend: Matrix
) -> Matrix:
    """Find the step's length by Newton's method, inside a bracket so that it cannot overshoot for ever."""
    length, low, high = np.zeros_like(start), np.zeros_like(start), np.full_like(start, np.inf)
    pull = costs * step
    for _ in range(6):
        chance = sigmoid(margins + length * step)
        slope = start + length * bend + (pull * (chance - target)).sum(0)
        low, high = np.where(slope < 0, length, low), np.where(slope < 0, high, length)
        newton = length - slope / (bend + (pull * step * chance * (1 - chance)).sum(0))
        length = np.where(
            (newton >= low) & (newton <= high), newton, (low + np.minimum(high, 2 * length)) / 2
        )
    return length
