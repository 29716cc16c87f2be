"""What the next page says of a change. It travels in a signed cookie, and is shown once."""

import logging
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from flask import g, request
from werkzeug import Response

from spamd.errors import SpamdError, TemporaryError
from spamd.quarantine import links
from spamd.quarantine.reinject import MtaError
from spamd.store.lists import Kind
from spamd.text import printable
from spamd.translation import _, ngettext
from spamd.web.access import set_cookie, viewer

log = logging.getLogger("spamd.web")
_LONGEST_NOTICE = 500
# nginx refuses an answer whose headers are longer than 4 KB.
_LONGEST_COOKIE = 2600


class Notice(NamedTuple):
    kind: Literal["done", "caveat", "problem"]
    text: str
    undo: str = ""  # The batch in the log.
    subject: str = ""  # The Subject of the one message that it is about.
    offer: tuple[Kind, str] | None = None  # An entry that a button adds to a list.


def named(names: Iterable[str], most: int = 2) -> str:
    """Return the first few addresses or entries, and the number of the others."""
    distinct = list(dict.fromkeys(names))
    first = ", ".join(printable(name, 80) for name in distinct[:most])
    if (others := len(distinct) - most) <= 0:
        return first
    return ngettext("%(names)s and %(num)s more", "%(names)s and %(num)s more", others, names=first)


def collected(work: Iterator[Notice]) -> list[Notice]:
    """Return the notices of all that was done. If a fault ends the work, the last notice names it."""
    notices = []
    try:
        for notice in work:
            notices.append(notice)
    except (SpamdError, OSError) as error:
        log.error("%s: %s", request.endpoint, printable(str(error), 1000))
        notices.append(Notice("problem", _fault(error)))
    return notices


def _fault(error: SpamdError | OSError) -> str:
    if isinstance(error, MtaError):
        return _("The mail server is not answering. No mail is lost. Try again in a few minutes.")
    if isinstance(error, TemporaryError):
        return _("The database is busy. No mail is lost. Try again in a minute.")
    if viewer().owner:
        return _("Something went wrong. No mail is lost. If it happens again, tell your mail administrator.")
    return f"That could not be done: {error}."


def with_notices(response: Response, notices: list[Notice]) -> Response:
    """Have the next page of this session show the notices. Where they do not all fit, problems come first."""
    kept = [notice._replace(text=_shortened(notice.text)) for notice in notices]
    kept.sort(key=lambda notice: notice.kind != "problem")
    while len(cookie := links.signed(viewer().key, _purpose(), kept)) > _LONGEST_COOKIE:
        kept.pop()
    return set_cookie(response, "notices", cookie)


def _shortened(text: str) -> str:
    return text[:_LONGEST_NOTICE].encode(errors="replace").decode()


def take_notices() -> list[Notice]:
    cookie = request.cookies.get("spamd_notices", "")
    notices = links.verified(viewer().key, _purpose(), cookie, list[Notice]) or []
    g.has_shown_notices = bool(notices)
    return notices


def _purpose() -> str:
    return f"notices for {viewer().grant.session}"
