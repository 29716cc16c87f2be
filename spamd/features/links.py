"""Where a message's links lead, and what is odd about them."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from spamd.mail.domains import ascii_host, registered_domain
from spamd.mail.html import Link
from spamd.mail.memo import Memo
from spamd.mail.walk import TextPart

_MOST_LINKS, _MOST_LINKS_FOR_RULES = 200, 10_000
_MOST_WRAPPINGS = 3

_URL = re.compile(
    r"(?:https?:|ftp:)?[/\\]{2}(?:[^/\\?#\s@]*+@)*(\[[\da-f:.]++\]|[\w.%。-]++)|(www\.[\w.-]++)", re.I
)
_URL_IN_TEXT = re.compile(r"(?:https?://|www\.)[^\s<>\"]{1,2000}")
_SHOWN_HOST = re.compile(
    r"(?:https?://|(?=www\.))([\w-]++(?:\.[\w-]++)+)|([\w.-]+\.(?:com|org|net|gov))(?:/|$)"
)
_ADDRESS_LITERAL = re.compile(r"\[.*|(?:(?:0x[\da-f]++|\d++)\.?+){1,4}")
_SHORTENERS = frozenset(
    "bit.ly bitly.com buff.ly clck.ru cutt.ly goo.gl is.gd lnkd.in ow.ly qrco.de rb.gy rebrand.ly s.id "
    "shorturl.at t.co t.ly tiny.cc tinyurl.com u.to v.gd".split()
)
# Mailing services count the clicks of all their customers here.
_CLICK_COUNTERS = frozenset(
    "createsend1.com hubspotlinks.com klclick.com list-manage.com mandrillapp.com mjt.lu rs6.net "
    "sendgrid.net".split()
)

Item = TypeVar("Item")


class Links(NamedTuple):
    hosts: list[str]
    domains: frozenset[str]
    misleading: int
    address_literals: int
    shortened: int

    @property
    def own_domains(self) -> frozenset[str]:
        """The domains, without those that anybody's links pass through and that must have no reputation."""
        return self.domains - _SHARED


def _after(pattern: str) -> Callable[[str], str]:
    return lambda url: unquote(found[1]) if (found := re.search(pattern, url)) else ""


def _parameter(name: str) -> Callable[[str], str]:
    return _after(rf"[?&;]{name}=([^&]*)")


def _proofpoint(url: str) -> str:
    return _after(r"/v3/__(.*?)__;")(url) or unquote(_parameter("u")(url).replace("-", "%").replace("_", "/"))


# Gateways that put every link of a message behind their own host: by registered domain, a mark of such a link
# and how to open it. Other hosts stay as they are, or anyone could pass for any site by naming it.
_WRAPPERS: dict[str, tuple[str, Callable[[str], str]]] = {
    "outlook.com": ("safelinks.protection.", _parameter("url")),
    "office365.us": ("safelinks.protection.", _parameter("url")),
    "proofpoint.com": ("urldefense.", _proofpoint),
    "urldefense.com": ("", _proofpoint),
    "cudasvc.com": ("linkprotect.", _parameter("a")),
    "trendmicro.com": ("/wis/clicktime", _parameter("url")),
    "sophos.com": ("protection.", _parameter("d")),
    "mimecast.com": ("protect", _parameter("domain")),
    "mimecastprotect.com": ("", _parameter("domain")),
    "symantec.com": ("clicktime.", _parameter("u")),
    "fireeye.com": ("protect", _parameter("u")),
    "cisco.com": ("secure-web.", _after(r"/(https?%3[aA].*)")),
    "checkpoint.com": ("protect.", _after(r"/___(.*?)___\.")),
}
# Sites of their own, which also redirect to any address that they are given.
_REDIRECTORS = {
    "google.com": _after(r"\.com/url\?(?:.*&)?(?:q|url)=([^&]*)"),
    "facebook.com": _after(r"\.com/l\.php\?u=([^&]*)"),
}
_SHARED = _SHORTENERS | _CLICK_COUNTERS


def links_in_text(text: str) -> list[Link]:
    if "://" not in text and "www." not in text:
        return []
    lines = [line for line in text.lower().split("\n") if "://" in line or "www." in line]
    return [Link(url, "") for url in _ends(_URL_IN_TEXT.findall("\n".join(lines)))]


_hosts: Memo[str, str] = Memo(lambda written: ascii_host(unquote(written)), size=2048, longest=100)


def host_of(url: str) -> str:
    found = _URL.match(url)
    return _hosts[found[1] or found[2]] if found else ""


def shown_domain(text: str) -> str:
    """Return the domain that a text claims to be, if it reads as a web address."""
    found = _SHOWN_HOST.match(text.lower()) if "." in text else None
    return registered_domain(_destination(text)[0] or found[1] or found[2]) if found else ""


def _destination(url: str) -> tuple[str, str]:
    """Return the host and the domain behind any wrappers, or empty ones if a wrapper does not tell."""
    for _ in range(_MOST_WRAPPINGS + 1):
        host = host_of(url)
        domain = registered_domain(host)
        if domain in _WRAPPERS and _WRAPPERS[domain][0] in url.lower():
            url = _WRAPPERS[domain][1](url)
        elif domain in _REDIRECTORS and (target := _REDIRECTORS[domain](url)):
            url = target
        else:
            return host, domain
        if "//" not in url[:8]:
            url = "//" + url.removeprefix("https:/").removeprefix("http:/")
    return "", ""


def examine_links(links: list[Link]) -> Links:
    domain_of: dict[str, str] = {}
    misleading = address_literals = 0
    for url, shown in _ends(list(dict.fromkeys(links))):
        host, domain = _destination(url)
        if not host:
            continue
        if host not in domain_of:
            is_literal = _ADDRESS_LITERAL.fullmatch(host) is not None
            address_literals += is_literal
            domain_of[host] = host if is_literal else domain
        if "." in shown and shown_domain(shown) not in ("", domain):
            misleading += 1
    domains = frozenset(domain_of.values())
    return Links(list(domain_of), domains, misleading, address_literals, len(domains & _SHORTENERS))


def every_host(examined: Links, links: list[Link], parts: list[TextPart]) -> list[str]:
    """Return the links' hosts, with those that scoring passes over in a message that has very many."""
    if len(links) < _MOST_LINKS:
        return examined.hosts
    urls = [link.url for link in links]
    urls += [url for part in parts if not part.is_html for url in _URL_IN_TEXT.findall(part.text.lower())]
    hosts = [_destination(url)[0] for url in list(dict.fromkeys(urls))[:_MOST_LINKS_FOR_RULES]]
    return list(filter(None, dict.fromkeys(examined.hosts + hosts)))


def _ends(links: list[Item]) -> list[Item]:
    return links if len(links) <= _MOST_LINKS else links[: _MOST_LINKS // 2] + links[-_MOST_LINKS // 2 :]
