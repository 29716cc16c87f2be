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
from spamd.quarantine.owners import address_owner, is_user, owner_named
from spamd.recipients import Directory
from spamd.store import web
from spamd.store.database import Database

Role = Literal["user", "helpdesk", "admin"]
EVERYONE = "everyone"
Content = TypeVar("Content")


class Grant(Struct, frozen=True, array_like=True):
    role: Role
    name: str  # For a user, an owner. For staff, what the log calls them.
    issued: float
    expires: int
    owners: int = 0  # For one address's mail: a checksum of who got that mail then.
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
    def __init__(self, why: Literal["invalid", "expired", "revoked"], role: Role = "user") -> None:
        super().__init__(f"the link is {why}")
        self.why, self.role = why, role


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
    grant = Grant(role, name, now, int(now + lifetime) + 1, _owners(config, role, name), domain=domain)
    return f"{config.web.base}/link?key={signed(web.ensure_signing_key(db), 'link', grant)}"


def digest_link(
    config: Config, db: Database, directory: Directory, user: str, address: str, now: float
) -> str | None:
    if not config.web.url:
        return None
    return make_link(config, db, "user", _owner_reached(directory, user, address), now)


def owner_for_link(config: Config, typed: str) -> str:
    """What a link for this address or login opens."""
    with closing(Directory(config)) as directory:
        name = directory.without_extension(typed)
        owner = owner_named(config, name)
        return _owner_reached(directory, owner, name) if is_user(owner) and "@" in name else owner


def _owner_reached(directory: Directory, user: str, address: str) -> str:
    """Whoever else reads a shared or forwarded address must not get into the user's other mail."""
    is_forwarded = directory.is_outside(user) and address != user
    return address_owner(address) if is_forwarded or directory.is_shared(address) else user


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
        raise RefusedLinkError("expired", grant.role)
    # Somebody who has left a shared address still has the old mail with the link.
    has_changed_hands = grant.owners != _owners(config, grant.role, grant.name)
    if has_changed_hands or web.is_revoked(db, grant.revocable_by, grant.issued):
        raise RefusedLinkError("revoked", grant.role)
    return grant


def _owners(config: Config, role: Role, name: str) -> int:
    if role != "user" or is_user(name):
        return 0
    with closing(Directory(config)) as directory:
        return crc32(",".join(directory.owners(name)).encode())


def revoking(config: Config, role: Role, name: str, domain: str = "") -> list[str]:
    """The names to revoke. A user's cover the links to single addresses that only they read."""
    owners = [name]
    if role == "user" and is_user(name):
        with closing(Directory(config)) as directory:
            owners += [owner for each in directory.names(name) for owner in (each, address_owner(each))]
    return [f"{title_of(role, domain)}:{owner}" for owner in owners]


def advice(config: Config) -> str:
    days = config.web.link_days
    return (
        f"The link works for {days:g} day{'s' * (days != 1)} with no password, so do not forward this mail."
    )
