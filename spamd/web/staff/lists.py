"""The allow and block lists of the site, a domain or a user."""

from flask import abort, render_template
from werkzeug import Response

from spamd.errors import UsageError
from spamd.policy.preferences import name_from
from spamd.users import SITE
from spamd.web import senders
from spamd.web.access import viewer
from spamd.web.journal import Journal
from spamd.web.listing import argument
from spamd.web.staff.blueprint import pages
from spamd.web.staff.searching import managed


def _list_owner() -> str:
    me = viewer()
    owner = name_from(argument("whose")) if argument("whose") else f"@{me.domain}" if me.domain else SITE
    return managed(owner)


@pages.get("/lists")
def lists() -> tuple[str, int]:
    try:
        owner = _list_owner()
        page = senders.list_page(owner)
    except UsageError as error:
        return render_template("lists.html", problem=error, page=None), 400
    if owner != SITE:
        Journal().note("viewed lists", about=owner)
    return render_template("lists.html", page=page, owner=owner), 200


@pages.post("/lists")
def change_list() -> Response:
    try:
        owner = _list_owner()
    except UsageError:
        abort(400)
    return senders.change_list(owner)
