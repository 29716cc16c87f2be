"""Keys for the mail that logged-in users send."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from spamd.config.entries import plain_address
from spamd.config.fields import Count, Section, about, tidied

_LONGEST_CONTACT = 200


def _login_from(typed: str) -> str:
    if re.search(r"[,;*]|^@|@.*\s", login := plain_address(typed)):
        raise ValueError(f"{typed!r} is not one login; name each, as in [news@example.org, shop]")
    return login


class OutgoingSection(Section, frozen=True):
    action: Annotated[
        Literal["freeze", "alert", "none"],
        about("What is done about a login that sends spam. With `none`, nothing is counted or scored."),
    ] = "freeze"
    recipients_per_day: Annotated[
        Count, about("Alert when a login writes to more people in a day, and over twice its usual number.")
    ] = 200
    spam_recipients_per_day: Annotated[
        Count,
        about(
            "Freeze a login that sends spam to more people in a day, and over a tenth of its usual number."
        ),
    ] = 50
    spam_probability: Annotated[
        float, Meta(ge=0.5, lt=1), about("Outgoing mail counts as spam above this probability.")
    ] = 0.8
    exempt: Annotated[
        tuple[Annotated[str, tidied(_login_from)], ...],
        about("Logins that raise no alert, and are frozen only by hand."),
    ] = ()
    contact: Annotated[
        str | None,
        about("The contact that a frozen user is given. Default: the postmaster."),
    ] = None

    def __post_init__(self) -> None:
        contact = self.contact or ""
        if not (contact.isascii() and contact.isprintable() and len(contact) <= _LONGEST_CONTACT):
            raise ValueError(
                f"contact: an SMTP reply takes only one line, of up to {_LONGEST_CONTACT} ASCII characters"
            )
