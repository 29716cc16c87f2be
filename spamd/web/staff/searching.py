"""What the staff's searches share: the sender and recipient asked for, and what a result may show."""

from typing import TypeVar

from msgspec.structs import replace

from spamd.admin.helpdesk import Found
from spamd.config.entries import recipient_from
from spamd.errors import UsageError
from spamd.policy.preferences import name_from
from spamd.quarantine.index import Entry
from spamd.web.access import viewer
from spamd.web.journal import Journal
from spamd.web.listing import argument
from spamd.web.message import author_of

Mail = TypeVar("Mail", Entry, Found)


def for_viewer(mail: Mail) -> Mail:
    """A display name is the sender's text as much as a Subject is."""
    return mail if viewer().may_read_text else replace(mail, subject="", from_=author_of(mail).address)


def sender_asked() -> str:
    try:
        return argument("from") and recipient_from(argument("from").removeprefix("*."))
    except ValueError:
        raise UsageError(f"{argument('from')!r} is not one address or domain") from None


def recipient_asked() -> str:
    return argument("to") and name_from(argument("to").removeprefix("*."))


def note_search(action: str) -> None:
    """Without the words that were searched for, since the helpdesk reads the log."""
    asked = (f"{name} {argument(name)}" for name in ("from", "to", "id") if argument(name))
    Journal().note(action, detail=", ".join(asked))
