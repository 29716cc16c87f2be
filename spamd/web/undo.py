"""The Undo button. It takes back the viewer's own batch in the log, but nothing that has changed since."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

import msgspec
from flask import request
from werkzeug import Response

from spamd.store import web
from spamd.store.database import reading, writing
from spamd.store.events import EventState, LabelState, restore_states
from spamd.store.lists import Kind
from spamd.store.web import LogEntry
from spamd.text import counted
from spamd.translation import _
from spamd.web import jobs, senders
from spamd.web.access import LOCK_SECONDS, config, viewer
from spamd.web.actions import report
from spamd.web.batch import Batch, Result
from spamd.web.forecasts import foretell
from spamd.web.journal import Journal, mark
from spamd.web.listing import back_to
from spamd.web.notices import Notice, collected, named

# The list that an entry is on after each action.
_LIST_AFTER = {"allowed": "allow", "blocked": "block", "unlisted": None}
# The state that labels are in after each action.
LABELS_AFTER: dict[str, LabelState] = {
    "accepted labels": "accepted",
    "discarded labels": "undone",
    "restored labels": "counted",
}


def undo() -> Response:
    back = request.form.get("back")
    page = ".lists" if back == "lists" else ".labels" if back == "labels" and not viewer().owner else ".mail"

    def work() -> Response:
        notices = collected(_undo(request.form.get("batch", "")))
        return back_to(page, notices or [Notice("problem", _("There was nothing left to undo."))])

    return jobs.run(work)


def _undo(batch: str) -> Iterator[Notice]:
    grant, journal = viewer().grant, Journal()
    with reading(config(), LOCK_SECONDS) as db:
        done = [
            entry
            for entry in (web.log_batch(db, batch) if batch.isalnum() else ())
            if (entry.role, entry.actor, entry.state) == (grant.title, grant.name, "done")
        ]
    if marks := [entry for entry in done if entry.action == "confirmed"]:
        yield from _unmark(marks, journal)
    yield from (_restore_labels(entry) for entry in done if entry.action in LABELS_AFTER)
    if changes := [entry for entry in done if entry.action in _LIST_AFTER]:
        yield from _restore_lists(changes, journal)
        if any(entry.action == "released" for entry in done):
            yield Notice("done", _("What was delivered stays delivered."))


def _restore_labels(decision: LogEntry) -> Notice:
    before = msgspec.json.decode(decision.previous, type=list[EventState])
    with writing(config(), LOCK_SECONDS) as db, db.transaction():
        restored = restore_states(db, before, LABELS_AFTER[decision.action])
        web.set_log_state(db, [decision] * bool(restored), "undone")
    if not restored:
        return Notice("problem", "Those labels have changed since, so nothing was undone.")
    return Notice("done", f"Undone for {counted(restored, 'label')}.")


def _unmark(marks: Sequence[LogEntry], journal: Journal) -> Iterator[Notice]:
    """Take back the marks, which are all for one owner."""
    batch = Batch([entry.message for entry in marks], viewer().owner or marks[0].about, journal)
    batch.unmark()
    unmarked = {entry.id for entry in batch.having(Result.UNMARKED)}
    mark([entry for entry in marks if entry.message in unmarked], "undone")
    return report(batch)


def _restore_lists(changes: Sequence[LogEntry], journal: Journal) -> Iterator[Notice]:
    """Take back the changes, which are all to one owner's lists."""
    owner, me = changes[0].about, viewer()
    if not (owner == me.account if me.owner else me.may_manage(owner)):
        return
    now, by_previous = senders.stored_kinds(owner), defaultdict(list)
    for change in changes:
        if now.get(change.detail) == _LIST_AFTER[change.action]:
            by_previous[change.previous].append(change)
    for previous, alike in by_previous.items():
        senders.put(cast(Kind | None, previous or None), [change.detail for change in alike], owner, journal)
        mark(alike, "undone")
    if entries := [change.detail for alike in by_previous.values() for change in alike]:
        text = _("Your lists are as they were for %(senders)s.", senders=named(entries))
        for_staff = f"The lists of {senders.owner_in_words(owner)} are as they were for {named(entries)}."
        yield Notice("done", text if me.owner else for_staff)
        yield from foretell(owner, entries)
