"""What a campaign is searched by, as the admin types it into a command or a page."""

from ipaddress import IPv4Network, IPv6Network, ip_network

from spamd.config.entries import refanged
from spamd.errors import UsageError
from spamd.features.links import host_of
from spamd.mail.domains import registered_domain

Network = IPv4Network | IPv6Network
EXACT_COPIES_ONLY = (
    "Only exact copies can be found: this message has too few words, was not scored, or came before "
    "the upgrade to 0.4.0."
)


def link_domain_from(text: str) -> str:
    """Return the registered domain of a link or a host, which is all that the log knows of a link."""
    url = refanged(text).removeprefix("*.")
    host = host_of(url) or host_of(f"//{url}")
    if not ("." in host or ":" in host):
        raise UsageError(f"{text!r} is neither a domain nor a link")
    return host if host.replace(".", "").isdecimal() else registered_domain(host)


def network_from(text: str) -> Network:
    try:
        return ip_network(text.strip().strip("[]"), strict=False)
    except ValueError:
        raise UsageError(f"{text!r} is no IP address or network, such as 192.0.2.0/24") from None
