"""The log of who viewed or changed what."""

from functools import partial

from flask import render_template

from spamd.quarantine.owners import address_owner, owner_named
from spamd.store import web
from spamd.store.database import reading
from spamd.web import listing
from spamd.web.access import LOCK_SECONDS, config, viewer
from spamd.web.listing import argument
from spamd.web.staff.blueprint import pages


@pages.get("/log")
def log() -> str:
    who = argument("who")
    actors = {who, who.lower(), address_owner(who), owner_named(config(), who)} if who else set()
    with reading(config(), LOCK_SECONDS) as db:
        page = listing.paged(
            partial(web.read_log, db, actors, argument("id").lower(), viewer().domain),
            2 * listing.PAGE_ROWS,
        )
    return render_template("log.html", page=page)
