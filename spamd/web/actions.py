"""What a button does to held mail or to a list, what the page then says, and how it is undone.

Everything is logged before it is done, so that nothing happens unrecorded, and a busy database stops a change
before it starts. The log is also what an undo goes by.
"""

import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import cast

from spamd.config.fields import DAY
from spamd.errors import NoInputError, TemporaryError
from spamd.policy import preferences
from spamd.quarantine import review
from spamd.quarantine.display import prose
from spamd.quarantine.index import Entry, Index
from spamd.quarantine.preview import hazards
from spamd.recipients import Directory
from spamd.store import web
from spamd.store.clock import clock_error
from spamd.store.database import reading, writing
from spamd.store.lists import Kind
from spamd.store.web import LogEntry
from spamd.text import printable
from spamd.web.access import LOCK_SECONDS, Notice, config, viewer
from spamd.web.message import sender_of

log = logging.getLogger("spamd.web")
# The list that an entry is on after each action.
_LIST_AFTER = {"allowed": "allow", "blocked": "block", "unlisted": ""}
_SAME_VIEW_SECONDS = 600
_MOST_NAMED = 2
_LONGEST_TEXT = 400


class MailServerError(TemporaryError):
    def __init__(self, delivered: int) -> None:
        super().__init__("the mail server does not answer")
        self.delivered = delivered


class Journal:
    """The log entries of one request."""

    def __init__(self) -> None:
        self.batch = secrets.token_hex(8)
        self._places = 0

    def entry(
        self, action: str, message: str = "", about: str = "", detail: str = "", previous: str = ""
    ) -> LogEntry:
        self._places += 1
        role, name = viewer().grant.title, viewer().grant.name
        about, detail = printable(about, _LONGEST_TEXT), printable(detail, _LONGEST_TEXT)
        return LogEntry(
            time.time(), self.batch, self._places, role, name, action, message, about, detail, previous
        )

    def note(self, action: str, message: str = "", about: str = "", detail: str = "") -> None:
        """For a view, which is logged once however often the page is loaded again."""
        entry = self.entry(action, message, about, detail)
        with reading(config(), LOCK_SECONDS) as db:
            is_known = web.is_in_log(db, entry, entry.time - _SAME_VIEW_SECONDS)
        if not is_known:
            _write([entry])

    @contextmanager
    def doing(self, *entries: LogEntry) -> Iterator[None]:
        _write(entries)
        try:
            yield
        except Exception:
            _mark(entries, "failed")
            raise


def _write(entries: Sequence[LogEntry]) -> None:
    with writing(config(), LOCK_SECONDS) as db, db.transaction():
        web.add_to_log(
            db, entries, time.time() - clock_error(config(), db) - config().web.keep_log_days * DAY
        )


def _mark(entries: Sequence[LogEntry], state: web.LogState) -> None:
    with suppress(TemporaryError), writing(config(), LOCK_SECONDS) as db, db.transaction():
        web.set_log_state(db, entries, state)


def index() -> Index:
    return Index(config(), LOCK_SECONDS)


def counted(number: int, noun: str = "message") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _named(entries: Sequence[Entry]) -> str:
    subject = prose(entries[0].subject, 60) if len(entries) == 1 else ""
    return f"“{subject}”" if subject else counted(len(entries))


def _listed(names: Sequence[str], noun: str) -> str:
    return (
        " and ".join(printable(name, 80) for name in names)
        if len(names) <= _MOST_NAMED
        else f"{len(names)} {noun}"
    )


def deliver(
    entries: Sequence[Entry], owner: str | None, and_allow: bool = False, again: bool = False
) -> list[Notice]:
    """`owner` is the viewer's own, unless the admin releases for one recipient."""
    journal, outcomes, refusals = Journal(), defaultdict[str, list[Entry]](list), []
    reached: list[str] = []
    for entry in entries:
        if viewer().owner and any(hazards(config(), index().message(entry.id))):
            outcomes["hazard"].append(entry)
            continue
        logged = journal.entry("released", entry.id, owner or "")
        with journal.doing(logged):
            try:
                release = review.release(config(), entry.id, owner, again, by_staff=not viewer().owner)
            except TemporaryError as error:
                log.error("%s", error)
                raise MailServerError(len(outcomes["delivered"])) from error
        for problem in filter(None, (release.warning, release.unfinished)):
            log.warning("release of %s: %s", entry.id, problem)
        if not (release.delivered or release.in_doubt):
            _mark([logged], "failed")
        reached += release.delivered
        refusals += [f"{address}: {reply}" for address, reply in release.refused.items()]
        outcome = "delivered" if release.delivered else "earlier"
        outcomes["in doubt" if release.in_doubt else "refused" if release.refused else outcome].append(entry)

    where = "your inbox" if viewer().owner else owner.strip("<>") if owner else "every recipient"
    notices = []
    if outcomes["delivered"]:
        others = _other_readers(reached) if owner else ""
        notices.append(Notice("done", f"Delivered {_named(outcomes['delivered'])} to {where}.{others}"))
    if outcomes["earlier"]:
        notices.append(Notice("done", f"Did not send {_named(outcomes['earlier'])} again: delivered before."))
    if outcomes["in doubt"]:
        text = (
            f"The mail server did not confirm {_named(outcomes['in doubt'])}, which may have been delivered. "
            "If it does not arrive, open it here and press “Deliver it again”."
        )
        notices.append(Notice("problem", text))
    if outcomes["hazard"]:
        why = "Only your mail administrator can deliver a program, or mail that may forge our own domain."
        notices.append(Notice("problem", f"Did not deliver {_named(outcomes['hazard'])}. {why}"))
    if outcomes["refused"]:
        text = f"The mail server refused {_named(outcomes['refused'])} ({refusals[0]}). Nothing is lost."
        notices.append(Notice("problem", text))
    if and_allow and (wanted := outcomes["delivered"] + outcomes["earlier"]):
        notices += _list_senders(journal, wanted, "allow")
    return notices


def _other_readers(addresses: Sequence[str]) -> str:
    with closing(Directory(config())) as directory:
        shared = list(filter(directory.is_shared, dict.fromkeys(addresses)))
    return f" Everyone who reads {_listed(shared, 'shared addresses')} gets it." if shared else ""


def mark_as_spam(entries: Sequence[Entry], and_block: bool = False) -> list[Notice]:
    journal, owner = Journal(), viewer().owner
    fresh = [entry for entry in entries if entry.state != "confirmed"]
    for entry in fresh:
        with journal.doing(journal.entry("confirmed", entry.id, owner or "")):
            review.confirm(config(), entry.id, owner)
    marked = Notice("done", f"Marked {_named(entries)} as spam.", journal.batch if fresh else "")
    blocking = _list_senders(journal, entries, "block") if and_block else []
    if blocking and blocking[0].kind == "done":
        first = blocking.pop(0)
        marked = Notice("done", f"{marked.text} {first.text}", marked.undo or first.undo)
    return [marked, *blocking]


def move_back(entries: Sequence[Entry]) -> list[Notice]:
    journal = Journal()
    moved = [entry for entry in entries if _take_back(journal, entry.id)]
    if not moved:
        return [Notice("problem", f"Somebody else marked {_named(entries)} as spam, so that stays.")]
    return [Notice("done", f"No longer marked as spam: {_named(moved)}.")]


def _take_back(journal: Journal, message_id: str) -> bool:
    owner = viewer().owner
    logged = journal.entry("unconfirmed", message_id, owner or "")
    with suppress(NoInputError), journal.doing(logged):
        if review.undo_confirmation(config(), message_id, owner):
            return True
    _mark([logged], "failed")
    return False


def _list_senders(journal: Journal, entries: Sequence[Entry], kind: Kind) -> list[Notice]:
    """A forged address is somebody else's, whose real mail a block would cost."""
    senders = [sender_of(config(), index().message(entry.id)) for entry in entries]
    usable = [sender.entry for sender in senders if sender.entry and not sender.is_forged]
    account, notices = viewer().account, []
    if usable and account:
        notices.append(add_to_list(kind, list(dict.fromkeys(usable)), account, journal))
    if left_out := len(senders) - len(usable):
        whose = "The sender was" if len(senders) == 1 else f"The sender of {counted(left_out)} was"
        text = f"{whose} not {kind}ed: the address is forged or missing, so it says nothing of who sent it."
        notices.append(Notice("problem", text))
    return notices


def _lists_now(owner: str) -> dict[str, str]:
    entries = preferences.list_entries(config(), owner)
    return {each.entry: each.kind for each in entries if each.added is not None}


def add_to_list(kind: Kind, texts: Sequence[str], owner: str, journal: Journal | None = None) -> Notice:
    entries, before = list(map(preferences.parsed_entry, texts)), _lists_now(owner)
    journal = journal or Journal()
    new = [entry for entry in entries if before.get(entry) != kind]
    if new:
        logged = [journal.entry(f"{kind}ed", "", owner, entry, before.get(entry, "")) for entry in new]
        try:
            with journal.doing(*logged):
                preferences.add_entries(config(), kind, new, owner)
        except preferences.ListFullError as error:
            return Notice("problem", f"Nobody was {kind}ed: {error}.")
    text = f"Mail from {_listed(entries, 'senders')} is now {'always ' * (kind == 'allow')}{kind}ed."
    return Notice("done", text, journal.batch if new else "")


def remove_from_list(kind: Kind, text: str, owner: str) -> Notice:
    listed = _lists_now(owner)
    journal, entry = Journal(), preferences.listed_entry(text, listed)
    if listed.get(entry) != kind:
        return Notice(
            "problem", f"{entry} is off that list already, or can only be removed in the config file."
        )
    with journal.doing(journal.entry("unlisted", "", owner, entry, kind)):
        preferences.remove_entries(config(), kind, [entry], owner)
    return Notice("done", f"Mail from {entry} is no longer {kind}ed.", journal.batch)


def undo(batch: str) -> list[Notice]:
    """Only the viewer's own, and nothing that has been changed again since."""
    grant, journal = viewer().grant, Journal()
    with reading(config(), LOCK_SECONDS) as db:
        done = [
            entry
            for entry in (web.log_batch(db, batch) if batch.isalnum() else ())
            if (entry.role, entry.actor, entry.state) == (grant.title, grant.name, "done")
        ]
    unmarked = [entry for entry in done if entry.action == "confirmed" and _take_back(journal, entry.message)]
    _mark(unmarked, "undone")
    changes = [entry for entry in done if entry.action in _LIST_AFTER]
    restored = _restore_lists(journal, changes) if changes else []
    said = [f"{counted(len(unmarked))} no longer marked as spam"] if unmarked else []
    said += [f"the lists are as they were for {_listed(restored, 'senders')}"] if restored else []
    if not said:
        return [Notice("problem", "There was nothing left to undo.")]
    stays = " What was delivered stays delivered." * any(entry.action == "released" for entry in done)
    return [Notice("done", f"Undone: {', and '.join(said)}.{stays}")]


def _restore_lists(journal: Journal, changes: Sequence[LogEntry]) -> list[str]:
    """One batch changes one owner's lists."""
    owner = changes[0].about
    if viewer().owner and owner != viewer().account:
        return []
    now, by_previous = _lists_now(owner), defaultdict(list)
    for change in changes:
        if now.get(change.detail, "") == _LIST_AFTER[change.action]:
            by_previous[change.previous].append(change)
    for previous, alike in by_previous.items():
        entries = [change.detail for change in alike]
        if previous:
            add_to_list(cast(Kind, previous), entries, owner, journal)
        else:
            kind = cast(Kind, now[entries[0]])
            with journal.doing(*(journal.entry("unlisted", "", owner, entry, kind) for entry in entries)):
                preferences.remove_entries(config(), kind, entries, owner)
        _mark(alike, "undone")
    return [change.detail for alike in by_previous.values() for change in alike]
