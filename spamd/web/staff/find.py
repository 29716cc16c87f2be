"""Find: where a message went."""

from datetime import date, datetime, timedelta

from flask import redirect, render_template, url_for
from werkzeug import Response

from spamd.admin.helpdesk import find_mail, trace
from spamd.errors import UsageError
from spamd.metrics.decision_log import Search, bare_id
from spamd.metrics.heartbeat import outages
from spamd.store.decisions import FAR_FUTURE
from spamd.text import counted
from spamd.web.access import config
from spamd.web.listing import argument
from spamd.web.staff.blueprint import pages
from spamd.web.staff.searching import found_for_viewer, note_search, recipient_asked, sender_asked

_MOST_FOUND = 100


@pages.app_template_filter("duration")
def _duration(seconds: float) -> str:
    unit, length = ("hour", 3600) if seconds >= 7200 else ("minute", 60) if seconds >= 120 else ("second", 1)
    return counted(max(round(seconds / length), 1), unit)


def _midnight(name: str, days_later: int = 0) -> float | None:
    if not argument(name):
        return None
    try:
        day = date.fromisoformat(argument(name)) + timedelta(days_later)
        return datetime(day.year, day.month, day.day).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{argument(name)!r} is not a date such as 2030-01-31") from None


@pages.get("/find")
def find() -> Response | tuple[str, int]:
    asked = argument("id")
    named = trace(config(), asked) if asked else None
    if named and named.mail.id == bare_id(asked).lower() and found_for_viewer([named.mail]):
        return redirect(url_for(".message", message_id=named.mail.id), 303)
    try:
        since, before = _midnight("since") or 0, _midnight("until", 1) or FAR_FUTURE
        wanted = Search(sender_asked(), recipient_asked(), since=since, before=before, any_id=asked)
    except UsageError as error:
        return render_template("find.html", problem=error, found=None), 400
    note_search("searched")
    matching = find_mail(config(), wanted._replace(most=_MOST_FOUND + 1))
    return render_template(
        "find.html",
        found=found_for_viewer(matching[:_MOST_FOUND]),
        has_more=len(matching) > _MOST_FOUND,
        outages=outages(config(), since, before),
    ), 200
