"""Opening a link, asking for one, and signing out."""

import secrets
import time
from contextlib import suppress
from ipaddress import IPv6Address, IPv6Network

from flask import Blueprint, current_app, make_response, redirect, render_template, request, url_for
from werkzeug import Response

from spamd.config.entries import recipient_from
from spamd.quarantine import links
from spamd.quarantine.maildir import is_id
from spamd.store import web
from spamd.store.database import reading, writing
from spamd.translation import _
from spamd.web import access
from spamd.web.access import LOCK_SECONDS, config, viewer
from spamd.web.journal import Journal
from spamd.web.link_mail import MAILS_A_PERSON, LinkMailer, mail_server_answers

pages = Blueprint("signin", __name__)
_DOUBLE_CLICK_SECONDS = 30


def form(status: int = 200, problem: str = "", address: str = "", done: str = "") -> Response:
    token = request.cookies.get("spamd_form") or secrets.token_hex(16)
    page = render_template("signin.html", token=token, problem=problem, address=address, done=done)
    return access.set_cookie(make_response(page, status), "form", token)


@pages.get("/link")
def open_link() -> Response:
    """Start a visit, and redirect to hide the key. A link works again, since a scanner may come first."""
    now = time.time()
    with reading(config(), LOCK_SECONDS) as db:
        grant = links.redeem(config(), db, "link", request.args.get("key", ""), now)
        session = links.signed(web.signing_key(db) or b"", "session", links.session_for(config(), grant, now))
    page = url_for("user.mail" if grant.role == "user" else "staff.overview")
    if grant.role == "user" and is_id(message_id := request.args.get("id", "")):
        page = url_for("user.message", message_id=message_id)
    return access.set_cookie(redirect(page, 303), access.area_of(grant.role), session)


def _client() -> str:
    """Return the address that the web server saw, or for IPv6 its network, which one machine may own."""
    client = request.headers.get("X-Forwarded-For", request.remote_addr or "").rpartition(",")[2].strip()
    with suppress(ValueError):
        address = IPv6Address(client)
        return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return client[:64]


@pages.post("/ask")
def ask() -> Response:
    access.check_form(request.cookies.get("spamd_form", ""))
    typed = request.form.get("address", "")[:320]
    try:
        address = recipient_from(typed)
    except ValueError:
        address = "@"
    if address.startswith("@"):
        return form(400, _("That is not a mail address. Write it like ann@example.org."), typed)
    if not mail_server_answers(config()):
        return form(
            503,
            _("The mail server is not answering, so no link was sent. Try again in a few minutes."),
            typed,
        )
    mailer: LinkMailer = current_app.extensions["link_mailer"]
    if not mailer.ask(config(), address, _client()):
        return form(429, _("Too many links have been asked for. Try again in an hour."), typed)
    return redirect(url_for(".sent"), 303)


@pages.get("/sent")
def sent() -> str:
    return render_template("sent.html", most=MAILS_A_PERSON)


def sign_out() -> Response:
    """End this session, on the server too, or with `everywhere` all the viewer's links and sessions."""
    grant, everywhere = viewer().grant, "everywhere" in request.form
    with writing(config(), LOCK_SECONDS) as db, db.transaction():
        if everywhere:
            web.revoke(db, links.revoking(config(), grant.role, grant.name, grant.domain), time.time())
        else:
            web.revoke(db, [f"session:{grant.session}"], time.time())
    if everywhere:
        Journal().note("revoked", about=grant.name)
    return after_sign_out(grant)


def is_second_click(grant: links.Grant) -> bool:
    """Return whether this ended visit asks to be signed out everywhere, and that has just been done."""
    if "everywhere" not in request.form:
        return False
    names = links.revoking(config(), grant.role, grant.name, grant.domain)
    with reading(config(), LOCK_SECONDS) as db:
        return all(web.is_revoked(db, [name], time.time() - _DOUBLE_CLICK_SECONDS) for name in names)


def after_sign_out(grant: links.Grant) -> Response:
    ended = "links" if "everywhere" in request.form else "visit"
    page = url_for("signin.signed_out", ended=ended) if grant.role == "user" else url_for("staff.overview")
    if ended == "links":
        return redirect(page, 303)  # The cookie opens nothing now, and tells whose a second click is.
    return access.set_cookie(redirect(page, 303), access.area_of(grant.role), "")


@pages.get("/signed-out")
def signed_out() -> Response:
    if request.args.get("ended") == "links":
        return form(
            done=_("You are signed out on every device. No link that you have been sent works any more.")
        )
    return form(done=_("You are signed out on this device."))
