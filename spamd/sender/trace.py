"""The evidence on a stored message, from the trace headers that the site added. It makes no look-up.

Only a delivered copy has the site's own Received header on top: never use this on mail that is arriving.
"""

from collections.abc import Sequence
from itertools import chain

from msgspec.structs import replace

from spamd.config import Config
from spamd.mail.domains import ascii_host
from spamd.mail.headers import Headers
from spamd.sender.evidence import Evidence
from spamd.sender.facts import SPF_FAILURES, evidence_of, our_domains
from spamd.sender.hops import (
    NO_HOP,
    Hop,
    Network,
    first_server,
    hop_signals,
    is_outside,
    is_within,
    passed_on,
    read_hop,
    same_owner,
    sources,
)
from spamd.sender.results import Result, authserv_id, results_in, trusted_results

MOST_HOPS = 10


def relay_networks(config: Config) -> list[Network]:
    """Return the hosts whose Received headers the config tells us to believe."""
    return [*config.dns.relay_networks(), *config.milter.networks()]


def evidence_from_trace(headers: Headers, config: Config) -> Evidence:
    received, relays = headers.all("received")[:MOST_HOPS], relay_networks(config)
    hops: list[Hop] = []
    for value in received:
        hops.append(read_hop(value))
        # Past the hop before the first from outside, all is the sender's word.
        if len(hops) > 1 and is_outside(hops[-2].address) and _first_outside(hops, relays)[1] < len(hops) - 1:
            break
    proven, first = _first_outside(hops, relays)
    hop = hops[first] if first < len(hops) else NO_HOP
    results = trusted_results(headers, config)
    envelope_domain = _domain_in(headers.get("return-path"))
    signals = []
    if hop.address:
        recorded = _recorded_above(headers, hops[: proven + 1])
        hop = _with_checked_name(hop, recorded)
        results = results if any(result.method != "iprev" for result in results) else recorded
        earlier = chain(hops[first + 1 :], map(read_hop, received[len(hops) :]))
        source = first_server(sources(hop, earlier))
        from_the_sender = same_owner(source.hop.name or "", envelope_domain)
        was_judged = any(result.policy == hop.address for result in recorded)
        # One with no name that says it passed the message on may be a relay, which the MX records would show.
        if (source.by_the_client or from_the_sender) and not (hop.name or was_judged):
            hop, results = NO_HOP, trusted_results(headers, config)
        spf_failed = any(r.method == "spf" and r.result in SPF_FAILURES for r in results)
        forwarded = passed_on(hop, source) or (from_the_sender and spf_failed)
        signals = hop_signals(hop, hop.by) + ["forwarded"] * forwarded
    recipients = (_domain_in(headers.get(name)) for name in ("delivered-to", "x-original-to"))
    ours = our_domains(recipients, config)
    evidence = evidence_of(headers, hop, envelope_domain, results, signals, ours, config.dns.trusted_signers)
    if first == proven:
        return evidence
    return replace(
        evidence,
        authenticated_names=tuple(
            name for name in evidence.authenticated_names if not name.startswith("net:")
        ),
    )


def _first_outside(hops: Sequence[Hop], relays: Sequence[Network]) -> tuple[int, int]:
    """Return the places of the last hop that the site surely recorded, and of the first from outside.

    They differ behind a relay that we know only by its greeting. Its word is good enough to learn from, but
    anyone can greet like that, so it moves nobody's reputation.
    """
    proven = len(hops)
    for place, hop in enumerate(hops):
        if hop.by_user:
            break
        if (
            not is_outside(hop.address)
            or is_within(hop.address, relays)
            or same_owner(hop.name or "", hop.by)
        ):
            continue
        proven = min(proven, place)
        earlier = [*hops[place + 1 :], NO_HOP][0]
        if not same_owner(hop.helo, hop.by):
            return proven, place
        if same_owner(earlier.by, hop.by):
            continue
        break
    return len(hops), len(hops)


def _with_checked_name(hop: Hop, recorded: Sequence[Result]) -> Hop:
    """Return the hop with the name from our own look-up, since the MTA may not have made one."""
    for method, result, name, address in recorded:
        if method == "iprev" and address == hop.address:
            return hop._replace(name="" if result == "fail" else name or hop.name or None)
    return hop


def _recorded_above(headers: Headers, own_hops: Sequence[Hop]) -> list[Result]:
    """Return the results that stand above our own Received header, where no sender can put any."""
    servers, left = {hop.by for hop in own_hops}, len(own_hops)
    results: list[Result] = []
    for name, value in headers.fields:
        left -= name == "received"
        if not left:
            break
        if name == "authentication-results" and authserv_id(value) in servers:
            results += results_in(value)
    return results


def _domain_in(address: str) -> str:
    _, at, domain = address.rpartition("@")
    return ascii_host(domain.strip("<> ")) if at else ""
