"""What the users' and the staff's pages share: what a request asks to see, pages of rows, and held mail."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from flask import redirect, request, url_for
from werkzeug import Response

from spamd.quarantine.index import Entry, Index, Selection
from spamd.translation import N_
from spamd.web.access import LOCK_SECONDS, config, viewer
from spamd.web.notices import Notice, with_notices

Row = TypeVar("Row")
PAGE_ROWS = 25
MOST_SELECTED = 500
BOXES = {"held": N_("Held"), "confirmed": N_("Spam"), "released": N_("Delivered"), "rejected": N_("Refused")}
_MOST_COUNTED = 1000
_LAST_PAGE = 1_000_000
# These say what a list shows. They go along to a message and to a button, so that both lead back to it.
_VIEW = ("box", "q", "from", "to", "whose", "page")


class RowsPage(NamedTuple, Generic[Row]):
    rows: list[Row]
    number: int
    has_more: bool


class Count(NamedTuple):
    number: int
    is_exact: bool  # Otherwise there are more.


def index() -> Index:
    return Index(config(), LOCK_SECONDS)


def argument(name: str) -> str:
    return request.args.get(name, "").strip()[:320]


def view() -> dict[str, Any]:
    return {name: argument(name) for name in _VIEW if argument(name)}


def this_page(**changes: object) -> str:
    """Return the address of this page with the same search, and these changes."""
    kept = {name: argument(name) or None for name in (*_VIEW, "who", "id")}
    return url_for(request.endpoint or "", **(kept | changes))  # type: ignore[arg-type]


def back_to(endpoint: str, notices: list[Notice], **changes: str) -> Response:
    """Lead to a page with the same search, on which the notices are shown."""
    arguments: dict[str, Any] = {name: value for name, value in (view() | changes).items() if value}
    return with_notices(redirect(url_for(endpoint, **arguments), 303), notices)


def paged(fetch: Callable[[int, int], Iterable[Row]], size: int = PAGE_ROWS) -> RowsPage[Row]:
    """`fetch` takes an offset and a limit. A page that has become empty gives way to an earlier one."""
    asked = min(max(request.args.get("page", 1, int), 1), _LAST_PAGE)
    for number in dict.fromkeys((asked, max(asked - 1, 1), 1)):
        if rows := list(fetch((number - 1) * size, size + 1)):
            break
    return RowsPage(rows[:size], number, len(rows) > size)


def box() -> str:
    return argument("box") if argument("box") in BOXES else "held"


def mail_page(selection: Selection) -> tuple[RowsPage[Entry], Count]:
    """Return a page of mail, and how much there is as far as that is quickly said.

    To select all is to list all on one page, so that a button acts only on what was shown.
    """
    is_waiting = box() in ("held", "rejected")
    size = MOST_SELECTED if argument("all") == "pages" else PAGE_ROWS
    page = paged(
        lambda offset, limit: index().entries(
            selection, "least certain" if is_waiting else "newest", offset, limit, not viewer().owner
        ),
        size,
    )
    if not page.has_more or selection.search:
        return page, Count((page.number - 1) * size + len(page.rows), not page.has_more)
    count = index().count(selection, _MOST_COUNTED + 1)
    return page, Count(_MOST_COUNTED, False) if count == _MOST_COUNTED + 1 else Count(count, True)


def is_ticked(entry: Entry) -> bool:
    """A page that is loaded again, as after Back, ticks nothing that has arrived since all was selected."""
    return "all" in request.args and entry.time.timestamp() <= request.args.get("at", float("inf"), float)


def is_delivered(entry: Entry) -> bool:
    return set(entry.states.values()) == {"released"}


def deletion_times_of(entries: Iterable[Entry]) -> dict[str, datetime]:
    return index().deletion_times(entries)


def entry_of(message_id: str, owner: str | None) -> Entry:
    """Another's mail raises NoInputError, as mail that does not exist does, and both give the same page."""
    return index().entry(message_id, owner, by_staff=not viewer().owner)
