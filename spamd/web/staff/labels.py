"""The labels that wait for the admin's review."""

from flask import abort, render_template, request
from werkzeug import Response

from spamd.quarantine import links
from spamd.store.database import reading, writing
from spamd.store.events import Batch, State, change_batches, list_batches
from spamd.web import listing
from spamd.web.access import LOCK_SECONDS, config, viewer
from spamd.web.journal import Journal
from spamd.web.listing import counted
from spamd.web.notices import Notice
from spamd.web.staff.blueprint import pages

_LABEL_STATES: dict[str, State] = {"accept": "accepted", "discard": "undone"}


def _batches() -> dict[str, Batch]:
    """Those that the admin can vouch for, by a name that changes with what is in them."""
    with reading(config(), LOCK_SECONDS) as db:
        batches = list_batches(db)
    return {
        links.signature(viewer().key, "labels", repr(batch)): batch
        for batch in reversed(batches)
        if batch.state == "pending review" or batch.is_personal
    }


@pages.get("/labels")
def labels() -> str:
    return render_template("labels.html", batches=_batches())


@pages.post("/labels")
def decide_labels() -> Response:
    state = _LABEL_STATES.get(request.form.get("do", "")) or abort(400)
    if (batch := _batches().get(request.form.get("batch", ""))) is None:
        return listing.back_to(
            ".labels", [Notice("problem", "Those labels have changed. Look at them again.")]
        )
    journal, what = Journal(), counted(batch.ham + batch.spam + batch.forgotten, "label")
    done = "accepted" if state == "accepted" else "discarded"
    with (
        journal.doing(journal.entry(f"{done} labels", "", batch.user, f"{what} of run {batch.run}")),
        writing(config(), LOCK_SECONDS) as db,
        db.transaction(),
    ):
        change_batches(db, [batch], state)
    text = f"{done.capitalize()} {what}. The next training run goes by that."
    return listing.back_to(".labels", [Notice("done", text)])
