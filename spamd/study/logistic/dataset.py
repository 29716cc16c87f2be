"""Labelled messages as rows of predictors."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spamd.errors import DataError, UsageError
from spamd.features import SIGNAL_NAMES
from spamd.model.history import History
from spamd.sender.evidence import SIGNALS as SENDER_SIGNALS
from spamd.training.fit.examples import Example

Floats = NDArray[np.float64]
Term = tuple[str, ...]
"""One predictor, or two whose product is meant."""

YES_OR_NO_SIGNALS = (
    "dollar",
    "winner",
    "password",
    "inherit",
    "re_subject",
    "attach",
    "multiple_sent",
    "cc",
    "prior_corr",
    "sender_spam",
    "format",
)
SIGNALS = (*YES_OR_NO_SIGNALS, "exclamation")
MIN_PER_CLASS = 10
# The search for best subsets can take twice as long with each one more.
MAX_PREDICTORS = 25


class Dataset(NamedTuple):
    """Equal rows are kept once, with a count: a hundred thousand messages make few distinct rows."""

    predictors: Mapping[str, Floats]
    is_spam: NDArray[np.bool_]
    counts: NDArray[np.int64]

    @property
    def messages(self) -> int:
        return int(self.counts.sum())

    @property
    def spam(self) -> int:
        return int(self.counts[self.is_spam].sum())

    @property
    def labels(self) -> NDArray[np.bool_]:
        """Whether each message is spam, with equal rows repeated."""
        return np.repeat(self.is_spam, self.counts)

    def values(self, term: Term) -> Floats:
        product: Floats = np.prod([self.predictors[name] for name in term], axis=0)
        return product

    def design(self, terms: Sequence[Term]) -> Floats:
        """Return the intercept's column, and then one for each term."""
        return np.column_stack([np.ones(len(self.counts)), *map(self.values, terms)])


def term_name(term: Term) -> str:
    return "·".join(term)


def make_dataset(predictors: Mapping[str, ArrayLike], is_spam: ArrayLike) -> Dataset:
    """Make a dataset that no order of rows or columns changes. Counts of a yes/no signal become 0 or 1."""
    labels = np.asarray(is_spam, bool)
    spam = int(labels.sum())
    if min(spam, len(labels) - spam) < MIN_PER_CLASS:
        raise DataError(
            f"the study needs at least {MIN_PER_CLASS} messages of each class; "
            f"there are {len(labels) - spam} real and {spam} spam"
        )
    if len(predictors) > MAX_PREDICTORS:
        raise DataError(
            f"the study takes at most {MAX_PREDICTORS} predictors, not {len(predictors)}; "
            "choose some with --predictor"
        )
    names = [name for name in SIGNALS if name in predictors] + sorted(set(predictors) - set(SIGNALS))
    columns = [
        np.asarray(predictors[name]) > 0 if name in YES_OR_NO_SIGNALS else np.asarray(predictors[name])
        for name in names
    ]
    rows, counts = np.unique(np.column_stack([labels, *columns]).astype(float), axis=0, return_counts=True)
    return Dataset(dict(zip(names, rows.T[1:], strict=True)), rows[:, 0] > 0, counts)


def signals_dataset(mail: Sequence[Example], wanted: Collection[str] = ()) -> tuple[Dataset, list[str]]:
    """Return the signals that the filter reads, or those `wanted`, and notes for the report."""
    known = {*SIGNAL_NAMES, *History._fields, *SENDER_SIGNALS}
    if unknown := set(wanted) - known:
        raise UsageError(f"there is no signal `{min(unknown)}`; there are: {', '.join(sorted(known))}")
    examples = [each for each in mail if each.trusted]
    predictors = {name: [_signal(example, name) for example in examples] for name in wanted or SIGNALS}
    notes = []
    if "prior_corr" in predictors and not any(predictors["prior_corr"]):
        notes.append(
            "No message has prior_corr: it needs outgoing mail, or Sent folders under training.sent."
        )
    return make_dataset(predictors, [example.is_spam for example in examples]), notes


def _signal(example: Example, name: str) -> int:
    if name in SENDER_SIGNALS:
        return name in example.evidence.signals
    return int(getattr(example.history, name)) if name in History._fields else example.features.signal(name)
