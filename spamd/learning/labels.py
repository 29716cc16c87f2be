"""Finds each person's latest label on each message."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from spamd.recipients import Directory
from spamd.store.events import Authority, LabelEvent
from spamd.users import SITE

# Gives one name for all the names that a user goes by.
Person = Callable[[str], str]


def people(directory: Directory, names: Collection[str]) -> Person:
    """Join each user's names: one may go by a login in the folders' paths, and by addresses in IMAP."""
    if len(named := set(names) - {SITE}) < 2:
        return str
    users = {name: directory.user(name) for name in named}
    claims = defaultdict(list)
    for user in set(users.values()):
        for name in directory.names(user)[1:]:
            claims[name].append(user)
    found = {name: claims[user][0] if len(claims[user]) == 1 else user for name, user in users.items()}
    return lambda name: found.get(name, name)


def latest_labels(events: Sequence[LabelEvent], person: Person) -> list[LabelEvent]:
    """Return one event for each message and person. `events` are in the order of their recording."""
    by_message = defaultdict(list)
    for event in events:
        if event.state in ("counted", "accepted"):
            by_message[event.identity].append(event)
    return [event for about in by_message.values() for event in _latest_about_one(about, person)]


def _latest_about_one(events: Sequence[LabelEvent], person: Person) -> list[LabelEvent]:
    """Return each person's label on one message, in the order in which they were given."""
    latest: dict[str, LabelEvent] = {}
    for event in _in_order_of_acting(events):
        if event.overrules_all:
            latest = {who: other for who, other in latest.items() if other.label == event.label}
        who = person(event.user)
        if who not in latest or _replaces(event, latest[who]):
            latest.pop(who, None)
            latest[who] = event
    least = Authority.STATED if SITE in latest and latest[SITE].label == "forget" else Authority.AUTOLEARN
    return [event for event in latest.values() if event.label != "forget" and event.authority >= least]


def _replaces(later: LabelEvent, earlier: LabelEvent) -> bool:
    """Tell whether a later event wins. Staying in a folder replaces no label, and moving back does."""
    # A folder may show a move that IMAP did not report.
    was_missed = (earlier.source, later.source) == ("imap", "folder") and later.authority >= Authority.KEPT
    moved_back = later.label != earlier.label and (later.source == earlier.source or was_missed)
    return moved_back or later.authority >= earlier.authority


def _in_order_of_acting(events: Sequence[LabelEvent]) -> Iterator[LabelEvent]:
    """Sort by time, since a run may find a move late. Times from a clock that was ahead do not count."""
    timed, moment = [], 0.0
    for position, event in enumerate(events):
        if all(event.recorded <= later.recorded for later in events[position + 1 :]):
            moment = event.acted
        timed.append((moment, position))
    return (events[position] for _, position in sorted(timed))
