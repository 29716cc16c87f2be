"""What a domain publishes about its mail: SPF (RFC 7208), DMARC (RFC 9989), and whether it exists at all."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from ipaddress import ip_network
from socket import AF_INET, AF_INET6, inet_pton
from typing import Any, NamedTuple

import spf

from spamd.sender.findings import Policy
from spamd.sender.hops import Network, address_of, same_owner
from spamd.sender.resolver import Task
from spamd.sender.results import tags_in

_INCLUDE = re.compile(r" (?:[+?~-]?include:|redirect=)([\w.-]+)(?= |$)", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"(?:[\w-]{1,63}\.)+[a-z]{2,63}", re.ASCII)
_PLAIN_TERM = re.compile(
    rf"([+?~-]?)(?:all|include:({_PLAIN_NAME.pattern})|ip([46]):([0-9a-f.:]+)(?:/([1-9][0-9]{{0,2}}))?)",
    re.ASCII,
)
_QUALIFIERS = {"": "pass", "+": "pass", "-": "fail", "~": "softfail", "?": "neutral"}
_LONGEST_PLAIN_RECORD = 1000
_DMARC_VERSION = re.compile(rb"[vV][ \t]*=[ \t]*DMARC1[ \t]*(?:;|$)")
_POLICIES = ("none", "quarantine", "reject")
_LONGEST_WALK = 7


class _SpfQuery(spf.query):  # type: ignore[misc]
    """pyspf on our resolver. All its look-ups pass through `dns`, so it never uses the system's."""

    def __init__(self, task: Task[Any], address: str, sender: str, helo: str) -> None:
        super().__init__(address, sender, helo)
        self._task = task
        self._is_in_mx = False

    def dns(self, name: str, qtype: str, cnames: object = None, ignore_void: bool = False) -> list[Any]:
        answer = self._task.lookup(name.removesuffix("."), qtype)
        if answer.failed:
            raise spf.TempError("no answer")
        # RFC 7208 limits the terms that find nothing, and an `mx` term has found its hosts.
        is_an_mx_host = self._is_in_mx and qtype != "MX"
        if not (answer.records or ignore_void or is_an_mx_host):
            self.void_lookups += 1
            if self.void_lookups > spf.MAX_VOID_LOOKUPS:
                raise spf.PermError("too many look-ups found nothing")
        if qtype == "MX":
            # A null MX names no host.
            hosts = [host for _, host in answer.records[: spf.MAX_MX] if host]
            self._task.prefetch(hosts, self.A)
        return [(text,) for text in answer.records] if qtype == "TXT" else list(answer.records)

    def dns_mx(self, domainname: str) -> Any:
        self._is_in_mx = True
        try:
            return super().dns_mx(domainname)
        finally:
            self._is_in_mx = False

    def dns_spf(self, domain: str) -> str | None:
        record: str | None = super().dns_spf(domain)
        self._task.prefetch(_INCLUDE.findall(record or "")[: spf.MAX_LOOKUP - self.lookups], "TXT")
        return record

    def get_explanation(self, spec: str) -> None:
        """The domain's own words for a refusal are never shown, so they are not fetched."""

    def validate_mechanism(self, mech: str) -> Any:
        return _address_range(mech) if mech.startswith(("ip4:", "ip6:")) else super().validate_mechanism(mech)

    def cidrmatch(self, ipaddrs: Iterable[str], n: int) -> bool:
        try:
            return any(self.ipaddr in _network(address, n) for address in ipaddrs)
        except ValueError as error:
            raise spf.PermError(str(error)) from None


# The same few providers' ranges are in most records, and parsing them would be most of a check's time.
@lru_cache(maxsize=2048)
def _address_range(mechanism: str) -> Any:
    return spf.query("", "", "").validate_mechanism(mechanism)


@lru_cache(maxsize=2048)
def _network(address: str, length: int) -> Network:
    return ip_network((address, length), strict=False)


class _Term(NamedTuple):
    """One mechanism of an SPF record. With neither a domain to include nor an IP version, it is `all`."""

    result: str
    included: str = ""
    version: int = 0
    host_bits: int = 0
    network: int = 0


@lru_cache(maxsize=256)
def _plain_terms(record: bytes) -> tuple[_Term, ...] | None:
    """Return a record's terms, or None unless all are well-formed `ip4`, `ip6`, `include` or `all`."""
    terms = []
    for text in filter(None, record.decode(errors="replace").split(" ")[1:]):
        if not (term := _PLAIN_TERM.fullmatch(text)):
            return None
        qualifier, included, version, address, length = term.groups("")
        if not version:
            terms.append(_Term(_QUALIFIERS[qualifier], included))
            continue
        try:
            packed = inet_pton(AF_INET if version == "4" else AF_INET6, address)
            host_bits = 8 * len(packed) - int(length) if length else 0
            network = int.from_bytes(packed) >> host_bits
        except (OSError, ValueError):
            return None
        terms.append(_Term(_QUALIFIERS[qualifier], "", int(version), host_bits, network))
    return tuple(terms)


def _plain_result(task: Task[Any], version: int, address: int, visited: list[str]) -> str | None:
    """Return the SPF result of the last domain visited, or None to leave it to pyspf, as errors are.

    Most records are plain, and pyspf takes five times as long over them.
    """
    if not _PLAIN_NAME.fullmatch(visited[-1]):
        return None
    records = [text for text in task.glance(visited[-1], "TXT").records if text[:6].lower() == b"v=spf1"]
    if len(records) != 1 or len(records[0]) > _LONGEST_PLAIN_RECORD or records[0][6:7] != b" ":
        return None
    terms = _plain_terms(records[0])
    includes = [term.included for term in terms or () if term.included]
    if terms is None or len(visited) + len(includes) > spf.MAX_LOOKUP or visited[-1] in includes:
        return None
    task.prefetch(includes, "TXT")
    for result, included, its_version, host_bits, network in terms:
        if included:
            visited.append(included)
            theirs = _plain_result(task, version, address, visited)
            if theirs in (None, "pass"):
                return theirs and result
        elif not its_version or (its_version == version and address >> host_bits == network):
            return result
    return "neutral"


def spf_result(task: Task[Any], address: str, sender: str, helo: str) -> str:
    """Return the SPF result. With an empty sender, as a bounce has, the HELO name is checked."""
    local_part, _, domain = sender.rpartition("@")
    if "." not in (domain or helo).strip(".") or (domain or helo).startswith("["):
        return "none"
    client, name = address_of(address), domain or helo
    if client and (result := _plain_result(task, client.version, int(client), [name])):
        return result
    # pyspf would split at the first `@`, which may be inside quotes.
    sender = f"{local_part.replace('@', '%')}@{domain}" if sender else ""
    return str(_SpfQuery(task, address, sender, helo).check()[0])


def takes_no_mail(task: Task[Any], domain: str) -> bool:
    """Tell whether the domain is known not to exist, or to have no mail server."""
    exchangers = task.lookup(domain, "MX")
    if exchangers.failed or exchangers.records or not exchangers.exists:
        return not exchangers.failed and not any(host for _, host in exchangers.records)
    task.prefetch([domain], "AAAA")
    return not any(
        answer.failed or answer.records for answer in (task.lookup(domain, k) for k in ("A", "AAAA"))
    )


def dmarc_policy(task: Task[Any], author: str, signers: Sequence[str], spf_domain: str) -> Policy:
    """Return the author domain's policy, and which of the other names are aligned with it."""
    records = _walk(task, author)
    if records is None:
        return Policy(author, "temperror")
    organisation = _organisation(author, records)
    suffixes = [name for name, tags in records.items() if tags.get("psd") == "y"]
    source = next((name for name in (author, organisation, *suffixes) if name in records), None)
    if source is None:
        return Policy(author, "")
    tags = records[source]

    def aligned(name: str, mode: str) -> bool:
        if name == author or tags.get(mode) == "s" or not f".{name}".endswith(f".{organisation}"):
            return name == author
        theirs = _walk(task, name)
        return same_owner(name, author) if theirs is None else _organisation(name, theirs) == organisation

    return Policy(
        author,
        _requested(task, tags, author if source != author else None),
        tuple(signer for signer in signers if aligned(signer, "adkim")),
        spf_domain if aligned(spf_domain, "aspf") else "",
    )


def _walk(task: Task[Any], domain: str) -> dict[str, dict[str, str]] | None:
    """Return the DMARC records from a domain up to the top, or None if they are unknown."""
    labels = domain.split(".")
    names = [domain, *(".".join(labels[-n:]) for n in range(min(len(labels) - 1, _LONGEST_WALK), 0, -1))]
    task.prefetch((f"_dmarc.{name}" for name in names), "TXT")
    records: dict[str, dict[str, str]] = {}
    for name in names:
        answer = task.lookup(f"_dmarc.{name}", "TXT")
        # A top-level domain's record could only matter if none was found below it.
        if answer.failed and not (records and "." not in name):
            return None
        texts = [text for text in answer.records if _DMARC_VERSION.match(text)]
        if len(texts) == 1:
            records[name] = tags_in(texts[0].decode(errors="replace"))
            if records[name].get("psd") in ("y", "n"):
                break
    return records


def _organisation(domain: str, records: dict[str, dict[str, str]]) -> str:
    top = next(reversed(records), domain)
    if top != domain and records[top].get("psd") == "y":
        return ".".join(domain.split(".")[-top.count(".") - 2 :])
    return top


def _requested(task: Task[Any], tags: dict[str, str], subdomain: str | None) -> str:
    if "p" not in tags or any(tags.get(name, "none") not in _POLICIES for name in ("p", "sp", "np")):
        return "none" if ":" in tags.get("rua", "") else ""
    policy = tags["p"]
    if subdomain:
        policy = tags.get("sp", policy)
        if "np" in tags and not task.lookup(subdomain, "A").exists:
            policy = tags["np"]
    # Records from before RFC 9989 say with `pct` that they are on trial.
    percent = tags.get("pct", "")
    on_trial = tags.get("t") == "y" or (percent.isdecimal() and len(percent) < 3)
    return _POLICIES[max(_POLICIES.index(policy) - on_trial, 0)]
