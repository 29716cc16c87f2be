"""The quarantine, as staff list and review it."""

from flask import abort, render_template, request
from werkzeug import Response

from spamd.errors import UsageError
from spamd.policy.preferences import scopes_of
from spamd.quarantine.index import Selection
from spamd.quarantine.owners import address_owner, owner_named
from spamd.web import actions, listing
from spamd.web.access import config, viewer
from spamd.web.listing import argument
from spamd.web.staff.blueprint import pages
from spamd.web.staff.searching import for_viewer, note_search, recipient_asked, recipient_named, sender_asked


def _owner(recipient: str) -> str | None:
    if viewer().domain:
        return address_owner(recipient)  # Its user may have addresses in other domains too.
    if "@" not in recipient and "." in recipient:
        recipient = scopes_of(config(), recipient)[0]  # It is a login, or else a domain.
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
    """An `address` is meant alone. A `recipient` stands for all the addresses of its user."""
    address = request.form.get("address", "")
    if address and not viewer().may_see(address):
        abort(403)
    try:
        recipient = recipient_named(request.form.get("recipient", "").strip())
    except UsageError:
        abort(400)
    return actions.act(address_owner(address) if address else _owner(recipient))
