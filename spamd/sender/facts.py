"""From what the checks said, at SMTP time or in a stored header, to the evidence. Both ways end here."""

import re
from collections.abc import Iterable, Sequence

from spamd.config import Config
from spamd.mail.addresses import authors, mailboxes_in
from spamd.mail.domains import ascii_host, bare_name, registered_domain
from spamd.mail.headers import Headers
from spamd.mail.lookalikes import name_core, name_words
from spamd.mail.providers import is_sending_service, is_shared_provider
from spamd.sender.evidence import SIGNALS, Evidence
from spamd.sender.hops import Hop, is_under, network_of, read_hop, same_owner, sources
from spamd.sender.results import Result, tags_in

# Our domain is in From, and its SPF record disowns the sending host, whatever the envelope says.
NOT_IN_OUR_SPF = "not_in_our_spf"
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
_HOST = re.compile(r"(?<![\w-])[\w-]++(?:\.[\w-]++)++")
_LONGEST_NAME = 200
_MOST_SIGNERS = 8
_MOST_RECEIVED = 30


def author_domains(headers: Headers) -> list[str]:
    """Return every domain that a reader could be shown as the author's."""
    return list(dict.fromkeys(ascii_host(author.domain) for author in authors(headers.all("from"))))


def our_domains(local_domains: Iterable[str], config: Config) -> list[str]:
    """Return the recipients' domains, and those that the config shows to be ours."""
    named = [*local_domains, *(domain.strip().lstrip("*@") for domain in config.milter.local_domains)]
    named += map(registered_domain, config.trusted_authserv_ids)
    domains = dict.fromkeys(map(ascii_host, named))
    return [domain for domain in domains if "." in domain and not is_shared_provider(domain)]


def may_have_signed(author: str, results: Iterable[Result]) -> bool:
    """Tell whether the author's domain has a signature that could not be checked."""
    return any(
        r.method == "dkim" and r.result == "temperror" and same_owner(r.domain, author) for r in results
    )


def evidence_of(
    headers: Headers,
    hop: Hop,
    envelope_domain: str,
    results: Sequence[Result],
    signals: Iterable[str],
    ours: Sequence[str],
    trusted_signers: Iterable[str] = (),
) -> Evidence:
    """Return the evidence that follows from the checks' results.

    `signals` are those that need no more than the hop or a list, and `NOT_IN_OUR_SPF`.
    """
    domains = author_domains(headers)
    author = domains[0] if domains else ""
    spf = _spf_result(results, envelope_domain)
    dkim = [result for result in results if result.method == "dkim"]
    signers = tuple(dict.fromkeys(found.domain for found in dkim if found.result == "pass" and found.domain))
    dmarc = _dmarc_result(results, domains)
    proven = [*signers, spf.domain] if spf.result == "pass" else list(signers)

    found = {*signals, *_signature_signals(dkim, results), *_SPF_SIGNALS.get(spf.result, ())}
    if dmarc.result != "pass" and _is_signed_for_us(domains, signers, ours, trusted_signers):
        found.add("own_signer")
        dmarc = Result("dmarc", "")
    if len(domains) == 1 and any(same_owner(author, signer) for signer in signers):
        found.add("dkim_aligned")
    if dmarc.result in ("pass", "fail"):
        found.add(f"dmarc_{dmarc.result}")
    if dmarc.result == "fail" and dmarc.policy in ("quarantine", "reject"):
        found.add("dmarc_enforced")
    if spf.result == "pass":
        found.discard("sender_domain_missing")
    if "dkim_aligned" not in found and may_have_signed(author, dkim):
        # That signature would have shown the message to be forwarded, which breaks SPF.
        found -= {"spf_fail", "spf_soft"}

    backed = len(domains) == 1 and any(same_owner(author, name) for name in proven)
    authenticated = dmarc.result == "pass" or "own_signer" in found or (backed and dmarc.result != "fail")
    open_questions = any(r.result in UNDECIDED and same_owner(r.domain, author) for r in (spf, *dkim))
    checked = bool(spf.result and dkim) and not open_questions
    unauthenticated = not authenticated and (dmarc.result == "fail" or checked)
    lists = _list_domains(headers)
    # Anyone can write a list's headers, so its domain must be proven, or its host a forwarder.
    proven_lists = [
        name
        for domain in lists
        for name in (*proven, hop.name or "")
        if same_owner(name, domain) and not same_owner(name, author)
    ]
    by_a_list = bool(proven_lists or (lists and "forwarded" in found))
    if by_a_list or "arc_trusted" in found or {"spf_fail", "dkim_aligned"} <= found:
        found.add("forwarded")
    if unauthenticated and any(is_under(domain, ours) for domain in domains):
        failed = dmarc.result == "fail" or (spf.result in SPF_FAILURES and is_under(spf.domain, ours))
        # A calendar or a newsletter service may well be missing from our SPF record.
        failed |= NOT_IN_OUR_SPF in found and not any(
            map(is_sending_service, map(registered_domain, signers))
        )
        vouched_for = "arc_trusted" in found or (by_a_list and _was_posted(headers, hop, dkim, author))
        found.add("own_domain_forged" if failed and not vouched_for else "own_domain_unproven")
    if not by_a_list and _poses_as_us(headers, ours):
        found.add("own_domain_in_name")
    if ours and hop.address:
        if "forwarded" not in found and not _names_us(headers.get("to") + "," + headers.get("cc"), ours):
            found.add("not_to_us")
        came_directly = "arc_trusted" in found or _came_from_its_author(author, hop, spf)
        if "dkim_aligned" in found and not came_directly and _is_signed_for_other(headers, author, ours):
            found.add("signed_for_other")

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
        list_domain=registered_domain(proven_lists[0]) if proven_lists else "",
    )


def _is_signed_for_us(
    authors: Sequence[str], signers: Sequence[str], ours: Sequence[str], trusted_signers: Iterable[str]
) -> bool:
    """Tell whether a trusted signer has signed mail in our name.

    It must be named exactly, since a service's customers may sign with its subdomains.
    """
    is_trusted = any(ascii_host(signer) in signers for signer in trusted_signers)
    return is_trusted and len(authors) == 1 and is_under(authors[0], ours)


def _names_us(addressees: str, ours: Sequence[str]) -> bool:
    return any(is_under(ascii_host(mailbox.domain), ours) for mailbox in mailboxes_in(addressees))


def _came_from_its_author(author: str, hop: Hop, spf: Result) -> bool:
    """Tell whether the author's own host or service may have sent it to us, as it does for a Bcc."""
    if same_owner(hop.name or "", author) or spf.result in ("", "temperror"):
        return True
    if same_owner(spf.domain, author):
        return spf.result not in SPF_FAILURES
    return spf.result == "pass" and is_sending_service(registered_domain(spf.domain))


def _is_signed_for_other(headers: Headers, author: str, ours: Sequence[str]) -> bool:
    """Tell whether the author signed the message for addresses that are not ours.

    Whoever passes it on can add headers, so only the last To counts, and a Cc only if it is signed.
    """
    signatures = [tags_in(value) for value in headers.all("dkim-signature")]
    signs_cc = all(
        "cc" in map(str.strip, tags.get("h", "").split(":"))
        for tags in signatures
        if same_owner(tags.get("d", ""), author)
    )
    addressees = ",".join(headers.all("to")[-1:] + (headers.all("cc")[-1:] if signs_cc else []))
    # Mail to oneself, or to nobody, is how a Bcc is sent.
    to_others = any(not same_owner(mailbox.domain, author) for mailbox in mailboxes_in(addressees))
    return to_others and not _names_us(addressees, ours)


def _poses_as_us(headers: Headers, ours: Sequence[str]) -> bool:
    """Tell whether an outsider's name shows our domain, or amounts to `Example Support` for example.org."""
    owners = set(map(registered_domain, ours))
    labels = set(map(bare_name, owners))
    for author in authors(headers.all("from")) if ours else ():
        if author.name and bare_name(registered_domain(author.domain)) not in labels:
            words = name_words(author.name)
            core = name_core(words)
            shown = {registered_domain(host) for host in _HOST.findall(author.name[:_LONGEST_NAME])}
            # The bare name of a family's domain is also the surname of its relatives.
            if shown & owners or (core != words and "".join(core) in labels):
                return True
    return False


def _spf_result(results: Sequence[Result], envelope_domain: str) -> Result:
    """Return the result for the envelope sender. Some verifiers report on the HELO name as well."""
    spf = [result for result in results if result.method == "spf"]
    return min(spf, key=lambda result: result.domain != envelope_domain, default=Result("spf", ""))


def _dmarc_result(results: Sequence[Result], domains: Sequence[str]) -> Result:
    """Return a failure if any author fails, and a pass only if every author passes."""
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
    """Tell whether the message existed before the list: it came from a host or user, or was signed."""
    earlier = [
        hop
        for hop in map(read_hop, headers.all("received")[:_MOST_RECEIVED])
        if hop.address != client.address
    ]
    return any(sources(client, earlier)) or any(same_owner(result.domain, author) for result in dkim)


def _names(author: str, signers: Sequence[str], hop: Hop, signals: set[str]) -> tuple[str, ...]:
    owners = [("from", author), *(("signer", signer) for signer in signers)]
    registered = [(kind, registered_domain(name)) for kind, name in owners if name]
    names = [f"{kind}:{name}" for kind, name in registered if not is_shared_provider(name)]
    if (
        hop.address
        and "forwarded" not in signals
        and not is_shared_provider(registered_domain(hop.name or ""))
    ):
        names.append(f"net:{network_of(hop.address)}")
    return tuple(dict.fromkeys(names))
