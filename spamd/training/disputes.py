"""Finds the labels that are one user's taste: mail that the user junks and others keep, or the reverse.

Such a label holds for its user, as a correction, but does not train the model that all share.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from spamd.engine.memory import ALIKE_FROM_ONE_SENDER
from spamd.features import Features, similarity
from spamd.store.keys import NO_KEY
from spamd.store.lessons import SITE
from spamd.store.messages import LabelRow

# One or two like messages in an inbox may be spam that nobody has moved yet.
_HABIT = 3
_MOST_COMPARED = 30

Entry = tuple[LabelRow, Features]


def disputed(entries: Sequence[Entry]) -> set[bytes]:
    """`entries` are in order of arrival."""
    by_sender: defaultdict[int, list[Entry]] = defaultdict(list)
    for row, features in entries:
        if row.trusted and row.keys.sender != NO_KEY:
            by_sender[row.keys.sender].append((row, features))
    found: set[bytes] = set()
    for from_sender in by_sender.values():
        if len(from_sender) > _HABIT:
            spam = [entry for entry in from_sender if entry[0].is_spam]
            ham = [entry for entry in from_sender if not entry[0].is_spam]
            found.update(_outvoted(spam, ham), _outvoted(ham, spam))
    return found


def _outvoted(side: list[Entry], other_side: list[Entry]) -> Iterator[bytes]:
    supporters = {row.user for row, _ in side}
    opposing = [entry for entry in other_side if entry[0].user not in supporters]
    if SITE in supporters or len({row.user for row, _ in opposing}) < len(supporters):
        return
    sketches = [features.sketch for _, features in opposing[-_MOST_COMPARED:]]
    for row, features in side:
        if row.is_spam or row.corrects:
            # Spam that merely forges a sender whom others know is nobody's taste.
            own = features.sketch
            if sum(similarity(own, sketch) >= ALIKE_FROM_ONE_SENDER for sketch in sketches) >= _HABIT:
                yield row.identity
