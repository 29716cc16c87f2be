"""The baselines: keyword rules, of which any one blocks a message."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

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


def has_spam_phrase(words: Sequence[str]) -> bool:
    text = f" {' '.join(words)} "
    return any(f" {phrase} " in text for phrase in SPAM_PHRASES)


def picked_rules_block(train: csr_array, is_spam: NDArray[np.bool_], test: csr_array) -> NDArray[np.bool_]:
    """Rules as an admin might write them from the mail at hand.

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
    blocked: NDArray[np.bool_] = test[:, rules].sum(axis=1) > 0
    return blocked
