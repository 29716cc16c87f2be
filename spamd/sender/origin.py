"""Finds the host to judge. Behind a relay that is the host which the relay took the message from, or none.

A relay is named in the config, private, or proven ours by the DNS; `traffic` knows one more kind. Only one
that is named, or has the address of one of our MX hosts, is believed about its client.
"""

from collections.abc import Sequence
from ipaddress import IPv6Address, IPv6Network
from typing import Any, NamedTuple

from spamd.sender.hops import (
    NO_HOP,
    Hop,
    Network,
    Source,
    address_of,
    cannot_be_its_name,
    has_proven_name,
    is_outside,
    is_under,
    is_within,
    same_owner,
    sources,
)
from spamd.sender.resolver import Task

_MOST_NAMES = 4
_MOST_DOMAINS = 3
_MOST_EXCHANGERS = 10


class Receiver(NamedTuple):
    name: str
    address: str
    domains: Sequence[str]
    relays: Sequence[Network]


def confirmed_name(task: Task[Any], address: str) -> str | None:
    """Return the name that leads back to the address: empty if there is none, None if unknown."""
    parsed = address_of(address)
    assert parsed is not None
    pointers = task.lookup(parsed.reverse_pointer, "PTR")
    names = pointers.records[:_MOST_NAMES]
    task.prefetch(names, _kind(address))
    unknown = pointers.failed or len(pointers.records) > _MOST_NAMES
    for name in names:
        answer = task.lookup(name, _kind(address))
        if parsed in map(address_of, answer.records):
            return str(name)
        unknown |= answer.failed
    return None if unknown else ""


def _kind(address: str) -> str:
    return "AAAA" if ":" in address else "A"


class Origin(NamedTuple):
    hop: Hop = NO_HOP
    sources: Sequence[Source] = ()
    # The DNS sends the recipient's mail straight to this server, so no unknown gateway stands before it.
    is_direct: bool = False


def first_outside(task: Task[Any], hops: Sequence[Hop], receiver: Receiver) -> Origin:
    """Return the hop to judge. `hops` are our own client, then the Received headers."""
    for place, hop in enumerate(hops):
        if hop.by_user:
            break
        if is_within(hop.address, receiver.relays):
            continue
        if not is_outside(hop.address) or _is_on_our_link(task, hop.address, receiver):
            # A proxy or fetchmail need not add a header, so the next one may be the sender's own work.
            if not place:
                break
            continue
        exchangers, complete = exchangers_of(task, receiver.domains, _kind(hop.address))
        if any(address_of(hop.address) in map(address_of, found) for found in exchangers.values()):
            continue
        hop = hop._replace(name=confirmed_name(task, hop.address))
        # Without our MX records, a host that has passed the message on may be one of them.
        may_be_an_mx = not complete and any(
            is_outside(found.address) and not found.by_user for found in hops[place + 1 :]
        )
        if may_be_an_mx or _is_ours(task, hop, receiver, exchangers):
            break
        return Origin(hop, list(sources(hop, hops[place + 1 :])), _is_direct(receiver, exchangers))
    return Origin()


def _is_on_our_link(task: Task[Any], address: str, receiver: Receiver) -> bool:
    """Tell whether an address is in this server's /64. With IPv6, a LAN's hosts have global addresses."""
    if ":" not in address:
        return False
    ours = [receiver.address, *(task.lookup(receiver.name, "AAAA").records if receiver.name else ())]
    links = [
        IPv6Network((int(own), 64), False) for own in map(address_of, ours) if isinstance(own, IPv6Address)
    ]
    return is_within(address, links)


def exchangers_of(
    task: Task[Any], domains: Sequence[str], kind: str
) -> tuple[dict[str, Sequence[str]], bool]:
    """Return our MX hosts with their addresses, and whether all are known."""
    task.prefetch(domains[:_MOST_DOMAINS], "MX")
    answers = [task.lookup(domain, "MX") for domain in domains[:_MOST_DOMAINS]]
    names = [host for answer in answers for _, host in sorted(answer.records) if host][:_MOST_EXCHANGERS]
    task.prefetch(names, kind)
    addresses = {name: task.lookup(name, kind) for name in names}
    complete = not any(answer.failed for answer in (*answers, *addresses.values()))
    return {name: answer.records for name, answer in addresses.items()}, complete


def _is_direct(receiver: Receiver, exchangers: dict[str, Sequence[str]]) -> bool:
    """Tell whether this server is an MX host, and the first MX host is its site's own."""
    ours = [name for name, found in exchangers.items() if name == receiver.name or receiver.address in found]
    return bool(ours) and same_owner(next(iter(exchangers)), ours[0])


def _is_ours(task: Task[Any], hop: Hop, receiver: Receiver, exchangers: dict[str, Sequence[str]]) -> bool:
    """Tell whether a host has a proven name in our domains, or in that of a service which is our MX."""
    if hop.name and has_proven_name(hop):
        services = [name for name in exchangers if name != receiver.name]
        if is_under(hop.name, receiver.domains) or any(same_owner(hop.name, name) for name in services):
            return True
    if not is_under(hop.helo, receiver.domains):
        return False
    return address_of(hop.address) in map(address_of, task.lookup(hop.helo, _kind(hop.address)).records)


def could_have_relayed(hop: Hop, source: Source, receiver: Receiver) -> bool:
    """Tell whether this host may have written the Received header that names the source.

    A gateway may have no name in the DNS, or write its headers under another name.
    """
    by = source.hop.by
    if not by or by == receiver.name:
        return False
    if has_proven_name(hop) or source.by_the_client:
        return True
    return is_under(by, receiver.domains) and not cannot_be_its_name(hop, receiver.name)
