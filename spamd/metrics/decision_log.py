"""The decision log: written in batches, so that mail never waits for the database, and searched."""

import math
import re
import threading
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from datetime import date
from functools import lru_cache
from ipaddress import IPV6LENGTH, IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import NamedTuple

from msgspec import Struct, msgpack
from msgspec.structs import replace

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.engine.decision import Decision, Outcome
from spamd.errors import NoInputError, UsageError
from spamd.metrics.fingerprint import Fingerprint
from spamd.policy.actions import Action
from spamd.recipients import Directory
from spamd.recipients.addresses import USUAL_DELIMITER, domain_of, without_extension
from spamd.store.backlog import prune_own_log, store_decisions
from spamd.store.database import reading
from spamd.store.decisions import (
    FAR_FUTURE,
    DecisionRow,
    OutcomeCount,
    decision_by_id,
    search_decisions,
    search_key,
)
from spamd.store.history import unpack_keys
from spamd.store.rules import hit_key

# While the database is out of order, decisions beyond this many are dropped.
_MOST_WAITING = 20000
_LOCK_SECONDS = 0.5
_PRUNE_SECONDS = 60
_LONGEST_FIELD = 320
_MOST_LABELS = 4
_MOST_ADDRESSES = 200
# Our own id, as a rejection, a header and the log give it.
_OUR_ID = re.compile(r"(?:^|[\s(])id=([0-9a-f]{16,18})\b", re.IGNORECASE)
_NAME_OF_ID = re.compile(r"^(?:message-id[:=]|id[=:\s]|.*queued as )\s*", re.IGNORECASE)


class Particulars(Struct, frozen=True, array_like=True):
    """Which message a decision was about, as an MTA's log has it. The fields are stored in this order."""

    sender: str = ""
    recipients: tuple[str, ...] = ()
    client: str = ""
    queue_id: str = ""
    from_address: str = ""
    message_id: str = ""
    subject: str = ""
    # Whatever was decided, the message was delivered.
    shadow: bool = False
    fingerprint: Fingerprint = Fingerprint()
    # What was held went to the MTA's hold queue, and not to the quarantine.
    hold_queue: bool = False


class LoggedDecision(Struct, frozen=True, array_like=True):
    id: str
    time: float
    identity: bytes
    decision: Decision
    # What was done with the transaction. Each recipient's outcome is in the decision.
    taken: str
    particulars: Particulars = Particulars()


class Search(NamedTuple):
    """An empty field sets no condition. A sender or a recipient may be a domain, with those below it."""

    sender: str = ""
    recipient: str = ""
    queue_id: str = ""
    message_id: str = ""
    since: float = 0.0
    before: float = FAR_FUTURE
    most: int = 100
    link: str = ""  # A registered domain.
    client: IPv4Network | IPv6Network | None = None
    any_id: str = ""  # A queue id or a Message-ID.


class DecisionLog:
    def __init__(self) -> None:
        self._waiting: deque[LoggedDecision] = deque(maxlen=_MOST_WAITING)
        self._flushing = threading.Lock()
        self._pruned = -math.inf

    def append(self, logged: LoggedDecision) -> None:
        self._waiting.append(logged)

    def flush(self, config: Config, now: float) -> None:
        with self._flushing:
            batch = [self._waiting.popleft() for _ in range(len(self._waiting))]
            try:
                if batch:
                    _store(config, batch)
            except BaseException:
                self._waiting.extendleft(reversed(batch))
                raise
            # Old rows must go in time even if no more mail comes.
            if abs(now - self._pruned) > _PRUNE_SECONDS and not prune_own_log(config, now, _LOCK_SECONDS):
                self._pruned = now


def _store(config: Config, batch: Sequence[LoggedDecision]) -> None:
    kept = [replace(each, particulars=_fit_to_keep(each.particulars, config)) for each in batch]
    with closing(Directory(config)) as directory:
        keys = [[*keys_of(each.particulars, directory), *map(hit_key, each.decision.rules)] for each in kept]
    rows = [row_of(each, each.particulars) for each in kept]
    store_decisions(config, list(zip(rows, keys, strict=True)), _count_outcomes(kept), _LOCK_SECONDS)


def _count_outcomes(batch: Iterable[LoggedDecision]) -> list[OutcomeCount]:
    counts = Counter(
        (
            str(date.fromtimestamp(logged.time)),
            domain_of(plain_address(outcome.recipient)),
            "unscored" if logged.decision.verdict == "unscored" else outcome.action.value,
        )
        for logged in batch
        for outcome in outcomes_of(logged) or [Outcome("", Action(logged.taken))]
    )
    return [OutcomeCount(*kind, recipients) for kind, recipients in counts.items()]


def _fit_to_keep(given: Particulars, config: Config) -> Particulars:
    def fit(text: str) -> str:
        return text[:_LONGEST_FIELD].encode(errors="replace").decode()

    return Particulars(
        fit(given.sender),
        tuple(map(fit, given.recipients)),
        fit(given.client),
        fit(given.queue_id),
        fit(given.from_address),
        fit(given.message_id),
        fit(given.subject) if config.metrics.log_subjects else "",
        config.milter.shadow,
        given.fingerprint,
        config.quarantine.use_hold_queue,
    )


def row_of(logged: LoggedDecision, particulars: Particulars) -> DecisionRow:
    decision = logged.decision
    return DecisionRow(
        logged.id,
        logged.time,
        logged.identity,
        str(logged.taken),
        decision.verdict,
        # The test string says nothing about the model, whatever score it is given.
        None if "GTUBE" in decision.reasons else decision.log_odds,
        decision.guarded,
        msgpack.encode(decision),
        msgpack.encode(particulars),
    )


def particulars_of(row: DecisionRow) -> Particulars:
    return msgpack.decode(row.particulars, type=Particulars) if row.particulars else Particulars()


def logged_from(row: DecisionRow) -> LoggedDecision:
    decision = msgpack.decode(row.details, type=Decision)
    return LoggedDecision(row.id, row.time, row.identity, decision, row.taken, particulars_of(row))


def outcomes_of(logged: LoggedDecision) -> list[Outcome]:
    """Return an outcome for each recipient, also where a fault left the decision without any."""
    decision = logged.decision
    known = {outcome.recipient[:_LONGEST_FIELD]: outcome for outcome in decision.outcomes}
    common = Outcome("", Action(logged.taken), decision.log_odds, decision.required, decision.reasons)
    outcomes = [known.get(each) or replace(common, recipient=each) for each in logged.particulars.recipients]
    if logged.particulars.shadow:
        return [replace(each, action=Action.ACCEPT, reasons=(*each.reasons, "SHADOW")) for each in outcomes]
    return outcomes


def keys_of(particulars: Particulars, directory: Directory) -> set[int]:
    """Return every key that a message can be found by."""
    senders = [plain_address(each) for each in (particulars.sender, particulars.from_address) if each]
    recipients = list(map(plain_address, particulars.recipients))
    names = {
        "from": [
            *senders,
            *(without_extension(each, USUAL_DELIMITER) for each in senders),
            *_domains(senders),
        ],
        "to": [
            *recipients,
            *map(directory.without_extension, recipients),
            *(owner for each in recipients for owner in directory.owners(each)),
            *_domains(recipients),
        ],
        "queue": [particulars.queue_id],
        "message": [_without_brackets(particulars.message_id)],
    }
    keys = {search_key(kind, name.lower()) for kind, each in names.items() for name in set(each) if name}
    hashes = particulars.fingerprint
    return keys.union(hashes.text_keys(), unpack_keys(hashes.links), _client_keys(particulars.client))


@lru_cache(maxsize=1024)
def _client_keys(client: str) -> tuple[int, ...]:
    try:
        address = ip_address(client)
    except ValueError:
        return ()
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    own = [search_key("client", str(address))] if address.version == 6 else []
    return _ordered_key(address), *own


def _ordered_key(address: IPv4Address | IPv6Address) -> int:
    """Return a key that keeps the order of addresses, so that a network is a range. Of IPv6, 64 bits fit."""
    return int(address) if address.version == 4 else (int(address) >> 64) - (1 << 63)


def _network_keys(network: IPv4Network | IPv6Network) -> Collection[int]:
    if network.prefixlen == IPV6LENGTH:
        return {search_key("client", str(network.network_address))}
    # The range of a wider network would take in other keys, which are hashes.
    if network.version == 6 and not 32 <= network.prefixlen <= 64:
        raise UsageError(f"{network} cannot be searched: give one IPv6 address, or a network from /32 to /64")
    return range(_ordered_key(network.network_address), _ordered_key(network.broadcast_address) + 1)


def _domains(addresses: Iterable[str]) -> list[str]:
    """Return the domain of each address, and the domains above it short of the top level."""
    found = []
    for domain in set(map(domain_of, addresses)):
        labels = domain.split(".")
        counts = range(2, min(len(labels), _MOST_LABELS + 1))
        found += [f"@{domain}", *("@" + ".".join(labels[-count:]) for count in counts)]
    return found


def _without_brackets(message_id: str) -> str:
    return message_id.strip()[:_LONGEST_FIELD].removeprefix("<").partition(">")[0]


def bare_id(pasted: str) -> str:
    """Return the id in what was copied from a rejection, a header or the MTA's log."""
    if ours := _OUR_ID.search(pasted):
        return ours[1]
    return _without_brackets(_NAME_OF_ID.sub("", pasted.strip())).rstrip(":)") or pasted.strip()


def search(config: Config, wanted: Search) -> list[LoggedDecision]:
    """Return the newest first. A recipient who is a user stands for all their addresses."""
    keys = wanted_keys(config, wanted)
    with reading(config) as db:
        rows = search_decisions(db, keys, wanted.since, wanted.before, wanted.most)
    return list(map(logged_from, rows))


def wanted_keys(config: Config, wanted: Search) -> list[Collection[int]]:
    """Return a collection for each condition. A decision meets it if it has any of those keys."""
    names = {
        "from": [plain_address(wanted.sender)],
        "to": _addresses_meant(config, wanted.recipient) if wanted.recipient else [""],
        "queue": [bare_id(wanted.queue_id)],
        "message": [_without_brackets(wanted.message_id)],
        "link": [wanted.link],
    }
    keys = [{search_key(kind, name.lower()) for name in each} for kind, each in names.items() if each[0]]
    if wanted.any_id:
        ids = {bare_id(wanted.any_id).lower(), _without_brackets(wanted.any_id).lower()}
        keys.append({search_key(kind, each) for kind in ("queue", "message") for each in ids})
    return [*keys, _network_keys(wanted.client)] if wanted.client else [*keys]


def _addresses_meant(config: Config, recipient: str) -> list[str]:
    address = plain_address(recipient)
    with closing(Directory(config)) as directory:
        if address.startswith("@") or directory.without_extension(address) != address:
            return [address]
        user = directory.user(address)
        return [address, user, *directory.addresses(user)[:_MOST_ADDRESSES]]


def find_decision(config: Config, given: str) -> LoggedDecision | None:
    """Return the decision that has this id, or else the newest that has this queue id."""
    if not (name := bare_id(given)):
        return None
    with reading(config) as db:
        row = decision_by_id(db, name.lower())
    return logged_from(row) if row else next(iter(search(config, Search(queue_id=name, most=1))), None)


def required_decision(config: Config, given: str) -> LoggedDecision:
    """Return the decision that an admin has named, as a header, the log or `find` shows its id."""
    if logged := find_decision(config, given):
        return logged
    raise NoInputError(
        f"no message of the last {config.metrics.keep_decisions_days:g} days has the id or queue id "
        f"{given!r}; a message's id ends its X-Spam-Status header, and `spamdctl find` shows it"
    )
