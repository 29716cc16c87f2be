"""Log odds: their landmarks, and as a probability. Apart from the model, so that they need no numpy."""

import math

# Above these the default profile tags.
LIKELY = math.log(9)
SURE = math.log(99)


def probability_of(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)
