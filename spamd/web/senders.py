"""The allow and block lists."""

from collections.abc import Sequence

from flask import abort, request
from werkzeug import Response

from spamd.errors import UsageError
from spamd.policy import preferences
from spamd.store.lists import Kind, ListEntry
from spamd.text import printable
from spamd.web.access import config
from spamd.web.journal import Journal
from spamd.web.listing import PAGE_ROWS, RowsPage, argument, back_to, paged
from spamd.web.notices import Notice

_KINDS: tuple[Kind, ...] = ("allow", "block")
_MOST_NAMED = 2


def listed_names(names: Sequence[str], noun: str) -> str:
    return (
        " and ".join(printable(name, 80) for name in names)
        if len(names) <= _MOST_NAMED
        else f"{len(names)} {noun}"
    )


def lists_now(owner: str) -> dict[str, str]:
    entries = preferences.list_entries(config(), owner)
    return {each.entry: each.kind for each in entries if each.added is not None}


def add_to_list(kind: Kind, texts: Sequence[str], owner: str, journal: Journal | None = None) -> Notice:
    entries, before = list(map(preferences.parsed_entry, texts)), lists_now(owner)
    journal = journal or Journal()
    new = [entry for entry in entries if before.get(entry) != kind]
    if new:
        logged = [journal.entry(f"{kind}ed", "", owner, entry, before.get(entry, "")) for entry in new]
        try:
            with journal.doing(*logged):
                preferences.add_entries(config(), kind, new, owner)
        except preferences.ListFullError as error:
            return Notice("problem", f"Nobody was {kind}ed: {error}.")
    text = f"Mail from {listed_names(entries, 'senders')} is now {'always ' * (kind == 'allow')}{kind}ed."
    return Notice("done", text, journal.batch if new else "")


def remove_from_list(kind: Kind, text: str, owner: str) -> Notice:
    listed = lists_now(owner)
    journal, entry = Journal(), preferences.listed_entry(text, listed)
    if listed.get(entry) != kind:
        return Notice(
            "problem", f"{entry} is off that list already, or can only be removed in the config file."
        )
    with journal.doing(journal.entry("unlisted", "", owner, entry, kind)):
        preferences.remove_entries(config(), kind, [entry], owner)
    return Notice("done", f"Mail from {entry} is no longer {kind}ed.", journal.batch)


def list_page(owner: str) -> RowsPage[ListEntry]:
    words = argument("q").lower()
    entries = [each for each in preferences.list_entries(config(), owner) if words in each.entry]
    entries.sort(key=lambda each: -(each.added or 0))
    return paged(lambda offset, limit: entries[offset : offset + limit], 4 * PAGE_ROWS)


def change_list(owner: str) -> Response:
    verb, text = request.form.get("do", ""), request.form.get("entry", "")
    kind = next((kind for kind in _KINDS if verb in (kind, f"un{kind}")), None) or abort(400)
    try:
        notice = add_to_list(kind, [text], owner) if verb == kind else remove_from_list(kind, text, owner)
    except UsageError as error:
        notice = Notice("problem", f"Nothing was changed: {error}.")
    return back_to(".lists", [notice])
