"""Gives every failure a page that says what went wrong, and what became of the mail."""

import logging

from flask import g, make_response, render_template, request
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from spamd.errors import NoInputError, SpamdError, TemporaryError
from spamd.quarantine.links import RefusedLinkError
from spamd.text import printable
from spamd.translation import N_, _
from spamd.web import access, signin

log = logging.getLogger("spamd.web")
_FAILURES = {
    400: (
        N_("That did not work"),
        N_("The form was too old, or did not come from this page. Nothing was changed."),
    ),
    403: (N_("Not with this link"), N_("Your link does not allow that. Nothing was changed.")),
    404: (
        N_("Not found"),
        N_("There is nothing at this address. If it was a message, it may have been deleted."),
    ),
    405: (N_("That did not work"), N_("This address cannot be opened in that way. Nothing was changed.")),
    413: (N_("That was too much"), N_("The form was too large. Nothing was changed.")),
    500: (
        N_("Something went wrong"),
        N_("No mail is lost. If it happens again, tell your mail administrator."),
    ),
    503: (N_("The database is busy"), N_("No mail is lost. Try again in a minute.")),
}
_REFUSED_LINKS = {
    "invalid": N_("That link is not complete, or not one of ours."),
    "expired": N_("That link has expired."),
    "revoked": N_("That link has been withdrawn."),
}


def page_for(error: Exception) -> Response:
    if isinstance(error, access.SignedOutError | RefusedLinkError):
        return _signed_out(error if isinstance(error, RefusedLinkError) else None)
    if isinstance(error, HTTPException):
        return _page(error.code or 500)
    if isinstance(error, NoInputError):
        return _page(404)
    if not isinstance(error, SpamdError | OSError):
        log.error("%s failed", request.endpoint, exc_info=error)
        return _page(500)
    log.error("%s: %s", request.endpoint, printable(str(error), 1000))
    cause = str(error) if "viewer" in g and not g.viewer.owner else ""
    return _page(503 if isinstance(error, TemporaryError) else 500, cause)


def _signed_out(refusal: RefusedLinkError | None) -> Response:
    is_link, grant = request.endpoint == "signin.open_link", refusal.grant if refusal else None
    if grant and signin.is_second_click(grant):
        return signin.after_sign_out(grant)
    if request.method == "POST":
        problem = _("Your visit has ended, so nothing was changed.")
    elif refusal:
        problem = _(_REFUSED_LINKS[refusal.why]) if is_link else _("Your visit has ended.")
    else:
        problem = ""
    if request.blueprint == "staff" or (grant and is_link and grant.role != "user"):
        return make_response(render_template("staff_signin.html", problem=problem), 403)
    return signin.form(200 if request.endpoint == "user.mail" else 403, problem)


def _page(status: int, cause: str = "") -> Response:
    title, text = map(_, _FAILURES.get(status, _FAILURES[400]))
    response = make_response(render_template("failure.html", title=title, text=text, cause=cause), status)
    if status == 503:
        response.headers["Retry-After"] = "60"
    return response
