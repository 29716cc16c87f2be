"""What the buttons do to held mail. Each notice is made from the result, and says for whom it was done.

An `owner` is the one whose copies are meant, as in `spamd.quarantine.owners`. None stands for all recipients.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Literal

from flask import abort, request
from werkzeug import Response

from spamd.errors import NoInputError, SpamdError
from spamd.quarantine import review
from spamd.quarantine.display import prose
from spamd.quarantine.hazards import hazards
from spamd.quarantine.index import Entry
from spamd.quarantine.owners import is_user
from spamd.quarantine.reinject import MtaError
from spamd.recipients import Directory
from spamd.store.lists import Kind
from spamd.text import printable
from spamd.translation import _, ngettext
from spamd.web import jobs, senders
from spamd.web.access import config, viewer
from spamd.web.journal import Journal, mark
from spamd.web.listing import MOST_SELECTED, back_to, counted, entry_of, index
from spamd.web.message import sender_of
from spamd.web.notices import Notice, collected, named

log = logging.getLogger("spamd.web")
Result = Literal[
    "delivered", "delivered before", "in doubt", "refused", "locked",
    "marked", "marked before", "unmarked", "not marked",
]  # fmt: skip


def act(owner: str | None) -> Response:
    """Answer a button. Mail that the viewer may not see counts as gone."""
    verb, ids = request.form.get("do", ""), _chosen_ids()
    batch = Batch(ids, owner or viewer().scope)
    buttons: dict[str, Callable[[], Iterator[Notice]]] = {
        "deliver": batch.deliver,
        "deliver again": partial(batch.deliver, again=True),
        "allow": partial(batch.deliver, and_allow=True),
        "spam": batch.mark_as_spam,
        "block": partial(batch.mark_as_spam, and_block=True),
        "unmark": batch.unmark,
    }
    if verb not in buttons or len(ids) > MOST_SELECTED:
        abort(400)
    if verb in ("allow", "block") and not viewer().account:
        abort(403)
    if not ids:
        return back_to(".mail", [Notice("problem", _("Tick the messages first, then press the button."))])

    def work() -> Response:
        notices = collected(buttons[verb]())
        return abort(404) if batch.gone == len(ids) else back_to(".mail", notices)

    return jobs.run(work)


def _chosen_ids() -> list[str]:
    """Each tick has a name of its own, because after Back a browser restores ticks by name and position."""
    fields = request.form.items(multi=True)
    return list(dict.fromkeys(value for name, value in fields if name == "id" or name.startswith("tick-")))


class Batch:
    """The messages of one button, and what came of each. A fault ends the batch, and what was done stays."""

    def __init__(self, ids: Sequence[str], owner: str | None, journal: Journal | None = None) -> None:
        self._ids, self._owner, self._journal = ids, owner, journal or Journal()
        self._by_staff = not viewer().owner
        self.results = defaultdict[Result, list[Entry]](list)
        self.gone = self._left = 0
        self._fault: SpamdError | OSError | None = None
        self._releases: list[review.Release] = []
        self._is_mta_stalled = False

    def deliver(self, again: bool = False, and_allow: bool = False) -> Iterator[Notice]:
        self._for_each(partial(self._deliver, again=again))
        yield from self._deliveries()
        yield from self._failed_deliveries()
        yield from self._passed_over()
        if and_allow:
            yield from self._list_senders("allow", "delivered", "delivered before")
        self._raise_fault()

    def mark_as_spam(self, and_block: bool = False) -> Iterator[Notice]:
        self._for_each(self._mark)
        if entries := self.results["marked"]:
            text = ngettext(
                "Marked %(num)s message as spam.", "Marked %(num)s messages as spam.", len(entries)
            )
            text = f"Marked {counted(len(entries))} as spam for {self._whom()}." if self._by_staff else text
            yield _about(entries, Notice("done", text, self._journal.batch))
            if any("released" in entry.states.values() for entry in entries):
                yield Notice("done", _("What was delivered stays delivered."))
        if entries := self.results["marked before"]:
            text = ngettext(
                "%(num)s message was marked as spam already.",
                "%(num)s messages were marked as spam already.",
                len(entries),
            )
            yield _about(entries, Notice("done", text))
        yield from self._passed_over()
        if and_block:
            yield from self._list_senders("block", "marked", "marked before")
        self._raise_fault()

    def unmark(self) -> Iterator[Notice]:
        self._for_each(self._unmark)
        if entries := self.results["unmarked"]:
            text = ngettext(
                "%(num)s message is no longer marked as spam.",
                "%(num)s messages are no longer marked as spam.",
                len(entries),
            )
            if self._by_staff:
                text = f"Took the spam mark off {counted(len(entries))} for {self._whom()}."
            yield _about(entries, Notice("done", text))
        if entries := self.results["not marked"]:
            text = ngettext(
                "%(num)s message has no spam mark of yours, so it stays as it is.",
                "%(num)s messages have no spam mark of yours, so they stay as they are.",
                len(entries),
            )
            yield _about(entries, Notice("problem", text))
        yield from self._passed_over()
        self._raise_fault()

    def _for_each(self, step: Callable[[Entry], Collection[Result]]) -> None:
        for place, message_id in enumerate(self._ids):
            try:
                entry = entry_of(message_id, self._owner)
                for result in step(entry):
                    self.results[result].append(entry)
            except NoInputError:
                self.gone += 1
            except (SpamdError, OSError) as error:
                self._fault, self._left = error, len(self._ids) - place
                return

    def _deliver(self, entry: Entry, again: bool) -> list[Result]:
        """Return all that came of it, which may differ between its recipients."""
        if self._is_mta_stalled:
            raise MtaError("the MTA did not answer the end of a message, so no more were sent")
        if viewer().grant.role != "admin" and _needs_admin(entry):
            return ["locked"]
        logged = self._journal.entry("released", entry.id, self._owner or "")
        with self._journal.doing(logged):
            release = review.release(config(), entry.id, self._owner, again, self._by_staff)
        for problem in filter(None, (release.warning, release.unfinished)):
            log.warning("release of %s: %s", entry.id, problem)
        self._is_mta_stalled = any(entry.states.get(each) != "releasing" for each in release.in_doubt)
        if not (release.delivered or self._is_mta_stalled or (again and release.in_doubt)):
            mark([logged], "failed")
        self._releases.append(release)
        results: dict[Result, object] = {
            "delivered": release.delivered,
            "in doubt": release.in_doubt,
            "refused": release.refused,
        }
        return [result for result, recipients in results.items() if recipients] or ["delivered before"]

    def _mark(self, entry: Entry) -> list[Result]:
        if entry.state == "confirmed":
            return ["marked before"]
        owner = self._owner
        # Staff speak for all who read an address. A user speaks only for themselves.
        for_all_readers = self._by_staff and owner is not None and not is_user(owner)
        with self._journal.doing(self._journal.entry("confirmed", entry.id, owner or "")):
            review.confirm(config(), entry.id, owner, for_all_readers, self._by_staff)
        return ["marked"]

    def _unmark(self, entry: Entry) -> list[Result]:
        logged = self._journal.entry("unconfirmed", entry.id, self._owner or "")
        with self._journal.doing(logged):
            if review.undo_confirmation(config(), entry.id, self._owner, self._by_staff):
                return ["unmarked"]
        mark([logged], "failed")
        return ["not marked"]

    def _deliveries(self) -> Iterator[Notice]:
        if entries := self.results["delivered"]:
            reached = [address for release in self._releases for address in release.delivered]
            text = ngettext(
                "Delivered %(num)s message to your inbox.",
                "Delivered %(num)s messages to your inbox.",
                len(entries),
            )
            text = f"Delivered {counted(len(entries))} to {named(reached)}." if self._by_staff else text
            yield _about(entries, Notice("done", text))
            with closing(Directory(config())) as directory:
                shared = list(filter(directory.is_shared, reached))
            if shared:
                yield Notice("done", _("Everyone who reads %(addresses)s gets it.", addresses=named(shared)))
        if entries := self.results["delivered before"]:
            text = ngettext(
                "%(num)s message had been delivered before, and was not sent again.",
                "%(num)s messages had been delivered before, and were not sent again.",
                len(entries),
            )
            yield _about(entries, Notice("done", text))

    def _failed_deliveries(self) -> Iterator[Notice]:
        if entries := self.results["in doubt"]:
            text = ngettext(
                "The mail server did not confirm %(num)s message, which may have been delivered. "
                "If it does not arrive, open it here and deliver it again.",
                "The mail server did not confirm %(num)s messages, which may have been delivered. "
                "If one does not arrive, open it here and deliver it again.",
                len(entries),
            )
            yield _about(entries, Notice("problem", text))
        if entries := self.results["refused"]:
            refusals = {name: reply for each in self._releases for name, reply in each.refused.items()}
            text = ngettext(
                "The mail server refused %(num)s message for %(addresses)s, so it is still kept here. "
                "The server said: %(reply)s",
                "The mail server refused %(num)s messages for %(addresses)s, so they are still kept here. "
                "The server said: %(reply)s",
                len(entries),
                addresses=named(refusals),
                reply=printable(str(next(iter(refusals.values()))), 160),
            )
            yield _about(entries, Notice("problem", text))
        if entries := self.results["locked"]:
            text = ngettext(
                "%(num)s message was not delivered. Only your mail administrator can deliver it, "
                "and its own page says why.",
                "%(num)s messages were not delivered. Only your mail administrator can deliver them, "
                "and the page of each says why.",
                len(entries),
            )
            yield _about(entries, Notice("problem", text))

    def _passed_over(self) -> Iterator[Notice]:
        if self.gone:
            text = ngettext(
                "%(num)s message is no longer here. It may have been deleted meanwhile.",
                "%(num)s messages are no longer here. They may have been deleted meanwhile.",
                self.gone,
            )
            yield Notice("caveat", text)
        if self._left:
            text = ngettext(
                "%(num)s message was left as it was.", "%(num)s messages were left as they were.", self._left
            )
            yield Notice("problem", text)

    def _list_senders(self, kind: Kind, *results: Result) -> Iterator[Notice]:
        """A forged address is somebody else's, whose real mail a block would cost."""
        entries = [entry for result in results for entry in self.results[result]]
        found = [sender_of(config(), index().message(entry.id)) for entry in entries]
        usable = [sender.entry for sender in found if sender.entry and not sender.is_forged]
        if left_out := len(found) - len(usable):
            text = ngettext(
                "The sender of %(num)s message was not put on your list: the address is forged or missing.",
                "The senders of %(num)s messages were not put on your list: "
                "the addresses are forged or missing.",
                left_out,
            )
            yield Notice("problem", text)
        if usable and (account := viewer().account):
            yield from senders.add(kind, usable, account, self._journal)

    def _whom(self) -> str:
        if self._owner is None:
            return "all recipients"
        name = self._owner.strip("<>")
        return f"the recipients at {name[1:]}" if name.startswith("@") else f"{name} alone"

    def _raise_fault(self) -> None:
        if self._fault:
            raise self._fault


def _needs_admin(entry: Entry) -> bool:
    """Return whether it carries a program, may forge our domain, or is held by the admin's own word."""
    message = index().message(entry.id)
    return any(hazards(config(), message)) or not set(message.record.staff_only).isdisjoint(entry.recipients)


def _about(entries: Sequence[Entry], notice: Notice) -> Notice:
    is_named = len(entries) == 1 and viewer().may_read_text
    return notice._replace(subject=prose(entries[0].subject, 60)) if is_named else notice
