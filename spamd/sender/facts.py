"""From what the checks said, at SMTP time or in a stored header, to the evidence. Both ways end here."""

import re
from collections.abc import Iterable, Sequence

from spamd.config import Config
from spamd.mail.addresses import authors
from spamd.mail.domains import ascii_host, registered_domain
from spamd.mail.headers import Headers
from spamd.sender.evidence import SIGNALS, Evidence
from spamd.sender.hops import Hop, is_under, network_of, read_hop, same_owner, sources
from spamd.sender.results import Result

# They send or sign for anyone who signs up, so one customer's spam says nothing about the next one's mail.
SHARED_PROVIDERS = frozenset(
    """
    gmail.com googlemail.com google.com googlegroups.com gappssmtp.com 1e100.net outlook.com hotmail.com
    live.com msn.com onmicrosoft.com yahoo.com ymail.com aol.com icloud.com me.com mac.com gmx.com gmx.de
    gmx.net web.de t-online.de mail.com mail.ru yandex.ru yandex.com yandex.net qq.com 163.com 126.com
    naver.com proton.me protonmail.com protonmail.ch fastmail.com messagingengine.com zoho.com zohomail.com
    orange.fr free.fr libero.it comcast.net yahoo.co.uk yahoo.co.jp yahoo.fr hotmail.co.uk hotmail.fr
    amazonses.com sendgrid.net sendgrid.info mailgun.org mailgun.net mandrillapp.com mcsv.net mcdlv.net
    rsgsv.net mailchimpapp.net sparkpostmail.com mtasv.net mailjet.com sendinblue.com brevosend.com
    constantcontact.com ccsend.com exacttarget.com hubspotemail.net klaviyomail.com createsend.com
    shopifyemail.com zendesk.com groups.io mailchannels.net
    """.split()
)
SPF_FAILURES = ("fail", "softfail")
# Neither a pass nor a failure. `policy` is a signature that is valid, but too weak to rely on.
UNDECIDED = ("temperror", "policy")

_SPF_SIGNALS = {
    "pass": ("spf_pass",),
    "fail": ("spf_fail",),
    "softfail": ("spf_fail", "spf_soft"),
    "none": ("spf_none",),
    "neutral": ("spf_none",),
    "permerror": ("spf_broken",),
}
_LIST_DOMAIN = re.compile(r"([\w.-]{1,253})(?:\?[^<>]*)?>")
_MOST_SIGNERS = 8
_MOST_RECEIVED = 30


def author_domains(headers: Headers) -> list[str]:
    """Every domain that a reader could be shown as the author's."""
    return list(dict.fromkeys(ascii_host(author.domain) for author in authors(headers.all("from"))))


def our_domains(local_domains: Iterable[str], config: Config) -> list[str]:
    """The recipients' domains, and those that the config shows to be ours."""
    named = [*local_domains, *(domain.strip().lstrip("*@") for domain in config.milter.local_domains)]
    named += map(registered_domain, config.trusted_authserv_ids)
    domains = dict.fromkeys(map(ascii_host, named))
    return [domain for domain in domains if "." in domain and domain not in SHARED_PROVIDERS]


def evidence_of(
    headers: Headers,
    hop: Hop,
    envelope_domain: str,
    results: Sequence[Result],
    signals: Iterable[str],
    ours: Sequence[str],
) -> Evidence:
    """`signals` are those that need no more than the hop or a list."""
    domains = author_domains(headers)
    author = domains[0] if domains else ""
    spf = _spf_result(results, envelope_domain)
    dkim = [result for result in results if result.method == "dkim"]
    signers = tuple(dict.fromkeys(found.domain for found in dkim if found.result == "pass" and found.domain))
    dmarc = _dmarc_result(results, domains)
    proven = [*signers, spf.domain] if spf.result == "pass" else list(signers)

    found = {*signals, *_signature_signals(dkim, results), *_SPF_SIGNALS.get(spf.result, ())}
    if len(domains) == 1 and any(same_owner(author, signer) for signer in signers):
        found.add("dkim_aligned")
    if dmarc.result in ("pass", "fail"):
        found.add(f"dmarc_{dmarc.result}")
    if dmarc.result == "fail" and dmarc.policy in ("quarantine", "reject"):
        found.add("dmarc_enforced")
    if spf.result == "pass":
        found.discard("sender_domain_missing")

    backed = len(domains) == 1 and any(same_owner(author, name) for name in proven)
    authenticated = dmarc.result == "pass" or (backed and dmarc.result != "fail")
    open_questions = any(r.result in UNDECIDED and same_owner(r.domain, author) for r in (spf, *dkim))
    checked = bool(spf.result and dkim) and not open_questions
    unauthenticated = not authenticated and (dmarc.result == "fail" or checked)
    lists = _list_domains(headers)
    # Anyone can write a list's headers, so its domain must be proven, or its host a forwarder.
    by_a_list = (bool(lists) and "forwarded" in found) or any(
        same_owner(name, domain) and not same_owner(name, author)
        for domain in lists
        for name in (*proven, hop.name or "")
    )
    if by_a_list or "arc_trusted" in found or {"spf_fail", "dkim_aligned"} <= found:
        found.add("forwarded")
    if unauthenticated and any(is_under(domain, ours) for domain in domains):
        failed = dmarc.result == "fail" or (spf.result in SPF_FAILURES and is_under(spf.domain, ours))
        vouched_for = "arc_trusted" in found or (by_a_list and _was_posted(headers, hop, dkim, author))
        found.add("own_domain_forged" if failed and not vouched_for else "own_domain_unproven")

    return Evidence(
        signals=tuple(name for name in SIGNALS if name in found),
        client=hop.address,
        client_name=hop.name or "",
        helo=hop.helo,
        envelope_domain=envelope_domain,
        from_domain=author,
        signers=signers[:_MOST_SIGNERS],
        authenticated_names=_names(author if authenticated else "", signers[:_MOST_SIGNERS], hop, found),
        from_authenticated=authenticated,
        from_unauthenticated=unauthenticated,
    )


def _spf_result(results: Sequence[Result], envelope_domain: str) -> Result:
    """Some verifiers report on the HELO name as well as on the envelope sender."""
    spf = [result for result in results if result.method == "spf"]
    return min(spf, key=lambda result: result.domain != envelope_domain, default=Result("spf", ""))


def _dmarc_result(results: Sequence[Result], domains: Sequence[str]) -> Result:
    """A failure for any author counts, and a pass only if it is about every one."""
    dmarc = [result for result in results if result.method == "dmarc"]
    if failures := [result for result in dmarc if result.result == "fail"]:
        return max(failures, key=lambda result: result.policy in ("quarantine", "reject"))
    passed = [result.domain or domains[0] for result in dmarc if result.result == "pass" and domains]
    return Result("dmarc", "pass" if passed and all(is_under(domain, passed) for domain in domains) else "")


def _signature_signals(dkim: Sequence[Result], results: Sequence[Result]) -> list[str]:
    signals = [f"arc_{r.result}" for r in results if r.method == "arc" and r.result in ("pass", "fail")]
    outcomes = {result.result for result in dkim}
    if "pass" in outcomes:
        signals.append("dkim_pass")
    elif outcomes and outcomes.isdisjoint(UNDECIDED):
        signals.append("dkim_none" if outcomes == {"none"} else "dkim_fail")
    return signals


def _list_domains(headers: Headers) -> list[str]:
    return _LIST_DOMAIN.findall(" ".join(headers.get(name)[:500] for name in ("list-id", "list-post")))


def _was_posted(headers: Headers, client: Hop, dkim: Sequence[Result], author: str) -> bool:
    """Whether anything shows a life before the list: a host or user that it came from, or a signature."""
    earlier = [
        hop
        for hop in map(read_hop, headers.all("received")[:_MOST_RECEIVED])
        if hop.address != client.address
    ]
    return any(sources(client, earlier)) or any(same_owner(result.domain, author) for result in dkim)


def _names(author: str, signers: Sequence[str], hop: Hop, signals: set[str]) -> tuple[str, ...]:
    owners = [("from", author), *(("signer", signer) for signer in signers)]
    registered = [(kind, registered_domain(name)) for kind, name in owners if name]
    names = [f"{kind}:{name}" for kind, name in registered if name not in SHARED_PROVIDERS]
    if (
        hop.address
        and "forwarded" not in signals
        and registered_domain(hop.name or "") not in SHARED_PROVIDERS
    ):
        names.append(f"net:{network_of(hop.address)}")
    return tuple(dict.fromkeys(names))
