"""The overview: how the filter is doing, and what needs attention."""

import time

from flask import current_app, render_template

from spamd.web.access import config
from spamd.web.overview import health
from spamd.web.staff.blueprint import pages


@pages.get("/")
def overview() -> str:
    asked, latest = time.time(), current_app.extensions["counts"].latest(config())
    running, attention = health(config(), latest.figures)
    return render_template(
        "overview.html",
        overview=latest,
        running=running,
        attention=attention,
        is_old=latest.counted < asked - 1,
    )
