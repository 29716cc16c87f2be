"""What a reviewer can do with held mail, for all its recipients or for one owner: release, confirm, delete.

With no owner, the reviewer is the admin. An owner's review takes nothing from anyone else, not even from
those who share an address with that owner. Another owner's mail raises NoInputError. So does what is held
for staff alone, unless `by_staff` says that they are acting for that owner.
"""

import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from spamd.config import Config
from spamd.errors import SpamdError, TemporaryError
from spamd.learning.events import record_review
from spamd.quarantine import cases, layout
from spamd.quarantine.cases import Case
from spamd.quarantine.index import Index, checked_id
from spamd.quarantine.maildir import first_state
from spamd.quarantine.owners import indexes_of, is_user
from spamd.quarantine.reinject import Handover, Reply, send, write_for_delivery
from spamd.quarantine.states import SENT, State
from spamd.recipients import Directory
from spamd.store.fates import record_copy
from spamd.store.hosts import await_receipts
from spamd.users import SITE

# Sendmail takes a message with 25 Received headers for a loop, and Postfix one with 50.
_MOST_HOPS = 15


class Release(NamedTuple):
    delivered: list[str]
    earlier: list[str]
    refused: dict[str, Reply]
    in_doubt: list[str]  # They may have got it, now or earlier: the MTA's answer never came.
    unfinished: str | None = None  # Why the daemon has yet to store or learn the release.
    warning: str | None = None


class Deletion(NamedTuple):
    deleted: list[str]
    shared: list[str]  # The addresses for which it is kept, since others get their mail too.


@dataclass
class _Request:
    """A message under its lock, who is reviewing it, and the indexes of the recipients that this concerns."""

    case: Case
    directory: Directory
    owner: str | None
    indexes: set[int]

    def readers(self, index: int) -> tuple[str, ...]:
        return self.directory.owners(self.case.record.recipients[index])

    def reviewers(self, indexes: Collection[int]) -> set[str]:
        """Return the users whose label this review is. Only the admin labels for all who share an address."""
        if self.owner and is_user(self.owner):
            return {self.owner}
        local = self.case.record.local.intersection(self.case.addresses(indexes))
        if self.owner:
            return {self.directory.user(name) for name in local}
        return {SITE, *(user for name in local for user in self.directory.owners(name))}

    def learn(self, label: Literal["ham", "spam", "forget"], users: Collection[str]) -> None:
        case = self.case
        if users:
            record_review(
                case.config, case.message.read(), label, users=sorted(users), arrived=case.record.time
            )


@contextmanager
def _reviewing(
    config: Config, message_id: str, owner: str | None, by_staff: bool = False
) -> Iterator[_Request]:
    message_id = checked_id(message_id)
    with Index(config).having(message_id) as db, closing(Directory(config)) as directory:
        layout.create(config)
        with cases.opened(config, db, message_id) as case:
            if not (indexes := indexes_of(directory, case.record, owner, by_staff)):
                raise cases.not_found(message_id)
            yield _Request(case, directory, owner, indexes)


def release(
    config: Config, message_id: str, owner: str | None = None, again: bool = False, by_staff: bool = False
) -> Release:
    """Deliver a message to those who have not been sent it, and with `again` to those who may have been.

    Raise MtaError, and change nothing, if the MTA cannot be reached.
    """
    with _reviewing(config, message_id, owner, by_staff) as request:
        return _release(request, again)


def finish_release(config: Config, message_id: str) -> tuple[Release, bool]:
    """Make the release that a mail client has asked for, or learn one that could not be learned.

    The second value says whether the message has gone back among the held mail, as trying again is no use.
    """
    with _reviewing(config, message_id, None) as request:
        review = request.case.review
        if not review.is_queued:
            return Release([], [], {}, [], _finish(request)), False
        outcome = _release(request, again=False)
        is_back = review.is_queued and all(reply.permanent for reply in outcome.refused.values())
        if is_back:
            review.reopen(State.held)
            request.case.save()
        return outcome, is_back


def _release(request: _Request, again: bool) -> Release:
    case, review = request.case, request.case.review
    earlier = case.addresses(request.indexes & review.having(State.released))
    due = request.indexes - review.having(*((State.released,) if again else SENT))
    handover = _hand_over(case, due) if due else Handover({})
    if reached := request.indexes & review.having(State.released):
        review.confirmed_by.discard(request.owner or "")
        review.unlearned |= request.reviewers(reached)
        if request.owner is None and review.is_released_to_all:
            review.verdict, review.is_queued = State.released, False
    return Release(
        case.addresses(due & reached),
        earlier,
        {name: reply for name, reply in handover.refused.items() if name not in handover.unanswered},
        case.addresses(request.indexes & review.having(State.releasing)),
        _finish(request),
        handover.warning,
    )


def _hand_over(case: Case, indexes: set[int]) -> Handover:
    """Send the message, and leave each recipient in the state that the MTA's answer gives, not yet saved."""
    review, record = case.review, case.record
    before = {index: review.states[index] for index in indexes}
    await_receipts(case.db)
    with case.message.opened() as original, tempfile.TemporaryFile(dir=layout.ledger_of(case.config)) as copy:
        write_for_delivery(record, original, copy, most_hops=_MOST_HOPS)
        copy.seek(0)
        try:
            review.begin_release(indexes)
            case.save(refile=False)
            handover = send(case.config, record.sender, case.addresses(indexes), copy, record)
        except (SpamdError, OSError):
            review.cancel_release(before)
            with suppress(SpamdError, OSError):
                case.save(refile=False)
            raise
    with suppress(SpamdError), case.db.transaction():  # The mail has gone out, which must still be saved.
        record_copy(case.db, record.id, handover.queue_ids, time.time())
    refused = {index for index in indexes if record.recipients[index] in handover.refused}
    review.finish_release(indexes - refused)
    review.cancel_release(
        {index: before[index] for index in refused if record.recipients[index] not in handover.unanswered}
    )
    return handover


def _finish(request: _Request) -> str | None:
    """Save a release and learn it. Return the cause if that fails, since the mail has gone out anyway."""
    case = request.case
    try:
        case.save()
        request.learn("ham", case.review.unlearned)
        case.review.unlearned = set()
        case.save()
    except (SpamdError, OSError) as error:
        return str(error)
    return None


def confirm(
    config: Config,
    message_id: str,
    owner: str | None = None,
    for_all_readers: bool = False,
    by_staff: bool = False,
) -> None:
    """A shared address keeps the message until all its readers have confirmed it, or the admin for them."""
    with _reviewing(config, message_id, owner, by_staff) as request:
        review, reviewers = request.case.review, request.reviewers(request.indexes) if owner else {SITE}
        request.learn("spam", reviewers)
        if owner is None:
            review.confirm_all()
        else:
            review.unlearned -= reviewers
            review.confirmed_by.add(owner)
            for index in request.indexes:
                readers = request.readers(index)
                if for_all_readers or len(readers) == 1 or review.confirmed_by.issuperset(readers):
                    review.confirm([index])
        request.case.save()


def undo_confirmation(
    config: Config, message_id: str, owner: str | None = None, by_staff: bool = False
) -> bool:
    """Return whether there was one to undo. The admin and each owner take back only their own."""
    with _reviewing(config, message_id, owner, by_staff) as request:
        case, review = request.case, request.case.review
        if owner is None and review.verdict is State.confirmed:
            request.learn("forget", [SITE])
            review.reopen(first_state(case.record))
        elif owner and owner in review.confirmed_by:
            # A delivery was learned as real. At a shared address, that may have been another user's label.
            delivered = request.indexes & review.having(State.released)
            is_rescued = any(len(request.readers(index)) == 1 for index in delivered)
            request.learn("ham" if is_rescued else "forget", request.reviewers(request.indexes))
            review.confirmed_by.remove(owner)
            if review.verdict is not State.confirmed:
                review.unconfirm(request.indexes, first_state(case.record))
        else:
            return False
        case.save()
        return True


def delete(config: Config, message_id: str, owner: str | None = None) -> Deletion:
    """Delete for good, and learn nothing. Only staff do this. A user's shared addresses keep their mail."""
    with suppress(TemporaryError), Index(config).current():
        pass  # A copy that a mail client has just made must go too.
    with _reviewing(config, message_id, owner, by_staff=True) as request:
        case, is_one_user = request.case, owner and is_user(owner)
        shared = {index for index in request.indexes if is_one_user and len(request.readers(index)) > 1}
        deletion = Deletion(case.addresses(request.indexes - shared), case.addresses(shared))
        case.review.delete(request.indexes - shared)
        case.save()
        return deletion
