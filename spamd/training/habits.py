"""What the labels show of the users: who sorts their mail, and who wants which senders and lists.

These are facts. `spamd.training.resolve` says what follows from them.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from spamd.config.fields import DAY
from spamd.store.events import Authority, LabelEvent
from spamd.store.history import NO_KEY, Keys
from spamd.training.context import Context, Sender
from spamd.training.fit.folds import near_duplicate_groups
from spamd.users import SITE

# So many reports show a habit, and mail on so many days a regular sender.
HABIT = 3
_SORTS_FOR = 30 * DAY
_FEW_TAGGED = 3


class Habits:
    def __init__(self, events: Sequence[LabelEvent], context: Context) -> None:
        """`events` are each person's latest labels."""
        self._events, self._mail, self._context, self._person = events, context.mail, context, context.person
        self.unfiled = self._unfiled()
        self.reports = [each for each in events if each.is_report]
        self._real = [
            each
            for each in events
            if each.label == "ham" and each.authority > Authority.AUTOLEARN and each.id not in self.unfiled
        ]
        self._wanted_since = self._first_wanted()
        self._list_reports = self._by_list_and_user(self.reports)
        self._list_kept = self._by_list_and_user(self._real)

    @cached_property
    def users(self) -> set[str]:
        names = {*self._context.users, *(event.user for event in self._events)}
        return set(map(self._person, names)) - {SITE}

    def keys_of(self, event: LabelEvent) -> Keys:
        return self._mail[event.identity].keys

    def is_admin(self, event: LabelEvent) -> bool:
        """Tell whether it is from the admin, or from a site's only user, who gave most of its labels."""
        return event.user == SITE or self._has_one_user

    def is_from_correspondent(self, event: LabelEvent) -> bool:
        message, sent = self._mail[event.identity], self._context.sent
        is_known = any(key in sent for key in (message.keys.sender, *message.keys.replies))
        return is_known and not message.evidence.shows_forgery

    def is_wanted_by_others(self, event: LabelEvent) -> bool:
        """Tell whether another user had long received its sender when it came, or knows it to be real."""
        message = self._mail[event.identity]
        since = self._wanted_since.get(message.sender, {})
        return any(user != self._person(event.user) and at < message.arrived for user, at in since.items())

    def votes(self, event: LabelEvent) -> int:
        """Return how many users have given this label by hand to mail of its list, or else its sender."""
        return len(self._voters[self._source(event), event.label])

    def reads_list(self, event: LabelEvent) -> bool:
        """Tell whether its user has kept one post of its list for every two reported, from the day before."""
        message = self._mail[event.identity]
        since = message.arrived - DAY
        kept, reported = (
            arrivals.get(message.keys.mailing_list, {}).get(self._person(event.user), [])
            for arrivals in (self._list_kept, self._list_reports)
        )
        kept_since, reported_since = (len(at) - bisect_right(at, since) for at in (kept, reported))
        return 2 * kept_since >= reported_since

    def has_rescued_since(self, report: LabelEvent) -> bool:
        """Tell whether its user has since called mail of its list, or else its sender, real."""
        return self._voters[self._source(report), "ham"].get(self._person(report.user), 0) > report.id

    def list_has_readers(self, event: LabelEvent) -> bool:
        """Tell whether a user who reports none of its list's posts has kept several."""
        key = self._mail[event.identity].keys.mailing_list
        kept, reported = self._list_kept.get(key, {}), self._list_reports.get(key, {})
        return any(len(posts) >= HABIT and user not in reported for user, posts in kept.items())

    def copies_of(self, reports: Iterable[LabelEvent]) -> set[bytes]:
        """Return the messages with the text or the sender of one of these. A wanted sender needs both."""
        reported = {(self._groups[each.identity], self._mail[each.identity].sender) for each in reports}
        texts = {text for text, _ in reported}
        senders = {sender for _, sender in reported if sender[0] != NO_KEY}
        return {
            identity
            for identity, text in self._groups.items()
            for sender in [self._mail[identity].sender]
            if (text, sender) in reported
            or (sender not in self._wanted_since and (text in texts or sender in senders))
        }

    def sorted_periods(self, copies: set[bytes]) -> dict[str, tuple[float, float]]:
        """Return who reports more missed spam than they leave of `copies`, and in which time they do."""
        reported = defaultdict(list)
        for event in self.reports:
            # What we had held or tagged was not missed.
            if event.corrects or event.source in ("folder", "train"):
                reported[self._person(event.user)].append(self._mail[event.identity].arrived)
        periods = {user: (min(at) - DAY, max(at) + _SORTS_FOR) for user, at in reported.items()}
        left = Counter(
            user
            for event in self._real
            if event.identity in copies and (user := self._person(event.user)) in periods
            if self._mail[event.identity].arrived > periods[user][0]
        )
        return {user: periods[user] for user, at in reported.items() if len(at) >= max(HABIT, left[user])}

    @cached_property
    def _has_one_user(self) -> bool:
        by_admin = sum(event.user == SITE for event in self._events)
        return len(self.users) == 1 and 2 * by_admin < len(self._events)

    @cached_property
    def _groups(self) -> dict[bytes, int]:
        identities = list(dict.fromkeys(event.identity for event in self._events))
        if not identities:
            return {}
        groups = near_duplicate_groups([self._mail[identity].features for identity in identities])
        return dict(zip(identities, groups.tolist(), strict=True))

    @cached_property
    def _voters(self) -> defaultdict[tuple[int | Sender, str], dict[str, int]]:
        """Map a list or sender and a label to the users who gave it by hand, and each one's last event."""
        voters = defaultdict[tuple[int | Sender, str], dict[str, int]](dict)
        for event in sorted((*self.reports, *self._real), key=lambda event: event.id):
            if not event.is_unlabelled:
                voters[self._source(event), event.label][self._person(event.user)] = event.id
        return voters

    def _source(self, event: LabelEvent) -> int | Sender:
        message = self._mail[event.identity]
        return message.keys.mailing_list or message.sender

    def _first_wanted(self) -> dict[Sender, dict[str, float]]:
        """Return since when each user has wanted each sender."""
        days = defaultdict[tuple[Sender, str], dict[int, float]](dict)
        since = defaultdict[Sender, dict[str, float]](dict)
        for event in self._real:
            message, user = self._mail[event.identity], self._person(event.user)
            if message.keys.sender == NO_KEY:
                continue
            if event.is_unlabelled and not self.is_from_correspondent(event):
                days[message.sender, user][int(message.arrived // DAY)] = message.arrived
            else:
                since[message.sender][user] = -math.inf
        for (sender, user), arrivals in days.items():
            if len(arrivals) >= HABIT:
                since[sender].setdefault(user, sorted(arrivals.values())[HABIT - 1])
        return dict(since)

    def _by_list_and_user(self, events: Iterable[LabelEvent]) -> dict[int, dict[str, list[float]]]:
        """Return when the posts among these arrived, in order."""
        arrivals: dict[int, dict[str, list[float]]] = {}
        for event in sorted(events, key=lambda event: self._mail[event.identity].arrived):
            arrived, keys, *_ = self._mail[event.identity]
            if keys.mailing_list:
                arrivals.setdefault(keys.mailing_list, {}).setdefault(self._person(event.user), []).append(
                    arrived
                )
        return arrivals

    def _unfiled(self) -> set[int]:
        """Return the ids of tagged mail in inboxes, if most lies there: then it is unfiled, not rescued."""
        tagged = [
            event
            for event in self._events
            if event.source == "folder"
            and (event.authority == Authority.AUTOLEARN or (event.corrects and event.label == "ham"))
        ]
        counts = Counter((who, event.label) for event in tagged for who in (self._person(event.user), None))
        return {
            event.id
            for event in tagged
            if event.corrects and event.state != "accepted"
            for who in (self._person(event.user), None)
            if counts[who, "ham"] > max(counts[who, "spam"], _FEW_TAGGED)
        }
