"""Decides what each label counts for: label events in; for each, a weight, an audience and a reason out.

docs/how-to/training.md states the rule. Nothing here reads or writes anything, and the active
model has no say, so that a poisoned one cannot choose what its successor learns.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from spamd.config.fields import DAY
from spamd.learning.labels import latest_labels
from spamd.odds import LIKELY, SURE
from spamd.store.events import FOR_THE_USER, Authority, LabelEvent, Reason, Standing
from spamd.store.runs import Progress
from spamd.training.context import Context
from spamd.training.fit import MIN_PER_CLASS
from spamd.training.habits import HABIT, Habits
from spamd.users import SITE

# Inbox mail is presumed real if it scores below all but this share of the spam that was reported next.
_SPIES_BELOW = 0.05
_FEWEST_SPIES, _MOST_SPIES = 10, 39
_PRESUMED_WEIGHT = 0.5
_CORRECTION_DAYS = 180
# Of the labels that one message has, the one whose reason comes first is learned.
_LEARNED = (Reason.SHARED, Reason.VOUCHED, Reason.PRESUMED, Reason.AUTOLEARN)


class Audience(Enum):
    EVERYONE = "everyone"
    USER = "the user"
    NOBODY = "nobody"


class Resolved(NamedTuple):
    """A label, and what it counts for."""

    event: LabelEvent
    reason: Reason
    audience: Audience = Audience.EVERYONE
    weight: float = 1.0
    # What the published error rates take it for. None if no person confirmed it.
    standing: Standing | None = None

    @property
    def is_spam(self) -> bool:
        return self.event.label == "spam"

    def is_correction(self, now: float) -> bool:
        """Tell whether it is to decide its user's next mail that is like it, whatever the model says."""
        is_recent = self.event.corrects and now - self.event.recorded < _CORRECTION_DAYS * DAY
        return self.audience is Audience.USER or (self.reason is Reason.SHARED and is_recent)

    @property
    def is_confirmed(self) -> bool:
        """Whether a model may be tested on it."""
        return self.standing is not None and self.event.authority > Authority.AUTOLEARN


# Gives the log odds of a message, named by its identity, from a model that has not seen it.
Scorer = Callable[[bytes], float]
# Fits a model on some labels.
Baseline = Callable[[Sequence[Resolved]], Scorer]


class Resolution(NamedTuple):
    labels: list[Resolved]
    progress: Progress


def resolve(events: Sequence[LabelEvent], context: Context, baseline: Baseline) -> Resolution:
    """Return a label for each person's latest event about a message. At most one of them is for everyone."""
    latest = latest_labels(events, context.person)
    habits = Habits(latest, context)

    shared = {each.id: each for each in habits.reports if _takes_nothing_from_others(each, habits)}
    copies = habits.copies_of(shared.values())
    periods = habits.sorted_periods(copies)
    spam = [each for each in latest if each.label == "spam" and each.authority == Authority.KEPT]
    arrivals = sorted(
        {(context.mail[each.identity].arrived, each.identity) for each in (*spam, *shared.values())}
    )
    reported_until = arrivals[-_FEWEST_SPIES][0] + DAY if len(arrivals) >= _FEWEST_SPIES else 0

    def is_sorted(event: LabelEvent) -> bool:
        start, end = periods.get(context.person(event.user), (0, 0))
        return start < context.mail[event.identity].arrived < end

    def provisional_reason(event: LabelEvent) -> Reason:
        """Return what the label counts for, unless the baseline has a reason against it."""
        arrived = context.mail[event.identity].arrived
        if event.id in habits.unfiled:
            return Reason.UNFILED
        if event.state == "accepted" and event.authority > Authority.AUTOLEARN:
            return Reason.SHARED
        if not event.is_unlabelled:
            return Reason.SHARED if event.id in shared or habits.is_admin(event) else Reason.PERSONAL
        is_recent = context.now - arrived < context.training.grace_days * DAY
        if event.authority == Authority.AUTOLEARN:
            return Reason.WAITING if is_recent or event.label == "ham" else Reason.AUTOLEARN
        if event.label == "spam":  # Another filter put it in Junk.
            return Reason.DOUBTFUL if habits.is_wanted_by_others(event) else Reason.PRESUMED
        if event.identity in copies:
            return Reason.DOUBTFUL
        if event.unread and is_recent:
            return Reason.WAITING
        if is_sorted(event) or habits.is_from_correspondent(event):
            return Reason.VOUCHED
        # Spam of a time from which there are few reports cannot be told from real mail.
        return Reason.PRESUMED if arrived < reported_until else Reason.WAITING

    provisional = {event.id: provisional_reason(event) for event in latest}
    reasons = _checked(latest, provisional, habits, context, baseline)
    weights = {Reason.PRESUMED: _PRESUMED_WEIGHT, Reason.AUTOLEARN: context.training.opinion_weight}
    labels = [
        Resolved(event, reason, audience, weights.get(reason, 1), _standing(event, reason, is_sorted(event)))
        for event, reason, audience in _with_audiences(latest, reasons)
    ]
    reporters = {context.person(report.user) for report in habits.reports}
    inboxes = {event.user for event in latest if (event.source, event.label) == ("folder", "ham")}
    counts = habits.users, reporters - {SITE}, periods.keys() - {SITE}, inboxes
    return Resolution(labels, Progress(*map(len, counts)))


def confirmed_labels(events: Sequence[LabelEvent], context: Context) -> list[Resolved]:
    """Return a label for each message that a person has confirmed, whomever it holds for."""
    labels = resolve(events, context, lambda labels: lambda identity: 0.0).labels
    labels.sort(key=lambda label: label.audience is Audience.EVERYONE)
    return list({label.event.identity: label for label in labels if label.is_confirmed}.values())


def _takes_nothing_from_others(report: LabelEvent, habits: Habits) -> bool:
    if habits.is_admin(report) or report.state == "accepted":
        return True
    keys = habits.keys_of(report)
    # Backscatter looks just like the bounces that everyone wants.
    if habits.is_wanted_by_others(report) or keys.bounced_to:
        return False
    if not keys.mailing_list:
        return True
    # Lists get spam too. It starts a thread, and those who report it go on reading the list.
    is_lists_spam = habits.reads_list(report) and not keys.replies
    return is_lists_spam or (habits.votes(report) >= HABIT and not habits.list_has_readers(report))


def _checked(
    events: Sequence[LabelEvent],
    provisional: Mapping[int, Reason],
    habits: Habits,
    context: Context,
    baseline: Baseline,
) -> dict[int, Reason]:
    """Put what no person has settled to a baseline model, which has learned only what is settled."""
    if set(provisional.values()).isdisjoint(
        (Reason.PERSONAL, Reason.VOUCHED, Reason.PRESUMED, Reason.AUTOLEARN)
    ):
        return dict(provisional)
    known = [
        Resolved(event, reason)
        for event, reason, audience in _with_audiences(events, provisional)
        if audience is Audience.EVERYONE and reason is not Reason.AUTOLEARN
    ]
    # Spam that hides in inboxes would speak for its own kind, so they count only for want of other real mail.
    without_inboxes = [label for label in known if label.is_spam or label.reason is not Reason.PRESUMED]
    has_real_mail = sum(not label.is_spam for label in without_inboxes) >= MIN_PER_CLASS
    score = baseline(without_inboxes if has_real_mail else known)
    spam = (label.event.identity for label in known if label.is_spam)
    reported = sorted((context.mail[identity].arrived, score(identity)) for identity in spam)

    def checked(event: LabelEvent) -> Reason:
        match provisional[event.id], event.label:
            case Reason.PERSONAL, "spam":
                is_plain_spam = score(event.identity) > SURE and not habits.is_wanted_by_others(event)
                return Reason.SHARED if is_plain_spam else Reason.PERSONAL
            case Reason.PERSONAL, "ham":
                is_corroborated = habits.votes(event) > 1 or habits.is_from_correspondent(event)
                return Reason.SHARED if is_corroborated or score(event.identity) <= SURE else Reason.PERSONAL
            case Reason.VOUCHED, _:
                # Even those who sort overlook some spam, and it would count against a model that catches it.
                is_overlooked = score(event.identity) > SURE and not habits.is_from_correspondent(event)
                return Reason.DOUBTFUL if is_overlooked else Reason.VOUCHED
            case Reason.PRESUMED, "ham":
                cutoff = _cutoff(reported, context.mail[event.identity].arrived)
                return Reason.PRESUMED if score(event.identity) < cutoff else Reason.DOUBTFUL
            case Reason.AUTOLEARN, _:
                is_ours = score(event.identity) > LIKELY and context.training.opinion_weight
                return Reason.AUTOLEARN if is_ours else Reason.DOUBTFUL
        return provisional[event.id]

    reasons = {event.id: checked(event) for event in events}
    # A user who junks a list's ordinary posts, and keeps none, is tired of the list.
    ordinary = {
        event.id: (context.person(event.user), habits.keys_of(event).mailing_list)
        for event in habits.reports
        if reasons[event.id] is Reason.PERSONAL and habits.keys_of(event).mailing_list
        if score(event.identity) < 0 and not (habits.reads_list(event) or habits.has_rescued_since(event))
    }
    counts = Counter(ordinary.values())
    return reasons | {number: Reason.MUTED for number, whose in ordinary.items() if counts[whose] >= HABIT}


def _cutoff(reported: Sequence[tuple[float, float]], arrived: float) -> float:
    """Return the score below which there is little spam. `reported` has times and scores, in order.

    Spam changes, so only the reports from a message's time on show how low the spam of that time scores.
    """
    first = bisect_left(reported, (arrived - DAY,))
    spies = sorted(score for _, score in reported[first : first + _MOST_SPIES])
    return min([*spies[int(_SPIES_BELOW * len(spies)) :][:1], -LIKELY])


def _with_audiences(
    events: Sequence[LabelEvent], reasons: Mapping[int, Reason]
) -> list[tuple[LabelEvent, Reason, Audience]]:
    """Choose whom each label holds for. A message is learned once, by its latest label of the best reason."""
    learned = {
        event.identity: event for best in reversed(_LEARNED) for event in events if reasons[event.id] is best
    }
    found = []
    for event in events:
        reason, winner = reasons[event.id], learned.get(event.identity, event)
        if reason in _LEARNED and event.label != winner.label:
            reason = Reason.OVERRULED if reason is Reason.SHARED else Reason.DOUBTFUL
        if reason in FOR_THE_USER and event.user != SITE:
            found.append((event, reason, Audience.USER))
        else:
            is_learned = reason in _LEARNED and event is winner
            found.append((event, reason, Audience.EVERYONE if is_learned else Audience.NOBODY))
    return found


def _standing(event: LabelEvent, reason: Reason, is_sorted: bool) -> Standing | None:
    if reason in (Reason.SHARED, Reason.PERSONAL):
        return "labelled"
    # One who sorts would have rescued it.
    stays_in_junk = is_sorted and event.label == "spam" and reason in (Reason.AUTOLEARN, Reason.DOUBTFUL)
    return "assumed" if reason is Reason.VOUCHED or stays_in_junk else None
