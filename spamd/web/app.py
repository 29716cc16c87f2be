"""Puts the pages together: their routes, what templates can call, the sub-path and the headers."""

import re
import secrets
import time
from collections.abc import Callable, Iterable
from datetime import date, datetime
from pathlib import Path
from wsgiref.types import StartResponse, WSGIEnvironment
from zlib import crc32

from flask import Flask, g, request
from markupsafe import Markup
from werkzeug import Response

from spamd import translation
from spamd.admin.helpdesk import DONE
from spamd.cluster.fetching import fetch_if_unattended
from spamd.config import Config
from spamd.engine.reasons import meaning_of
from spamd.quarantine import display
from spamd.text import counted, printable
from spamd.translation import _
from spamd.web import (
    access,
    failures,
    jobs,
    languages,
    listing,
    message,
    notices,
    overview,
    signin,
    staff,
    user,
)
from spamd.web.link_mail import LinkMailer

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


def create_app(current_config: Callable[[], Config]) -> Flask:
    app = Flask(__name__)
    app.config.update(MAX_CONTENT_LENGTH=LARGEST_REQUEST)
    app.extensions.update(link_mailer=LinkMailer(), counts=overview.Counts(), jobs=jobs.Jobs())
    app.wsgi_app = _under_prefix(app.wsgi_app, current_config)  # type: ignore[method-assign, assignment]
    app.before_request(lambda: setattr(g, "config", current_config()))
    app.before_request(lambda: fetch_if_unattended(g.config) if request.endpoint != "static" else None)
    app.after_request(_finish)
    app.register_error_handler(Exception, failures.page_for)
    for pages in (signin.pages, user.pages, staff.pages):
        app.register_blueprint(pages)
    languages.install(app)
    _prepare_templates(app)
    return app


def _prepare_templates(app: Flask) -> None:
    app.jinja_env.finalize = display.visible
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
        app.jinja_env.get_template(name)  # This compiles it, so that no visitor waits for that.


def _under_prefix(
    app: Callable[[WSGIEnvironment, StartResponse], Iterable[bytes]], current_config: Callable[[], Config]
) -> Callable[[WSGIEnvironment, StartResponse], Iterable[bytes]]:
    """Serve the app under the sub-path, whether the web server passes that on or takes it off."""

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


def _when(moment: float | datetime) -> Markup:
    at = datetime.fromtimestamp(moment.timestamp() if isinstance(moment, datetime) else moment)
    age = (date.today() - at.date()).days
    day = {0: _("Today"), 1: _("Yesterday")}.get(age) or translation.day(at, with_year=age >= 300)
    exact = at.astimezone().isoformat(timespec="seconds")
    return Markup('<time datetime="{0}" title="{0}">{1}, {2:%H:%M}</time>').format(exact, day, at)
