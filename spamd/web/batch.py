"""Delivers, marks or unmarks several held messages, and keeps what came of each.

A message that is gone is passed over. A fault ends the batch, and what was done before it stays done.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial

from spamd.errors import NoInputError, SpamdError
from spamd.quarantine import review
from spamd.quarantine.hazards import hazards
from spamd.quarantine.index import Entry
from spamd.quarantine.owners import is_user
from spamd.quarantine.reinject import MtaError, Reply
from spamd.web.access import config, viewer
from spamd.web.journal import Journal, mark
from spamd.web.listing import entry_of, index

log = logging.getLogger("spamd.web")


class Result(Enum):
    DELIVERED = auto()
    DELIVERED_BEFORE = auto()
    IN_DOUBT = auto()
    REFUSED = auto()
    NEEDS_ADMIN = auto()
    MARKED = auto()
    MARKED_BEFORE = auto()
    UNMARKED = auto()
    NOT_MARKED = auto()


class Batch:
    """`owner` says whose copies are meant. With None, they are all that the viewer may see."""

    def __init__(self, ids: Sequence[str], owner: str | None, journal: Journal) -> None:
        self.owner, self.journal = owner or viewer().scope, journal
        self.results = defaultdict[Result, list[Entry]](list)
        self.reached: list[str] = []
        self.refusals: dict[str, Reply] = {}
        self.gone = self.left = 0
        self.fault: SpamdError | OSError | None = None
        self._ids, self._by_staff, self._is_mta_stalled = ids, not viewer().owner, False

    def deliver(self, again: bool = False) -> None:
        self._for_each(partial(self._deliver, again=again))

    def mark_as_spam(self) -> None:
        self._for_each(self._mark)

    def unmark(self) -> None:
        self._for_each(self._unmark)

    def having(self, *results: Result) -> list[Entry]:
        return [entry for result in results for entry in self.results.get(result, ())]

    def _for_each(self, step: Callable[[Entry], list[Result]]) -> None:
        for place, message_id in enumerate(self._ids):
            try:
                entry = entry_of(message_id, self.owner)
                for result in step(entry):
                    self.results[result].append(entry)
            except NoInputError:
                self.gone += 1
            except (SpamdError, OSError) as error:
                self.fault, self.left = error, len(self._ids) - place
                return

    def _deliver(self, entry: Entry, again: bool) -> list[Result]:
        """Return all that came of it, which may differ between its recipients."""
        if self._is_mta_stalled:
            raise MtaError("the MTA did not answer the end of a message, so no more were sent")
        if viewer().grant.role != "admin" and needs_admin(entry):
            return [Result.NEEDS_ADMIN]
        logged = self.journal.entry("released", entry.id, self.owner or "")
        with self.journal.doing(logged):
            release = review.release(config(), entry.id, self.owner, again, self._by_staff)
        for problem in filter(None, (release.warning, release.unfinished)):
            log.warning("release of %s: %s", entry.id, problem)
        self._is_mta_stalled = any(
            again or entry.states.get(each) != "releasing" for each in release.in_doubt
        )
        if not (release.delivered or self._is_mta_stalled):
            mark([logged], "failed")
        self.reached += release.delivered
        self.refusals |= release.refused
        recipients = {
            Result.DELIVERED: release.delivered,
            Result.IN_DOUBT: release.in_doubt,
            Result.REFUSED: release.refused,
        }
        return [result for result in recipients if recipients[result]] or [Result.DELIVERED_BEFORE]

    def _mark(self, entry: Entry) -> list[Result]:
        if entry.state == "confirmed":
            return [Result.MARKED_BEFORE]
        # Staff speak for all who read an address. A user speaks only for themselves.
        for_all_readers = self._by_staff and self.owner is not None and not is_user(self.owner)
        with self.journal.doing(self.journal.entry("confirmed", entry.id, self.owner or "")):
            review.confirm(config(), entry.id, self.owner, for_all_readers, self._by_staff)
        return [Result.MARKED]

    def _unmark(self, entry: Entry) -> list[Result]:
        logged = self.journal.entry("unconfirmed", entry.id, self.owner or "")
        with self.journal.doing(logged):
            if review.undo_confirmation(config(), entry.id, self.owner, self._by_staff):
                return [Result.UNMARKED]
        mark([logged], "failed")
        return [Result.NOT_MARKED]


def needs_admin(entry: Entry) -> bool:
    """Return whether it carries a program, may forge our domain, or is held by an admin's rule or block."""
    message = index().message(entry.id)
    return any(hazards(config(), message)) or not set(message.record.staff_only).isdisjoint(entry.recipients)
