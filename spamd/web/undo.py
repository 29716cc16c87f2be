"""The Undo button."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from flask import request
from werkzeug import Response

from spamd.policy import preferences
from spamd.store import web
from spamd.store.database import reading
from spamd.store.lists import Kind
from spamd.store.web import LogEntry
from spamd.web.access import LOCK_SECONDS, config, viewer
from spamd.web.actions import take_back
from spamd.web.journal import Journal, mark
from spamd.web.listing import back_to, counted
from spamd.web.notices import Notice
from spamd.web.senders import add_to_list, listed_names, lists_now

# The list that an entry is on after each action.
_LIST_AFTER = {"allowed": "allow", "blocked": "block", "unlisted": ""}


def undo() -> Response:
    page = ".lists" if request.form.get("back") == "lists" else ".mail"
    return back_to(page, _undo(request.form.get("batch", "")))


def _undo(batch: str) -> list[Notice]:
    """Only the viewer's own, and nothing that has been changed again since."""
    grant, journal = viewer().grant, Journal()
    with reading(config(), LOCK_SECONDS) as db:
        done = [
            entry
            for entry in (web.log_batch(db, batch) if batch.isalnum() else ())
            if (entry.role, entry.actor, entry.state) == (grant.title, grant.name, "done")
        ]
    unmarked = [entry for entry in done if entry.action == "confirmed" and take_back(journal, entry.message)]
    mark(unmarked, "undone")
    changes = [entry for entry in done if entry.action in _LIST_AFTER]
    restored = _restore_lists(journal, changes) if changes else []
    said = [f"{counted(len(unmarked))} no longer marked as spam"] if unmarked else []
    said += [f"the lists are as they were for {listed_names(restored, 'senders')}"] if restored else []
    if not said:
        return [Notice("problem", "There was nothing left to undo.")]
    stays = " What was delivered stays delivered." * any(entry.action == "released" for entry in done)
    return [Notice("done", f"Undone: {', and '.join(said)}.{stays}")]


def _restore_lists(journal: Journal, changes: Sequence[LogEntry]) -> list[str]:
    """One batch changes one owner's lists."""
    owner = changes[0].about
    if viewer().owner and owner != viewer().account:
        return []
    now, by_previous = lists_now(owner), defaultdict(list)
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
        mark(alike, "undone")
    return [change.detail for alike in by_previous.values() for change in alike]
