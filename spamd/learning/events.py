"""A message and a label in, a label event recorded. Every source of labels comes through here.

Reading a message is slow and writing its event is quick, so they are two steps, and only the second holds
the database's lock.
"""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple
from zlib import crc32

import msgspec

from spamd.config import Config
from spamd.engine import Decision
from spamd.engine.reputation import about_our_mail, forgery_keys, keys_of, reconciled
from spamd.features import TOKENIZER_VERSION, Features, ParsedMessage, extract
from spamd.learning.labels import Person, latest_labels, people
from spamd.learning.reports import LabelReport, LabelResult
from spamd.mail.headers import Headers, read_headers
from spamd.mail.identity import identity
from spamd.mail.mailboxes import StoredMessage, arrival_time
from spamd.policy.rules import RULE_PREFIX
from spamd.recipients import Directory
from spamd.sender.evidence import UNKNOWN, Evidence
from spamd.sender.trace import evidence_from_trace
from spamd.store import events
from spamd.store.database import Database, writing
from spamd.store.decisions import decisions_by_identity
from spamd.store.events import Authority, Label, LabelEvent
from spamd.store.history import Keys, among_sent
from spamd.store.messages import CachedMessage, ReaderVersion, cache_message, read_by
from spamd.store.recalls import is_recalled
from spamd.users import DIGEST_SENDER, SITE, user_name

_EVENTS_A_COMMIT = 250
_OUR_STATUS = re.compile(r"(Yes|No),\s.*?\btests=\S*\s.*\bmodel=\S+\s+id=[0-9a-f]+")
# How SpamAssassin, amavis, rspamd and bogofilter mark spam.
_OTHERS_TAGS = {"x-spam-flag": "yes", "x-spam-status": "yes", "x-spam": "yes", "x-bogosity": "spam"}


class _Prepared(NamedTuple):
    source: str
    event: LabelEvent
    # Unless this reader has read it before: the message, and its sketch.
    fresh: tuple[CachedMessage, bytes] | None = None
    refusal: LabelResult | None = None


def record_all(
    db: Database, config: Config, reports: Iterable[tuple[StoredMessage, LabelReport]], now: float
) -> Iterator[tuple[str, Label, LabelResult]]:
    """Record the labels, and yield each message's source, label and result once it is committed."""
    reader, directory = reader_version(config), Directory(config)
    prepared = (_prepare(db, config, reader, message, report, now) for message, report in reports)
    while batch := list(islice(prepared, _EVENTS_A_COMMIT)):
        results = []
        with db.transaction():
            for source, event, fresh, refusal in batch:
                if fresh:
                    cache_message(db, event.identity, *fresh, reader)
                results.append((source, event.label, refusal or _record(db, event, directory, source)))
        yield from results


def record_review(
    config: Config,
    raw: bytes,
    label: Label,
    *,
    users: Sequence[str] = (),
    arrived: float | None = None,
) -> None:
    """Record the review of a held message, by these users or else by the admin."""
    now = time.time()
    message = StoredMessage("", raw, now, now, arrived=arrived)
    reports = [(message, LabelReport(label, user_name(user), "quarantine", now)) for user in users or [SITE]]
    with writing(config) as db:
        list(record_all(db, config, reports, now))


def record_by_identity(
    db: Database, config: Config, message_identity: bytes, report: LabelReport, now: float
) -> LabelResult:
    """Record a label for a message that has been read before, of which only the features are left."""
    with db.transaction():
        return _record(db, event_of(message_identity, b"", report, now), Directory(config), "")


def reader_version(config: Config) -> ReaderVersion:
    milter = config.milter
    trusted = (
        config.trusted_authserv_ids,
        config.dns.relays,
        milter.trusted_networks,
        milter.local_domains,
        config.dns.trusted_signers,
    )
    return ReaderVersion(TOKENIZER_VERSION, crc32(msgspec.json.encode(trusted)) if any(trusted) else 0)


def refusal_of(parsed: ParsedMessage, label: Label) -> LabelResult | None:
    """Return why this message must not be learned, or None if it may be."""
    if parsed.features.gtube:
        return LabelResult.GTUBE
    # Only as ham, or spam could escape its label by posing as a digest.
    if label == "ham" and parsed.headers.get("from").startswith(f"{DIGEST_SENDER} <"):
        return LabelResult.DIGEST
    return None if parsed.headers.fields else LabelResult.NOT_MAIL


def as_scored(
    db: Database, config: Config, message_identity: bytes, parsed: ParsedMessage
) -> tuple[Keys, Features, Evidence]:
    """Return a stored message as the engine would score it, so that features mean the same in training."""
    keys, evidence = keys_of(parsed), _evidence(db, config, message_identity, parsed)
    if not (parsed.without_quotation or evidence.shows_forgery):
        return keys, parsed.features, evidence
    sent = among_sent(db, (*forgery_keys(parsed, evidence), *keys.replies))
    return keys, (about_our_mail(parsed, sent) or parsed).features, reconciled(evidence, parsed, sent)


def _evidence(db: Database, config: Config, message_identity: bytes, parsed: ParsedMessage) -> Evidence:
    """Return what the daemon saw, while its decision is kept; else what the site's trace headers record."""
    rows = decisions_by_identity(db, message_identity, 1)
    logged = msgspec.msgpack.decode(rows[0].details, type=Decision).evidence if rows else None
    seen = logged if logged and logged != UNKNOWN else evidence_from_trace(parsed.headers, config)
    return seen if seen.signals or seen.client else UNKNOWN


def event_of(message_identity: bytes, raw: bytes, report: LabelReport, now: float) -> LabelEvent:
    """Make the event of a label. What a message's place means depends on the verdict that it came with."""
    label, user, source, acted, manner, unread = report
    headers = read_headers(raw)[0]
    verdict = "spam" if source == "quarantine" else _our_verdict(headers)
    # Mail clients move tagged mail into Junk by themselves.
    is_placed = manner == "filed" or (source, label) == ("imap", "spam")
    by_another_filter = verdict is None and _is_tagged(headers)
    if is_placed and verdict == "spam" and (label == "spam" or unread):
        authority = Authority.AUTOLEARN
    elif (is_placed and verdict == label) or ((source, label) == ("folder", "spam") and by_another_filter):
        authority = Authority.KEPT
    else:
        authority = Authority.STATED
    corrects = authority == Authority.STATED and label not in ("forget", verdict)
    if source in ("train", "folder"):
        corrects &= verdict is not None
    # What a folder shows becomes a correction only once the run has seen that the folders make sense.
    immediate = corrects and (
        (manner == "said" and source != "quarantine") if user == SITE else source != "folder"
    )
    return LabelEvent(
        message_identity, label, authority, user, source, min(acted, now), now, corrects, immediate, unread
    )


def _our_verdict(headers: Headers) -> Literal["ham", "spam"] | None:
    """Return the verdict that we delivered it with; None if we did not filter it, even if another did."""
    for status in headers.all("x-spam-status"):
        if found := _OUR_STATUS.match(status):
            return "spam" if found[1] == "Yes" else "ham"
    return None


def _names_a_rule(raw: bytes) -> bool:
    statuses = read_headers(raw)[0].all("x-spam-status") if RULE_PREFIX.encode() in raw else ()
    return any(f"tests={RULE_PREFIX}" in status for status in statuses)


def _is_tagged(headers: Headers) -> bool:
    return any(headers.get(name).lower().startswith(value) for name, value in _OTHERS_TAGS.items())


def _prepare(
    db: Database,
    config: Config,
    reader: ReaderVersion,
    message: StoredMessage,
    report: LabelReport,
    now: float,
) -> _Prepared:
    event = event_of(identity(message.raw), message.raw, report, now)
    if event.authority < Authority.STATED and _names_a_rule(message.raw):
        return _Prepared(message.source, event, refusal=LabelResult.RULED)
    if event.label == "forget" or read_by(db, event.identity) == reader:
        return _Prepared(message.source, event)
    parsed = extract(message.raw)
    if refusal := refusal_of(parsed, event.label):
        return _Prepared(message.source, event, refusal=refusal)
    keys, features, evidence = as_scored(db, config, event.identity, parsed)
    arrived = arrival_time(message, parsed.headers)
    cached = CachedMessage(arrived, keys, features.to_bytes(), msgspec.msgpack.encode(evidence))
    return _Prepared(message.source, event, (cached, features.sketch))


def _record(db: Database, event: LabelEvent, directory: Directory, location: str) -> LabelResult:
    earlier = events.events_about(db, event.identity)
    person = people(directory, {each.user for each in (event, *earlier)})
    own = [each for each in earlier if person(each.user) == person(event.user)]
    before = _label_for(event.user, earlier, person)
    if (event.source, event.label) == ("folder", "spam") and earlier and is_recalled(db, event.identity):
        # We put it in Junk ourselves, so it is no sign that this user sorts their mail.
        event = event._replace(authority=Authority.AUTOLEARN, corrects=False)
    if event.label == "forget" and (before is None or not (own or event.user == SITE)):
        return LabelResult.UNKNOWN
    # What is pending review no longer waits for the admin once its source has said the opposite.
    pending = [each for each in own if each.state == "pending review" and each.source == event.source]
    if pending and pending[-1].label == event.label:
        return LabelResult.PENDING
    events.delete_events(db, (each.id for each in pending))
    earlier, own = ([each for each in some if each not in pending] for some in (earlier, own))

    if not _only_repeats(event, own, {before, _label_for(SITE, earlier, person)}):
        if event.source in ("learn", "imap", "quarantine"):
            overruled = earlier if event.overrules_all else own
            events.end_corrections(db, (each.id for each in overruled if each.label != event.label))
        events.add_event(db, event, location if event.source != "quarantine" else "")
        earlier.append(event)
    return _result(event, before, _label_for(event.user, earlier, person))


def _result(event: LabelEvent, before: Label | None, after: Label | None) -> LabelResult:
    if event.label == "forget":
        return LabelResult.FORGOTTEN
    if event.authority == Authority.AUTOLEARN:
        return LabelResult.AUTOLEARNED
    if event.is_unlabelled:
        return LabelResult.NOTED
    if after != event.label:
        return LabelResult.OVERRULED
    if before is None:
        return LabelResult.LEARNED
    return LabelResult.KNOWN if before == after else LabelResult.RELABELLED


def _label_for(user: str, about: Sequence[LabelEvent], person: Person) -> Label | None:
    """Return a user's own label. For the admin, return the latest of those with most authority."""
    given = [
        event
        for event in reversed(latest_labels(about, person))
        if event.authority > Authority.AUTOLEARN and (user == SITE or person(event.user) == person(user))
    ]
    return max(given, key=lambda event: event.authority).label if given else None


def _only_repeats(event: LabelEvent, own: Sequence[LabelEvent], labels_before: set[Label | None]) -> bool:
    """Tell whether an event adds nothing. People say a thing anew, but a folder shows old facts again."""
    is_spoken = event.source in ("learn", "imap") or (event.source == "quarantine" and event.user != SITE)
    if is_spoken and labels_before != {event.label}:
        return False
    if is_spoken or event.user == SITE:
        own = [each for each in own if each.source == event.source]
    last = next((each for each in reversed(own) if each.label != "forget" or is_spoken), None)
    return (
        last is not None
        and last.label == event.label
        and (last.authority, not last.unread) >= (event.authority, not event.unread)
    )
