"""History as it stood when each message arrived, so that training cannot see the future."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from spamd.engine.memory import history_of
from spamd.features import History
from spamd.store.keys import NO_KEY, Keys


class Event(NamedTuple):
    known: float  # From when the site knew this label.
    is_spam: bool
    keys: Keys


class Timeline:
    def __init__(self, events: Iterable[Event], first_sent: Mapping[int, float]) -> None:
        self._first_sent = first_sent
        self._first_ham: dict[int, float] = {}
        self._first_spam: dict[int, float] = {}
        for known, is_spam, keys in sorted(events, key=lambda event: event.known):
            first = self._first_spam if is_spam else self._first_ham
            for key in (keys.sender, keys.domain, *keys.links):
                first.setdefault(key, known)
        self._first_ham.pop(NO_KEY, None)
        self._first_spam.pop(NO_KEY, None)

    def history(self, keys: Keys, arrived: float) -> History:
        sent = [
            key
            for key in (keys.sender, keys.domain, *keys.replies)
            if self._first_sent.get(key, math.inf) < arrived
        ]
        spam_only = [
            key
            for key in (keys.sender, keys.domain, *keys.links)
            if self._first_spam.get(key, math.inf) < arrived <= self._first_ham.get(key, math.inf)
        ]
        return history_of(keys, sent, spam_only)

    def reputations(self) -> dict[int, bool]:
        """For each key, whether it is known from spam alone, today."""
        return dict.fromkeys(self._first_spam, True) | dict.fromkeys(self._first_ham, False)
