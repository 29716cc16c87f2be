"""Who is asking, and the guard of each part of the site: a session, and for a change, a form of our own.

Users and staff have a cookie each, so that an admin can have both pages open.
"""

import hmac
import time
from contextlib import closing
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from flask import abort, g, request
from werkzeug import Response

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.errors import UsageError
from spamd.policy.preferences import scopes_of
from spamd.quarantine import links
from spamd.quarantine.links import Grant
from spamd.quarantine.owners import address_of, address_owner, is_user
from spamd.recipients import Directory
from spamd.recipients.addresses import domain_of
from spamd.store import web
from spamd.store.database import Database, reading
from spamd.store.digests import subscription_of

Area = Literal["user", "staff"]
# Nobody waits longer than this for a busy database.
LOCK_SECONDS = 3.0
# A domain's staff are refused every route that is not known to keep to their domain.
_DOMAIN_ENDPOINTS = {
    "staff.overview", "staff.find", "staff.message", "staff.mail", "staff.review", "staff.undo",
    "staff.working", "staff.lists", "staff.change_list", "staff.campaigns", "staff.logins",
    "staff.change_login", "staff.log", "staff.sign_out",
}  # fmt: skip


class SignedOutError(Exception):
    pass


class Viewer(NamedTuple):
    grant: Grant
    key: bytes
    name: str  # As the page shows it.
    # The address whose lists and settings these are. A shared one has none: they would bind others.
    account: str | None = None
    language: str = ""  # It is empty unless the user has chosen one.

    @property
    def owner(self) -> str | None:
        """The user or address that a user's link is for. It is None for staff."""
        return self.grant.name if self.grant.role == "user" else None

    @property
    def domain(self) -> str:
        """The one domain that this member of staff is kept to. It is empty for the site's staff and users."""
        return self.grant.domain

    @property
    def scope(self) -> str | None:
        """The owner whose mail the viewer may see: a user, a domain, or None for everyone."""
        return address_owner(f"@{self.domain}") if self.domain else self.owner

    @property
    def may_read_text(self) -> bool:
        return self.grant.role != "helpdesk"

    @property
    def may_change(self) -> bool:
        return self.grant.role != "helpdesk"

    @property
    def may_release(self) -> bool:
        return self.may_change or config().web.helpdesk_may_release

    def may_see(self, recipient: str) -> bool:
        """Return whether staff may learn of this address or `@domain`."""
        return not self.domain or domain_of(plain_address(recipient)) == self.domain

    def may_manage(self, name: str) -> bool:
        """Return whether staff may see and change what is kept for this user, login or `@domain`.

        A user belongs to the domain of their mailbox, whatever aliases they have in others. One with no
        mailbox address here, such as a Unix account, belongs to the domain that their digest goes to.
        """
        if not self.domain:
            return True
        if not name or ("@" in name and not self.may_see(name)):
            return False
        try:
            home = scopes_of(config(), name)[0]
        except UsageError:
            return False
        with closing(Directory(config())) as directory:
            if "@" not in home or directory.is_outside(home):
                home = directory.address(home)
        return self.may_see(home)

    def may_open(self, endpoint: str) -> bool:
        return not self.domain or endpoint in _DOMAIN_ENDPOINTS

    @property
    def form_token(self) -> str:
        return links.signature(self.key, "form", self.grant.session)


def config() -> Config:
    """Return the config, which stays the same throughout a request."""
    current: Config = g.config
    return current


def viewer() -> Viewer:
    current: Viewer = g.viewer
    return current


def area_of(role: links.Role) -> Area:
    return "user" if role == "user" else "staff"


def admit(area: Area) -> None:
    """Set the viewer from the area's cookie, and check a form's token. It runs before every route."""
    token = request.cookies.get(f"spamd_{area}")
    if not token:
        raise SignedOutError
    with reading(config(), LOCK_SECONDS) as db:
        grant, key = links.redeem(config(), db, "session", token, time.time()), web.signing_key(db)
        if key is None or area_of(grant.role) != area:
            raise SignedOutError
        g.viewer = _user(db, grant, key) if area == "user" else Viewer(grant, key, grant.name)
    if request.method not in ("GET", "HEAD"):
        check_form(viewer().form_token)


def _user(db: Database, grant: Grant, key: bytes) -> Viewer:
    with closing(Directory(config())) as directory:
        address = address_of(directory, grant.name) or grant.name
        account = directory.address(grant.name) if is_user(grant.name) else None
        if not account and not directory.is_shared(address) and directory.is_outside(directory.user(address)):
            account = address
        if not (account and _names_one_user(account)):
            return Viewer(grant, key, address)
        return Viewer(grant, key, address, account, subscription_of(db, directory.user(account)).language)


def _names_one_user(address: str) -> bool:
    """Return False for an address such as *@example.org, which the lists would take for a whole domain."""
    try:
        return scopes_of(config(), address)[0][:1] not in ("", "@")
    except UsageError:
        return False


def check_form(expected: str) -> None:
    # Without a Referer, browsers give the origin of our own forms as "null".
    origin = request.headers.get("Origin", "null")
    is_ours = origin == "null" or origin.partition("://")[2] in (
        request.host,
        urlsplit(config().web.base).netloc,
    )
    is_ours &= request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    given = request.form.get("token", "")
    if not (is_ours and expected and hmac.compare_digest(given.encode(), expected.encode())):
        abort(400)


def set_cookie(response: Response, name: str, value: str) -> Response:
    """Set one of our cookies, or delete it if the value is empty."""
    settings = config().web
    response.set_cookie(
        f"spamd_{name}",
        value,
        max_age=None if value else 0,
        path=settings.prefix + "/admin" * (name == "staff") or "/",
        secure=settings.base.startswith("https:"),
        httponly=True,
        # A link in webmail is a visit from another site, after which a strict cookie would not be sent.
        samesite="Lax",
    )
    return response
