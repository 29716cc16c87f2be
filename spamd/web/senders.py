"""The allow and block lists. After each change the engine is asked what will happen to that sender's mail.

An `owner` is a user, `@domain`, or empty for the site.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing

from flask import abort, request
from werkzeug import Response

from spamd.engine.decision import Outcome
from spamd.engine.forecast import Forecast
from spamd.engine.reasons import meaning_of
from spamd.errors import UsageError
from spamd.mail.domains import registered_domain
from spamd.policy import preferences
from spamd.policy.actions import Action
from spamd.policy.rules import rules_named
from spamd.recipients import Directory
from spamd.store.lists import Kind, ListEntry
from spamd.translation import N_, _
from spamd.web import jobs
from spamd.web.access import config, viewer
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
_FATES = {
    Action.ACCEPT: N_("Mail from %(senders)s will reach the inbox."),
    Action.TAG: N_("Mail from %(senders)s will be delivered with a spam mark."),
    Action.QUARANTINE: N_("Mail from %(senders)s will be held."),
    Action.REJECT: N_("Mail from %(senders)s will be refused."),
}
# These decide whatever the lists and the score say, as the admin's rules do.
_OVERRULING = ("NEVER_FILTER", "SPAM_TRAP", "STAFF_ONLY")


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
        if kind and changed:
            preferences.add_entries(config(), kind, changed, owner)
        elif changed:
            for old in {before[entry] for entry in changed}:
                preferences.remove_entries(config(), old, [e for e in changed if before[e] == old], owner)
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
    with closing(Forecast(config(), owner)) as forecast:
        yield from fates(forecast, entries, kind)
        yield from _exceptions(forecast, kind, entries)
        for entry in entries:
            yield from _wider_offer(forecast, kind, entry)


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
    with closing(Forecast(config(), owner)) as forecast:
        yield from fates(forecast, [entry])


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


def fates(forecast: Forecast, entries: Collection[str], kind: Kind | None = None) -> Iterator[Notice]:
    """Say what will happen to each sender's mail, with a caveat where an entry of this kind is overruled."""
    if config().milter.shadow:
        yield Notice("caveat", _("The filter is only being tried out, so for now it stops no mail."))
        return
    by_fate = defaultdict[tuple[str, str, bool], list[str]](list)
    for entry in entries:
        outcome = forecast.outcome(entry)
        is_overruled = kind is not None and not _follows(outcome, kind)
        by_fate[_fate(outcome), _cause(outcome, entry), is_overruled].append(entry)
    for (fate, cause, is_overruled), alike in by_fate.items():
        yield Notice("caveat" if is_overruled else "done", f"{_(fate, senders=named(alike))} {cause}".strip())


def _follows(outcome: Outcome, kind: Kind) -> bool:
    if kind == "allow":
        return outcome.action is Action.ACCEPT
    return outcome.action is not Action.ACCEPT and "BLOCK_LIST" in outcome.reasons


def _overruling(outcome: Outcome) -> list[str]:
    return [code for code in outcome.reasons if code in _OVERRULING or rules_named([code])]


def _fate(outcome: Outcome) -> str:
    if "ALLOW_LIST" in outcome.reasons and outcome.action is Action.ACCEPT:
        return N_("Mail from %(senders)s will reach the inbox, unless it is forged.")
    if "OWNER_UNKNOWN" in outcome.reasons or "CORRECTED_SPAM" in outcome.reasons:
        return N_("Mail from %(senders)s will be treated as spam.")
    if outcome.entry or _overruling(outcome):
        return _FATES[outcome.action]
    return N_("Mail from %(senders)s will be filtered as usual.")


def _cause(outcome: Outcome, entry: str) -> str:
    """Return what decides in the entry's place, if anything does. Users are not shown the admin's lists."""
    overruling, is_anothers = _overruling(outcome), outcome.entry not in ("", entry)
    if "CORRECTED_SPAM" in outcome.reasons:
        return _("That is because a message from there was marked as spam.")
    if not viewer().owner:
        causes = [f"the entry {outcome.entry} matches"] if is_anothers else []
        causes += [meaning_of(code) or code for code in overruling]
        return f"The reason: {'; '.join(causes)}." if causes else ""
    if overruling or (outcome.entry and "OWN_LIST" not in outcome.reasons):
        return _("A setting of your mail administrator decides that.")
    return _("Your entry %(entry)s decides that.", entry=outcome.entry) if is_anothers else ""


def _exceptions(forecast: Forecast, kind: Kind, entries: Collection[str]) -> Iterator[Notice]:
    """Say for which senders, and at which addresses, the entries do not apply."""
    if rivals := forecast.exceptions(kind, entries):
        text = _(
            "This does not apply to %(senders)s: a narrower entry on your other list comes first.",
            senders=named(each.entry for each in rivals),
        )
        if not viewer().owner:
            pairs = named(f"{each.entry} for {each.scope or 'the site'}" for each in rivals)
            text = f"These entries on {rivals[0].kind} lists still come first: {pairs}."
        yield Notice("caveat", text)
    spared = [
        outcome.recipient
        for usual, *others in map(forecast.outcomes, entries)
        for outcome in others
        if _follows(usual, kind) and not _follows(outcome, kind) and viewer().may_see(outcome.recipient)
    ]
    with closing(Directory(config())) as directory:
        shared = list(filter(directory.is_shared, spared))
    if shared:
        text = _(
            "This does not apply to mail to %(addresses)s, which others read too.", addresses=named(shared)
        )
        yield Notice("caveat", text)
    if others := [address for address in spared if address not in shared]:
        yield Notice("caveat", _("This does not apply to mail to %(addresses)s.", addresses=named(others)))


def _wider_offer(forecast: Forecast, kind: Kind, entry: str) -> Iterator[Notice]:
    """People type a firm's website, and much of its mail comes from a subdomain."""
    if not entry.startswith("@"):
        return
    domain = registered_domain(entry[1:])
    outcome = forecast.outcome(wider := f"*.{domain}")
    if not (outcome.entry and _follows(outcome, kind)):
        text = _(
            "This covers only addresses that end in %(entry)s, and firms often write from others, "
            "such as %(example)s. The entry %(wider)s covers them all.",
            entry=entry,
            example=f"@mail.{domain}" if entry == f"@news.{domain}" else f"@news.{domain}",
            wider=wider,
        )
        yield Notice("caveat", text, offer=(kind, wider))
