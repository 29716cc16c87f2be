"""Labelled mail as examples, in order of arrival and with the history that each met. Nothing is changed."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.engine.reputation import (
    HAM,
    REGULAR,
    REGULAR_FROM,
    SPAM,
    history_of,
    marked_keys,
    sent_keys,
)
from spamd.features import Features, extract
from spamd.learning.events import as_scored, refusal_of
from spamd.learning.labels import people
from spamd.mail.identity import identity
from spamd.mail.mailboxes import StoredMessage, arrival_time, read_mail
from spamd.mail.mailboxes.folders import Warn
from spamd.model.history import History
from spamd.recipients import Directory
from spamd.sender.evidence import UNKNOWN, Evidence
from spamd.store.database import Database, reading
from spamd.store.events import Authority, Label, LabelEvent, Reason, all_events, locations
from spamd.store.history import first_sent
from spamd.store.messages import cached_messages
from spamd.store.popular import PopularDomains, SiteTable
from spamd.text import printable
from spamd.training.context import Context, KnownMessage
from spamd.training.fit.examples import Example
from spamd.training.resolve import Resolved, confirmed_labels
from spamd.users import SITE

# Mail that comes to us already sorted is taken to have been sorted within a day of its arrival.
_SORTING_DELAY = DAY
_ID_BYTES = 6
_decode_evidence = msgspec.msgpack.Decoder(Evidence).decode


class Timeline:
    """History as it stood when each message arrived, so that training cannot see the future."""

    def __init__(
        self,
        labelled: Iterable[tuple[float, bool, KnownMessage]],
        sent: Mapping[int, float],
        popular: PopularDomains | None,
    ) -> None:
        """`labelled` gives when each label became known, and whether it is spam."""
        self._sent, self._popular = sent, popular
        self._first_spam: dict[int, float] = {}
        self._first_ham = defaultdict[int, list[float]](list)
        for known, is_spam, message in sorted(labelled, key=lambda each: each[0]):
            for key in marked_keys(message.keys, message.evidence):
                if is_spam:
                    self._first_spam.setdefault(key, known)
                elif len(self._first_ham[key]) < REGULAR_FROM:
                    self._first_ham[key].append(known)

    def history(self, message: KnownMessage, reputations: Callable[[int], int] | None = None) -> History:
        arrived, keys, _, evidence = message
        sent = [key for key in sent_keys(keys) if self._sent.get(key, math.inf) < arrived]
        known = reputations or (lambda key: self._reputation(key, arrived))
        return history_of(keys, evidence, sent, known, self._popular)

    def reputations(self) -> dict[int, int]:
        """Return each key's reputation as it stands today."""
        return {key: self._reputation(key, math.inf) for key in (*self._first_spam, *self._first_ham)}

    def _reputation(self, key: int, before: float) -> int:
        bits = SPAM if self._first_spam.get(key, math.inf) < before else 0
        if (ham := self._first_ham.get(key)) and ham[0] < before:
            bits |= HAM | (REGULAR if len(ham) == REGULAR_FROM and ham[-1] < before else 0)
        return bits


def stored_messages(db: Database) -> dict[bytes, KnownMessage]:
    return {
        key: KnownMessage(
            arrived, keys, Features.from_bytes(features), _decode_evidence(seen) if seen else UNKNOWN
        )
        for key, (arrived, keys, features, seen) in cached_messages(db)
    }


def as_examples(labels: Iterable[Resolved], context: Context) -> tuple[dict[bytes, Example], Timeline]:
    """Return the examples by identity, in order of arrival. Each message may have one label."""
    shared = [(label, context.mail[label.event.identity]) for label in labels]
    shared.sort(key=lambda each: (each[1].arrived, each[0].event.identity))
    facts = [each for each in shared if each[0].event.authority > Authority.AUTOLEARN]
    known = ((_known_since(*each), each[0].is_spam, each[1]) for each in facts)
    timeline = Timeline(known, context.sent, context.popular)
    return {
        label.event.identity: Example(
            message.features,
            label.is_spam,
            timeline.history(message),
            label.weight,
            label.event.authority > Authority.AUTOLEARN,
            label.event.recorded,
            message.evidence,
            label.is_confirmed,
            message.arrived,
        )
        for label, message in shared
    }, timeline


def _known_since(label: Resolved, message: KnownMessage) -> float:
    acted = label.event.acted
    return max(
        acted if label.event.corrects else min(acted, message.arrived + _SORTING_DELAY), message.arrived
    )


def stored_mail(config: Config, now: float) -> list[Example]:
    """Return the mail whose labels people gave. Those for one user count too, since there the model errs."""
    with reading(config) as db:
        events, mail, sent, found_in = all_events(db), stored_messages(db), first_sent(db), locations(db)
    person = people(Directory(config), {event.user for event in events})
    context = Context(config.training, now, mail, sent, person, popular=SiteTable(config.state_dir).current())
    labels = confirmed_labels(events, context)
    givers = {event.identity: f"{event.source}, {event.user or 'the admin'}" for event, *_ in labels}
    return [
        example._replace(source=found_in.get(key) or givers[key], id=key[:_ID_BYTES].hex())
        for key, example in as_examples(labels, context)[0].items()
    ]


def mailbox_mail(
    config: Config,
    ham: Sequence[Path],
    spam: Sequence[Path],
    report: Warn,
    on_message: Callable[[StoredMessage], None] = lambda message: None,
) -> list[Example]:
    """Return each message of the mailboxes once. One that is given as both ham and spam is ham."""
    mailboxes: list[tuple[Label, Iterable[StoredMessage]]] = [
        *(("ham", read_mail(path, report, "ham", spam)) for path in ham),
        *(("spam", read_mail(path, report, "spam", ham)) for path in spam),
    ]
    seen: dict[bytes, Label] = {}
    labels, mail, sources, now = [], {}, {}, time.time()
    with reading(config) as db:
        sent = first_sent(db)
        for label, stored in ((label, each) for label, messages in mailboxes for each in messages):
            on_message(stored)
            if (key := identity(stored.raw)) in seen:
                if seen[key] != label:
                    report(printable(f"{stored.source}: also given as ham, and counted as ham", 2000))
                continue
            seen[key], sources[key], parsed = label, stored.source, extract(stored.raw)
            if not refusal_of(parsed, label):
                mail[key] = KnownMessage(
                    arrival_time(stored, parsed.headers), *as_scored(db, config, key, parsed)
                )
                event = LabelEvent(key, label, Authority.STATED, SITE, "train", math.inf, now)
                labels.append(Resolved(event, Reason.SHARED, standing="labelled"))
    context = Context(config.training, now, mail, sent, str, popular=SiteTable(config.state_dir).current())
    return [example._replace(source=sources[key]) for key, example in as_examples(labels, context)[0].items()]
