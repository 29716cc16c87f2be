"""Links to the web page, and the sessions that they open: signed, expiring and revocable.

Neither is stored. Each carries whom it is for, signed with the database's key for one purpose, so that a
session cannot pass for a link and renew itself.
"""

import hmac
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import closing
from typing import Literal, TypeVar
from zlib import crc32

from msgspec import Struct, msgpack
from msgspec.structs import replace

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import NotPermittedError
from spamd.quarantine.owners import address_of, is_user
from spamd.recipients import Directory
from spamd.store import web
from spamd.store.database import Database
from spamd.translation import ngettext

Role = Literal["user", "helpdesk", "admin"]
EVERYONE = "everyone"
Content = TypeVar("Content")


class Grant(Struct, frozen=True, array_like=True):
    role: Role
    name: str  # For a user, an owner. For staff, what the log calls them.
    issued: float
    expires: int
    readers: int = 0  # A checksum of who got the mail with the link, or 0 if one user alone did.
    session: str = ""
    domain: str = ""  # The one domain that a member of staff is kept to.

    @property
    def title(self) -> str:
        """The role, as the page and its log name it."""
        return title_of(self.role, self.domain)

    @property
    def revocable_by(self) -> tuple[str, ...]:
        holders = {self.role, self.title}
        return EVERYONE, f"session:{self.session}", *holders, *(f"{each}:{self.name}" for each in holders)


def title_of(role: Role, domain: str) -> str:
    return f"{role} of {domain}" if domain else role


class RefusedLinkError(NotPermittedError):
    def __init__(self, why: Literal["invalid", "expired", "revoked"], grant: Grant | None = None) -> None:
        super().__init__(f"the link is {why}")
        self.why, self.grant = why, grant


def signature(key: bytes, purpose: str, text: str) -> str:
    return hmac.new(key, f"{purpose}:{text}".encode(errors="replace"), "sha256").hexdigest()[:32]


def signed(key: bytes, purpose: str, content: object) -> str:
    text = urlsafe_b64encode(msgpack.encode(content)).decode().rstrip("=")
    return f"{text}.{signature(key, purpose, text)}"


def verified(key: bytes | None, purpose: str, token: str, kind: type[Content]) -> Content | None:
    text, _, given = token.partition(".")
    if key and token.isascii() and hmac.compare_digest(given, signature(key, purpose, text)):
        return msgpack.decode(urlsafe_b64decode(f"{text}=="), type=kind)
    return None


def make_link(config: Config, db: Database, role: Role, name: str, now: float, domain: str = "") -> str:
    lifetime = config.web.link_days * DAY if role == "user" else config.web.admin_link_minutes * 60
    readers = _readers(config, name) if role == "user" else (name,)
    checksum = 0 if readers == (name,) else _checksum(readers)
    grant = Grant(role, name, now, int(now + lifetime) + 1, checksum, domain=domain)
    return f"{config.web.base}/link?key={signed(web.ensure_signing_key(db), 'link', grant)}"


def session_for(config: Config, grant: Grant, now: float) -> Grant:
    return replace(
        grant, expires=int(now + config.web.session_hours * 3600) + 1, session=secrets.token_hex(8)
    )


def redeem(
    config: Config, db: Database, purpose: Literal["link", "session"], token: str, now: float
) -> Grant:
    grant = verified(web.signing_key(db), purpose, token, Grant)
    if grant is None:
        raise RefusedLinkError("invalid")
    if now > grant.expires:
        raise RefusedLinkError("expired", grant)
    names, has_changed_hands = list(grant.revocable_by), False
    if grant.role == "user":
        readers = _readers(config, grant.name)
        # Somebody who has left an address still has the old mail with the link.
        has_changed_hands = (
            grant.readers != _checksum(readers) if grant.readers else grant.name not in readers
        )
        # A link ends with the links of anyone whom it reached.
        names += names_of_users(*readers) if grant.readers else ()
    if has_changed_hands or web.is_revoked(db, names, grant.issued):
        raise RefusedLinkError("revoked", grant)
    return grant


def _readers(config: Config, owner: str) -> tuple[str, ...]:
    """Return the users who now get what is mailed to this owner."""
    with closing(Directory(config)) as directory:
        return directory.owners(address_of(directory, owner) or owner)


def _checksum(readers: tuple[str, ...]) -> int:
    return crc32(",".join(readers).encode())


def names_of_users(*owners: str) -> list[str]:
    """Return the names whose revocation ends the links of these owners."""
    return [f"user:{owner}" for owner in owners]


def people_behind(config: Config, owner: str) -> tuple[str, ...]:
    """Return the users whose links are to end with this owner's: the user, or all who read the address."""
    return (owner,) if is_user(owner) else _readers(config, owner)


def revoking(config: Config, role: Role, name: str, domain: str = "") -> list[str]:
    """Return the names to revoke, so that every link that has reached this holder ends."""
    people = people_behind(config, name) if role == "user" else ()
    return [f"{title_of(role, domain)}:{each}" for each in {name, *people}]


def advice(config: Config) -> str:
    days = config.web.link_days
    if days % 1:
        return ngettext(
            "Do not forward this mail: its links work for %(num)s hour with no password.",
            "Do not forward this mail: its links work for %(num)s hours with no password.",
            max(int(days * 24), 1),
        )
    return ngettext(
        "Do not forward this mail: its links work for %(num)s day with no password.",
        "Do not forward this mail: its links work for %(num)s days with no password.",
        int(days),
    )
