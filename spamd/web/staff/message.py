"""One message: what was decided, why, and its text for those who may read it."""

from contextlib import suppress
from typing import Any, NamedTuple

from flask import abort, render_template

from spamd.admin.explanation import by_explanation, overruling_cause
from spamd.admin.helpdesk import trace
from spamd.engine import Decision, Engine, Envelope
from spamd.engine.explanation import terms_of_decision, word_weights
from spamd.errors import DataError, NoInputError
from spamd.metrics.decision_log import LoggedDecision
from spamd.quarantine.display import preview_of
from spamd.quarantine.hazards import hazards
from spamd.quarantine.maildir import HeldMessage
from spamd.sender.evidence import UNKNOWN
from spamd.web.access import config, viewer
from spamd.web.batch import needs_admin
from spamd.web.journal import Journal
from spamd.web.listing import index
from spamd.web.message import sender_of
from spamd.web.overview import active_model
from spamd.web.staff.blueprint import pages
from spamd.web.staff.searching import for_viewer, found_for_viewer


class Rescored(NamedTuple):
    log_odds: float | None
    words: list[tuple[str, float]]


@pages.get("/mail/<message_id>")
def message(message_id: str) -> str:
    found = trace(config(), message_id) or abort(404)
    mail, logged = next(iter(found_for_viewer([found.mail])), None) or abort(404), found.logged
    entry = None
    with suppress(NoInputError):  # It may be held only for another domain's recipients.
        entry = for_viewer(index().entry(mail.id, viewer().scope, by_staff=True)) if found.entry else None
    reads_text = entry and viewer().may_read_text
    Journal().note("viewed" if reads_text else "explained", mail.id)
    signals = logged.decision.signals if logged else {}
    shown: dict[str, Any] = {}
    if entry:
        held = index().message(entry.id)
        sender = sender_of(config(), held)
        shown = {
            "entry": entry,
            "hazards": hazards(config(), held),
            "needs_admin": needs_admin(entry),
            "sender": sender if reads_text else sender._replace(name=""),
        }
        if reads_text:
            shown["preview"] = preview_of(held)
        # The words include those of To and Cc, which may name another domain's recipients.
        if reads_text and not viewer().domain:
            shown["rescored"] = _rescored(held, logged)
    return render_template(
        "explain.html",
        mail=mail,
        subject=(entry or mail).subject,
        explanations=by_explanation(mail.recipients, found.decision),
        overruling_cause=overruling_cause,
        decision=found.decision,
        codes=dict.fromkeys(code for each in mail.recipients for code in each.reasons if code not in signals),
        terms=_terms(logged.decision) if logged else [],
        **shown,
    )


def _terms(decision: Decision) -> list[tuple[str, float]]:
    return [(term.sentence, round(term.log_odds, 2)) for term in terms_of_decision(decision)]


def _rescored(held: HeldMessage, logged: LoggedDecision | None) -> Rescored | None:
    """Score the message with today's model, since the weight of each word is not kept."""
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
        return Rescored(engine.decide(parsed, envelope).shared_log_odds, words)
    finally:
        engine.close()
