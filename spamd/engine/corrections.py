"""Applies a user's corrections to their later mail. In no other way does a label hold for one user."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec

from spamd.features.record import is_of_pairs, similarity
from spamd.sender.evidence import UNKNOWN, Evidence
from spamd.store.events import Reason, StoredCorrection
from spamd.store.history import NO_KEY, Keys

# Shares of word pairs in common. Unrelated messages stay near 0.
_ALIKE_FROM_ONE_SENDER = 0.12
ALIKE_FROM_ANYONE = 0.4


class Message(NamedTuple):
    keys: Keys
    evidence: Evidence
    sketch: bytes


class Correction(NamedTuple):
    label: Literal["ham", "spam"]
    message: Message
    mutes_list: bool

    @classmethod
    def of(cls, stored: StoredCorrection) -> "Correction":
        evidence = msgspec.msgpack.decode(stored.evidence, type=Evidence) if stored.evidence else UNKNOWN
        return cls(stored.label, Message(stored.keys, evidence, stored.sketch), stored.reason == Reason.MUTED)


def corrected_label(
    corrections: Iterable[Correction], message: Message, is_contact: bool, for_everyone: bool = False
) -> Literal["ham", "spam"] | None:
    """Return the label of the first correction that covers this message. They are given newest first.

    A spam label that holds for everyone spares the real mail that its message may have been copied from.
    """
    its_list = message.keys.mailing_list
    for label, earlier, mutes_list in corrections:
        if its_list and its_list == earlier.keys.mailing_list:
            if mutes_list:
                return label
            if label == "ham":
                its_list = NO_KEY  # To rescue one post is to want the list again.
        is_anothers = is_contact or message.keys.sender != earlier.keys.sender
        if (
            for_everyone
            and label == "spam"
            and is_anothers
            and may_be_the_original(earlier, message, is_contact)
        ):
            continue
        if (
            _rescue_covers(earlier, message)
            if label == "ham"
            else _report_covers(earlier, message, is_contact)
        ):
            return label
    return None


def may_be_the_original(spam: Message, other: Message, is_contact: bool) -> bool:
    """Return whether the other may be the real message that a phish has copied, all but proof and links."""
    is_proven = other.evidence.from_authenticated
    if is_proven and other.keys.site == spam.keys.site and not spam.evidence.from_authenticated:
        return True
    links = set(other.keys.links)
    lacking = set(spam.keys.links) - links
    # That means nothing where each copy of the spam links to its own sender's domain.
    links_home = other.keys.site in links and spam.keys.site not in lacking
    return bool(lacking) and (is_proven or is_contact or links_home or links <= set(spam.keys.links))


def _report_covers(reported: Message, message: Message, is_contact: bool) -> bool:
    """Tell whether a spam label applies to this message.

    From can be forged, so the label covers neither a contact nor the sender whom a forger posed as.
    """
    is_proven, was = message.evidence.from_authenticated, reported.evidence
    if is_proven and (was.from_unauthenticated or was.shows_forgery):
        return False
    likeness = similarity(message.sketch, reported.sketch)
    if message.keys.sender == reported.keys.sender != NO_KEY:
        is_doubtful = is_contact or (is_proven and not was.from_authenticated)
        return likeness >= _ALIKE_FROM_ONE_SENDER or not is_doubtful
    return _has_the_same_text(reported, message) and not is_contact


def _rescue_covers(rescued: Message, message: Message) -> bool:
    """Tell whether a ham label applies to this message. A phish copies all but the proof and the links."""
    is_same_sender = message.keys.sender == rescued.keys.sender != NO_KEY
    if is_same_sender and message.evidence.from_authenticated and rescued.evidence.from_authenticated:
        return True
    likeness = similarity(message.sketch, rescued.sketch)
    has_same_links = set(message.keys.links) <= set(rescued.keys.links)
    if is_same_sender:
        return likeness >= _ALIKE_FROM_ONE_SENDER and (has_same_links or not message.evidence.shows_forgery)
    return _has_the_same_text(rescued, message) and has_same_links


def _has_the_same_text(first: Message, second: Message) -> bool:
    """A very short message is sketched by its headers, which strangers share if they came the same way."""
    return is_of_pairs(first.sketch) and similarity(first.sketch, second.sketch) >= ALIKE_FROM_ANYONE
