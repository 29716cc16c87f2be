"""Where a message went: the decision log, with what has become of held mail since.

The quarantine may keep a message for longer than the log keeps its decision, so both are searched.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.engine.decision import Decision, Outcome
from spamd.errors import NoInputError
from spamd.metrics.campaigns import search_like
from spamd.metrics.decision_log import LoggedDecision, Search, bare_id, find_decision, outcomes_of, search
from spamd.policy.actions import Action
from spamd.quarantine.index import Entry, Index, Selection
from spamd.quarantine.owners import owner_named
from spamd.quarantine.states import MESSAGE_STATES
from spamd.recipients import Directory
from spamd.store.database import Database, reading
from spamd.store.fates import Fate, copied_as, fates_of
from spamd.store.recalls import recall_times

DONE = {"accept": "delivered", "tag": "delivered as spam", "quarantine": "held", "reject": "rejected"}
_SINCE_THEN = {
    "released": ", since released",
    "releasing": ", may since have been delivered",
    "confirmed": ", since confirmed as spam",
    "gone": ", since deleted",
    "recalled": ", since moved to Junk",
    "hold queue": " in the mail server's hold queue",
}
_ADVISED = {"accept": "not spam", "tag": "spam", "reject": "spam that may be refused"}
_MOST_SIGNALS = 3


class FoundRecipient(Struct, frozen=True):
    address: str
    action: str
    # Of held or rejected mail: its last state in the quarantine, "gone" if it was deleted there unreviewed,
    # or "hold queue". Of delivered mail: "recalled". It is None if nothing is on record.
    state: str | None
    log_odds: float | None
    required: float | None
    reasons: tuple[str, ...]
    # When it came to that state.
    changed: datetime | None = None
    # The action that the filter chose, if it did not carry it out itself.
    verdict: str | None = None
    # The list entry that decided, and the domain whose list has it.
    entry: str = ""
    entry_domain: str = ""

    @property
    def is_unscored(self) -> bool:
        return self.action == Action.ACCEPT and self.log_odds is None

    @property
    def is_waiting(self) -> bool:
        return self.state in ("held", "rejected", "confirmed")

    @property
    def summary(self) -> str:
        """What happened, in a few words."""
        done = "delivered unchecked" if self.is_unscored else DONE[self.action]
        if "SPAMC" in self.reasons:
            done = "not checked" if self.is_unscored else f"reported as {_ADVISED[self.verdict or 'accept']}"
        return done + _SINCE_THEN.get(self.state or "", "")


class Found(Struct, frozen=True):
    """Its texts are a sender's, and may hold any character."""

    id: str
    time: datetime
    action: str
    sender: str
    from_: str = field(name="from")
    client: str
    queue_id: str
    message_id: str
    subject: str | None
    recipients: list[FoundRecipient]


class Trace(NamedTuple):
    """One message, with its decision while the log has it, and its entry while the quarantine has it."""

    mail: Found
    logged: LoggedDecision | None
    entry: Entry | None

    @property
    def decision(self) -> Decision | None:
        return self.logged.decision if self.logged else None


def trace(config: Config, given: str) -> Trace | None:
    """Return the message that has this id or queue id, or of which a copy had that queue id."""
    logged, entry = find_decision(config, given), None
    if not logged and (copied := _copied_as(config, given)):
        given = copied[0]
        logged = find_decision(config, given)
    with suppress(NoInputError):
        entry = Index(config).entry(logged.id if logged else bare_id(given))
    if logged and (logged.particulars.recipients or not entry):
        (mail,) = found_in_log(config, [logged])
        return Trace(mail, logged, entry)
    return Trace(_found_in_quarantine(entry, with_subject=True), logged, entry) if entry else None


def recipients_of(entry: Entry, logged: LoggedDecision | None) -> list[FoundRecipient]:
    """Return the recipients that this entry shows, in the states that it gives them."""
    known = {plain_address(each.address): each for each in _recipients_in_log(logged)} if logged else {}
    action = Action.REJECT if "rejected" in entry.states.values() else Action.QUARANTINE
    return [
        replace(own, state=state)
        # A copy that the MTA refused is held although its recipient's outcome was milder.
        if (own := known.get(plain_address(address))) and _is_stopped(own)
        else FoundRecipient(address, action, state, entry.log_odds, None, entry.reasons)
        for address, state in entry.states.items()
    ]


def find_mail(config: Config, wanted: Search, like: LoggedDecision | None = None) -> list[Found]:
    """Return the newest first. With `like`, only the copies of that message are searched."""
    with closing(Directory(config)) as directory:
        name = wanted.recipient
        if "@" not in name and "." in name and not directory.knows(name):
            wanted = wanted._replace(recipient=f"@{name}")
    logged = search_like(config, like, wanted) if like else search(config, wanted)
    found = {mail.id: mail for mail in found_in_log(config, logged)}
    if not (wanted.message_id or wanted.link or wanted.client or like):
        queue_id = bare_id(wanted.queue_id or wanted.any_id)
        selection = Selection(
            MESSAGE_STATES,
            owner_named(config, wanted.recipient) if wanted.recipient else None,
            sender=wanted.sender or None,
            since=found[logged[-1].id].time.timestamp() if len(logged) == wanted.most else wanted.since,
            before=wanted.before,
            queue_id=queue_id or None,
            by_staff=True,
        )
        for entry in Index(config).entries(selection, "newest", limit=wanted.most, all_recipients=True):
            if entry.id not in found or not found[entry.id].recipients:
                found[entry.id] = _found_in_quarantine(entry, config.metrics.log_subjects)
        for message_id in _copied_as(config, queue_id) if queue_id else ():
            if original := trace(config, message_id):
                mail = original.mail
                found[message_id] = mail if config.metrics.log_subjects else replace(mail, subject=None)
    return sorted(found.values(), key=lambda mail: mail.time, reverse=True)[: wanted.most]


def found_in_log(config: Config, decisions: Iterable[LoggedDecision]) -> list[Found]:
    """Return these messages, each recipient with what has happened to their copy since."""
    found = list(map(_as_decided, decisions))
    states = Index(config).states(mail.id for mail in found if any(map(_is_stopped, mail.recipients)))
    with reading(config) as db, closing(Directory(config)) as directory:
        return [
            replace(mail, recipients=list(_since_then(db, directory, mail, states.get(mail.id, {}))))
            for mail in found
        ]


def _since_then(
    db: Database, directory: Directory, mail: Found, states: Mapping[str, str]
) -> Iterator[FoundRecipient]:
    """Yield each recipient in their present state. `states` are the quarantine's, which overrule a fate."""
    fates = fates_of(db, mail.id, (plain_address(each.address) for each in mail.recipients))
    recalled = recall_times(db, mail.id)
    for recipient in mail.recipients:
        address = plain_address(recipient.address)
        state, fate = states.get(address), fates.get(address)
        if recalled and not _is_stopped(recipient):
            times = (recalled[user] for user in directory.owners(address) if user in recalled)
            fate = next((Fate("recalled", time) for time in times), None)
        if fate and state in (None, fate.state):
            yield replace(
                recipient, state="gone" if fate.state == "deleted" else fate.state, changed=_local(fate.time)
            )
        else:
            yield replace(recipient, state=state or recipient.state)


def as_recipient(outcome: Outcome, signals: Mapping[str, float], is_carried_out: bool) -> FoundRecipient:
    raising = sorted((code for code in signals if signals[code] > 0), key=signals.__getitem__, reverse=True)
    verdict = Action.REJECT if "REJECT_ADVISED" in outcome.reasons else outcome.action
    return FoundRecipient(
        outcome.recipient,
        outcome.action,
        None,
        outcome.log_odds,
        outcome.required if math.isfinite(outcome.required) else None,
        (*outcome.reasons, *(raising[:_MOST_SIGNALS] if outcome.action is not Action.ACCEPT else ())),
        verdict=None if is_carried_out else verdict,
        entry=outcome.entry,
        entry_domain=outcome.entry_domain,
    )


def _recipients_in_log(logged: LoggedDecision) -> list[FoundRecipient]:
    mail, decision = logged.particulars, logged.decision
    chosen = {outcome.recipient: outcome.action for outcome in decision.outcomes}
    recipients = []
    for outcome in outcomes_of(logged):
        recipient = as_recipient(outcome, decision.signals, "SPAMC" not in outcome.reasons)
        if mail.shadow:
            recipient = replace(recipient, verdict=chosen.get(outcome.recipient, decision.action))
        elif mail.hold_queue and outcome.action is Action.QUARANTINE:
            recipient = replace(recipient, state="hold queue")
        recipients.append(recipient)
    return recipients


def _as_decided(logged: LoggedDecision) -> Found:
    mail = logged.particulars
    return Found(
        logged.id,
        _local(logged.time),
        logged.taken,
        mail.sender,
        mail.from_address,
        mail.client,
        mail.queue_id,
        mail.message_id,
        mail.subject or None,
        _recipients_in_log(logged),
    )


def _found_in_quarantine(entry: Entry, with_subject: bool) -> Found:
    recipients = recipients_of(entry, None)
    return Found(
        entry.id,
        entry.time,
        recipients[0].action if recipients else Action.QUARANTINE,
        entry.sender,
        entry.from_,
        entry.client,
        entry.queue_id,
        "",
        entry.subject if with_subject else None,
        recipients,
    )


def _is_stopped(recipient: FoundRecipient) -> bool:
    return recipient.action in (Action.QUARANTINE, Action.REJECT)


def _copied_as(config: Config, queue_id: str) -> list[str]:
    with reading(config) as db:
        return copied_as(db, bare_id(queue_id))


def _local(time: float) -> datetime:
    return datetime.fromtimestamp(int(time)).astimezone()
