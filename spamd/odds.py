"""Log odds and probabilities, apart from the model so that they need no numpy."""

import math

LIKELY = math.log(9)  # Above this the default profile tags.
SURE = math.log(99)


def probability_of(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)
