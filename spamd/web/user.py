"""A user's pages. Whose mail and lists they show comes from the session alone, never from the request."""

from flask import Blueprint, abort, render_template
from werkzeug import Response

from spamd.admin.explanation import by_explanation
from spamd.admin.helpdesk import recipients_of
from spamd.metrics.decision_log import find_decision
from spamd.quarantine.display import preview_of
from spamd.quarantine.hazards import hazards
from spamd.quarantine.index import Selection
from spamd.web import access, actions, jobs, languages, listing, senders, signin, undo
from spamd.web import settings as settings_page
from spamd.web.access import config, viewer
from spamd.web.journal import Journal
from spamd.web.listing import index
from spamd.web.message import sender_of

pages = Blueprint("user", __name__)
pages.add_url_rule("/undo", view_func=undo.undo, methods=["POST"])
pages.add_url_rule("/working/<name>", view_func=jobs.working)
pages.add_url_rule("/sign-out", view_func=signin.sign_out, methods=["POST"])


@pages.before_request
def _admit() -> None:
    access.admit("user")
    if viewer().language:
        languages.speak(viewer().language)


def _account() -> str:
    return viewer().account or abort(403)


@pages.get("/")
def mail() -> str:
    page, count = listing.mail_page(Selection([listing.box()], viewer().owner, search=listing.argument("q")))
    return render_template("mail.html", page=page, count=count)


@pages.post("/")
def review() -> Response:
    return actions.act(viewer().owner)


@pages.get("/mail/<message_id>")
def message(message_id: str) -> str:
    entry = listing.entry_of(message_id, viewer().owner)
    Journal().note("viewed", entry.id)
    held, logged = index().message(entry.id), find_decision(config(), entry.id)
    return render_template(
        "message.html",
        entry=entry,
        deleted_on=index().deletion_times([entry]).get(entry.id),
        sender=sender_of(config(), held),
        explanations=by_explanation(recipients_of(entry, logged), logged.decision if logged else None),
        hazards=hazards(config(), held),
        preview=preview_of(held),
    )


@pages.get("/lists")
def lists() -> str:
    return render_template("lists.html", page=senders.list_page(_account()))


@pages.post("/lists")
def change_list() -> Response:
    return senders.change_list(_account())


@pages.get("/settings")
def settings() -> str:
    return settings_page.show(_account())


@pages.post("/settings")
def change_settings() -> Response:
    return settings_page.change(_account())
