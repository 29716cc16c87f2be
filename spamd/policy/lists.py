"""Finds the allow and block entries that a message matches, and whether its sender can be believed."""

import re
from collections.abc import Collection, Iterator
from ipaddress import ip_network
from typing import NamedTuple

from spamd.config.entries import LIST_PREFIX, plain_address
from spamd.mail.domains import ascii_host, is_top_level, registered_domain, unicode_host
from spamd.recipients.addresses import USUAL_DELIMITER, domain_of, local_part, without_extension
from spamd.sender.evidence import UNKNOWN, Evidence
from spamd.sender.hops import address_of

_MOST_AUTHORS = 16
_MOST_LABELS = 8
_PRIVATE_ENDINGS = "corp example home internal intranet invalid lan local localdomain localhost test".split()
# This top-level domain is closed, and Postfix's and rspamd's tables are often named so.
_FILE_ENDING = "map"
# Other programs' tags, wildcards and regular expressions, which are all but unknown in real addresses.
_PATTERN = re.compile(r"[:?\\()\[\]]|^[%^/]|%$|^[.+]+$")


class ClaimedSender(NamedTuple):
    """The sender that a message claims, and the evidence for that claim."""

    authors: tuple[str, ...] = ()
    envelope_sender: str = ""
    list_id: str = ""
    client: str = ""
    evidence: Evidence = UNKNOWN
    # Earlier mail from this From domain has always been authenticated.
    always_authenticates: bool = False


def why_dead(entry: str) -> str | None:
    """Return why an entry in its stored form would match no mail, and what to write; None if it is sound."""
    if entry.startswith(LIST_PREFIX):
        return None
    if "@" in entry and not entry.startswith("@"):
        is_pattern = _PATTERN.search(local_part(entry))
        return (
            f"write one plain address, or @{domain_of(entry)} for all at that domain" if is_pattern else None
        )
    ending = unicode_host(entry.rpartition(".")[2].removeprefix("@"))
    is_real = ending in _PRIVATE_ENDINGS or (ending != _FILE_ENDING and is_top_level(ending))
    if is_real or not entry.startswith(("@", "*.")):
        return None
    if entry == f"*.{ending}":
        return (
            f"no domain ends in .{ending}, and lists name senders. To stop attachments, write a rule: "
            f"spamdctl rule add NAME --action quarantine --attachment '*.{ending}'"
        )
    return (
        f"no domain ends in .{ending}; write a whole address, a domain such as example.org, or list:LIST-ID"
    )


def entries_for(origin: ClaimedSender, prefix_lengths: Collection[int]) -> dict[str, bool]:
    """Return the entries that name this message, most specific first, each with whether it may allow it."""
    evidence = origin.evidence
    authors = [ascii_address(author) for author in origin.authors[:_MOST_AUTHORS]]
    sender, list_id = ascii_address(origin.envelope_sender), ascii_host(origin.list_id)
    forged = evidence.shows_forgery or (origin.always_authenticates and evidence.from_unauthenticated)
    # A mailing list breaks its authors' signatures, so its own checks decide about its own names.
    backers = {*evidence.signers, *([domain_of(sender)] if "spf_pass" in evidence.signals else [])}
    backed = set(map(registered_domain, backers))
    was_checked = evidence.from_authenticated or evidence.from_unauthenticated
    sender_holds = registered_domain(domain_of(sender)) in backed or not (
        forged or "spf_fail" in evidence.signals
    )
    list_is_backed = registered_domain(list_id) in backed

    # With several authors, a mail client may show one that the entry does not name.
    claims = [(author, not forged and len(set(authors)) == 1) for author in authors]
    claims = [(address, holds) for address, holds in (*claims, (sender, sender_holds)) if "@" in address]
    named = [(entry, holds) for address, holds in claims for entry in address_entries(address)]
    found = [each for each in named if each[0].find("@") > 0]
    if list_id:
        found.append((LIST_PREFIX + list_id, list_is_backed or not forged))
    found += [each for each in named if each[0].startswith("@")]
    if list_id:
        # An id reads like a domain, and gets typed as one. Anyone can name an allowed domain in a List-Id.
        found.append((f"@{list_id}", list_is_backed or not (forged or was_checked)))
    above = [each for each in named if "@" not in each[0]]
    found += sorted(above, key=lambda each: -each[0].count("."))
    found += [(entry, True) for entry in client_entries(origin, prefix_lengths)]

    entries: dict[str, bool] = {}
    for entry, holds in found:
        # A forged author stays forged, though the envelope has the same name.
        entries.setdefault(entry, holds)
    return entries


def ascii_address(text: str) -> str:
    """Return the address as entries name it, or nothing if it has no domain."""
    address = plain_address(text)
    return f"{local_part(address)}@{ascii_host(domain_of(address))}" if "@" in address else ""


def address_entries(address: str) -> list[str]:
    """Return the entries that name an address or a host, the most specific first."""
    local, _, domain = address.rpartition("@")
    labels = domain.split(".")[-_MOST_LABELS:]
    own = [address, without_extension(address, USUAL_DELIMITER)] if local else []
    return [*own, f"@{domain}", *("*." + ".".join(labels[start:]) for start in range(len(labels)))]


def client_entries(origin: ClaimedSender, prefix_lengths: Collection[int]) -> Iterator[str]:
    """Yield the sending host's address and its networks of these lengths, and then the same for a relay."""
    for address in filter(None, map(address_of, dict.fromkeys((origin.evidence.client, origin.client)))):
        yield str(address)
        for length in sorted(prefix_lengths, reverse=True):
            if length < address.max_prefixlen:
                yield str(ip_network((address, length), strict=False))
