"""The buttons on held mail. Each notice is made from the batch's results, and says for whom it was done."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from flask import abort, request
from werkzeug import Response

from spamd.quarantine.display import prose
from spamd.recipients import Directory
from spamd.store.lists import Kind
from spamd.text import counted, printable
from spamd.translation import _, ngettext
from spamd.web import jobs, senders
from spamd.web.access import config, viewer
from spamd.web.batch import Batch, Result
from spamd.web.journal import Journal
from spamd.web.listing import MOST_SELECTED, back_to, index
from spamd.web.message import sender_of
from spamd.web.notices import Notice, collected, named

_STEPS: dict[str, Callable[[Batch], None]] = {
    "deliver": Batch.deliver,
    "deliver again": partial(Batch.deliver, again=True),
    "allow": Batch.deliver,
    "spam": Batch.mark_as_spam,
    "block": Batch.mark_as_spam,
    "unmark": Batch.unmark,
}
# These buttons also put the senders on a list.
_LISTS: dict[str, Kind] = {"allow": "allow", "block": "block"}
_PROBLEMS = (Result.IN_DOUBT, Result.REFUSED, Result.NEEDS_ADMIN, Result.NOT_MARKED)


def act(owner: str | None) -> Response:
    """Answer a button, for this owner's copies. Mail that the viewer may not see counts as gone."""
    verb, ids = request.form.get("do", ""), _chosen_ids()
    if verb not in _STEPS or len(ids) > MOST_SELECTED:
        abort(400)
    if verb in _LISTS and not viewer().account:
        abort(403)
    if not ids:
        return back_to(".mail", [Notice("problem", _("Tick the messages first, then press the button."))])

    def work() -> Response:
        _STEPS[verb](batch := Batch(ids, owner, Journal()))
        if batch.gone == len(ids):
            abort(404)
        return back_to(".mail", collected(report(batch, _LISTS.get(verb))))

    return jobs.run(work)


def _chosen_ids() -> list[str]:
    """Return the id of a message's own button, or those that are ticked."""
    fields = request.form.items(multi=True)
    return list(dict.fromkeys(value for name, value in fields if name == "id" or name.startswith("tick-")))


def report(batch: Batch, list_senders: Kind | None = None) -> Iterator[Notice]:
    """Say what came of the batch, put its senders on a list if asked to, and then raise any fault of its."""
    for result, entries in batch.results.items():
        is_named = len(entries) == 1 and viewer().may_read_text
        yield Notice(
            "problem" if result in _PROBLEMS else "done",
            _for_staff(batch, result) or _sentence(batch, result),
            undo=batch.journal.batch if result is Result.MARKED else "",
            subject=prose(entries[0].subject, 60) if is_named else "",
        )
    with closing(Directory(config())) as directory:
        shared = list(filter(directory.is_shared, batch.reached))
    if shared:
        yield Notice("done", _("Everyone who reads %(addresses)s gets it.", addresses=named(shared)))
    if any("released" in entry.states.values() for entry in batch.having(Result.MARKED)):
        yield Notice("done", _("What was delivered stays delivered."))
    if batch.gone:
        text = ngettext(
            "%(num)s message is no longer here. It may have been deleted meanwhile.",
            "%(num)s messages are no longer here. They may have been deleted meanwhile.",
            batch.gone,
        )
        yield Notice("caveat", text)
    if batch.left:
        text = ngettext(
            "%(num)s message was left as it was.", "%(num)s messages were left as they were.", batch.left
        )
        yield Notice("problem", text)
    if list_senders:
        yield from _list_senders(batch, list_senders)
    if batch.fault:
        raise batch.fault


def _for_staff(batch: Batch, result: Result) -> str | None:
    """Staff act for others, so they are told for whom."""
    if viewer().owner:
        return None
    messages, name = counted(len(batch.results[result])), (batch.owner or "").strip("<>")
    whom = (
        f"the recipients at {name[1:]}" if name[:1] == "@" else f"{name} alone" if name else "all recipients"
    )
    return {
        Result.DELIVERED: f"Delivered {messages} to {named(batch.reached)}.",
        Result.MARKED: f"Marked {messages} as spam for {whom}.",
        Result.UNMARKED: f"Took the spam mark off {messages} for {whom}.",
    }.get(result)


def _sentence(batch: Batch, result: Result) -> str:
    count = len(batch.results[result])
    match result:
        case Result.DELIVERED:
            return ngettext(
                "Delivered %(num)s message to your inbox.", "Delivered %(num)s messages to your inbox.", count
            )
        case Result.DELIVERED_BEFORE:
            return ngettext(
                "%(num)s message had been delivered before, and was not sent again.",
                "%(num)s messages had been delivered before, and were not sent again.",
                count,
            )
        case Result.IN_DOUBT:
            return ngettext(
                "The mail server did not confirm %(num)s message, which may have been delivered. "
                "If it does not arrive, open it here and deliver it again.",
                "The mail server did not confirm %(num)s messages, which may have been delivered. "
                "If one does not arrive, open it here and deliver it again.",
                count,
            )
        case Result.REFUSED:
            return ngettext(
                "The mail server refused %(num)s message for %(addresses)s, so it is still kept here. "
                "The server said: %(reply)s",
                "The mail server refused %(num)s messages for %(addresses)s, so they are still kept here. "
                "The server said: %(reply)s",
                count,
                addresses=named(batch.refusals),
                reply=printable(str(next(iter(batch.refusals.values()))), 160),
            )
        case Result.NEEDS_ADMIN:
            return ngettext(
                "%(num)s message was not delivered. Only your mail administrator can deliver it, "
                "and its own page says why.",
                "%(num)s messages were not delivered. Only your mail administrator can deliver them, "
                "and the page of each says why.",
                count,
            )
        case Result.MARKED:
            return ngettext("Marked %(num)s message as spam.", "Marked %(num)s messages as spam.", count)
        case Result.MARKED_BEFORE:
            return ngettext(
                "%(num)s message was marked as spam already.",
                "%(num)s messages were marked as spam already.",
                count,
            )
        case Result.UNMARKED:
            return ngettext(
                "%(num)s message is no longer marked as spam.",
                "%(num)s messages are no longer marked as spam.",
                count,
            )
        case Result.NOT_MARKED:
            return ngettext(
                "%(num)s message has no spam mark of yours, so it stays as it is.",
                "%(num)s messages have no spam mark of yours, so they stay as they are.",
                count,
            )


def _list_senders(batch: Batch, kind: Kind) -> Iterator[Notice]:
    """Leave out a forged address: it is somebody else's, whose real mail a block would cost."""
    entries = batch.having(Result.DELIVERED, Result.DELIVERED_BEFORE, Result.MARKED, Result.MARKED_BEFORE)
    found = [sender_of(config(), index().message(entry.id)) for entry in entries]
    usable = [sender.entry for sender in found if sender.entry and not sender.is_forged]
    if left_out := len(found) - len(usable):
        text = ngettext(
            "The sender of %(num)s message was not put on your list: the address is forged or missing.",
            "The senders of %(num)s messages were not put on your list: the addresses are forged or missing.",
            left_out,
        )
        yield Notice("problem", text)
    if usable and (account := viewer().account):
        yield from senders.add(kind, usable, account, batch.journal)
