"""Every reason code that the engine or the daemon gives, in words.

None may contain "yes" in any case: Sieve rules look for that in X-Spam-Status.
"""

from spamd.features.signals import HISTORY_SIGNALS, SIGNALS

REASONS = {
    "NO_MODEL": "there is no model yet",
    "GTUBE": "holds the GTUBE test string",
    "ALLOW_LIST": "the sender is on an allow list",
    "BLOCK_LIST": "the sender is on a block list",
    "CORRECTED_HAM": "the recipient marked a message like this as real",
    "CORRECTED_SPAM": "the recipient marked a message like this as spam",
    "GUARD_UNFAMILIAR": "too little like known spam for the score to be trusted, so it was lowered",
    "GUARD_LITTLE_MAIL": "the model has seen little real mail, so the score was lowered",
    "GUARD_INNOCENT_TEXT": "the text reads like real mail, so the score was kept short of certain",
    "GUARD_UNTESTED": "only tagged: the model has been tested on too little real mail",
    "GUARD_STALE": "only tagged: the model has learned nothing new for too long",
    "EXCERPT": "scored on one piece of the message, which the rest would have drowned",
    "NO_HISTORY": "the database could not be read, so history was left out and spam only tagged",
    "QUARANTINE_FAILED": "only tagged: the quarantine could not take it",
    "SPOOL_FAILED": "not scored: it could not be written to the disk",
    "SCORER_TIMEOUT": "not scored within the deadline",
    "SCORER_CRASHED": "not scored: the scorer died",
    "SCORER_ERROR": "not scored: the scorer failed",
    "INTERNAL": "not scored: the daemon failed",
    **{name.upper(): meaning for name, meaning in (SIGNALS | HISTORY_SIGNALS).items()},
}
