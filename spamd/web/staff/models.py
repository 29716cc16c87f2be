"""The trained models, and the choice of the active one."""

from contextlib import suppress

from flask import abort, render_template, request
from werkzeug import Response

from spamd.errors import DataError
from spamd.model.folder import ModelFolder
from spamd.web import listing
from spamd.web.access import config
from spamd.web.journal import Journal
from spamd.web.notices import Notice
from spamd.web.overview import tagging_cost
from spamd.web.staff.blueprint import pages


@pages.get("/models")
def models() -> str:
    folder, manifests = ModelFolder(config().state_dir), dict[str, object]()
    for version in reversed(folder.versions()):
        try:
            manifests[version] = folder.manifest(version)
        except DataError as error:
            manifests[version] = str(error)
    active = previous = None
    with suppress(DataError):
        active, previous = folder.active(), folder.previous()
    cost = tagging_cost(config())
    return render_template("models.html", manifests=manifests, active=active, previous=previous, cost=cost)


@pages.post("/models")
def change_model() -> Response:
    """The form names where a rollback leads, so that sending it twice does not go back twice."""
    folder, journal = ModelFolder(config().state_dir), Journal()
    verb, version = request.form.get("do"), request.form.get("version", "")
    if verb not in ("rollback", "activate") or version not in folder.versions():
        abort(400)
    try:
        if verb == "activate":
            with journal.doing(journal.entry("activated", detail=version)):
                folder.activate(version)
            notice = Notice("done", f"Model {version} is active.")
        elif version == folder.previous():
            with journal.doing(journal.entry("rolled back", detail=version)):
                folder.rollback()
            later = (
                "Labels that only later models learned will be pending review after the next training run."
            )
            notice = Notice("done", f"Model {version} is active again. {later}")
        else:
            notice = Notice("problem", "The active model has changed meanwhile, so nothing was done.")
    except DataError as error:
        notice = Notice("problem", f"Nothing was changed: {error}.")
    return listing.back_to(".models", [notice])
