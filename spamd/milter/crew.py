"""The supervisor's children: as many of each role as are wanted, and none that has died or hangs."""

import time
from collections.abc import Callable, Mapping

from spamd.milter.children import Child, Link, Retire
from spamd.milter.events import Events

_SHORTEST_LIFE_SECONDS = 1


class Crew:
    def __init__(self, work: Mapping[str, Callable[[Link], None]], events: Events) -> None:
        self._work = work
        self._events = events
        self._children: list[Child] = []
        self._next_start = dict.fromkeys(work, 0.0)

    def on_duty(self, *roles: str) -> list[Child]:
        return [each for each in self._children if each.role in roles and not (each.retiring or each.killed)]

    def has(self, role: str) -> bool:
        return any(child.role == role for child in self._children)

    def fill(self, role: str, wanted: int) -> None:
        while len(self.on_duty(role)) < wanted and time.monotonic() >= self._next_start[role]:
            try:
                self._children.append(Child(role, self._work[role]))
            except OSError as error:
                self._events.fault(f"{role}_died", f"cannot start a {role}: {error}")
                self._next_start[role] = time.monotonic() + _SHORTEST_LIFE_SECONDS

    def retire(self, role: str) -> None:
        for child in self.on_duty(role):
            child.order(Retire())

    def inspect(self, patience: Mapping[str, float]) -> None:
        """Forget those that have ended, and kill those that have been silent for too long."""
        for child in list(self._children):
            if ending := child.ending():
                self._children.remove(child)
                if not child.killed and not (child.retiring and ending == "status 0"):
                    self._events.fault(f"{child.role}_died", f"process {child.pid} ended with {ending}")
                    # One that cannot start must not be forked in a tight loop.
                    self._next_start[child.role] = child.started + _SHORTEST_LIFE_SECONDS
            elif not child.killed and child.silence > patience[child.role]:
                self._events.fault(
                    f"{child.role}_hung", f"process {child.pid} was silent for {child.silence:.0f} s: killed"
                )
                child.kill()

    def dismiss(self) -> None:
        """Kill whoever is left, and wait until they are gone."""
        while self._children:
            child = self._children.pop()
            child.kill()
            child.wait()
