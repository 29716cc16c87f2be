"""Puts the pages together: the sub-path, the headers of every answer, and a clear page for every failure."""

import logging
import re
import secrets
import time
from collections.abc import Callable, Iterable
from datetime import date, datetime
from pathlib import Path
from wsgiref.types import StartResponse, WSGIEnvironment
from zlib import crc32

from flask import Flask, g, make_response, render_template, request
from markupsafe import Markup
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from spamd import translation
from spamd.admin.helpdesk import DONE
from spamd.cluster.fetching import fetch_if_unattended
from spamd.config import Config
from spamd.engine.reasons import meaning_of
from spamd.errors import NoInputError, SpamdError, TemporaryError
from spamd.quarantine import display
from spamd.quarantine.links import RefusedLinkError
from spamd.text import counted, printable
from spamd.translation import N_, _
from spamd.web import access, jobs, languages, listing, message, notices, overview, signin, staff, user
from spamd.web.link_mail import LinkMailer

log = logging.getLogger("spamd.web")
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "X-Robots-Tag": "noindex, nofollow",
    "Cross-Origin-Resource-Policy": "same-origin",
}
LARGEST_REQUEST = 64 << 10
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


def create_app(current_config: Callable[[], Config]) -> Flask:
    app = Flask(__name__)
    app.config.update(MAX_CONTENT_LENGTH=LARGEST_REQUEST)
    app.extensions.update(link_mailer=LinkMailer(), counts=overview.Counts(), jobs=jobs.Jobs())
    app.wsgi_app = _under_prefix(app.wsgi_app, current_config)  # type: ignore[method-assign, assignment]
    app.before_request(lambda: setattr(g, "config", current_config()))
    app.before_request(lambda: fetch_if_unattended(g.config) if request.endpoint != "static" else None)
    app.after_request(_finish)
    app.register_error_handler(Exception, _failure)
    for pages in (signin.pages, user.pages, staff.pages):
        app.register_blueprint(pages)
    app.jinja_env.finalize = display.visible
    languages.install(app)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(
        when=_when,
        line=printable,
        named=notices.named,
        prose=display.prose,
        counted=counted,
        number=translation.number,
        day=translation.day,
    )
    app.jinja_env.globals.update(
        BOXES=listing.BOXES,
        MOST_SELECTED=listing.MOST_SELECTED,
        DONE=DONE,
        meaning_of=meaning_of,
        STYLE_VERSION=crc32(Path(__file__).with_name("static").joinpath("style.css").read_bytes()),
        argument=listing.argument,
        author_of=message.author_of,
        box=listing.box,
        deletion_times_of=listing.deletion_times_of,
        flags_of=message.flags_of,
        is_delivered=listing.is_delivered,
        is_ticked=listing.is_ticked,
        now=time.time,
        random_name=secrets.token_hex,
        take_notices=notices.take_notices,
        this_page=listing.this_page,
        view=listing.view,
    )
    for name in app.jinja_env.list_templates():
        app.jinja_env.get_template(name)  # Compiled now, and not while the first visitor waits.
    return app


def _under_prefix(
    app: Callable[[WSGIEnvironment, StartResponse], Iterable[bytes]], current_config: Callable[[], Config]
) -> Callable[[WSGIEnvironment, StartResponse], Iterable[bytes]]:
    """The web server may pass the sub-path on or take it off."""

    def serve(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        prefix, path = current_config().web.prefix, environ["PATH_INFO"]
        if f"{path}/".startswith(f"{prefix}/"):
            path = path.removeprefix(prefix)
        # Flask's own redirects would name the host and scheme that the web server asked by.
        path = {"": "/", "/admin": "/admin/"}.get(path, re.sub("//+", "/", path))
        return app({**environ, "SCRIPT_NAME": prefix, "PATH_INFO": path}, start_response)

    return serve


def _finish(response: Response) -> Response:
    response.headers.update(HEADERS)
    is_static = request.endpoint == "static" and response.status_code < 400
    response.headers["Cache-Control"] = "max-age=86400" if is_static else "no-store"
    if g.get("has_shown_notices"):
        access.set_cookie(response, "notices", "")
    return response


def _failure(error: Exception) -> Response:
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
    is_link = request.endpoint == "signin.open_link"
    problem = (_(_REFUSED_LINKS[refusal.why]) if is_link else _("Your visit has ended.")) if refusal else ""
    if request.method == "POST":
        problem = _("Your visit has ended, so nothing was changed.")
    if request.blueprint == "staff" or (refusal and is_link and refusal.role != "user"):
        return make_response(render_template("staff_signin.html", problem=problem), 403)
    return signin.form(200 if request.endpoint == "user.mail" else 403, problem)


def _page(status: int, cause: str = "") -> Response:
    title, text = map(_, _FAILURES.get(status, _FAILURES[400]))
    response = make_response(render_template("failure.html", title=title, text=text, cause=cause), status)
    if status == 503:
        response.headers["Retry-After"] = "60"
    return response


def _when(moment: float | datetime) -> Markup:
    at = datetime.fromtimestamp(moment.timestamp() if isinstance(moment, datetime) else moment)
    age = (date.today() - at.date()).days
    day = {0: _("Today"), 1: _("Yesterday")}.get(age) or translation.day(at, with_year=age >= 300)
    exact = at.astimezone().isoformat(timespec="seconds")
    return Markup('<time datetime="{0}" title="{0}">{1}, {2:%H:%M}</time>').format(exact, day, at)
