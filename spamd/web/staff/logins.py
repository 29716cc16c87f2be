"""The logins that are frozen or send more than usual, and the forms that freeze and thaw one."""

import time

from flask import abort, render_template, request
from werkzeug import Response

from spamd.errors import NoInputError, UsageError
from spamd.logins import freezing
from spamd.store.database import reading
from spamd.store.logins import FROZEN
from spamd.web import listing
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
    verb, name, journal = request.form.get("do"), request.form.get("login", "").strip(), Journal()
    if verb not in ("freeze", "thaw"):
        abort(400)
    warnings: list[str] = []
    try:
        managed(name)
        with journal.doing(journal.entry("froze" if verb == "freeze" else "thawed", about=name.lower())):
            if verb == "freeze":
                done, warnings = freezing.freeze(config(), name)
            else:
                done = freezing.thaw(config(), name)
    except (UsageError, NoInputError) as error:
        done, warnings = [], [f"Nothing was changed: {error}."]
    notices = [Notice("done", text) for text in done] + [Notice("problem", text) for text in warnings]
    return listing.back_to(".logins", notices)
