"""The look-ups for arriving mail. Each starts as soon as the MTA has told us its input; only `wait` blocks.

All of it is plain Python, and safe on libmilter's threads. What costs CPU is left to `verdict`, in a scorer.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from msgspec.structs import replace

from spamd.config import Config
from spamd.mail.domains import ascii_host, registered_domain
from spamd.mail.headers import Headers, read_headers
from spamd.mail.providers import is_shared_provider
from spamd.sender.domains import dmarc_policy, spf_result, takes_no_mail
from spamd.sender.facts import NOT_IN_OUR_SPF, SPF_FAILURES, author_domains, our_domains
from spamd.sender.findings import Findings, Health, ListState, Policy
from spamd.sender.hops import (
    NO_HOP,
    Hop,
    address_of,
    first_server,
    hop_signals,
    is_outside,
    is_under,
    is_within,
    passed_on,
    read_hop,
    same_owner,
)
from spamd.sender.lists import DnsList, configured_lists, reversed_address
from spamd.sender.memory import Memory
from spamd.sender.origin import Origin, Receiver, confirmed_name, could_have_relayed, first_outside
from spamd.sender.resolver import Resolver, Task, probe
from spamd.sender.results import Result, tags_in, trusted_results
from spamd.sender.trace import MOST_HOPS, relay_networks
from spamd.sender.traffic import Arrival, Traffic, relayed_by

_MOST_SIGNATURES = 5
_MOST_SEAL_KEYS = 11
_MOST_AUTHORS = 3
_MOST_SOURCES = 3
_MOST_LINKS = 20
_LONGEST_KEY = 2000
_RETEST_SECONDS = 600
_RETRY_SECONDS = 15

Value = TypeVar("Value")


class Checker:
    """Starts each message's checks. It has a thread until it is closed, so make it after any fork."""

    def __init__(self, config: Config, memory: Memory | None = None) -> None:
        self.config = config
        self.relays = relay_networks(config)
        self.traffic = memory.traffic if memory else Traffic()
        self.lists = configured_lists(config.dns) if config.dns.checks else []
        self.host_lists = [found for found in self.lists if not found.lists_domains]
        self.domain_lists = [found for found in self.lists if found.lists_domains]
        self.wants_links = bool(self.domain_lists)
        self._tested = time.monotonic()
        self.resolver = Resolver(config.dns, self._retest) if config.dns.checks else None
        if self.resolver and memory and memory.known_mx:
            self.resolver.known_record = memory.known_mx, "MX"
        self.first_tests = self._test()

    def close(self) -> None:
        if self.resolver:
            self.resolver.close()

    def health(self) -> Health:
        if not self.resolver:
            return Health()
        lists = {found.name: ListState(found.state, found.hits) for found in self.lists}
        name, kind = self.resolver.known_record
        return Health(self.resolver.works, dict(self.resolver.outcomes), lists, name if kind == "MX" else "")

    def is_distrusted(self, lapses_before: int) -> bool:
        """Tell whether the resolver fails, has yet to give any record, or has lapsed since that count."""
        resolver = self.resolver
        return resolver is not None and not (
            resolver.works and resolver.has_found_a_record and resolver.lapses == lapses_before
        )

    def connected(self, client: str) -> None:
        if self.resolver and self.may_be_the_sender(client):
            self.resolver.start(partial(self._warm_up, _spelled(client)))

    def begin(
        self,
        client: str,
        helo: str,
        sender: str,
        tls: bool | None = None,
        server_name: str = "",
        server_address: str = "",
    ) -> "Check":
        """Start the checks at MAIL FROM. `server_name` is also the id of our Authentication-Results."""
        if self.resolver:
            self.resolver.collect()
        hop = Hop(_spelled(client), _host(helo), tls=tls)
        return Check(self, hop, sender, _host(server_name), server_address)

    def may_be_the_sender(self, client: str) -> bool:
        return is_outside(client) and not is_within(client, self.relays)

    def _warm_up(self, client: str, task: Task[Any]) -> None:
        entries = [reversed_address(client)]
        task.prefetch([name for found in self.host_lists for name in found.names(entries)], "A")
        confirmed_name(task, client)

    def _test(self) -> list[Task[Any]]:
        if not self.resolver:
            return []
        self._tested = time.monotonic()
        return [self.resolver.start(probe), *(self.resolver.start(found.test) for found in self.lists)]

    def _retest(self) -> None:
        age = time.monotonic() - self._tested
        if age > _RETRY_SECONDS and self.resolver:
            in_trouble = not self.resolver.works or any(found.state == "unreachable" for found in self.lists)
            if in_trouble or age > _RETEST_SECONDS:
                self._test()


def diagnose(config: Config) -> Health:
    """Test the resolver and each list, in a few seconds at most."""
    checker = Checker(config, Memory(config))
    try:
        if not checker.resolver:
            return Health()
        checker.resolver.finish(checker.first_tests, time.monotonic() + 2 * config.dns.timeout_seconds)
        health = checker.health()
        return replace(health, resolver_ok=health.resolver_ok and checker.resolver.has_found_a_record)
    finally:
        checker.close()


class Check:
    """The look-ups for one message. Call `headers`, then `links` if they are wanted, then `wait`."""

    def __init__(
        self, checker: Checker, client: Hop, sender: str, server_name: str, server_address: str
    ) -> None:
        self._checker = checker
        self._config = checker.config
        self._client = client
        self._server_name = server_name
        self._server_address = server_address
        local_part, at, domain = sender.rpartition("@")
        self._domain = _host(domain) if at else ""
        self._sender = f"{local_part[:256]}@{self._domain}" if self._domain else ""
        self._ours: list[str] = []
        self._methods: tuple[str, ...] = ()
        self._deadline: float | None = None
        self._tasks: list[Task[Any]] = []
        self._origin: Task[Origin] | None = None
        self._author = ""
        self._says_it_relayed = False
        # What SPF says of the hosts that the client claims to have taken the message from.
        self._spf_of_sources: list[Task[str] | None] = []
        self._spf: dict[str, Task[str] | None] = {}
        self._our_spf: Task[str] | None = None
        self._missing: Task[bool] | None = None
        self._listings: list[tuple[str, Task[dict[str, set[str]]] | None]] = []
        self._policies: list[Task[Policy] | None] = []
        self._keys: dict[str, Task[bytes | None] | None] = {}
        self._asked_of_lists: set[str] = set()
        self._wants_spf = not self._config.trusted_authserv_ids
        self._lapses = checker.resolver.lapses if checker.resolver else 0
        if checker.may_be_the_sender(client.address):
            self._judge(client)

    def headers(self, block: bytes, local_domains: Iterable[str]) -> None:
        self._ours = our_domains(local_domains, self._config)
        if not self._checker.resolver:
            return
        if self._ours:
            self._checker.resolver.expect_mail_for(self._ours[0])
        headers = read_headers(block)[0]
        self._checker.resolver.collect()
        trusted = trusted_results(headers, self._config)
        done = {result.method for result in trusted}
        self._wants_spf = "spf" not in done
        self._methods = tuple(method for method in ("dkim", "arc") if method not in done)

        hops = [self._client, *map(read_hop, headers.all("received")[:MOST_HOPS])]
        receiver = Receiver(self._server_name, self._server_address, self._ours, self._checker.relays)
        authors = sorted(author_domains(headers), key=lambda domain: not is_under(domain, self._ours))
        self._author = authors[0] if authors else ""
        self._origin = self._start(partial(self._find_origin, hops, receiver))

        signers = self._fetch_keys(headers, authors)
        signers += [result.domain for result in trusted if result.method == "dkim"][:_MOST_SIGNATURES]
        from_outside = is_outside(self._client.address) or is_within(self._client.address, receiver.relays)
        # OpenDMARC gives the policy only in a comment.
        lacks_policy = any(r.method == "dmarc" and r.result == "fail" and not r.policy for r in trusted)
        if lacks_policy or ("dmarc" not in done and (signers or from_outside or trusted)):
            spf_domain = next((r.domain for r in trusted if r.method == "spf" and r.domain), self._domain)
            self._policies = [
                self._start(partial(_policy, author, signers, spf_domain, hops, receiver))
                for author in authors[:_MOST_AUTHORS]
            ]
        self._ask_lists([self._domain, *authors[:_MOST_AUTHORS], *signers])

    def links(self, domains: Iterable[str]) -> None:
        self._start_clock()
        self._ask_lists(sorted(domains))

    def wait(self) -> Findings:
        resolver = self._checker.resolver
        if resolver:
            deadline = self._start_clock()
            # Finding the origin may start more.
            while not all(task.ended for task in self._tasks):
                resolver.finish(list(self._tasks), deadline)
            resolver.confirm(deadline)
        known = Findings(
            self._server_name,
            tuple(self._ours),
            envelope_domain=self._domain,
            resolver_failed=self._checker.is_distrusted(self._lapses),
        )
        if not resolver or not resolver.has_found_a_record or resolver.lapses != self._lapses:
            return known

        origin = (self._origin and self._origin.value) or Origin()
        hop = origin.hop
        spf_task = self._spf.get(hop.address)
        passes_spf = bool(spf_task and spf_task.value == "pass")
        at_sources = {task.value for task in self._spf_of_sources if task}
        forwarded = passed_on(hop, first_server(origin.sources))
        # The name that we could not get may have shown a forwarder, which excuses no mail in our own name.
        is_unknown = hop.name is None and first_server(origin.sources).hop.address and not self._claims_us()
        if hop.address and (self._is_a_relay(origin, passes_spf, at_sources) or is_unknown):
            hop = NO_HOP
        forwarded |= "pass" in at_sources and not (passes_spf and same_owner(self._domain, self._author))
        signals = self._listed(hop)
        spf = None
        if hop.address:
            signals += hop_signals(hop, self._server_name) + ["forwarded"] * forwarded
            signals += ["sender_domain_missing"] * bool(self._missing and self._missing.value)
            signals += [NOT_IN_OUR_SPF] * bool(self._our_spf and self._our_spf.value in SPF_FAILURES)
            if self._wants_spf and spf_task:
                spf = Result("spf", spf_task.value or "temperror", self._domain or hop.helo)
        return Findings(
            known.server_name,
            known.our_domains,
            hop,
            self._domain,
            tuple(signals),
            spf,
            tuple(task.value for task in self._policies if task and task.value),
            {name: task.value if task else None for name, task in self._keys.items()},
            self._methods,
            known.resolver_failed,
        )

    def _start_clock(self) -> float:
        if self._deadline is None:
            self._deadline = time.monotonic() + self._config.dns.timeout_seconds
        return self._deadline

    def _start(self, check: Callable[[Task[Any]], Value]) -> Task[Value] | None:
        if not self._checker.resolver:
            return None
        task = self._checker.resolver.start(check)
        self._tasks.append(task)
        return task

    def _find_origin(self, hops: Sequence[Hop], receiver: Receiver, task: Task[Any]) -> Origin:
        origin = first_outside(task, hops, receiver)
        if origin.hop.address:
            self._judge(origin.hop)
            self._check_relaying(origin, receiver)
            if self._claims_us() and self._author != self._domain:
                address, helo = origin.hop.address, origin.hop.helo
                self._our_spf = self._start(
                    partial(spf_result, address=address, sender=f"postmaster@{self._author}", helo=helo)
                )
        return origin

    def _check_relaying(self, origin: Origin, receiver: Receiver) -> None:
        """Ask SPF whether the message could have come from the hosts that the client says it relays for."""
        is_ours = self._claims_us()
        claims = [
            s for s in origin.sources if not s.hop.by_user or (is_ours and is_under(self._domain, self._ours))
        ]
        self._says_it_relayed = bool(claims) and could_have_relayed(origin.hop, claims[0], receiver)
        if not self._says_it_relayed or claims[0].hop.by_user:
            return
        if is_ours or not passed_on(origin.hop, claims[0]):
            domains = {self._author} if is_ours else {self._author, self._domain} - {""}
            self._spf_of_sources = [
                self._start(
                    partial(spf_result, address=hop.address, sender=f"postmaster@{domain}", helo=hop.helo)
                )
                for hop, _ in claims[:_MOST_SOURCES]
                for domain in domains
                if not hop.by_user
            ]

    def _is_a_relay(self, origin: Origin, passes_spf: bool, at_sources: set[str | None]) -> bool:
        """Count the message towards the site's traffic, and tell whether that shows its host as a relay."""
        traffic = self._checker.traffic
        # A host that passes SPF is the sender's own.
        has_relayed = self._says_it_relayed and not passes_spf
        traffic.add(arrival := relayed_by(origin.hop, self._domain) if has_relayed else Arrival())
        if not (has_relayed and traffic.is_new):
            return traffic.is_relay(arrival.pool)
        # A new site may be behind a gateway, so a host is believed there if relaying explains the failure.
        if "pass" not in at_sources and not at_sources.isdisjoint(SPF_FAILURES):
            return False
        if self._claims_us():
            return not origin.is_direct
        return not passed_on(origin.hop, first_server(origin.sources))

    def _claims_us(self) -> bool:
        return is_under(self._author, self._ours)

    def _judge(self, hop: Hop) -> None:
        """Start what depends on the sending host, unless that has been done."""
        if self._wants_spf and hop.address not in self._spf:
            self._spf[hop.address] = self._start(
                lambda task: spf_result(task, hop.address, self._sender, hop.helo)
            )
        if self._missing is None and "." in self._domain and not self._domain.startswith("["):
            self._missing = self._start(lambda task: takes_no_mail(task, self._domain))
        if hop.address not in self._asked_of_lists:
            self._asked_of_lists.add(hop.address)
            self._start_lists([reversed_address(hop.address)], hop.address)

    def _fetch_keys(self, headers: Headers, authors: Sequence[str]) -> list[str]:
        """Start the look-ups of keys. Return the domains that claim to have signed, the author's first."""
        signatures = _key_names(headers.all("dkim-signature") if "dkim" in self._methods else ())
        author = authors[0] if authors else ""
        chosen = sorted(signatures, key=lambda name: not same_owner(signatures[name], author))[
            :_MOST_SIGNATURES
        ]
        seals = [*headers.all("arc-message-signature")[:1], *headers.all("arc-seal")]
        for name in [*chosen, *list(_key_names(seals if "arc" in self._methods else ()))[:_MOST_SEAL_KEYS]]:
            self._keys[name] = self._start(partial(_key_record, name))
        return list(dict.fromkeys(signatures[name] for name in chosen))

    def _ask_lists(self, hosts: Iterable[str]) -> None:
        if not self._checker.wants_links:
            return
        named = (
            registered_domain(host) for host in hosts if "." in host and not address_of(host.strip("[]"))
        )
        ours = set(map(registered_domain, self._ours))
        new = [
            domain
            for domain in dict.fromkeys(named)
            if domain not in self._asked_of_lists and not is_shared_provider(domain) and domain not in ours
        ][:_MOST_LINKS]
        self._asked_of_lists.update(new)
        self._start_lists(new, "")

    def _start_lists(self, entries: Sequence[str], address: str) -> None:
        """Ask the lists about these entries. `address` is the host that they stand for, if any."""
        lists = self._checker.host_lists if address else self._checker.domain_lists
        if lists and entries:
            self._listings.append((address, self._start(partial(_listings, lists, entries))))

    def _listed(self, hop: Hop) -> list[str]:
        hits: dict[str, set[str]] = {}
        for address, task in self._listings:
            if address in ("", hop.address) and task and task.value:
                for name, signals in task.value.items():
                    hits.setdefault(name, set()).update(signals)
        for found in self._checker.lists if hits else ():
            found.hits += bool(hits.get(found.name))
        return sorted(set().union(*hits.values()))


def _policy(
    author: str, signers: Sequence[str], sender: str, hops: Sequence[Hop], receiver: Receiver, task: Task[Any]
) -> Policy:
    # For a bounce, SPF checks the greeting of the sending host.
    return dmarc_policy(task, author, signers, sender or first_outside(task, hops, receiver).hop.helo)


def _listings(lists: Sequence[DnsList], entries: Sequence[str], task: Task[Any]) -> dict[str, set[str]]:
    asked = [(found, found.names(entries)) for found in lists]
    task.prefetch([name for _, names in asked for name in names], "A")
    answers = [(found, [task.lookup(name, "A").records for name in names]) for found, names in asked]
    return {found.name: found.signals(task, chain(*codes)) for found, codes in answers if any(codes)}


def _key_names(signatures: Iterable[str]) -> dict[str, str]:
    """Return the name of each signature's key record, with the domain that signs."""
    names = {}
    for tags in map(tags_in, signatures):
        if tags.get("s") and (domain := _host(tags.get("d", ""))):
            names[f"{tags['s'][:253]}._domainkey.{domain}"] = domain
    return names


def _key_record(name: str, task: Task[Any]) -> bytes | None:
    answer = task.lookup(name, "TXT")
    key = next((text for text in answer.records if b"p=" in text.replace(b" ", b"")), b"")
    return None if answer.failed or len(key) > _LONGEST_KEY else key


def _spelled(client: str) -> str:
    """Return an IP address in its usual form, or nothing if the text is no address."""
    address = address_of(client)
    return "" if address is None else str(address) if ":" in client or "%" in client else client


def _host(text: str) -> str:
    """Return a host name in ASCII. Bytes that were not UTF-8 cannot be stored, and are replaced."""
    return ascii_host(text.encode(errors="replace").decode().strip())
