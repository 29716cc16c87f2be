"""The 2×2 table of a predictor against the class."""

from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.stats import fisher_exact, norm

from spamd.study.logistic.dataset import Dataset, Term

SMALLEST_CELL = 5
WALD_95 = float(norm.ppf(0.975))


class Crosstab(NamedTuple):
    ham_no: int
    ham_yes: int
    spam_no: int
    spam_yes: int

    def odds_ratio(self) -> tuple[float, float, float] | tuple[None, None, None]:
        """Return it with the ends of its Wald interval. An empty cell leaves all three undefined."""
        if 0 in self:
            return None, None, None
        log_ratio = log(self.spam_yes * self.ham_no / (self.spam_no * self.ham_yes))
        margin = WALD_95 * sqrt(sum(1 / cell for cell in self))
        return exp(log_ratio), exp(log_ratio - margin), exp(log_ratio + margin)

    def fisher_p(self) -> float | None:
        if not (self.ham_no + self.spam_no and self.ham_yes + self.spam_yes):
            return None
        return float(fisher_exact([self[:2], self[2:]]).pvalue)


def crosstab(data: Dataset, term: Term) -> Crosstab:
    """Count the messages by class and by the term's value. Any value but 0 counts as yes."""
    cells = 2 * data.is_spam + (data.values(term) != 0)
    return Crosstab(*(int(cell) for cell in np.bincount(cells, data.counts, minlength=4)))


def sparseness(data: Dataset, term: Term) -> str | None:
    """Return why the term has too little behind it to be fitted, or None if it has enough."""
    values = data.values(term)
    levels = np.unique(values)
    if len(levels) == 1:
        return "it is the same in every message"
    if len(levels) == 2:
        smallest = np.bincount(2 * data.is_spam + (values == levels[1]), data.counts, minlength=4).min()
    else:
        # A measure such as length is never 0, and needs no messages in that row of its table.
        table = crosstab(data, term)
        smallest = min(table.ham_yes, table.spam_yes)
    if smallest == 0:
        return "its 2×2 table has an empty cell, so its odds ratio is 0 or infinite (separation)"
    if smallest < SMALLEST_CELL:
        return f"its 2×2 table has a nearly empty cell ({smallest:.0f}, under {SMALLEST_CELL})"
    return None
