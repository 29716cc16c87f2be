"""Bernoulli naive Bayes on the attributes that share the most information with the class."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import rel_entr

ATTRIBUTE_COUNTS = tuple(range(50, 701, 50))

Floats = NDArray[np.float64]


def mutual_information(in_ham: Floats, in_spam: Floats, ham: int, spam: int) -> Floats:
    """In nats, for words that occur in so many of the real messages and of the spams."""
    joint = np.array([[ham - in_ham, in_ham], [spam - in_spam, in_spam]]) / (ham + spam)
    independent = joint.sum(axis=0, keepdims=True) * joint.sum(axis=1, keepdims=True)
    information: Floats = rel_entr(joint, independent).sum(axis=(0, 1))
    return information


def sweep(train: csr_array, is_spam: NDArray[np.bool_], test: csr_array) -> Floats:
    """The log odds of spam, with a row for each test message and a column for each of ATTRIBUTE_COUNTS."""
    spam = int(is_spam.sum())
    ham = len(is_spam) - spam
    in_ham, in_spam = ((members.astype(np.float32) @ train).astype(float) for members in (~is_spam, is_spam))
    seen = np.flatnonzero(in_ham + in_spam)
    information = mutual_information(in_ham[seen], in_spam[seen], ham, spam)
    chosen = seen[np.argsort(-information, kind="stable")[: ATTRIBUTE_COUNTS[-1]]]

    # Laplace's smoothing: a word never seen in one class is no proof against it.
    given_ham, given_spam = (in_ham[chosen] + 1) / (ham + 2), (in_spam[chosen] + 1) / (spam + 2)
    if_present, if_absent = np.log(given_spam / given_ham), np.log((1 - given_spam) / (1 - given_ham))
    is_used = np.arange(len(chosen))[:, None] < np.array(ATTRIBUTE_COUNTS)
    with_no_word = np.log(spam / ham) + if_absent @ is_used
    log_odds: Floats = with_no_word + test[:, chosen] @ ((if_present - if_absent)[:, None] * is_used)
    return log_odds
