"""The allow and block lists of the site, a domain or a user."""

from flask import render_template, request
from werkzeug import Response

from spamd.errors import UsageError
from spamd.policy.preferences import name_from
from spamd.users import SITE
from spamd.web import senders
from spamd.web.access import viewer
from spamd.web.journal import Journal
from spamd.web.listing import argument
from spamd.web.notices import Notice
from spamd.web.staff.blueprint import pages
from spamd.web.staff.searching import managed


def _list_owner() -> str:
    """A name that was typed beside an entry counts, whether or not its lists were shown."""
    me, whose = viewer(), request.form.get("whose", argument("whose")).strip()
    owner = name_from(whose) if whose else f"@{me.domain}" if me.domain else SITE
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
    return render_template("lists.html", page=page, owner=senders.owner_in_words(owner)), 200


@pages.post("/lists")
def change_list() -> Response:
    try:
        owner = _list_owner()
    except UsageError:
        return senders.back_with_entry([Notice("problem", "Nothing was changed.")])  # That page says why.
    return senders.change_list(owner)
