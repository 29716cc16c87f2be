"""What is known of the labelled messages and of the site when the labels are weighed."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from spamd.config.training import TrainingSection
from spamd.features import Features
from spamd.learning.labels import Person
from spamd.sender.evidence import Evidence
from spamd.store.history import Keys
from spamd.store.popular import PopularDomains

# A From address and whether the checks disowned it, so that a forger is never taken for the sender.
Sender = tuple[int, bool]


class KnownMessage(NamedTuple):
    arrived: float
    keys: Keys
    features: Features
    evidence: Evidence

    @property
    def sender(self) -> Sender:
        return self.keys.sender, self.evidence.from_unauthenticated or self.evidence.shows_forgery


class Context(NamedTuple):
    training: TrainingSection
    now: float
    # The labelled messages, by identity.
    mail: Mapping[bytes, KnownMessage]
    # The keys of our outgoing mail, and when each was first sent.
    sent: Mapping[int, float]
    person: Person
    # Those who get mail here or have a mailbox, whether or not they have labelled any.
    users: Collection[str] = ()
    # None stands for the shipped table of widely used domains.
    popular: PopularDomains | None = None
