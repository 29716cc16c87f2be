"""DNS lists: the named ones and the admin's own, what their answers mean, and the test of RFC 5782.

A zone may hold a subscriber's key, so only a list's name ever leaves this module.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any, NamedTuple

from spamd.config.dns import DnsSection, Zone
from spamd.sender.hops import address_of

if TYPE_CHECKING:
    from spamd.sender.resolver import Task


class Offer(NamedTuple):
    title: str
    sees: str
    terms: str
    url: str


_HOSTS = "the address of each host that sends you mail"
_DOMAINS = "the domains of links, senders and signers in your mail"
OFFERS = {
    "spamhaus": Offer(
        "Spamhaus ZEN and DBL",
        f"{_HOSTS}, and {_DOMAINS}",
        "Free for non-commercial use at low volume, through a resolver of your own; others need a key.",
        "https://www.spamhaus.org/organization/dnsblusage/",
    ),
    "spamcop": Offer("SpamCop", _HOSTS, "Free; it asks for donations.", "https://www.spamcop.net/bl.shtml"),
    "psbl": Offer("Passive Spam Block List", _HOSTS, "Free.", "https://psbl.org/"),
    "mailspike": Offer("Mailspike", _HOSTS, "Free at low volume.", "https://mailspike.io/"),
    "surbl": Offer(
        "SURBL",
        _DOMAINS,
        "Free for fewer than 1,000 users and 250,000 messages a day, but not as part of a paid service.",
        "https://www.surbl.org/usage-policy",
    ),
    "uribl": Offer(
        "URIBL",
        _DOMAINS,
        "Free at low volume, through a resolver of your own.",
        "https://uribl.com/about.shtml",
    ),
    "dnswl": Offer(
        "dnswl.org, a list of good servers",
        _HOSTS,
        "Free for fewer than 100,000 queries a day, through a resolver of your own, but not for resale.",
        "https://www.dnswl.org/",
    ),
}

_REFUSED = "refused"
# A listing is believed only if the list's test has passed this recently.
_TEST_SECONDS = 60

# The last two numbers of an answer in 127.0.0.0/16 give a signal, `_REFUSED`, or nothing.
_Meaning = Callable[[int, int], str | None]


def _zen(third: int, last: int) -> str | None:
    parts = {2: "sbl", 9: "sbl", 3: "css", 4: "xbl", 5: "xbl", 6: "xbl", 7: "xbl", 10: "pbl", 11: "pbl"}
    return f"spamhaus_{parts[last]}" if not third and last in parts else None


def _dbl(third: int, last: int) -> str | None:
    if third != 1 or not 2 <= last < 200:
        return None
    return "spamhaus_dbl" if last < 100 else "spamhaus_abused"


def _mailspike(_third: int, last: int) -> str | None:
    return "mailspike_bad" if 10 <= last <= 12 else "mailspike_good" if 18 <= last <= 20 else None


def _surbl(_third: int, bits: int) -> str | None:
    return _REFUSED if bits & 1 else "surbl" if bits & (8 | 16 | 64 | 128) else None


def _uribl(_third: int, bits: int) -> str | None:
    return _REFUSED if bits & 1 else "uribl" if bits & 2 else "uribl_grey" if bits & (4 | 8) else None


def _dnswl(category: int, trust: int) -> str | None:
    # A resolver that goes on asking after a refusal gets 127.0.10.3 for every host.
    if trust == 255 or (category, trust) == (10, 3):
        return _REFUSED
    return "dnswl_known" if not trust else "dnswl_trusted" if trust <= 3 else None


def _plain(signal: str) -> _Meaning:
    return lambda third, last: signal if (third, last) == (0, 2) else None


def reversed_address(text: str) -> str:
    if ":" not in text:
        return ".".join(text.split(".")[::-1])
    return ip_address(text).reverse_pointer.rsplit(".", 2)[0]


@dataclass(slots=True)
class DnsList:
    name: str
    zone: str = field(repr=False)
    meaning: Callable[[str], str | None]
    lists_domains: bool = False
    # Any one of these must be listed.
    tests: tuple[str, ...] = ("2.0.0.127",)
    state: str = "untested"
    hits: int = 0

    def test(self, task: "Task[Any]") -> str:
        never = "invalid" if self.lists_domains else "1.0.0.127"
        names = [f"{entry}.{self.zone}" for entry in (never, *self.tests)]
        task.prefetch(names, "A", _TEST_SECONDS)
        unlisted, *listed = (task.lookup(name, "A", _TEST_SECONDS) for name in names)
        codes = [code for answer in listed for code in answer.records]
        if _REFUSED in map(self._read, (*unlisted.records, *codes)):
            self.state = "refused"
        elif unlisted.records:
            self.state = "lists_everyone"
        elif not unlisted.failed and any(code.startswith("127.") for code in codes):
            self.state = "ok"
        elif not unlisted.failed and not any(answer.failed for answer in listed):
            self.state = "lists_nobody"
        elif not task.expired or self.state == "untested":
            self.state = "unreachable"
        else:
            return "unreachable"
        return self.state

    def names(self, entries: Iterable[str]) -> list[str]:
        """Return the names to look up. A list that does not work is not told who writes to us."""
        return [f"{entry}.{self.zone}" for entry in entries] if self.state in ("ok", "untested") else []

    def signals(self, task: "Task[Any]", codes: Iterable[str]) -> set[str]:
        found = set(filter(None, map(self._read, codes)))
        if _REFUSED in found:
            self.state = "refused"
            return set()
        return found if found and self.test(task) == "ok" else set()

    def _read(self, code: str) -> str | None:
        return _REFUSED if code.startswith("127.255.255.") else self.meaning(code)


def _by_number(meaning: _Meaning) -> Callable[[str], str | None]:
    return lambda code: meaning(*map(int, code.split(".")[2:])) if code.startswith("127.0.") else None


def _described(name: str, zone: Zone) -> DnsList:
    domains = zone.lists == "domains"
    signal = "zone_good" if zone.means == "ham" else "zone_domain" if domains else "zone_client"
    wanted = zone.answer_networks()

    def meaning(code: str) -> str | None:
        if wanted:
            return signal if any(ip_address(code) in network for network in wanted) else None
        return _REFUSED if code == "127.0.0.1" else signal if code.startswith("127.") else None

    test = zone.test or ("test" if domains else "127.0.0.2")
    entry = reversed_address(test) if address_of(test) else test
    return DnsList(name, zone.zone.rstrip("."), meaning, domains, (entry,))


def configured_lists(settings: DnsSection) -> list[DnsList]:
    key = settings.keys.spamhaus
    zen, dbl = (f"{key}.{part}.dq.spamhaus.net" if key else f"{part}.spamhaus.org" for part in ("zen", "dbl"))
    named = [
        DnsList("spamhaus", zen, _by_number(_zen)),
        DnsList("spamhaus-dbl", dbl, _by_number(_dbl), True, ("dbltest.com", "test")),
        DnsList("spamcop", "bl.spamcop.net", _by_number(_plain("spamcop"))),
        DnsList("psbl", "psbl.surriel.com", _by_number(_plain("psbl"))),
        DnsList("mailspike", "rep.mailspike.net", _by_number(_mailspike)),
        DnsList(
            "surbl", "multi.surbl.org", _by_number(_surbl), True, ("test.surbl.org", "2.0.0.127", "test")
        ),
        DnsList(
            "uribl", "multi.uribl.com", _by_number(_uribl), True, ("test.uribl.com", "2.0.0.127", "test")
        ),
        DnsList("dnswl", "list.dnswl.org", _by_number(_dnswl)),
    ]
    chosen = [found for found in named if found.name.partition("-")[0] in settings.lists]
    paid = {name.lower(): zone.rstrip(".") for name, zone in settings.paid_zones.items()}
    for found in chosen:
        found.zone = paid.get(found.name, found.zone)
    return chosen + [_described(name, zone) for name, zone in settings.zones.items()]
