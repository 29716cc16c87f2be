"""What the users' and the staff's pages share: a page of rows, the list of held mail, and the two lists."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from flask import abort, redirect, request, url_for
from werkzeug import Response

from spamd.errors import NoInputError
from spamd.quarantine.index import Entry, Index, Selection
from spamd.web.access import LOCK_SECONDS, config, viewer
from spamd.web.notices import Notice, with_notices

Row = TypeVar("Row")
PAGE_ROWS = 25
BOXES = {"held": "Held", "confirmed": "Spam", "released": "Delivered", "rejected": "Refused"}
_MOST_COUNTED = 1000
_LAST_PAGE = 1_000_000
# What a list of mail is showing. It goes along to a message and to a button, so that both lead back to it.
VIEW = ("box", "q", "from", "to", "whose", "page")


class RowsPage(NamedTuple, Generic[Row]):
    rows: list[Row]
    number: int
    has_more: bool


def index() -> Index:
    return Index(config(), LOCK_SECONDS)


def counted(number: int, noun: str = "message") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def argument(name: str) -> str:
    return request.args.get(name, "").strip()[:320]


def view() -> dict[str, Any]:
    return {name: argument(name) for name in VIEW if argument(name)}


def paged(fetch: Callable[[int, int], Iterable[Row]], size: int = PAGE_ROWS) -> RowsPage[Row]:
    """`fetch` takes an offset and a limit. A page that has become empty gives way to an earlier one."""
    asked = min(max(request.args.get("page", 1, int), 1), _LAST_PAGE)
    for number in dict.fromkeys((asked, max(asked - 1, 1), 1)):
        if rows := list(fetch((number - 1) * size, size + 1)):
            break
    return RowsPage(rows[:size], number, len(rows) > size)


def box() -> str:
    return argument("box") if argument("box") in BOXES else "held"


def mail_page(selection: Selection) -> tuple[RowsPage[Entry], str]:
    """Also how many there are, as far as that is quickly said."""
    is_waiting = box() in ("held", "rejected")
    page = paged(
        lambda offset, limit: index().entries(
            selection, "least certain" if is_waiting else "newest", offset, limit, not viewer().owner
        )
    )
    if not page.has_more:
        return page, counted((page.number - 1) * PAGE_ROWS + len(page.rows))
    if selection.search:
        return page, f"More than {counted(page.number * PAGE_ROWS)}"
    count = index().count(selection, _MOST_COUNTED + 1)
    return page, f"More than {counted(_MOST_COUNTED)}" if count == _MOST_COUNTED + 1 else counted(count)


def deletion_times_of(entries: Iterable[Entry]) -> dict[str, datetime]:
    return index().deletion_times(entries)


def entry_or_404(message_id: str) -> Entry:
    """Another's mail is not found, in the same words as mail that does not exist."""
    try:
        return index().entry(message_id, viewer().owner)
    except NoInputError:
        abort(404)


def back_to(endpoint: str, notices: list[Notice]) -> Response:
    return with_notices(redirect(url_for(endpoint, **view()), 303), notices)
