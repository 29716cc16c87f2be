"""What is trained on and what is tested, round by round. Autolearned labels are never tested."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.errors import DataError
from spamd.training.fit import MIN_PER_CLASS
from spamd.training.fit.examples import Example
from spamd.training.fit.folds import assign_folds

Indices = NDArray[np.intp]


class Round(NamedTuple):
    train: Indices
    test: Indices


def class_totals(examples: Sequence[Example]) -> NDArray[np.intp]:
    """Row n holds the real messages and the spams, labelled by people, among the first n."""
    kinds = [
        (example.trusted and not example.is_spam, example.trusted and example.is_spam) for example in examples
    ]
    return np.cumsum([(0, 0), *kinds], axis=0)


def make_folds(examples: Sequence[Example], count: int) -> Indices:
    ham, spam = class_totals(examples)[-1]
    needed = ceil(MIN_PER_CLASS * count / (count - 1))
    if min(ham, spam) < needed:
        raise DataError(
            f"{count} folds need at least {needed} labelled messages of each class; "
            f"there are {ham} real and {spam} spam"
        )
    return assign_folds(
        [example.features for example in examples], [example.is_spam for example in examples], count
    )


def cross_validation(examples: Sequence[Example], folds: Indices) -> list[Round]:
    trusted = np.array([example.trusted for example in examples])
    rounds = [
        Round(np.flatnonzero(folds != fold), np.flatnonzero((folds == fold) & trusted))
        for fold in np.unique(folds[trusted])
    ]
    for turn in rounds:
        ham, spam = class_totals([examples[index] for index in turn.train])[-1]
        if min(ham, spam) < MIN_PER_CLASS:
            raise DataError(
                f"one fold leaves only {ham} real and {spam} spam to train on, and a model needs "
                f"{MIN_PER_CLASS} of each. Near-duplicates stay in one fold, so give more varied mail"
            )
    return rounds


def replay(examples: Sequence[Example], warm_up: int, step: int) -> list[Round]:
    """For mail in order of arrival: each stretch of `step` messages is tested by a model of all before it."""
    trusted = np.flatnonzero([example.trusted for example in examples])
    rounds = (
        Round(np.arange(start), trusted[(trusted >= start) & (trusted < start + step)])
        for start in range(warm_up, len(examples), step)
    )
    return [turn for turn in rounds if turn.test.size]


def thinned(turn: Round, is_spam: NDArray[np.bool_], share: float) -> Round:
    """The same test, with a random share of each class to train on. A larger share includes a smaller."""
    shuffled = np.random.default_rng(0).permutation(turn.train)
    classes = (shuffled[is_spam[shuffled]], shuffled[~is_spam[shuffled]])
    kept = np.concatenate([members[: ceil(share * len(members))] for members in classes])
    return Round(np.sort(kept), turn.test)
