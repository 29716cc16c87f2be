"""What the staff's pages share: whom a viewer may ask about, and what a result may show."""

from collections.abc import Iterable
from typing import TypeVar

from flask import request
from msgspec.structs import replace

from spamd.admin.helpdesk import Found
from spamd.config.entries import recipient_from
from spamd.errors import UsageError
from spamd.policy.preferences import name_from
from spamd.quarantine.index import Entry
from spamd.recipients.addresses import domain_of
from spamd.recipients.refresh import look_up_now
from spamd.web.access import config, viewer
from spamd.web.journal import Journal
from spamd.web.listing import argument
from spamd.web.message import author_of

Mail = TypeVar("Mail", Entry, Found)


def for_viewer(mail: Mail) -> Mail:
    """Return the message without the recipients and the text that the viewer may not see."""
    me = viewer()
    if isinstance(mail, Entry):
        states = {address: state for address, state in mail.states.items() if me.may_see(address)}
        mail = replace(mail, recipients=list(states), states=states)
    elif (visible := [each for each in mail.recipients if me.may_see(each.address)]) != mail.recipients:
        # A bounce address may spell out a recipient.
        mail = replace(mail, recipients=visible, sender=mail.sender and f"…@{domain_of(mail.sender)}")
    # A display name is the sender's text as much as a Subject is.
    return mail if me.may_read_text else replace(mail, subject="", from_=author_of(mail).address)


def found_for_viewer(found: Iterable[Found]) -> list[Found]:
    """Leave out what went only to other domains: a search takes in subdomains, and a user's aliases."""
    return [mail for mail in map(for_viewer, found) if mail.recipients or not viewer().domain]


def sender_asked() -> str:
    try:
        return argument("from") and recipient_from(argument("from").removeprefix("*."))
    except ValueError:
        raise UsageError(f"{argument('from')!r} is not one address or domain") from None


def recipient_asked() -> str:
    return recipient_named(argument("to"))


def recipient_named(typed: str) -> str:
    """Return a login, an address or `@domain`. A domain's staff get that domain or an address in it."""
    name, domain = typed and name_from(typed.removeprefix("*.")), viewer().domain
    if domain and name in ("", domain):
        return f"@{domain}"
    if not viewer().may_see(name):
        raise UsageError(f"{typed!r} is not an address at {domain}")
    return name


def managed(name: str) -> str:
    """Return this user, login or `@domain`, or raise UsageError if it is outside the viewer's domain."""
    if viewer().domain and request.method == "POST":
        look_up_now(config(), [name])  # A new alias may lead to another domain's user.
    if not viewer().may_manage(name):
        raise UsageError(f"{name!r} is not a user of {viewer().domain}")
    return name


def note_search(action: str) -> None:
    """Log a search without its words or link, since the helpdesk reads the log."""
    asked = (f"{name} {argument(name)}" for name in ("from", "to", "id", "like", "client") if argument(name))
    Journal().note(action, detail=", ".join(asked))
