"""The best subset of each size, by the score statistic against the model with no predictors.

That statistic is n·R² of a linear regression of the class on the subset, so the search needs no logistic fit.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spamd.study.logistic.dataset import Dataset, Term


class Subset(NamedTuple):
    score: float
    terms: tuple[Term, ...]


def best_subsets(data: Dataset, terms: Sequence[Term]) -> list[Subset]:
    """Return the best of each size, from one term on. No term may be constant, or a mix of the others."""
    if not terms:
        return []
    covariance = np.cov([*map(data.values, terms), data.is_spam], fweights=data.counts)
    spread = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(spread, spread)
    best = [Subset(-1.0, ())] * (len(terms) + 1)

    def search(required: list[int], optional: list[int]) -> None:
        """Search by branch and bound: dropping a term never raises the statistic."""
        members = required + optional
        inverse, with_class = np.linalg.inv(correlation[np.ix_(members, members)]), correlation[members, -1]
        slopes = inverse @ with_class
        score = data.messages * float(slopes @ with_class)
        if score > best[len(members)].score:
            best[len(members)] = Subset(score, tuple(terms[member] for member in sorted(members)))
        loss = dict(zip(members, data.messages * slopes**2 / np.diag(inverse), strict=True))
        ranked = sorted(optional, key=loss.__getitem__, reverse=True)
        for place in reversed(range(len(ranked))):
            sizes = range(max(len(required) + place, 1), len(members))
            if any(score - loss[ranked[place]] > best[size].score for size in sizes):
                search(required + ranked[:place], ranked[place + 1 :])

    search([], list(range(len(terms))))
    return best[1:]
