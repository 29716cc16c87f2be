"""The pages of the admin, and of the helpdesk, which changes nothing and is given no text of any message."""

import time
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from flask import Blueprint, abort, current_app, redirect, render_template, request, url_for
from msgspec.structs import replace
from werkzeug import Response

from spamd.admin.helpdesk import Found, FoundRecipient, find_mail, found_in_log, found_in_quarantine
from spamd.config.entries import recipient_from
from spamd.engine import Decision, Engine, Envelope
from spamd.engine.explanation import terms_of_decision, word_weights
from spamd.errors import DataError, NoInputError, UsageError
from spamd.metrics.decision_log import LoggedDecision, Search, find_decision
from spamd.model.folder import ModelFolder
from spamd.policy.preferences import name_from, scopes_of
from spamd.quarantine import links
from spamd.quarantine.display import preview_of
from spamd.quarantine.index import Entry, Selection
from spamd.quarantine.maildir import HeldMessage
from spamd.quarantine.owners import address_owner, owner_named
from spamd.quarantine.preview import hazards
from spamd.sender.evidence import UNKNOWN
from spamd.store import web
from spamd.store.database import reading, writing
from spamd.store.decisions import FAR_FUTURE
from spamd.store.events import Batch, State, change_batches, list_batches
from spamd.users import SITE
from spamd.web import access, listing, signin
from spamd.web.access import LOCK_SECONDS, Notice, config, viewer
from spamd.web.actions import Journal, counted, index
from spamd.web.listing import argument
from spamd.web.message import author_of, sender_of, why_held
from spamd.web.overview import active_model, health, tagging_cost

pages = Blueprint("staff", __name__, url_prefix="/admin")
pages.add_url_rule("/undo", view_func=listing.undo, methods=["POST"])
pages.add_url_rule("/sign-out", view_func=signin.sign_out, methods=["POST"])

Mail = TypeVar("Mail", Entry, Found)
_MOST_FOUND = 100
_LABEL_STATES: dict[str, State] = {"accept": "accepted", "discard": "undone"}


class Rescored(NamedTuple):
    decision: Decision
    words: list[tuple[str, float]]


@pages.before_request
def _admit() -> None:
    access.admit("staff")
    if viewer().is_helpdesk and request.method == "POST" and request.endpoint != "staff.sign_out":
        abort(403)


def _for_viewer(mail: Mail) -> Mail:
    """A display name is the sender's text as much as a Subject is."""
    return replace(mail, subject="", from_=author_of(mail).address) if viewer().is_helpdesk else mail


@pages.get("/")
def overview() -> str:
    asked, latest = time.time(), current_app.extensions["counts"].latest(config())
    running, attention = health(config(), latest.figures)
    return render_template(
        "overview.html",
        overview=latest,
        running=running,
        attention=attention,
        is_old=latest.counted < asked - 1,
    )


def _sender_asked() -> str:
    try:
        return argument("from") and recipient_from(argument("from").removeprefix("*."))
    except ValueError:
        raise UsageError(f"{argument('from')!r} is not one address or domain") from None


def _recipient_asked() -> str:
    return argument("to") and name_from(argument("to").removeprefix("*."))


def _midnight(name: str, days_later: int = 0) -> float | None:
    if not argument(name):
        return None
    try:
        day = date.fromisoformat(argument(name)) + timedelta(days_later)
        return datetime(day.year, day.month, day.day).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{argument(name)!r} is not a date such as 2030-01-31") from None


def _note_search(action: str) -> None:
    """Without the words that were searched for, since the helpdesk reads the log."""
    asked = (f"{name} {argument(name)}" for name in ("from", "to", "id") if argument(name))
    Journal().note(action, detail=", ".join(asked))


def _is_our_id(text: str) -> bool:
    logged = find_decision(config(), text)
    return logged.id == text if logged else bool(index().states([text]))


@pages.get("/find")
def find() -> Response | tuple[str, int]:
    if (asked := argument("id")) and _is_our_id(asked.lower()):
        return redirect(url_for(".message", message_id=asked.lower()), 303)
    try:
        since, before = _midnight("since") or 0, _midnight("until", 1) or FAR_FUTURE
        wanted = Search(_sender_asked(), _recipient_asked(), since=since, before=before, most=_MOST_FOUND + 1)
    except UsageError as error:
        return render_template("find.html", problem=error, found=None), 400
    _note_search("searched")
    wanted = wanted._replace(message_id=asked) if "@" in asked else wanted._replace(queue_id=asked)
    found = list(map(_for_viewer, find_mail(config(), wanted)))
    return render_template("find.html", found=found[:_MOST_FOUND], has_more=len(found) > _MOST_FOUND), 200


def _owner(recipient: str) -> str | None:
    if "@" not in recipient and "." in recipient:
        recipient = scopes_of(config(), recipient)[0]  # A login, or else a domain.
    return owner_named(config(), recipient) if recipient else None


@pages.get("/mail")
def mail() -> tuple[str, int]:
    try:
        sender, recipient = _sender_asked(), _recipient_asked()
    except UsageError as error:
        return render_template("mail.html", problem=error, page=None), 400
    _note_search("listed")
    # Which messages a word finds would tell the helpdesk what their Subjects say.
    words = "" if viewer().is_helpdesk else argument("q")
    page, count = listing.mail_page(
        Selection([listing.box()], _owner(recipient), sender or None, search=words, by_staff=True)
    )
    page = page._replace(rows=list(map(_for_viewer, page.rows)))
    return render_template("mail.html", page=page, count=count), 200


@pages.post("/mail")
def review() -> Response:
    """An `address` is meant alone, without the others of its user, which may be shared."""
    if address := request.form.get("address"):
        return listing.review(address_owner(address))
    return listing.review(_owner(request.form.get("recipient", "").strip().removeprefix("*.")))


@pages.get("/mail/<message_id>")
def message(message_id: str) -> str:
    logged, entry = find_decision(config(), message_id), None
    with suppress(NoInputError):
        entry = index().entry(logged.id if logged else message_id)
    known = entry or logged or abort(404)
    reads_text = entry and not viewer().is_helpdesk
    Journal().note("viewed" if reads_text else "explained", known.id)
    shown: dict[str, Any] = {}
    if entry:
        held = index().message(entry.id)
        sender = sender_of(config(), held)
        shown = {
            "entry": _for_viewer(entry),
            "why": why_held(entry, logged).replace("You have", "The recipient has"),
            "hazards": hazards(config(), held),
            "sender": sender if reads_text else sender._replace(name=""),
        }
        if reads_text:
            shown |= {"preview": preview_of(held), "rescored": _rescored(held, logged)}
    if logged:
        about = replace(logged.particulars, subject="") if viewer().is_helpdesk else logged.particulars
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


def _list_owner() -> str:
    return argument("whose") and name_from(argument("whose"))


@pages.get("/lists")
def lists() -> tuple[str, int]:
    try:
        owner = _list_owner()
        page = listing.list_page(owner)
    except UsageError as error:
        return render_template("lists.html", problem=error, page=None), 400
    if owner != SITE:
        Journal().note("viewed lists", about=owner)
    return render_template("lists.html", page=page, owner=owner), 200


@pages.post("/lists")
def change_list() -> Response:
    try:
        owner = _list_owner()
    except UsageError:
        abort(400)
    return listing.change_list(owner)


def _batches() -> dict[str, Batch]:
    """Those that the admin can vouch for, by a name that changes with what is in them."""
    with reading(config(), LOCK_SECONDS) as db:
        batches = list_batches(db)
    return {
        links.signature(viewer().key, "labels", repr(batch)): batch
        for batch in reversed(batches)
        if batch.state == "pending review" or batch.is_personal
    }


@pages.get("/labels")
def labels() -> str:
    return render_template("labels.html", batches=_batches())


@pages.post("/labels")
def decide_labels() -> Response:
    state = _LABEL_STATES.get(request.form.get("do", "")) or abort(400)
    if (batch := _batches().get(request.form.get("batch", ""))) is None:
        return listing.back_to(
            ".labels", [Notice("problem", "Those labels have changed. Look at them again.")]
        )
    journal, what = Journal(), counted(batch.ham + batch.spam + batch.forgotten, "label")
    done = "accepted" if state == "accepted" else "discarded"
    with (
        journal.doing(journal.entry(f"{done} labels", "", batch.user, f"{what} of run {batch.run}")),
        writing(config(), LOCK_SECONDS) as db,
        db.transaction(),
    ):
        change_batches(db, [batch], state)
    text = f"{done.capitalize()} {what}. The next training run goes by that."
    return listing.back_to(".labels", [Notice("done", text)])


@pages.get("/models")
def models() -> str:
    folder, manifests = ModelFolder(config().state_dir), dict[str, object]()
    for version in reversed(folder.versions()):
        try:
            manifests[version] = folder.manifest(version)
        except DataError as error:
            manifests[version] = str(error)
    active = previous = None
    with suppress(DataError):
        active, previous = folder.active(), folder.previous()
    cost = tagging_cost(config())
    return render_template("models.html", manifests=manifests, active=active, previous=previous, cost=cost)


@pages.post("/models")
def change_model() -> Response:
    """The form names where a rollback leads, so that sending it twice does not go back twice."""
    folder, journal = ModelFolder(config().state_dir), Journal()
    verb, version = request.form.get("do"), request.form.get("version", "")
    if verb not in ("rollback", "activate") or version not in folder.versions():
        abort(400)
    try:
        if verb == "activate":
            with journal.doing(journal.entry("activated", detail=version)):
                folder.activate(version)
            notice = Notice("done", f"Model {version} is active.")
        elif version == folder.previous():
            with journal.doing(journal.entry("rolled back", detail=version)):
                folder.rollback()
            later = (
                "Labels that only later models learned will be pending review after the next training run."
            )
            notice = Notice("done", f"Model {version} is active again. {later}")
        else:
            notice = Notice("problem", "The active model has changed meanwhile, so nothing was done.")
    except DataError as error:
        notice = Notice("problem", f"Nothing was changed: {error}.")
    return listing.back_to(".models", [notice])


@pages.get("/log")
def log() -> str:
    who = argument("who")
    actors = {who, who.lower(), address_owner(who), owner_named(config(), who)} if who else set()
    with reading(config(), LOCK_SECONDS) as db:
        page = listing.paged(
            lambda offset, limit: web.read_log(db, actors, argument("id").lower(), offset, limit),
            2 * listing.PAGE_ROWS,
        )
    return render_template("log.html", page=page)
