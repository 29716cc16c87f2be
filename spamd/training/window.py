"""Keeps the store bounded, by the age of its labels and by their number."""

from collections.abc import Mapping, Sequence

from spamd.config.fields import DAY
from spamd.config.training import TrainingSection
from spamd.store.events import Authority, LabelEvent
from spamd.training.context import KnownMessage
from spamd.training.resolve import Audience, Resolved

# Age alone never takes a class below this, so a quiet site keeps enough to train and test on.
KEPT_AT_ANY_AGE = 2000
_UNLABELLED_DAYS = 90


def aged_out(
    labels: Sequence[Resolved], mail: Mapping[bytes, KnownMessage], training: TrainingSection, now: float
) -> set[bytes]:
    """Return the messages to drop. Of too many, the larger class gives way, and its autolearn goes first."""
    oldest = now - training.window_days * DAY

    def worth(label: Resolved) -> tuple[bool, float]:
        counts = label.audience is not Audience.NOBODY and label.event.authority > Authority.AUTOLEARN
        return counts, mail[label.event.identity].arrived

    in_force = sorted(labels, key=worth)
    best = sorted({label.event.identity: label for label in in_force}.values(), key=worth, reverse=True)
    classes = []
    for is_spam in (False, True):
        members = [label.event for label in best if label.is_spam == is_spam]
        floor, rest = members[:KEPT_AT_ANY_AGE], members[KEPT_AT_ANY_AGE:]
        classes.append(floor + [event for event in rest if event.recorded >= oldest])
    smaller, larger = sorted(classes, key=len)
    smaller = smaller[: training.window_messages // 2]
    kept = smaller + larger[: training.window_messages - len(smaller)]
    return {label.event.identity for label in best} - {event.identity for event in kept}


def long_unlabelled(events: Sequence[LabelEvent], labels: Sequence[Resolved], now: float) -> set[bytes]:
    """Return the messages that were forgotten, undone or left pending review a long time ago."""
    kept = {label.event.identity for label in labels}
    kept |= {event.identity for event in events if event.recorded >= now - _UNLABELLED_DAYS * DAY}
    return {event.identity for event in events} - kept
