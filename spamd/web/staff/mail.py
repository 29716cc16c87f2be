"""The quarantine, as staff list and review it."""

from flask import render_template, request
from werkzeug import Response

from spamd.errors import UsageError
from spamd.policy.preferences import scopes_of
from spamd.quarantine.index import Selection
from spamd.quarantine.owners import address_owner, owner_named
from spamd.web import actions, listing
from spamd.web.access import config, viewer
from spamd.web.listing import argument
from spamd.web.staff.blueprint import pages
from spamd.web.staff.searching import for_viewer, note_search, recipient_asked, sender_asked


def _owner(recipient: str) -> str | None:
    if "@" not in recipient and "." in recipient:
        recipient = scopes_of(config(), recipient)[0]  # A login, or else a domain.
    return owner_named(config(), recipient) if recipient else None


@pages.get("/mail")
def mail() -> tuple[str, int]:
    try:
        sender, recipient = sender_asked(), recipient_asked()
    except UsageError as error:
        return render_template("mail.html", problem=error, page=None), 400
    note_search("listed")
    # Which messages a word finds would tell the helpdesk what their Subjects say.
    words = argument("q") if viewer().may_read_text else ""
    page, count = listing.mail_page(
        Selection([listing.box()], _owner(recipient), sender or None, search=words, by_staff=True)
    )
    page = page._replace(rows=list(map(for_viewer, page.rows)))
    return render_template("mail.html", page=page, count=count), 200


@pages.post("/mail")
def review() -> Response:
    """An `address` is meant alone, without the others of its user, which may be shared."""
    if address := request.form.get("address"):
        return actions.act(address_owner(address))
    return actions.act(_owner(request.form.get("recipient", "").strip().removeprefix("*.")))
