"""What the daemon does for the quarantine between messages: releases, the digest and expiry."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import SpamdError
from spamd.quarantine import layout
from spamd.quarantine.digest import send_digests
from spamd.quarantine.expiry import expire
from spamd.quarantine.layout import State
from spamd.quarantine.ledger import locked_ledger
from spamd.quarantine.maildir import Quarantine
from spamd.quarantine.review import Release, release_message
from spamd.text import printable


class Event(NamedTuple):
    text: str
    fault: str | None = None


_Task = Callable[[float], Iterable[Event]]


class Upkeep:
    def __init__(self, config: Config, clock: Callable[[], float] = time.time) -> None:
        self._config = config
        self._clock = clock
        self._intervals: dict[_Task, int] = {
            self._prepare: 3600,
            self._release: 30,
            self._digest: 300,
            self._expire: DAY,
        }
        self._last_done: dict[_Task, float] = {}
        self._seen: list[int] = []
        self._unfinished = False

    def run(self) -> list[Event]:
        now, events = self._clock(), list[Event]()
        if self._released_folder_changed():
            self._unfinished = True
            self._last_done.pop(self._release, None)
        for task, interval in self._intervals.items():
            if task in self._last_done and 0 <= now - self._last_done[task] < interval:
                continue
            self._last_done[task] = now
            try:
                events.extend(task(now))
            except (SpamdError, OSError) as error:
                events.append(Event(str(error), "upkeep"))
        return [Event(printable(f"quarantine: {text}", 1000), fault) for text, fault in events]

    def _released_folder_changed(self) -> bool:
        folder = layout.folder_of(self._config, State.released)
        try:
            stamps = [(folder / part).stat().st_mtime_ns for part in ("new", "cur")]
        except OSError:
            return False
        changed = stamps != self._seen
        # File times are coarse: a second move in the same tick as a fresh stamp would not show.
        self._seen = stamps if abs(time.time_ns() - max(stamps)) > 10**8 else []
        return changed

    def _prepare(self, _now: float) -> Iterable[Event]:
        layout.prepare(self._config)
        return ()

    def _release(self, _now: float) -> Iterator[Event]:
        if not self._unfinished:
            return
        quarantine, unfinished = Quarantine(self._config), False
        with locked_ledger(self._config) as ledger:
            for message in quarantine.copies(State.released):
                if layout.is_deleted(message.path.name):
                    continue
                outcome = release_message(self._config, ledger, message)
                yield from _described(outcome)
                if outcome.refused and all(reply.permanent for reply in outcome.refused.values()):
                    quarantine.move(message, State.held)
                    yield Event(f"id={message.record.id} is back among the held mail")
                elif outcome.refused or outcome.untaught:
                    unfinished = True
        self._unfinished = unfinished

    def _digest(self, now: float) -> Iterator[Event]:
        if not self._config.quarantine.digest:
            return
        for recipient, count, refusal in send_digests(self._config, now, on_schedule=True):
            if refusal:
                yield Event(
                    f"digest to=<{recipient}> refused: {refusal}", None if refusal.permanent else "upkeep"
                )
            else:
                yield Event(f"digest to=<{recipient}> messages={count}")

    def _expire(self, now: float) -> Iterator[Event]:
        if expired := expire(self._config, now):
            yield Event(f"expired messages={len(expired)}")


def _described(outcome: Release) -> Iterator[Event]:
    name = f"id={outcome.message.record.id}"
    for recipient in outcome.delivered:
        yield Event(f"{name} released to=<{recipient}>")
    for recipient, reply in outcome.refused.items():
        yield Event(f"{name} release to=<{recipient}> refused: {reply}", "upkeep")
    if outcome.untaught:
        yield Event(f"{name} was released but not learned yet: {outcome.untaught}", "upkeep")
