"""One step of a message's way: how a Received header records it, and what the host's names give away."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from spamd.mail.domains import ascii_host, registered_domain

Network = IPv4Network | IPv6Network

LOOPBACK = ip_network("127.0.0.0/8"), ip_network("::1")
# Not `is_private`, which includes the ranges for documentation that tests and examples use as outside.
_INTERNAL = tuple(
    map(
        ip_network,
        "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16 "
        "::/127 fc00::/7 fe80::/10".split(),
    )
)
_ADDRESS = r"(?:ipv6:)?(?P<address>[0-9a-f.:]{3,45})"
_EXIM_HELO = r"(?: ?port=\d+)?(?: ?helo=(?P<helo>[^\s)]+))?"
# Each takes the address from where the server writes it, never from the greeting, which the client chose.
_FROM_CLAUSES = tuple(
    re.compile(f"from {clause}")
    for clause in (
        rf"(?P<name>[^\s()]++) \(\[{_ADDRESS}\](?::\d+)? (?=port=|helo=){_EXIM_HELO}",  # Exim
        rf"\[{_ADDRESS}\](?::\d+)? \((?=port=|helo=|ident=){_EXIM_HELO}",
        rf"(?P<name>[^\s()]++) \(helo (?P<helo>[^\s()]*)\) \(\[?{_ADDRESS}\]?\)",  # qmail
        # Postfix and Sendmail
        rf"(?P<helo>[^()]*) \((?:[^\s()@]*+@)?(?:(?P<name>[^\s()\[]++) ?)?\[{_ADDRESS}\]"
        r"(?P<forged> \(may be)?",
        rf"(?P<helo>[^\s()]++) \({_ADDRESS}\)(?P<nameless>)",  # Exchange
        rf"\[{_ADDRESS}\](?::\d+)? by ",
    )
)
_BY = re.compile(r" by ([^\s();]+)")
_WITH = re.compile(r" with (?:microsoft )?([a-z0-9]+)")
_LOGGED_IN = re.compile(r"(?:e|utf8)[sl]mtps?a")
_FETCHED = re.compile(r"pop|imap|apop")
_WEB = re.compile(r" (?:with|via) https?\b")
# What the client chose: the names in its certificate, and the addresses that follow the server's name.
# The first `by` always matches, since a search that could fail would start again at each later one.
_CLIENTS_WORDS = re.compile(r"\(client cn .*verified(?: ok)?\)\)|( by .*?)(?: \(envelope-from .*| for .*|$)")
# There must be room for the longest greeting that an MTA takes, or a client could hide its address.
_LONGEST_RECEIVED = 4000
_HOST_NAME = re.compile(r"(?:[a-z0-9_-]+\.)+[a-z][a-z0-9-]+")
_MAIL_WORD = re.compile(r"mail|smtp|mta|mx|relay|outbound")
_LINE_WORD = re.compile(
    r"(?<![a-z])(?:dyn(?:amic|ip)?|dhcp|[avx]?dsl|ppp(?:oe)?|dial(?:up|in)?|pool|cable|broadband|cpe)(?![a-z])"
)


class Hop(NamedTuple):
    address: str = ""
    helo: str = ""
    # The name that leads back to the address: empty if there is none, None if that is unknown.
    name: str | None = None
    tls: bool | None = None
    by: str = ""
    # A user logged in or filled in a web form, or fetchmail collected the message: no mail server sent it.
    by_user: bool = False


NO_HOP = Hop()


@lru_cache(maxsize=1024)
def address_of(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.lower().removeprefix("ipv6:").partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_within(text: str, networks: Iterable[Network]) -> bool:
    address = address_of(text)
    return address is not None and any(address in network for network in networks)


@lru_cache(maxsize=1024)
def is_outside(text: str) -> bool:
    return address_of(text) is not None and not is_within(text, _INTERNAL)


def network_of(text: str) -> str:
    """Return the block of addresses that one operator is likely to hold."""
    return str(ip_network((text, 48), strict=False)) if ":" in text else f"{text.rpartition('.')[0]}.0/24"


def is_under(name: str, domains: Iterable[str]) -> bool:
    return any(name == domain or name.endswith(f".{domain}") for domain in domains)


def same_owner(name: str, other: str) -> bool:
    return bool(name and other) and registered_domain(name) == registered_domain(other)


def read_hop(received: str) -> Hop:
    """Parse a Received header. The hop has no address if it names none, as for a local delivery."""
    text = " ".join(received[:_LONGEST_RECEIVED].lower().split())
    for clause in _FROM_CLAUSES:
        if found := clause.match(text):
            break
    parts = found.groupdict() if found else {}
    rest = text[max(found.end() - len(" by "), 0) :] if found else text
    rest = _CLIENTS_WORDS.sub(r"\1", " " + rest)
    by, protocol = _BY.search(rest), _WITH.search(rest)
    spoken = protocol[1] if protocol else ""
    by_user = bool(_LOGGED_IN.fullmatch(spoken) or _FETCHED.match(spoken)) or "(authenticated" in rest
    # Exchange's servers speak HTTPS among themselves.
    by_user |= "http" in rest and "nameless" not in parts and bool(_WEB.search(rest))
    server = ascii_host(by[1]) if by else ""
    written = parts.get("address", "")
    if not (address := address_of(written)):
        return Hop(by=server, by_user=by_user)
    name = ascii_host(parts.get("name") or "")
    confirmed = name if _HOST_NAME.fullmatch(name) and not parts.get("forged") else ""
    encrypted = spoken.endswith(("mtps", "mtpsa")) or "tls" in rest.replace(server, "")
    return Hop(
        str(address) if ":" in written else written,
        ascii_host(parts.get("helo") or ""),
        None if "nameless" in parts else confirmed,
        # Older servers did not record it.
        encrypted or None,
        server,
        by_user,
    )


@lru_cache(maxsize=1024)
def is_generic(name: str, address: str) -> bool:
    """Tell whether a provider gave this name to one address of many."""
    host = name.removesuffix(registered_domain(name))
    if _MAIL_WORD.search(host):
        return False
    if _LINE_WORD.search(host) and any(map(str.isdigit, host)):
        return True
    if ":" in address:
        return len(re.findall(r"(?<![a-z0-9])[0-9a-f]{1,4}(?=-)", host)) >= 4
    octets = [int(octet) for octet in address.split(".")]
    numbers = set(map(int, re.findall("[0-9]+", host)))
    packed = ("".join(format(octet, form) for octet in octets) for form in ("02x", "03d", "d"))
    return sum(octet in numbers for octet in octets) >= 3 or any(form in host for form in packed)


def hop_signals(hop: Hop, server_name: str) -> list[str]:
    signals = []
    if hop.name is not None:
        generic = is_generic(hop.name, hop.address)
        signals.append("rdns_none" if not hop.name else "rdns_generic" if generic else "rdns_confirmed")
    if hop.helo and cannot_be_its_name(hop, server_name):
        signals.append("helo_bad")
    if hop.tls is not None:
        signals.append("tls" if hop.tls else "tls_none")
    return signals


def cannot_be_its_name(hop: Hop, server_name: str) -> bool:
    if hop.helo.startswith("["):
        return address_of(hop.helo.strip("[]")) != address_of(hop.address)
    return not _HOST_NAME.fullmatch(hop.helo) or hop.helo in (server_name, "localhost.localdomain")


def has_proven_name(hop: Hop) -> bool:
    return bool(hop.name) and not is_generic(hop.name or "", hop.address)


class Source(NamedTuple):
    """Another site's host, or a user, that a Received header says the message was taken from."""

    hop: Hop
    # The header is in the name of the site that sent the message to us.
    by_the_client: bool


NO_SOURCE = Source(NO_HOP, False)


def sources(client: Hop, earlier: Iterable[Hop]) -> Iterator[Source]:
    """Yield the earlier hops, latest first, but for those within one site. The client may have lied."""
    names = {client.name if has_proven_name(client) else client.helo}
    for hop in earlier:
        by_the_client = any(same_owner(hop.by, name or "") for name in names)
        if hop.by_user or (is_outside(hop.address) and not same_owner(hop.name or "", hop.by)):
            yield Source(hop, by_the_client)
        elif by_the_client:
            names.add(hop.helo)


def first_server(found: Iterable[Source]) -> Source:
    return next((source for source in found if not source.hop.by_user), NO_SOURCE)


def passed_on(client: Hop, source: Source) -> bool:
    """Tell whether a mail server with a proven name says that it took the message from another site."""
    return source.by_the_client and has_proven_name(client)
