"""Keys of the sender checks."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Annotated, Literal

from msgspec import Meta, field

from spamd.config.fields import Section, about
from spamd.config.sockets import networks_from

ListName = Literal["spamhaus", "spamcop", "psbl", "mailspike", "surbl", "uribl", "dnswl"]

_DNS_PORT = 53
_DOMAIN = re.compile(r"(?=.{1,180}$)(?:[a-z0-9_-]{1,63}\.)+[a-z0-9-]{1,63}\.?", re.IGNORECASE | re.ASCII)
_LABEL = re.compile(r"[a-z0-9_-]{1,63}", re.IGNORECASE | re.ASCII)
_WITH_PORT = re.compile(
    r"\[(?P<six>.+)\](?::(?P<six_port>\d+))?|(?P<four>[^:#@]+)[:#@](?P<port>\d+)", re.ASCII
)
_ANSWERS = IPv4Network("127.0.0.0/8")


class Zone(Section, frozen=True):
    zone: Annotated[str, about("The zone to ask. It is never shown, so it may hold a key.")] = ""
    lists: Annotated[
        Literal["client", "domains"],
        about("Whether it lists sending hosts, or domains."),
    ] = "client"
    means: Annotated[Literal["spam", "ham"], about("What a listing means.")] = "spam"
    answers: Annotated[
        tuple[str, ...],
        about("The answers that mean listed. Default: all but error codes."),
    ] = ()
    test: Annotated[str | None, about("An entry that is always listed. Default: 127.0.0.2 or `test`.")] = None

    def __post_init__(self) -> None:
        if self.zone and not _DOMAIN.fullmatch(self.zone):
            raise ValueError("zone: is not a domain name such as bl.example.org")
        if not all(net.version == 4 and net.overlaps(_ANSWERS) for net in self.answer_networks()):
            raise ValueError("answers: a DNS list answers with addresses in 127.0.0.0/8")

    def answer_networks(self) -> list[IPv4Network | IPv6Network]:
        return networks_from("answers", self.answers)


class ListKeys(Section, frozen=True):
    spamhaus: Annotated[str | None, about("The key of Spamhaus's Data Query Service.")] = None

    def __post_init__(self) -> None:
        if self.spamhaus is not None and not _LABEL.fullmatch(self.spamhaus):
            raise ValueError("spamhaus: give the key alone, which is letters and digits, without the zone")


class DnsSection(Section, frozen=True):
    checks: Annotated[
        bool, about("Check SPF, DKIM, ARC, DMARC and the sending host. If false, no look-up is ever made.")
    ] = True
    resolvers: Annotated[
        tuple[str, ...], about("ADDRESS or ADDRESS:PORT. Default: those in /etc/resolv.conf.")
    ] = ()
    timeout_seconds: Annotated[
        float, Meta(gt=0, le=30), about("The longest that a message waits for the DNS.")
    ] = 1.8
    relays: Annotated[
        tuple[str, ...],
        about("Networks of your gateways and backup MXs. The host before them is judged."),
    ] = ()
    trusted_sealers: Annotated[
        tuple[str, ...], about("Domains of forwarders and mailing lists whose ARC seal is believed.")
    ] = ()
    trusted_signers: Annotated[
        tuple[str, ...],
        about("DKIM domains of services that may send in your name. `spamdctl status` suggests some."),
    ] = ()
    lists: Annotated[tuple[ListName, ...], about("The DNS lists to ask. Each has terms of use.")] = ()
    keys: ListKeys = field(default_factory=ListKeys)
    paid_zones: Annotated[dict[str, str], about("By list, the subscriber's zone to ask in its place.")] = (
        field(default_factory=dict)
    )
    zones: Annotated[dict[str, Zone], about("More DNS lists, each under a name of your choice.")] = field(
        default_factory=dict
    )

    def __post_init__(self) -> None:
        for resolver in self.resolvers:
            resolver_address(resolver)
        if any(not network.prefixlen for network in self.relay_networks()):
            raise ValueError("relays: if every host were a relay, a sender could name any address as his own")
        for key in ("trusted_sealers", "trusted_signers"):
            for domain in getattr(self, key):
                if not _DOMAIN.fullmatch(domain):
                    raise ValueError(f"{key}: {domain!r} is not a domain such as lists.example.org")
        if self.keys.spamhaus and "spamhaus" not in self.lists:
            raise ValueError("keys: the key would not be used, since spamhaus is not in `lists`")
        for name, zone in self.paid_zones.items():
            if name.lower() == "spamhaus":
                raise ValueError("paid_zones: Spamhaus has two zones; give its key under `keys` instead")
            if name.lower() not in self.lists:
                raise ValueError(f"paid_zones: {name!r} is not in `lists`")
            if not _DOMAIN.fullmatch(zone):
                raise ValueError(f"paid_zones: the zone of {name} is not a domain name")
        for name, described in self.zones.items():
            if not _LABEL.fullmatch(name) or name.lower() in self.lists:
                raise ValueError("zones: each needs a name of its own, of letters, digits, `-` and `_`")
            if not described.zone:
                raise ValueError(f"zones: {name} has no `zone`")

    def relay_networks(self) -> list[IPv4Network | IPv6Network]:
        return networks_from("relays", self.relays)


def resolver_address(text: str) -> tuple[str, int]:
    found = _WITH_PORT.fullmatch(text := text.strip())
    host = found["six"] or found["four"] if found else text
    port = int(found["six_port"] or found["port"] or _DNS_PORT) if found else _DNS_PORT
    try:
        if 0 < port < 65536:
            return str(ip_address("127.0.0.1" if host.lower() == "localhost" else host)), port
    except ValueError:
        pass
    raise ValueError(f"resolvers: {text!r} is not an address such as 127.0.0.1, 127.0.0.1:5353 or [::1]:5353")
