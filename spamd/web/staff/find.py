"""Find: where a message went."""

from datetime import date, datetime, timedelta

from flask import redirect, render_template, url_for
from werkzeug import Response

from spamd.admin.helpdesk import find_mail
from spamd.errors import UsageError
from spamd.metrics.decision_log import Search, find_decision
from spamd.store.decisions import FAR_FUTURE
from spamd.web.access import config
from spamd.web.listing import argument, index
from spamd.web.staff.blueprint import pages
from spamd.web.staff.searching import for_viewer, note_search, recipient_asked, sender_asked

_MOST_FOUND = 100


def _midnight(name: str, days_later: int = 0) -> float | None:
    if not argument(name):
        return None
    try:
        day = date.fromisoformat(argument(name)) + timedelta(days_later)
        return datetime(day.year, day.month, day.day).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{argument(name)!r} is not a date such as 2030-01-31") from None


def _is_our_id(text: str) -> bool:
    logged = find_decision(config(), text)
    return logged.id == text if logged else bool(index().states([text]))


@pages.get("/find")
def find() -> Response | tuple[str, int]:
    if (asked := argument("id")) and _is_our_id(asked.lower()):
        return redirect(url_for(".message", message_id=asked.lower()), 303)
    try:
        since, before = _midnight("since") or 0, _midnight("until", 1) or FAR_FUTURE
        wanted = Search(sender_asked(), recipient_asked(), since=since, before=before, most=_MOST_FOUND + 1)
    except UsageError as error:
        return render_template("find.html", problem=error, found=None), 400
    note_search("searched")
    wanted = wanted._replace(message_id=asked) if "@" in asked else wanted._replace(queue_id=asked)
    found = list(map(for_viewer, find_mail(config(), wanted)))
    return render_template("find.html", found=found[:_MOST_FOUND], has_more=len(found) > _MOST_FOUND), 200
