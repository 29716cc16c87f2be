"""The cost of errors, where blocking a real message costs λ times as much as passing a spam."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

COSTS = (1, 9, 999)
# Each of the two error counts is bounded at 97.5%, so both hold together at 95%.
_Z = 1.96


def threshold(cost: float) -> float:
    """Return the log odds above which acting is the cheaper choice."""
    return math.log(cost)


def _count_ceiling(count: int, total: int) -> float:
    """Return an upper bound on the mean count of rare events, by Byar's approximation to Poisson's."""
    above = count + 1
    return min(above * (1 - 1 / (9 * above) + _Z / (3 * math.sqrt(above))) ** 3, total)


class Confusion(NamedTuple):
    ham: int
    spam: int
    blocked_ham: int
    passed_spam: int

    @property
    def recall(self) -> float | None:
        return 1 - self.passed_spam / self.spam if self.spam else None

    @property
    def precision(self) -> float | None:
        caught = self.spam - self.passed_spam
        return caught / (caught + self.blocked_ham) if caught + self.blocked_ham else None

    def loss(self, cost: float) -> float:
        return cost * self.blocked_ham + self.passed_spam

    def weighted_accuracy(self, cost: float) -> float | None:
        return 1 - self.loss(cost) / (cost * self.ham + self.spam) if self.ham + self.spam else None

    def tcr(self, cost: float) -> float | None:
        """Return the total cost ratio, or None with no spam or no error. Under 1, no filter is cheaper."""
        return self.spam / self.loss(cost) if self.spam and self.loss(cost) else None

    def tcr_floor(self, cost: float) -> float | None:
        """Return the lower bound of the ratio, with 95% confidence. It exists with no errors too."""
        if not self.spam:
            return None
        return self.spam / (
            cost * _count_ceiling(self.blocked_ham, self.ham) + _count_ceiling(self.passed_spam, self.spam)
        )


def confusion(log_odds: Iterable[float], is_spam: Iterable[bool], cost: float) -> Confusion:
    limit = threshold(cost)
    cells = Counter((bool(spam), bool(score > limit)) for score, spam in zip(log_odds, is_spam, strict=True))
    return Confusion(
        ham=cells[False, False] + cells[False, True],
        spam=cells[True, False] + cells[True, True],
        blocked_ham=cells[False, True],
        passed_spam=cells[True, False],
    )
