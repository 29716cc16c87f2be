"""What a button does to held mail or to a list, what the page then says, and how it is undone.

Everything is logged before it is done, so that nothing happens unrecorded, and a busy database stops a change
before it starts. The log is also what an undo goes by.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress

from flask import abort, request
from werkzeug import Response

from spamd.errors import NoInputError, TemporaryError
from spamd.quarantine import review
from spamd.quarantine.display import prose
from spamd.quarantine.index import Entry
from spamd.quarantine.preview import hazards
from spamd.recipients import Directory
from spamd.store.lists import Kind
from spamd.web.access import config, viewer
from spamd.web.journal import Journal, mark
from spamd.web.listing import PAGE_ROWS, back_to, counted, entry_or_404, index
from spamd.web.message import sender_of
from spamd.web.notices import Notice
from spamd.web.senders import add_to_list, listed_names

log = logging.getLogger("spamd.web")


class MailServerError(TemporaryError):
    def __init__(self, delivered: int) -> None:
        super().__init__("the mail server does not answer")
        self.delivered = delivered


def _named(entries: Sequence[Entry]) -> str:
    subject = prose(entries[0].subject, 60) if len(entries) == 1 else ""
    return f"“{subject}”" if subject else counted(len(entries))


def deliver(
    entries: Sequence[Entry], owner: str | None, and_allow: bool = False, again: bool = False
) -> list[Notice]:
    """`owner` is the viewer's own, unless the admin releases for one recipient."""
    journal, outcomes, refusals = Journal(), defaultdict[str, list[Entry]](list), []
    reached: list[str] = []
    for entry in entries:
        if viewer().owner and any(hazards(config(), index().message(entry.id))):
            outcomes["hazard"].append(entry)
            continue
        logged = journal.entry("released", entry.id, owner or "")
        with journal.doing(logged):
            try:
                release = review.release(config(), entry.id, owner, again, by_staff=not viewer().owner)
            except TemporaryError as error:
                log.error("%s", error)
                raise MailServerError(len(outcomes["delivered"])) from error
        for problem in filter(None, (release.warning, release.unfinished)):
            log.warning("release of %s: %s", entry.id, problem)
        if not (release.delivered or release.in_doubt):
            mark([logged], "failed")
        reached += release.delivered
        refusals += [f"{address}: {reply}" for address, reply in release.refused.items()]
        outcome = "delivered" if release.delivered else "earlier"
        outcomes["in doubt" if release.in_doubt else "refused" if release.refused else outcome].append(entry)

    where = "your inbox" if viewer().owner else owner.strip("<>") if owner else "every recipient"
    notices = []
    if outcomes["delivered"]:
        others = _other_readers(reached) if owner else ""
        notices.append(Notice("done", f"Delivered {_named(outcomes['delivered'])} to {where}.{others}"))
    if outcomes["earlier"]:
        notices.append(Notice("done", f"Did not send {_named(outcomes['earlier'])} again: delivered before."))
    if outcomes["in doubt"]:
        text = (
            f"The mail server did not confirm {_named(outcomes['in doubt'])}, which may have been delivered. "
            "If it does not arrive, open it here and press “Deliver it again”."
        )
        notices.append(Notice("problem", text))
    if outcomes["hazard"]:
        why = "Only your mail administrator can deliver a program, or mail that may forge our own domain."
        notices.append(Notice("problem", f"Did not deliver {_named(outcomes['hazard'])}. {why}"))
    if outcomes["refused"]:
        text = f"The mail server refused {_named(outcomes['refused'])} ({refusals[0]}). Nothing is lost."
        notices.append(Notice("problem", text))
    if and_allow and (wanted := outcomes["delivered"] + outcomes["earlier"]):
        notices += _list_senders(journal, wanted, "allow")
    return notices


def _other_readers(addresses: Sequence[str]) -> str:
    with closing(Directory(config())) as directory:
        shared = list(filter(directory.is_shared, dict.fromkeys(addresses)))
    return f" Everyone who reads {listed_names(shared, 'shared addresses')} gets it." if shared else ""


def mark_as_spam(entries: Sequence[Entry], and_block: bool = False) -> list[Notice]:
    journal, owner = Journal(), viewer().owner
    fresh = [entry for entry in entries if entry.state != "confirmed"]
    for entry in fresh:
        with journal.doing(journal.entry("confirmed", entry.id, owner or "")):
            review.confirm(config(), entry.id, owner)
    marked = Notice("done", f"Marked {_named(entries)} as spam.", journal.batch if fresh else "")
    blocking = _list_senders(journal, entries, "block") if and_block else []
    if blocking and blocking[0].kind == "done":
        first = blocking.pop(0)
        marked = Notice("done", f"{marked.text} {first.text}", marked.undo or first.undo)
    return [marked, *blocking]


def move_back(entries: Sequence[Entry]) -> list[Notice]:
    journal = Journal()
    moved = [entry for entry in entries if take_back(journal, entry.id)]
    if not moved:
        return [Notice("problem", f"Somebody else marked {_named(entries)} as spam, so that stays.")]
    return [Notice("done", f"No longer marked as spam: {_named(moved)}.")]


def take_back(journal: Journal, message_id: str) -> bool:
    owner = viewer().owner
    logged = journal.entry("unconfirmed", message_id, owner or "")
    with suppress(NoInputError), journal.doing(logged):
        if review.undo_confirmation(config(), message_id, owner):
            return True
    mark([logged], "failed")
    return False


def _list_senders(journal: Journal, entries: Sequence[Entry], kind: Kind) -> list[Notice]:
    """A forged address is somebody else's, whose real mail a block would cost."""
    senders = [sender_of(config(), index().message(entry.id)) for entry in entries]
    usable = [sender.entry for sender in senders if sender.entry and not sender.is_forged]
    account, notices = viewer().account, []
    if usable and account:
        notices.append(add_to_list(kind, list(dict.fromkeys(usable)), account, journal))
    if left_out := len(senders) - len(usable):
        whose = "The sender was" if len(senders) == 1 else f"The sender of {counted(left_out)} was"
        text = f"{whose} not {kind}ed: the address is forged or missing, so it says nothing of who sent it."
        notices.append(Notice("problem", text))
    return notices


def act(deliver_to: str | None) -> Response:
    """Nothing is done unless the viewer may see every one of the messages."""
    verb, ids = request.form.get("do"), list(dict.fromkeys(request.form.getlist("id")))
    if len(ids) > PAGE_ROWS:
        abort(400)
    entries = list(map(entry_or_404, ids))
    if verb in ("allow", "block") and not viewer().account:
        abort(403)
    if not entries:
        notices = [Notice("problem", "Tick the messages first, then press the button.")]
    elif verb in ("deliver", "deliver again", "allow"):
        notices = deliver(entries, deliver_to, and_allow=verb == "allow", again=verb == "deliver again")
    elif verb in ("spam", "block"):
        notices = mark_as_spam(entries, and_block=verb == "block")
    elif verb == "unmark":
        notices = move_back(entries)
    else:
        abort(400)
    return back_to(".mail", notices)
