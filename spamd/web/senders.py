"""Shows and changes the allow and block lists, and says whose list has changed.

An `owner` is a user, `@domain`, or empty for the site.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing

from flask import abort, request
from werkzeug import Response

from spamd.errors import UsageError
from spamd.policy import preferences
from spamd.recipients import Directory
from spamd.store.lists import Kind, ListEntry
from spamd.translation import N_, _
from spamd.web import jobs
from spamd.web.access import config, viewer
from spamd.web.forecasts import foretell
from spamd.web.journal import Journal
from spamd.web.listing import PAGE_ROWS, RowsPage, argument, back_to, paged
from spamd.web.notices import Notice, collected, named

_KINDS: dict[str, Kind] = {"allow": "allow", "block": "block", "unallow": "allow", "unblock": "block"}
_ADDED = {
    "allow": N_("Added %(senders)s to your allowed senders."),
    "block": N_("Added %(senders)s to your blocked senders."),
}
_MOVED = {
    "allow": N_("Moved %(senders)s from your blocked senders to the allowed ones."),
    "block": N_("Moved %(senders)s from your allowed senders to the blocked ones."),
}
_KEPT = {
    "allow": N_("You had allowed %(senders)s already."),
    "block": N_("You had blocked %(senders)s already."),
}
_REMOVED = {
    "allow": N_("Removed %(senders)s from your allowed senders."),
    "block": N_("Removed %(senders)s from your blocked senders."),
}


def list_page(owner: str) -> RowsPage[ListEntry]:
    words = argument("q").lower()
    entries = [each for each in preferences.list_entries(config(), owner) if words in each.entry]
    entries.sort(key=lambda each: -(each.added or 0))
    return paged(lambda offset, limit: entries[offset : offset + limit], 4 * PAGE_ROWS)


def change_list(owner: str) -> Response:
    """Answer a button. What was typed stays in its box until it is on a list."""
    verb, typed = request.form.get("do", ""), request.form.get("entry", "")
    if not verb:
        # Enter was pressed, or Show.
        advice = Notice("problem", _("Nothing was changed yet. Press “Allow” or “Block”."))
        return back_with_entry([advice] if typed.strip() else [])
    kind = _KINDS.get(verb) or abort(400)

    def work() -> Response:
        notices = collected(_add_typed(kind, typed, owner) if verb == kind else _remove(kind, typed, owner))
        is_refused = verb == kind and notices[0].kind == "problem"
        return back_with_entry(notices) if is_refused else back_to(".lists", notices, **_typed("whose"))

    return jobs.run(work)


def back_with_entry(notices: list[Notice]) -> Response:
    return back_to(".lists", notices, **_typed("whose", "entry"))


def _typed(*names: str) -> dict[str, str]:
    return {name: request.form[name].strip()[:320] for name in names if name in request.form}


def stored_kinds(owner: str) -> dict[str, Kind]:
    """Return the list that each of the owner's entries is on, without those of the config."""
    entries = preferences.list_entries(config(), owner)
    return {each.entry: each.kind for each in entries if each.added is not None}


def put(kind: Kind | None, entries: Sequence[str], owner: str, journal: Journal) -> dict[str, Kind]:
    """Put entries on one list, or with None take them off both. Return `stored_kinds` as it was."""
    before = stored_kinds(owner)
    changed = [entry for entry in entries if before.get(entry) != kind]
    action = f"{kind}ed" if kind else "unlisted"
    with journal.doing(*(journal.entry(action, "", owner, each, before.get(each, "")) for each in changed)):
        if kind is None:
            for old in {before[entry] for entry in changed}:
                on_it = [entry for entry in changed if before[entry] == old]
                preferences.remove_entries(config(), old, on_it, owner)
        elif changed:
            preferences.add_entries(config(), kind, changed, owner)
    return before


def _add_typed(kind: Kind, typed: str, owner: str) -> Iterator[Notice]:
    try:
        entry = preferences.parsed_entry(typed)
    except UsageError as error:
        advice = _(
            "That is not one mail address or domain, so nothing was changed. "
            "Check its spelling, and write it like ann@example.org or example.org."
        )
        yield Notice("problem", advice if viewer().owner else f"Nothing was changed: {error}.")
    else:
        yield from add(kind, [entry], owner, Journal())


def add(kind: Kind, entries: Sequence[str], owner: str, journal: Journal) -> Iterator[Notice]:
    entries = list(dict.fromkeys(entries))
    try:
        before = put(kind, entries, owner, journal)
    except preferences.ListFullError:
        yield Notice("problem", _("The lists are full, so nothing was added. Remove some entries first."))
        return
    if new := [entry for entry in entries if entry not in before]:
        text = _said(_ADDED[kind], f"Added %(senders)s to the {kind} list of %(owner)s.", new, owner)
        yield Notice("done", text, journal.batch)
    if moved := [entry for entry in entries if before.get(entry, kind) != kind]:
        for_staff = f"Moved %(senders)s from the {before[moved[0]]} list to the {kind} list of %(owner)s."
        yield Notice("done", _said(_MOVED[kind], for_staff, moved, owner), journal.batch)
    if kept := [entry for entry in entries if before.get(entry) == kind]:
        for_staff = f"The {kind} list of %(owner)s had %(senders)s already."
        yield Notice("done", _said(_KEPT[kind], for_staff, kept, owner))
    yield from foretell(owner, entries, kind)


def _remove(kind: Kind, typed: str, owner: str) -> Iterator[Notice]:
    journal, stored = Journal(), stored_kinds(owner)
    entry = preferences.listed_entry(typed, stored)
    if stored.get(entry) != kind:
        text = _("%(sender)s is off that list already, or cannot be removed here.", sender=named([entry]))
        yield Notice("problem", text)
        return
    put(None, [entry], owner, journal)
    text = _said(_REMOVED[kind], f"Removed %(senders)s from the {kind} list of %(owner)s.", [entry], owner)
    yield Notice("done", text, journal.batch)
    yield from foretell(owner, [entry])


def _said(for_user: str, for_staff: str, entries: Sequence[str], owner: str) -> str:
    if viewer().owner:
        return _(for_user, senders=named(entries))
    return for_staff % {"senders": named(entries), "owner": owner_in_words(owner)}


def owner_in_words(owner: str) -> str:
    scope = preferences.scopes_of(config(), owner)[0]
    if scope.startswith("@"):
        return f"everyone at {scope[1:]}"
    if not scope:
        return "the whole site"
    with closing(Directory(config())) as directory:
        return directory.address(scope)
