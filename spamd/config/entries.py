"""List entries and recipients as people type them, in the one form that they are stored and matched in.

    ann@example.org    an address                   192.0.2.7               a client
    @example.org       a domain alone               192.0.2.0/24            a client's network
    *.example.org      a domain and all below it    list:talk.example.org   a List-Id

What has none of these forms is a ValueError that says what to write. `policy.lists.why_dead` finds the rest
of what matches no mail, which a config may hold and still load.
"""

import re
import unicodedata
from functools import lru_cache
from ipaddress import ip_network

LIST_PREFIX = "list:"
_LOCAL_PART = re.compile(r"""[^\s@<>,;*"]{1,128}""")
_DOMAIN = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NUMERIC = re.compile(r"[\d.*/-]+|[\da-f.]*:[\da-f:.]*(?:/\d*)?")
_LIST_ID = re.compile(r"list(?:-id)?:\s*(?:[^<>]*<([^<>\s]+)>|([^<>\s]+))|[^<>@]*<([^<>\s@]+\.[^<>\s@]+)>")
# The tags of Sendmail's access map, and the wildcard of SQL.
_FOREIGN_TAG = re.compile(r"^(?:from:|sender:|connect:(?=ipv6:|[\d.]+$))\s*", re.IGNORECASE)
_FOREIGN_WILDCARD = re.compile(r"(?<![^@])%(?=[@.])")
_LONGEST_NAME = 253
_ENTRIES = "ann@example.org, example.org, *.example.org, 192.0.2.7, 192.0.2.0/24 or list:LIST-ID"


def ascii_domain(domain: str) -> str:
    """Return a domain in lower case and punycode, with no final dot. Other text is only lowered."""
    domain = domain.lower().rstrip(".")
    if domain.isascii():
        return domain
    import idna

    try:
        return idna.encode(domain, uts46=True).decode()
    except UnicodeError:
        return domain


@lru_cache(maxsize=1024)
def plain_address(address: str) -> str:
    """Return an address or a login in the form that it is compared in."""
    text = address.strip().strip("<>").lower().encode(errors="replace").decode()
    local, at, domain = unicodedata.normalize("NFC", text).rpartition("@")
    if not at:
        return domain
    if len(local) > 2 and local[0] == local[-1] == '"':
        local = local[1:-1]
    return f"{local}@{ascii_domain(domain)}"


def refanged(link: str) -> str:
    """Return a link that a report of phishing has made unclickable, as in hxxp://example[.]org."""
    return re.sub(r"(?i)^hxxp", "http", re.sub(r"[\[(]([.:])[\])]", r"\1", link.strip().strip("<>")))


def recipient_from(text: str) -> str:
    """Return a typed recipient as `ann@example.org` or `@example.org`."""
    if address := _address(_unwrapped(text)):
        return address
    raise ValueError(
        f"{text!r} is not one address or domain; allowed: ann@example.org, @example.org or *@example.org"
    )


def entry_from(text: str) -> str:
    lowered = _FOREIGN_WILDCARD.sub("*", _FOREIGN_TAG.sub("", text.strip())).lower()
    if named := _LIST_ID.fullmatch(lowered):
        list_id = ascii_domain(next(filter(None, named.groups())))
        if list_id.isprintable() and len(list_id) <= _LONGEST_NAME and not set(list_id) & set("*@"):
            return LIST_PREFIX + list_id
    if _NUMERIC.fullmatch(client := re.sub(r"[\[\]]|ipv6:", "", lowered)) and client.strip("*."):
        return _network(client, text)
    entry = _unwrapped(lowered)
    if (below := re.fullmatch(r"(?:\*?@)?\*?\.(.+)", entry)) and (domain := _domain(below[1])):
        return f"*.{domain}"
    if entry.startswith(LIST_PREFIX) or not (address := _address(entry)):
        raise ValueError(f"{text!r} is not one address, domain, network or list; allowed: {_ENTRIES}")
    domain = address.rpartition("@")[2]
    if "." not in domain and domain != "localhost":
        raise ValueError(
            f"{text!r} would match no mail; for all domains that end in .{domain}, write *.{domain}"
        )
    return address


def _unwrapped(text: str) -> str:
    named = re.fullmatch(r'(?:"[^"]*"|[^<>,]*|[^<>@]*)\s*<([^<>]*)>', text.strip())
    entry = named[1] if named else re.sub(r"\(.*\)$", "", text.strip())
    return re.sub(r"\s*@\s*", "@", entry.strip().lower().removeprefix("mailto:"))


def _address(entry: str) -> str | None:
    local, at, host = entry.rpartition("@")
    domain = _domain(host)
    if not domain or not (at or "." in domain):
        return None
    if local in ("", "*"):
        return f"@{domain}"
    return plain_address(entry) if _LOCAL_PART.fullmatch(local) and local.isprintable() else None


def _domain(text: str) -> str | None:
    domain = ascii_domain(text)
    is_name = _DOMAIN.fullmatch(domain) and not domain.rpartition(".")[2].isdecimal()
    return domain if is_name and len(domain) <= _LONGEST_NAME else None


def _network(client: str, text: str) -> str:
    try:
        network = ip_network(client.removeprefix("::ffff:") if "." in client else client, strict=False)
    except ValueError:
        raise ValueError(
            f"{text!r} is no client's address or network; allowed: 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32"
        ) from None
    if not network.prefixlen:
        raise ValueError(f"{text!r} would match all mail")
    return str(network.network_address if network.num_addresses == 1 else network)
