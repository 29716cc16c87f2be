"""A campaign's messages and who got them. A recall needs root, so the page only shows its commands."""

import shlex
import time
from collections import Counter

from flask import render_template

from spamd.admin.helpdesk import find_mail
from spamd.admin.search_terms import EXACT_COPIES_ONLY, link_domain_from, network_from
from spamd.errors import UsageError
from spamd.metrics.campaigns import reported_campaigns
from spamd.metrics.decision_log import LoggedDecision, Search, find_decision
from spamd.web.access import config, viewer
from spamd.web.listing import argument
from spamd.web.staff.blueprint import pages
from spamd.web.staff.searching import found_for_viewer, note_search, recipient_named

_MOST_FOUND = 200


@pages.get("/campaigns")
def campaigns() -> tuple[str, int]:
    # Which messages a link finds would tell the helpdesk what they say.
    like, link, client = argument("like"), argument("link") * viewer().may_read_text, argument("client")
    if not (like or link or client):
        # Reports are counted over the whole site.
        reported = None if viewer().domain else reported_campaigns(config(), time.time())
        return render_template("campaigns.html", reported=reported), 200
    try:
        spam = _message_named(like) if like else None
        wanted = Search(
            recipient=recipient_named(""),
            link=link and link_domain_from(link),
            client=network_from(client) if client else None,
            most=_MOST_FOUND + 1,
        )
        matching = find_mail(config(), wanted, spam)
    except UsageError as error:
        return render_template("campaigns.html", problem=error), 400
    note_search("searched campaign")
    found = found_for_viewer(matching[:_MOST_FOUND])
    return render_template(
        "campaigns.html",
        found=found,
        has_more=len(matching) > _MOST_FOUND,
        link=wanted.link,
        outcomes=Counter((each.action, each.summary) for mail in found for each in mail.recipients),
        recall=spam and shlex.join(["spamdctl", "recall", spam.id]),
        caveat=EXACT_COPIES_ONLY if spam and not spam.particulars.fingerprint.sketch else "",
    ), 200


def _message_named(given: str) -> LoggedDecision:
    """Another domain's message is refused in the same words as one that does not exist."""
    logged = find_decision(config(), given)
    if logged and (not viewer().domain or any(map(viewer().may_see, logged.particulars.recipients))):
        return logged
    days = config().metrics.keep_decisions_days
    raise UsageError(f"No message of the last {days:g} days has the id or queue id {given!r}.")
