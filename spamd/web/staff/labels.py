"""Labels: those that wait for the admin's review, or all of one user's."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing

import msgspec
from flask import abort, render_template, request
from werkzeug import Response

from spamd.learning.labels import people
from spamd.metrics.decision_log import particulars_of
from spamd.quarantine import links
from spamd.recipients import Directory
from spamd.store import web
from spamd.store.database import Database, reading, writing
from spamd.store.decisions import decisions_by_identity
from spamd.store.events import Batch, change_batches, list_batches, newest_of
from spamd.text import counted
from spamd.users import user_name
from spamd.web import listing
from spamd.web.access import LOCK_SECONDS, config, viewer
from spamd.web.journal import Journal
from spamd.web.listing import argument
from spamd.web.notices import Notice
from spamd.web.staff.blueprint import pages
from spamd.web.undo import LABELS_AFTER

_DONE = {"accept": "accepted", "discard": "discarded", "restore": "restored"}
_SAMPLE = 30


@pages.get("/labels")
def labels() -> str:
    with reading(config(), LOCK_SECONDS) as db:
        batches = _listed(db)
        page = listing.paged(lambda offset, limit: batches[offset : offset + limit])
        senders = {batch: _senders(db, batch) for batch in page.rows}
    in_force = _in_force(batches) if argument("to") else []
    return render_template("labels.html", page=page, senders=senders, in_force=in_force, name_of=_name_of)


@pages.post("/labels")
def decide_labels() -> Response:
    done = _DONE.get(request.form.get("do", "")) or abort(400)
    journal = Journal()
    with writing(config(), LOCK_SECONDS) as db, db.transaction():
        batches = _listed(db)
        choices = [[batch] for batch in batches] + [_in_force(batches)]
        chosen = next((each for each in choices if _name_of(each) == request.form.get("batch")), None)
        if not chosen:
            changed = Notice("problem", "Those labels have changed, so nothing was done. Look at them again.")
            return listing.back_to(".labels", [changed])
        before, user = change_batches(db, chosen, LABELS_AFTER[f"{done} labels"]), chosen[0].user
        what, previous = counted(len(before), "label"), msgspec.json.encode(before).decode()
        web.add_to_log(db, [journal.entry(f"{done} labels", "", user, what, previous)], 0)
    text = f"{done.capitalize()} {what} of {user or 'the admin'}. The next training run goes by that."
    return listing.back_to(".labels", [Notice("done", text, journal.batch)])


def _listed(db: Database) -> list[Batch]:
    """Return all batches of the user who is asked for, or else those that the admin can vouch for."""
    batches = list_batches(db)[::-1]
    if not argument("to"):
        pending = [batch for batch in batches if batch.state == "pending review"]
        return pending + [batch for batch in batches if batch.is_personal]
    name = user_name(argument("to"))
    with closing(Directory(config())) as directory:
        person = people(directory, {name, *(batch.user for batch in batches)})
        return [batch for batch in batches if batch.user and person(batch.user) == person(name)]


def _in_force(batches: Sequence[Batch]) -> list[Batch]:
    return [batch for batch in batches if batch.state != "undone"]


def _name_of(batches: Sequence[Batch]) -> str:
    """Return a name that changes with what is in them, so that a form decides only what it has shown."""
    return links.signature(viewer().key, "labels", repr(batches))


def _senders(db: Database, batch: Batch) -> Counter[tuple[str, str]]:
    """Count the batch's newest labels by sender and label, where the decision log still has the message."""
    return Counter(
        (sender, label)
        for identity, label in newest_of(db, batch, _SAMPLE)
        for mail in map(particulars_of, decisions_by_identity(db, identity, 1))
        if (sender := mail.from_address or mail.sender)
    )
