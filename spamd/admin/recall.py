"""Takes delivered spam back: finds its copies in Dovecot, moves them to Junk, learns them, and undoes that.

A stored message is a copy only if it carries the id that we gave it, or has the identity that we logged. Its
Message-ID, which the sender chose, only narrows the search. Nothing is ever deleted.
"""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import date
from typing import Literal, NamedTuple

from spamd.admin.helpdesk import found_in_log
from spamd.admin.machine import Machine
from spamd.admin.setup.dovecot import Dovecot
from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import NoInputError, UnavailableError, UsageError
from spamd.learning.events import record_all
from spamd.learning.reports import LabelReport, LabelResult
from spamd.mail.identity import identity
from spamd.mail.mailboxes import StoredMessage
from spamd.mail.mailboxes.roles import FolderRole, role_of
from spamd.mail.unwrapping import without_own_tag
from spamd.metrics.campaigns import same_message, search_like
from spamd.metrics.decision_log import LoggedDecision, Search, find_decision
from spamd.mta import doveadm
from spamd.mta.doveadm import Stored
from spamd.mta.programs import find_program
from spamd.recipients import Directory
from spamd.recipients.addresses import local_part
from spamd.store import recalls
from spamd.store.database import Database, reading, writing
from spamd.store.history import unpack_keys
from spamd.store.recalls import CopyRow
from spamd.training.by_id import record_by_id
from spamd.users import SITE

MOST_MESSAGES = 10_000
# So many copies become corrections. Only the admin's latest fifty are in force, and other recalls need some.
CORRECTIONS = 5
_STATUS_HEADERS = ("x-spam-status", "x-spamd-milter-status")
_OUR_ID = re.compile(r"\bid=([0-9a-f]+)")
_SEARCHABLE_ID = re.compile(r"<[!-;=?-~]{3,}>")
_LEARNED = (LabelResult.LEARNED, LabelResult.RELABELLED, LabelResult.KNOWN)


@dataclass
class Delivery:
    """One message for one user."""

    logged: LoggedDecision
    user: str
    # The mail server did not get this user's copy, so no mailbox is searched.
    stopped: Literal["held", "rejected"] | None = None
    copies: list[Stored] = field(default_factory=list)
    moved: list[Stored] = field(default_factory=list)
    has_mailbox: bool | None = None  # It is None unless Dovecot has answered.
    fault: str = ""
    is_new: bool = False  # It came after the admin was shown the list, and is left alone.


class Recalled(NamedTuple):
    deliveries: list[Delivery]
    # The messages that were learned as spam, or by an undo forgotten.
    labels: int = 0


def obstacle() -> str | None:
    """Return why no mailbox can be searched, if none can."""
    return None if find_program("doveadm") else "Dovecot's doveadm is not installed on this host"


def role_of_mailbox(stored: Stored) -> FolderRole | None:
    """A copy that lies in or under Junk, Trash, Sent or Drafts is not moved."""
    return next(filter(None, map(role_of, filter(None, re.split("[/.]", stored.mailbox)))), None)


def select(
    config: Config, spam: LoggedDecision, similar: bool, other_links: bool, spared: Collection[str]
) -> tuple[list[LoggedDecision], int]:
    """Return the messages to recall, newest first, and the number left out for lacking a link of the spam's.

    A phish is a real message with a new link, so its original may be among those. `spared` are the ids of
    messages that the admin leaves out.
    """
    with reading(config) as db:
        mail = search_like(config, spam, Search(most=MOST_MESSAGES)) if similar else same_message(db, spam)
    links = set(unpack_keys(spam.particulars.fingerprint.links)) if similar and not other_links else set()
    doubtful = {
        each.id for each in mail if not links.issubset(unpack_keys(each.particulars.fingerprint.links))
    }
    left_out = {*spared, *doubtful}
    # A search of a mailbox cannot tell two arrivals of one message apart, so it is spared as a whole.
    identities = {each.identity for each in mail if each.id in left_out and each.identity}
    if spam.id in left_out or spam.identity in identities:
        raise UsageError(f"message {spam.id} is the one that is recalled, and cannot be left out")
    return [each for each in mail if each.id not in left_out and each.identity not in identities], len(
        doubtful
    )


def show(config: Config, spam: LoggedDecision, similar: bool, mail: Sequence[LoggedDecision]) -> Recalled:
    """Find the copies and change no mail. The next `apply` for the same spam keeps to this list."""
    deliveries = _deliveries(config, mail)
    with writing(config) as db:
        _note_shown(db, spam, similar, deliveries)
    return Recalled(deliveries)


def apply(config: Config, spam: LoggedDecision, similar: bool, mail: Sequence[LoggedDecision]) -> Recalled:
    """Learn the copies, and move them to Junk. A fault with one user does not stop the others."""
    deliveries = _deliveries(config, mail)
    junk, now = Dovecot(Machine()).junk(), time.time()
    with writing(config) as db:
        shown = {(row.id, row.user) for row in recalls.noted_copies(db, spam.id, _shown_as(similar))}
        for each in deliveries:
            each.is_new = bool(shown) and (each.logged.id, each.user) not in shown
        taken = [each for each in deliveries if not each.is_new]
        learned = _learn(db, config, spam, taken, now)
        for each in taken:
            for stored in (stored for stored in each.copies if not role_of_mailbox(stored)):
                # It is noted first, so that a recall that is interrupted can be undone.
                row = CopyRow(spam.id, each.logged.id, each.user, stored.mailbox, stored.uid, "moved", now)
                recalls.note_copies(db, [row])
                _move(each, stored, junk)
        _note_shown(db, spam, similar, deliveries if len(taken) < len(deliveries) else [])
    return Recalled(deliveries, learned)


def undo(config: Config, named: LoggedDecision) -> Recalled:
    """Move back what the recall of this message moved and is still in Junk, and take back its labels.

    In the result, each of `moved` names the mailbox that it went back to.
    """
    with writing(config) as db, closing(Directory(config)) as directory:
        if (campaign := recalls.campaign_that_took(db, named.id)) is None:
            raise NoInputError(f"message {named.id} has not been recalled, so there is nothing to undo")
        with db.transaction():
            forgotten = recalls.delete_labels(db, campaign)
        rows = defaultdict[tuple[str, str], list[CopyRow]](list)
        for row in recalls.noted_copies(db, campaign, "moved"):
            rows[row.id, row.user].append(row)
        deliveries = [
            Delivery(logged, user) for each, user in rows if (logged := find_decision(config, each))
        ]
        deliveries.sort(key=lambda each: each.logged.time)
        _locate(directory, deliveries)
        for each in deliveries:
            in_junk = [stored for stored in each.copies if role_of_mailbox(stored) == "Junk"]
            for row in rows[each.logged.id, each.user]:
                if in_junk:
                    _move(each, in_junk.pop()._replace(mailbox=row.mailbox), row.mailbox)
                if each.has_mailbox is not None and not each.fault:
                    recalls.delete_copies(db, [row])
    return Recalled(deliveries, forgotten)


def _deliveries(config: Config, mail: Sequence[LoggedDecision]) -> list[Delivery]:
    """The oldest comes first."""
    found = dict[tuple[str, str], Delivery]()
    with closing(Directory(config)) as directory:
        for logged, traced in zip(mail[::-1], found_in_log(config, mail[::-1]), strict=True):
            # Of a user's several addresses, one that got the message counts.
            for recipient in sorted(traced.recipients, key=lambda each: _stopped(each.state) is None):
                for user in directory.owners(recipient.address):
                    found[logged.id, user] = Delivery(logged, user, _stopped(recipient.state))
        _locate(directory, [each for each in found.values() if not each.stopped])
    return list(found.values())


def _stopped(state: str | None) -> Literal["held", "rejected"] | None:
    """Mail that has left the quarantine may have been released, so only these states are sure."""
    return "held" if state in ("held", "confirmed") else "rejected" if state == "rejected" else None


def _locate(directory: Directory, deliveries: Iterable[Delivery]) -> None:
    by_user = defaultdict[str, list[Delivery]](list)
    for each in () if obstacle() else deliveries:
        by_user[each.user].append(each)
    for user, own in by_user.items():
        has_mailbox, fault = False, ""
        # Dovecot may know a user by the address, or by the part before the @.
        names = () if directory.is_outside(user) else directory.names(user)
        for login in (name for name in names if name in (user, local_part(user))):
            try:
                _find_copies(login, own)
            except doveadm.UnknownUser:
                continue
            except UnavailableError as error:
                fault = str(error)
            has_mailbox = True
            break
        for each in own:
            each.has_mailbox, each.fault = None if fault else has_mailbox, fault


def _find_copies(login: str, deliveries: Sequence[Delivery]) -> None:
    by_id = {each.logged.id: each for each in deliveries}
    tests = [(header, f"id={each}") for each in by_id for header in _STATUS_HEADERS]
    # A later filter may have replaced our headers.
    given = (_SEARCHABLE_ID.search(each.logged.particulars.message_id) for each in deliveries)
    tests += dict.fromkeys(("message-id", found[0]) for found in given if found)
    since = date.fromtimestamp(min(each.logged.time for each in deliveries) - DAY)
    for stored in doveadm.search(login, since, tests, _STATUS_HEADERS):
        matching = [by_id[each] for each in _OUR_ID.findall(stored.headers) if each in by_id]
        if not matching:
            its_identity = identity(_as_it_came(stored))
            matching = [each for each in deliveries if each.logged.identity == its_identity]
        if matching:
            min(matching, key=lambda each: len(each.copies)).copies.append(stored)


def _as_it_came(stored: Stored) -> bytes:
    return without_own_tag(doveadm.read(stored))


def _move(delivery: Delivery, stored: Stored, mailbox: str) -> None:
    try:
        doveadm.move(stored, mailbox)
        delivery.moved.append(stored)
    except (UnavailableError, doveadm.UnknownUser) as error:
        delivery.fault = str(error)


def _learn(db: Database, config: Config, spam: LoggedDecision, taken: Sequence[Delivery], now: float) -> int:
    """Label each message once, and return how many were learned."""
    found = {each.logged.identity or each.logged.id: each for each in reversed(taken) if each.copies}
    # Only a copy that we let pass makes a correction, and a proven one covers the most.
    in_order = sorted(
        found.values(),
        key=lambda each: (
            each.logged.taken != "accept",
            not each.logged.decision.evidence.from_authenticated,
        ),
    )
    said = LabelReport("spam", SITE, "learn", now)

    def reports() -> Iterator[tuple[StoredMessage, LabelReport]]:
        for number, each in enumerate(in_order):
            with suppress(UnavailableError):  # The move then reports it.
                raw = _as_it_came(each.copies[0])
                message = StoredMessage("", raw, now, now, arrived=each.logged.time)
                yield message, said if number < CORRECTIONS else said._replace(manner="bulk")

    noted = [CopyRow(spam.id, spam.id, SITE, "", 0, "learned", now)]
    recalls.note_copies(db, noted)
    results = [result for _, _, result in record_all(db, config, reports(), now)]
    if not in_order:
        # It may lie in the quarantine, or in a folder that training reads.
        with suppress(NoInputError):
            results.append(record_by_id(db, config, spam.id, said, lambda _problem: None))
    if not results:
        recalls.delete_copies(db, noted)
    return sum(result in _LEARNED for result in results)


def _shown_as(similar: bool) -> recalls.CopyState:
    return "shown with similar" if similar else "shown"


def _note_shown(db: Database, spam: LoggedDecision, similar: bool, deliveries: Iterable[Delivery]) -> None:
    state, now = _shown_as(similar), time.time()
    rows = [CopyRow(spam.id, each.logged.id, each.user, "", 0, state, now) for each in deliveries]
    with db.transaction():
        recalls.delete_copies(db, recalls.noted_copies(db, spam.id, state))
        recalls.note_copies(db, rows)
