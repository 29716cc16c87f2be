"""The filters that are compared: Bernoulli naive Bayes, and keyword rules of which any one blocks."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import rel_entr

from spamd.evaluation.measures import Labels, Scores

ATTRIBUTE_COUNTS = tuple(range(50, 701, 50))


# The kind of list that mail clients shipped with. It was written for this baseline, and tuned on no corpus.
SPAM_PHRASES = (
    "100% free", "100% guaranteed", "absolutely free", "act now", "adults only", "be your own boss",
    "business proposal", "call now", "casino", "cialis", "claim your", "congratulations you", "dear friend",
    "earn money", "extra income", "for free !", "free gift", "free trial", "get rich", "limited time offer",
    "lose weight", "lottery", "make money", "money back guarantee", "next of kin", "no credit check",
    "no obligation", "order now", "order today", "risk free", "special promotion", "this is not spam",
    "to be removed", "verify your account", "viagra", "work from home", "you have been selected",
    "you have won", "$ $ $",
)  # fmt: skip
MOST_RULES = 50
FEWEST_SPAMS_A_RULE = 3


def mutual_information(in_ham: Scores, in_spam: Scores, ham: int, spam: int) -> Scores:
    """Return it in nats, for words that occur in so many of the real messages and of the spams."""
    joint = np.array([[ham - in_ham, in_ham], [spam - in_spam, in_spam]]) / (ham + spam)
    independent = joint.sum(axis=0, keepdims=True) * joint.sum(axis=1, keepdims=True)
    information: Scores = rel_entr(joint, independent).sum(axis=(0, 1))
    return information


def sweep(train: csr_array, is_spam: Labels, test: csr_array) -> Scores:
    """Return naive Bayes's log odds: a row for each test message, a column for each of ATTRIBUTE_COUNTS.

    The attributes are the words that share the most information with the class.
    """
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
    log_odds: Scores = with_no_word + test[:, chosen] @ ((if_present - if_absent)[:, None] * is_used)
    return log_odds


def has_spam_phrase(words: Sequence[str]) -> bool:
    text = f" {' '.join(words)} "
    return any(f" {phrase} " in text for phrase in SPAM_PHRASES)


def picked_rules_block(train: csr_array, is_spam: Labels, test: csr_array) -> Labels:
    """Return which test messages are blocked by rules that an admin might write from the training mail.

    Each is the word that catches the most spam still missed, among those that no real message has.
    """
    harmless = np.flatnonzero((~is_spam).astype(np.float32) @ train == 0)
    spam_words = train[is_spam][:, harmless].tocsc()
    missed = np.ones(spam_words.shape[0], np.float32)
    rules: list[int] = []
    while len(rules) < MOST_RULES and (catches := missed @ spam_words).max(initial=0) >= FEWEST_SPAMS_A_RULE:
        best = int(catches.argmax())
        rules.append(harmless[best])
        missed[spam_words[:, [best]].indices] = 0
    blocked: Labels = test[:, rules].sum(axis=1) > 0
    return blocked
