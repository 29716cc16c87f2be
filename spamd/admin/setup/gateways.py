"""Finds a gateway that the config does not name, from the MX records and the site's mail.

It only makes a suggestion: a host that is named is believed about its clients, so the admin decides.
"""

import socket
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from spamd.admin.setup.preview import newest_mail
from spamd.config import Config
from spamd.errors import UnavailableError
from spamd.mail.headers import Headers, read_headers
from spamd.mail.mailboxes.discovery import training_mailboxes
from spamd.mail.mailboxes.folders import Walk
from spamd.recipients.refresh import mta_config, open_tables
from spamd.sender.facts import our_domains
from spamd.sender.hops import (
    Hop,
    first_server,
    is_outside,
    is_under,
    is_within,
    read_hop,
    same_owner,
    sources,
)
from spamd.sender.memory import read_saved
from spamd.sender.origin import exchangers_of
from spamd.sender.resolver import Resolver
from spamd.sender.trace import MOST_HOPS, relay_networks
from spamd.sender.traffic import LEAST_MESSAGES, REMEMBERED, Traffic, relayed_by

# Stored mail does not show who passed SPF, so a large provider must not be mistaken for a gateway.
_NEARLY_ALL = 0.9
_MOST_ADDRESSES = 20


class Gateways(NamedTuple):
    addresses: list[str]
    # This says that mail has come that way. Otherwise only the MX records point to them.
    is_seen: bool

    @property
    def description(self) -> str:
        how = "Mail comes" if self.is_seen else "By your MX records, mail may come"
        return f"{how} through a gateway that the config does not name: {', '.join(self.addresses)}."

    @property
    def config_line(self) -> str:
        return f"relays: {self.addresses}"


def find_gateways(config: Config) -> Gateways | None:
    stored = list(_stored_headers(config))
    domains = our_domains([*_mtas_domains(config), *_delivered_domains(stored)], config)
    exchangers = _other_sites_exchangers(config, domains)
    relays = [hop for headers in stored if (hop := _relay_of(headers, config))]
    pools = Counter(relayed_by(hop, "").pool for hop in relays)
    seen = Traffic(read_saved(config).arrivals).relays() | {
        hop.address
        for hop in relays
        if pools[relayed_by(hop, "").pool] >= max(_NEARLY_ALL * len(stored), LEAST_MESSAGES)
        or any(hop.address in found or same_owner(hop.name or "", name) for name, found in exchangers.items())
    }
    listed = {address for found in exchangers.values() for address in found}
    for addresses in (seen, listed):
        if unnamed := sorted(each for each in addresses if not is_within(each, relay_networks(config))):
            return Gateways(unnamed[:_MOST_ADDRESSES], addresses is seen)
    return None


def _stored_headers(config: Config) -> Iterator[Headers]:
    quiet = Walk(lambda problem: None, "ham")
    for _, message in islice(
        newest_mail(training_mailboxes(config.training).ham, quiet, REMEMBERED), REMEMBERED
    ):
        yield read_headers(message.raw)[0]


def _relay_of(headers: Headers, config: Config) -> Hop | None:
    """Return the host from which this site took the message, if that says it took it from another site."""
    hops = [read_hop(value) for value in headers.all("received")[:MOST_HOPS]]
    for place, hop in enumerate(hops):
        if hop.by_user:
            break
        if is_outside(hop.address) and not is_within(hop.address, relay_networks(config)):
            return hop if first_server(sources(hop, hops[place + 1 :])).hop.address else None
    return None


def _delivered_domains(stored: Sequence[Headers]) -> list[str]:
    names = Counter(headers.get("delivered-to").rpartition("@")[2].strip("<> ") for headers in stored)
    return [name for name, _ in names.most_common()]


def _mtas_domains(config: Config) -> list[str]:
    if path := mta_config(config):
        with suppress(UnavailableError):
            return open_tables(path).listed_domains()
    return []


def _other_sites_exchangers(config: Config, domains: Sequence[str]) -> dict[str, Sequence[str]]:
    """Return our MX hosts with their addresses, except those in our own domains or in this machine's."""
    with closing(Resolver(config.dns)) as resolver:
        tasks = [resolver.start(partial(exchangers_of, domains=domains, kind=kind)) for kind in ("A", "AAAA")]
        resolver.finish(tasks, time.monotonic() + 2 * config.dns.timeout_seconds)
    four, six = (task.value[0] if task.value else {} for task in tasks)
    return {
        name: [*addresses, *six.get(name, ())]
        for name, addresses in four.items()
        if not (is_under(name, domains) or same_owner(name, socket.gethostname()))
    }
