"""Finds the label events that must wait for the admin: mislabelled batches, and what was rolled back."""

from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from statistics import median

from spamd.learning.labels import latest_labels
from spamd.store.events import Authority, LabelEvent, Reason
from spamd.store.runs import OutOfFold
from spamd.training.context import Context
from spamd.training.fit.folds import near_duplicate_groups
from spamd.training.fitting import Trained
from spamd.users import SITE

# Sound mail, even of a new kind, has under 2% of its labels against typical scores. Wrong labels have half.
_WRONG_SHARE = 0.08
_WRONG_KINDS = 8
_WRONG_KINDS_ONE_WAY = 100


def after_rollbacks(
    events: Sequence[LabelEvent], rolled_back: Container[int], learned: OutOfFold
) -> list[LabelEvent]:
    """Make the events follow the admin's choice of a model, of which `learned` is the training mail.

    What only the runs in `rolled_back` learned waits for review, until a model that has it is active again.
    """

    def followed(event: LabelEvent) -> LabelEvent:
        if learned.get(event.identity, (None,))[0] == (event.label == "spam"):
            if event.state == "pending review" and event.reason == Reason.ROLLED_BACK:
                return event._replace(state="counted")
            if event.state == "pending review" and event.reason == Reason.SHARE_ROLLED_BACK:
                return event._replace(state="accepted")
        elif event.run in rolled_back and event.reason in (Reason.SHARED, Reason.VOUCHED, Reason.PRESUMED):
            if event.state == "counted":
                return event._replace(state="pending review", reason=Reason.ROLLED_BACK)
            if event.state == "accepted":
                return event._replace(state="pending review", reason=Reason.SHARE_ROLLED_BACK)
        return event

    return list(map(followed, events))


def mislabelled(events: Sequence[LabelEvent], run: int, context: Context, judge: Trained) -> set[int]:
    """Return the ids in this run's batches of which `judge` finds much typical of the other class."""
    learned = judge.learned.values()
    by_class = [[score for is_spam, score in learned if is_spam == kind] for kind in (False, True)]
    if not all(by_class):
        return set()
    typical_ham, typical_spam = map(median, by_class)

    def is_mislabelled(batch: Collection[LabelEvent]) -> bool:
        ham, spam = ({each.identity for each in batch if each.label == label} for label in ("ham", "spam"))
        as_spam = [identity for identity in ham if judge.score(identity) >= typical_spam]
        as_ham = [identity for identity in spam if judge.score(identity) <= typical_ham]
        wrong = [some for some, of in ((as_spam, ham), (as_ham, spam)) if len(some) > _WRONG_SHARE * len(of)]
        # A user may well junk real mail, or keep spam, but hardly both.
        is_admins = all(each.user == SITE and not each.is_unlabelled for each in batch)
        fewest = _WRONG_KINDS if len(wrong) == 2 or is_admins else _WRONG_KINDS_ONE_WAY
        # Copies of one message are one mistake, and that may well be the model's.
        features = [context.mail[identity].features for some in wrong for identity in some]
        return len(features) >= fewest and len(set(near_duplicate_groups(features))) >= fewest

    batches = defaultdict(list)
    for event in latest_labels(events, context.person):
        if event.run == run and event.state == "counted" and event.authority > Authority.AUTOLEARN:
            batches[event.source, event.user].append(event)
    found = {event.id for batch in batches.values() if is_mislabelled(batch) for event in batch}
    # A fault in the config is spread over all users' folders.
    rest = [event for (source, _), batch in batches.items() if source == "folder" for event in batch]
    rest = [event for event in rest if event.id not in found]
    return found | {event.id for event in rest} if rest and is_mislabelled(rest) else found
