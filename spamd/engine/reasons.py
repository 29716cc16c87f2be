"""Every reason code that the engine or the daemon gives, in words.

None may contain "yes" in any case: Sieve rules look for that in X-Spam-Status.
"""

from spamd.model.signals import SIGNALS
from spamd.policy import rules

SIGNAL_REASONS = {name.upper(): signal.sentence for name, signal in SIGNALS.items()}
REASONS = {
    "NO_MODEL": "the site has no model of its own yet, so the shipped weights scored it, and they only tag",
    # Only decisions from before 0.4.0 have these two.
    "USER_SPAM": "it is like mail that this recipient calls spam, so the score was raised for them",
    "USER_HAM": "it is like mail that this recipient calls real, so the score was lowered for them",
    "GUARD_LITTLE_MAIL": "the model has seen little real mail, so its opinion counted less",
    "GUARD_UNFAMILIAR": "the model knows too little of this message, so its opinion counted less",
    "GUARD_NEW_KIND": "the model has seen little real mail of this kind, so its opinion counted less",
    "GUARD_INNOCENT_TEXT": "the text reads like real mail, so the score was kept short of certain",
    "GUARD_IN_PART": "milder than its score, which rests on a part of the message or on the shipped weights",
    "GUARD_CONVERTED": "only tagged: the model is from an earlier release, and the next training replaces it",
    "GUARD_UNTESTED": "only tagged: the model has been tested on too little real mail",
    "GUARD_ESTABLISHED": "only tagged: its sender is proven, widely used, and not known here for spam",
    "GUARD_STALE": "only tagged: the model has learned nothing new for too long",
    "EXCERPT": "scored on one piece of the message, which the rest would have drowned",
    "NO_HISTORY": "the database could not be read, so history was left out and spam only tagged",
    "NO_DNS": "only tagged: the resolver could not be trusted, so the sender was not fully checked",
    "OWNER_UNKNOWN": "only tagged: the mail server's tables have not yet said whose address this is",
    "QUARANTINE_FAILED": "only tagged: the quarantine could not take it",
    "SPLIT_FAILED": "got the mildest recipient's outcome: a copy of their own could not be kept",
    "SPAMC": "Exim or spamc asked for the verdict, and the mail server decided what to do with the message",
    "REJECT_ADVISED": "the mail server was told that it may refuse it; its own log says whether it did",
    "NO_MILTER": "milder than it earned: only a milter can hold mail, or treat each recipient differently",
    "SPOOL_FAILED": "not scored: it could not be written to the disk",
    "SCORER_TIMEOUT": "not scored within the deadline",
    "SCORER_CRASHED": "not scored: the scorer died",
    "SCORER_ERROR": "not scored: the scorer failed",
    "INTERNAL": "not scored: the daemon failed",
    **SIGNAL_REASONS,
    **rules.REASONS,
}


def meaning_of(code: str) -> str | None:
    """Return None for a code that only another release knows."""
    return next(
        (f"it matches the admin's rule {name}" for name in rules.rules_named([code])), REASONS.get(code)
    )


def in_words(code: str) -> str:
    return f"{code}: {meaning}" if (meaning := meaning_of(code)) else code
