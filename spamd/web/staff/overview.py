"""The overview: today's mail, what needs attention, and how the filter has been doing."""

import time

from flask import current_app, render_template

from spamd.admin.health.checks import CHECKS, quick_findings
from spamd.admin.health.subject import Subject
from spamd.quarantine.index import Selection
from spamd.store.held import BROAD
from spamd.web.access import config, viewer
from spamd.web.listing import index
from spamd.web.overview import read_traffic
from spamd.web.staff.blueprint import pages


@pages.get("/")
def overview() -> str:
    """A domain's staff get that domain's mail alone, since the rest is not theirs to mend."""
    now = time.time()
    traffic = read_traffic(config(), now, viewer().domain)
    if viewer().domain:
        held = index().count(Selection(owner=viewer().scope, by_staff=True), at_most=BROAD)
        return render_template("overview.html", traffic=traffic, held=held, is_held_cut=held >= BROAD)
    latest = current_app.extensions["counts"].latest(config())
    site = Subject(config(), now, known_figures=latest.figures)
    return render_template(
        "overview.html",
        traffic=traffic,
        held=latest.figures.quarantine.usage.messages["held"] if latest.figures.quarantine else None,
        overview=latest,
        is_old=latest.counted < now - 1,
        running=site.daemon_answers,
        findings=quick_findings(site),
        left_to_doctor=[check.topic for check in CHECKS if not check.is_quick],
    )
