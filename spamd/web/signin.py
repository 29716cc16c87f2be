"""Opening a link, asking for one, and signing out.

The answer to a request for a link never depends on the address, not even in how long it takes: another
thread finds out whether the address is ours, and mails it.
"""

import logging
import secrets
import socket
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from email.message import EmailMessage
from email.policy import SMTP
from html import escape
from io import BytesIO
from ipaddress import IPv6Address, IPv6Network

from flask import Blueprint, current_app, make_response, redirect, render_template, request, url_for
from werkzeug import Response

from spamd.config import Config
from spamd.config.entries import recipient_from
from spamd.config.sockets import host_and_port
from spamd.errors import SpamdError
from spamd.quarantine import links
from spamd.quarantine.digest import own_mail
from spamd.quarantine.index import Index, Selection
from spamd.quarantine.owners import address_owner, is_user
from spamd.quarantine.reinject import send
from spamd.quarantine.states import MESSAGE_STATES
from spamd.recipients import Directory
from spamd.recipients.refresh import is_local_recipient, look_up_now
from spamd.store import web
from spamd.store.database import reading, writing
from spamd.text import printable
from spamd.web import access
from spamd.web.access import LOCK_SECONDS, config, viewer
from spamd.web.journal import Journal

pages = Blueprint("signin", __name__)
log = logging.getLogger("spamd.web")
_HOUR = 3600
_MAILS_A_USER, _ASKS_A_CLIENT, _ASKS_IN_ALL = 3, 20, 1000


class HourlyLimit:
    """For each name. It holds no more names than it has let through in the last hour."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._times: dict[str, deque[float]] = {}
        self._lock = threading.Lock()

    def is_reached(self, name: str = "") -> bool:
        with self._lock:
            times = self._times.get(name, deque())
            return len(times) == self._most and times[0] > time.monotonic() - _HOUR

    def count(self, name: str = "") -> None:
        with self._lock:
            now = time.monotonic()
            self._times = {each: times for each, times in self._times.items() if times[-1] > now - _HOUR}
            self._times.setdefault(name, deque(maxlen=self._most)).append(now)


class LinkMailer:
    def __init__(self) -> None:
        self._by_client, self._in_all = HourlyLimit(_ASKS_A_CLIENT), HourlyLimit(_ASKS_IN_ALL)
        self._by_owner = HourlyLimit(_MAILS_A_USER)
        self._thread = ThreadPoolExecutor(1, "links")

    def ask(self, settings: Config, address: str, client: str) -> bool:
        """False if this client, or all of them, have asked too often."""
        if self._by_client.is_reached(client) or self._in_all.is_reached():
            return False
        self._by_client.count(client)
        self._in_all.count()
        self._thread.submit(self._mail, settings, address)
        return True

    def close(self) -> None:
        """Waits for what has been asked."""
        self._thread.shutdown()

    def _mail(self, settings: Config, address: str) -> None:
        try:
            if not (is_local_recipient(settings, address) or _was_held_as_local(settings, address)):
                return
            look_up_now(settings, [address])
            owner = links.owner_for_link(settings, address)
            with closing(Directory(settings)) as directory:
                # Under a catch-all, any number of addresses reach one reader.
                readers = ",".join(directory.owners(address))
                # An alias may have changed hands since the tables were last read.
                own = directory.address(owner) if is_user(owner) else address
            if not self._by_owner.is_reached(readers):
                _send_link(settings, owner, own if "@" in own else address)
                self._by_owner.count(readers)
        except (SpamdError, OSError) as error:
            log.error("a link could not be mailed: %s", printable(str(error), 1000))
        except Exception:
            log.exception("a link could not be mailed")


def _was_held_as_local(settings: Config, address: str) -> bool:
    """The MTA's word when the mail came, as for a digest. It holds where its tables cannot be read."""
    index = Index(settings)
    for entry in list(index.entries(Selection(MESSAGE_STATES, address_owner(address)), "newest", limit=1)):
        return not index.message(entry.id).record.local.isdisjoint(entry.recipients)
    return False


def _send_link(settings: Config, owner: str, address: str) -> None:
    now = time.time()
    with writing(settings) as db:
        link = links.make_link(settings, db, "user", owner, now)
    before = "Here is the link to the mail that the spam filter holds for you."
    after = f"{links.advice(settings)} If you did not ask for it, there is nothing to do."
    body = EmailMessage(SMTP)
    # Not quoted-printable, which would break the link over lines.
    body.set_content(f"{before}\n\n{link}\n\n{after}\n", cte="7bit")
    html = f'<p>{before}</p>\n<p><a href="{escape(link)}">Open your held mail</a></p>\n<p>{after}</p>\n'
    body.add_alternative(html, subtype="html", cte="7bit")
    mail = own_mail(address, settings.quarantine.digest_from, "Your link to held mail", body, now)
    if refusal := send(settings, "", [address], BytesIO(mail)).refused.get(address):
        log.warning("the mail server refused a link: %s", refusal)


def mail_server_answers(settings: Config) -> bool:
    try:
        socket.create_connection(host_and_port(settings.quarantine.smtp), 2).close()
    except OSError:
        return False
    return True


def form(status: int = 200, problem: str = "", address: str = "") -> Response:
    token = request.cookies.get("spamd_form") or secrets.token_hex(16)
    page = render_template("signin.html", token=token, problem=problem, address=address)
    return access.set_cookie(make_response(page, status), "form", token)


@pages.get("/link")
def open_link() -> Response:
    """It works more than once, since a mail scanner may come first. The redirect takes it out of sight."""
    now = time.time()
    with reading(config(), LOCK_SECONDS) as db:
        grant = links.redeem(config(), db, "link", request.args.get("key", ""), now)
        session = links.signed(web.signing_key(db) or b"", "session", links.session_for(config(), grant, now))
    page = url_for("user.mail" if grant.role == "user" else "staff.overview")
    return access.set_cookie(redirect(page, 303), access.area_of(grant.role), session)


def _client() -> str:
    """The last address is the one that the web server saw. One machine has a whole IPv6 network to itself."""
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
        return form(400, "That is not a mail address. Write it like ann@example.org.", typed)
    if not mail_server_answers(config()):
        return form(503, "The mail server is not answering, so no link can be sent. Try again soon.", typed)
    mailer: LinkMailer = current_app.extensions["link_mailer"]
    if not mailer.ask(config(), address, _client()):
        return form(429, "Too many links have been asked for. Try again in an hour.", typed)
    return redirect(url_for(".sent"), 303)


@pages.get("/sent")
def sent() -> str:
    return render_template("sent.html", most=_MAILS_A_USER)


def sign_out() -> Response:
    """Ends this session on the server too; with `everywhere`, all of this viewer's links and sessions."""
    grant, everywhere = viewer().grant, "everywhere" in request.form
    with writing(config(), LOCK_SECONDS) as db, db.transaction():
        if everywhere:
            web.revoke(db, links.revoking(config(), grant.role, grant.name, grant.domain), time.time())
        else:
            web.revoke(db, [f"session:{grant.session}"], time.time())
    if everywhere:
        Journal().note("revoked", about=grant.name)
    page = url_for("user.mail" if grant.role == "user" else "staff.overview")
    return access.set_cookie(redirect(page, 303), access.area_of(grant.role), "")
