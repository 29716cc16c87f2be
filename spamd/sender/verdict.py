"""The findings of the look-ups and the message in; the evidence and our header out. It makes no look-up."""

from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from spamd.config import Config
from spamd.mail.domains import ascii_host
from spamd.mail.headers import read_headers
from spamd.mail.window import as_raw
from spamd.sender.evidence import Evidence
from spamd.sender.facts import UNDECIDED, author_domains, evidence_of, may_have_signed
from spamd.sender.findings import Findings, Policy
from spamd.sender.hops import is_under, same_owner
from spamd.sender.results import Result, header_value, trusted_results
from spamd.sender.signatures import HEADER_BYTES, Chain, SignedMessage


class SenderVerdict(NamedTuple):
    evidence: Evidence
    # The value of our Authentication-Results header, if we have any results of our own.
    results: str | None


def conclude(
    found: Findings, message: bytes | BinaryIO, config: Config, header_block: bytes | None = None
) -> SenderVerdict:
    """Verify the signatures and judge the sender.

    `header_block` is the headers as they arrived, if those of `message` have been edited since.
    """
    raw = as_raw(message)
    headers, body_start = read_headers(raw)
    trusted = trusted_results(headers, config)
    own = [found.spf] if found.spf else []
    signals = list(found.signals)
    if found.methods:
        block = header_block or raw[: min(body_start, HEADER_BYTES)]
        signed = SignedMessage(block, raw, body_start, found.keys)
        if "dkim" in found.methods:
            own += signed.dkim_results(author_domains(headers))
        if "arc" in found.methods and (chain := signed.arc_chain()).result != "none":
            own.append(Result("arc", chain.result))
            signals += ["arc_trusted"] * _is_vouched_for(chain, author_domains(headers), config)
    if any(result.method == "dmarc" for result in trusted):
        trusted = [_with_policy(result, found.policies) for result in trusted]
    else:
        own += [_dmarc_result(policy, [*trusted, *own]) for policy in found.policies]
    if not found.hop.address:
        # A relay or fetchmail may have changed the message, so only what passes says anything of its sender.
        own = [result for result in own if result.result == "pass"]
    else:
        # The MTA's Received header says `unknown` also where it has not looked the name up.
        outcome = "temperror" if found.hop.name is None else "pass" if found.hop.name else "fail"
        own.append(Result("iprev", outcome, found.hop.name or "", found.hop.address))
    evidence = evidence_of(
        headers,
        found.hop,
        found.envelope_domain,
        trusted + own,
        signals,
        found.our_domains,
        config.dns.trusted_signers,
    )
    if found.resolver_failed:
        evidence = replace(evidence, resolver_failed=True)
    return SenderVerdict(
        evidence, header_value(found.server_name, own, "mailfrom" if found.envelope_domain else "helo")
    )


def _with_policy(result: Result, policies: Sequence[Policy]) -> Result:
    """Add the policy that we have looked up to another milter's DMARC failure."""
    if (result.method, result.result, result.policy) != ("dmarc", "fail", ""):
        return result
    asked = (
        each.requested for each in policies if not result.domain or same_owner(each.domain, result.domain)
    )
    return result._replace(policy=next(asked, ""))


def _dmarc_result(policy: Policy, results: Sequence[Result]) -> Result:
    if policy.requested in ("", "temperror"):
        return Result("dmarc", policy.requested or "none", policy.domain)
    outcomes = {r.result for r in results if r.method == "dkim" and r.domain in policy.aligned_signers}
    if may_have_signed(policy.domain, results):
        outcomes.add("temperror")
    if policy.aligned_sender:
        spf = (r.result for r in results if r.method == "spf" and r.domain in (policy.aligned_sender, ""))
        outcomes.add(next(spf, "temperror"))
    if "pass" in outcomes:
        return Result("dmarc", "pass", policy.domain)
    if outcomes.isdisjoint(UNDECIDED):
        return Result("dmarc", "fail", policy.domain, policy.requested)
    return Result("dmarc", "temperror", policy.domain)


def _is_vouched_for(chain: Chain, authors: Sequence[str], config: Config) -> bool:
    """Tell whether a trusted sealer saw DMARC pass, and only trusted ones have had the message since."""
    trusted = list(map(ascii_host, config.dns.trusted_sealers))
    for sealer, results in chain.sealers:
        if not is_under(sealer, trusted):
            break
        if any(r.method == "dmarc" and r.result == "pass" and [r.domain] == authors for r in results):
            return True
    return False
