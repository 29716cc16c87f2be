"""One message: what was decided, why, and its text for those who may read it."""

from contextlib import suppress
from typing import Any, NamedTuple

from flask import abort, render_template
from msgspec.structs import replace

from spamd.admin.helpdesk import FoundRecipient, found_in_log, found_in_quarantine
from spamd.engine import Decision, Engine, Envelope
from spamd.engine.explanation import terms_of_decision, word_weights
from spamd.errors import DataError, NoInputError
from spamd.metrics.decision_log import LoggedDecision, find_decision
from spamd.quarantine.display import preview_of
from spamd.quarantine.index import Entry
from spamd.quarantine.maildir import HeldMessage
from spamd.quarantine.preview import hazards
from spamd.sender.evidence import UNKNOWN
from spamd.web.access import config, viewer
from spamd.web.journal import Journal
from spamd.web.listing import index
from spamd.web.message import sender_of, why_held
from spamd.web.overview import active_model
from spamd.web.staff.blueprint import pages
from spamd.web.staff.searching import for_viewer


class Rescored(NamedTuple):
    decision: Decision
    words: list[tuple[str, float]]


@pages.get("/mail/<message_id>")
def message(message_id: str) -> str:
    logged, entry = find_decision(config(), message_id), None
    with suppress(NoInputError):
        entry = index().entry(logged.id if logged else message_id)
    known = entry or logged or abort(404)
    reads_text = entry and viewer().may_read_text
    Journal().note("viewed" if reads_text else "explained", known.id)
    shown: dict[str, Any] = {}
    if entry:
        held = index().message(entry.id)
        sender = sender_of(config(), held)
        shown = {
            "entry": for_viewer(entry),
            "why": why_held(entry, logged).replace("You have", "The recipient has"),
            "hazards": hazards(config(), held),
            "sender": sender if reads_text else sender._replace(name=""),
        }
        if reads_text:
            shown |= {"preview": preview_of(held), "rescored": _rescored(held, logged)}
    if logged:
        about = logged.particulars if viewer().may_read_text else replace(logged.particulars, subject="")
        shown |= {"logged": replace(logged, particulars=about), "terms": _terms(logged.decision)}
    return render_template("explain.html", id=known.id, recipients=_recipients(logged, entry), **shown)


def _recipients(logged: LoggedDecision | None, entry: Entry | None) -> list[FoundRecipient]:
    if logged and logged.particulars.recipients:
        return found_in_log(logged, entry.states if entry else {}).recipients
    return found_in_quarantine(entry, False).recipients if entry else []


def _terms(decision: Decision) -> list[tuple[str, float]]:
    return [(term.sentence, round(term.log_odds, 2)) for term in terms_of_decision(decision)]


def _rescored(held: HeldMessage, logged: LoggedDecision | None) -> Rescored | None:
    """The weight of each word is not kept, so it comes from the model of today."""
    try:
        model = active_model(config())
    except DataError:
        return None  # The overview says so, and the message can still be read and released.
    record, engine = held.record, Engine(config(), model)
    evidence = logged.decision.evidence if logged else UNKNOWN
    envelope = Envelope(record.sender, tuple(record.by_index.values()), record.client, evidence)
    try:
        parsed = engine.read(held.read())
        recalled = engine.lookups.of(parsed, envelope)
        words = word_weights(engine.scorer, recalled.parsed, recalled.history, recalled.evidence)
        return Rescored(engine.decide(parsed, envelope), words)
    finally:
        engine.close()
