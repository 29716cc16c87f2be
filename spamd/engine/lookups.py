"""All that the engine asks of the site's state: history, lists, rules and users' corrections."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from spamd.config import Config
from spamd.engine.corrections import Correction, Message, corrected_label
from spamd.engine.decision import Envelope
from spamd.engine.reputation import (
    HAM,
    SPAM,
    Reputations,
    about_our_mail,
    forgery_keys,
    history_of,
    keys_of,
    reconciled,
    reputation_tables,
    sent_keys,
)
from spamd.errors import SpamdError
from spamd.features import ParsedMessage
from spamd.model import Model
from spamd.model.history import History
from spamd.policy.lists import ClaimedSender
from spamd.policy.rulebook import Matches, Rulebook
from spamd.policy.rules import RuleVerdict
from spamd.recipients import Directory
from spamd.sender.evidence import Evidence
from spamd.sender.trace import evidence_from_trace
from spamd.store.database import Database, Reader
from spamd.store.events import StoredCorrection, recent_corrections
from spamd.store.history import Keys, among_sent, stored_reputations
from spamd.store.popular import PopularDomains, SiteTable, shipped_table
from spamd.users import SITE

# A locked database costs a wait at each try.
_REST_SECONDS = 5
_MOST_REMEMBERED = 100
_NOTHING: tuple[object, set[int]] = (None, set())

Answer = TypeVar("Answer")


class MessageContext(NamedTuple):
    parsed: ParsedMessage  # As it is scored: without its quotation, if that is our own mail.
    keys: Keys
    evidence: Evidence
    history: History
    matches: Matches
    is_contact: bool
    is_our_bounce: bool
    verdicts: dict[str, RuleVerdict]  # Of the admin's rules, by recipient.


class Lookups:
    def __init__(
        self,
        config: Config,
        model: Model | None,
        on_fault: Callable[[str], None] | None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._config, self._on_fault, self._clock = config, on_fault, clock
        self._reader = Reader(config)
        self._site_table, self._table_fault = SiteTable(config.state_dir), ""
        self._directory = Directory(config)
        self.rulebook = Rulebook(config, self._directory)
        tables = model.tables if model else {}
        self._version = model.manifest.version if model else ""
        self._reputations = Reputations(tables) if "reputations" in tables or not model else None
        self._corrections: dict[tuple[str, ...], list[Correction]] = {}
        self._stamp: object = None  # What is remembered holds until the database changes.
        self._resting_until = 0.0
        self.is_faulty = False  # Some questions about the latest messages went unanswered.

    def of(self, parsed: ParsedMessage, envelope: Envelope) -> MessageContext:
        return self.of_all([parsed], envelope)[0]

    def of_all(self, messages: Sequence[ParsedMessage], envelope: Envelope) -> list[MessageContext]:
        """Return each message's context. One query of the site's outgoing mail serves them all."""
        if self.is_faulty:
            self._stamp, self.is_faulty = object(), False  # Or its stand-in answers would be kept.
        evidence = [envelope.evidence or evidence_from_trace(each.headers, self._config) for each in messages]
        keys = list(map(keys_of, messages))
        wanted = set[int]().union(*map(sent_keys, keys), *map(forgery_keys, messages, evidence))
        stamp, sent = self._ask(lambda db: (db.stamp(), among_sent(db, wanted)), _NOTHING)
        if stamp != self._stamp or len(self._corrections) > _MOST_REMEMBERED:
            self._stamp, self._corrections = stamp, {}
        return list(map(partial(self._context, envelope, sent, self._popular()), messages, evidence, keys))

    def _context(
        self,
        envelope: Envelope,
        sent: set[int],
        popular: PopularDomains,
        parsed: ParsedMessage,
        evidence: Evidence,
        keys: Keys,
    ) -> MessageContext:
        sender = envelope.sender
        if envelope.evidence is None:
            sender = sender or parsed.headers.get("return-path").strip("<> ")
        known, evidence = self._known(), reconciled(evidence, parsed, sent)
        history = history_of(keys, evidence, sent, known, popular)
        origin = ClaimedSender(
            parsed.senders, sender, parsed.list_id, envelope.client, evidence, history.unusually_unsigned
        )
        matches = self.rulebook.matches(origin)
        if matches.fault:
            self._fail(matches.fault)
        bounce = about_our_mail(parsed, sent)
        is_contact = keys.sender in sent or bool(known(keys.sender) & HAM)
        verdicts = {}
        if rules := self.rulebook.admin_rules.in_force:
            recipients, base_of = envelope.recipients or ("",), self._directory.without_extension
            is_allowed = partial(self._is_allowed, matches)
            verdicts = rules.verdicts(parsed, origin, recipients, base_of, self._clock(), is_allowed)
        return MessageContext(
            bounce or parsed, keys, evidence, history, matches, is_contact, bool(bounce), verdicts
        )

    def _is_allowed(self, matches: Matches, recipient: str) -> bool:
        owners = self.owners(recipient)
        return any(self.rulebook.rules_for(matches, recipient, each).listed == "allow" for each in owners)

    def has_rules(self) -> bool:
        """Bring the admin's rules up to date. One that is broken is reported once, and left out."""
        for problem in self.rulebook.admin_rules.refresh():
            if self._on_fault:
                self._on_fault(problem)
        return self.rulebook.admin_rules.in_force is not None

    def owners(self, recipient: str) -> tuple[str, ...]:
        return self._directory.owners(recipient) if recipient else (SITE,)

    def correction(self, context: MessageContext, user: str) -> Literal["ham", "spam"] | None:
        """Return this user's latest label on a message like this one, or else the admin's."""
        if context.is_our_bounce:
            # Backscatter looks just like it.
            return None
        for whose in (self._directory.names(user), (SITE,)) if user else [(SITE,)]:
            if whose not in self._corrections:
                stored = self._ask(partial(recent_corrections, names=whose), list[StoredCorrection]())
                self._corrections[whose] = list(map(Correction.of, stored))
            if corrections := self._corrections[whose]:
                message = Message(context.keys, context.evidence, context.parsed.features.sketch)
                if label := corrected_label(corrections, message, context.is_contact, whose == (SITE,)):
                    return label
        return None

    def close(self) -> None:
        for connected in (self._reader, self._directory, self.rulebook):
            connected.close()

    def _popular(self) -> PopularDomains:
        try:
            return self._site_table.current()
        except (SpamdError, OSError) as error:
            if self._on_fault is None:
                raise
            if str(error) != self._table_fault:
                self._table_fault = str(error)
                self._on_fault(f"scoring with the shipped table of domains: {error}")
            return shipped_table()

    def _known(self) -> Reputations:
        if self._reputations is None:
            stored = self._ask(lambda db: stored_reputations(db, self._version), dict[int, bool]())
            known = Reputations(reputation_tables({key: SPAM if bad else HAM for key, bad in stored.items()}))
            if self.is_faulty:
                return known
            self._reputations = known
        return self._reputations

    def _ask(self, query: Callable[[Database], Answer], otherwise: Answer) -> Answer:
        if time.monotonic() < self._resting_until:
            self.is_faulty = True
            return otherwise
        try:
            return self._reader.ask(query)
        except (SpamdError, OSError) as error:
            self._fail(error)
            return otherwise

    def _fail(self, error: Exception) -> None:
        if self._on_fault is None:
            raise error
        if time.monotonic() >= self._resting_until:
            self._resting_until = time.monotonic() + _REST_SECONDS
            self._on_fault(f"scoring without history, and only tagging: {error}")
        self.is_faulty = True
