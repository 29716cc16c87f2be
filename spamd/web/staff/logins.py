"""The logins that are frozen or send more than usual, and the forms that freeze and thaw one."""

import time

from flask import abort, render_template, request
from werkzeug import Response

from spamd.errors import NoInputError, UsageError
from spamd.logins import freezing
from spamd.store.database import reading
from spamd.store.logins import FROZEN
from spamd.web import jobs, listing
from spamd.web.access import LOCK_SECONDS, config, viewer
from spamd.web.journal import Journal
from spamd.web.listing import argument
from spamd.web.notices import Notice
from spamd.web.staff.blueprint import pages
from spamd.web.staff.searching import managed


@pages.get("/logins")
def logins() -> str:
    if name := argument("q"):
        reports = freezing.reports_for(config(), name)
    else:
        with reading(config(), LOCK_SECONDS) as db:
            reports = freezing.standing_out(config(), db, time.time())
    reports = [each for each in reports if viewer().may_manage(each.login)]
    reports.sort(key=lambda each: -each.since)
    page = listing.paged(lambda offset, limit: reports[offset : offset + limit])
    return render_template("logins.html", page=page, FROZEN=FROZEN)


@pages.post("/logins")
def change_login() -> Response:
    verb, name = request.form.get("do", ""), request.form.get("login", "").strip()
    if verb not in ("freeze", "thaw"):
        abort(400)
    return jobs.run(lambda: listing.back_to(".logins", _change(name, is_freeze=verb == "freeze")))


def _change(name: str, is_freeze: bool) -> list[Notice]:
    journal = Journal()
    try:
        with journal.doing(journal.entry("froze" if is_freeze else "thawed", about=managed(name).lower())):
            done, warnings = (
                freezing.freeze(config(), name) if is_freeze else (freezing.thaw(config(), name), [])
            )
    except (UsageError, NoInputError) as error:
        return [Notice("problem", f"Nothing was changed: {error}.")]
    return [Notice("done", text) for text in done] + [Notice("caveat", text) for text in warnings]
