"""What in a held message could harm the person who releases it."""

from contextlib import closing
from typing import NamedTuple

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.features import extract
from spamd.quarantine.maildir import HeldMessage
from spamd.recipients import Directory
from spamd.recipients.addresses import domain_of
from spamd.sender.facts import our_domains
from spamd.sender.hops import is_under

_POSES_AS_OURS = {"OWN_DOMAIN_FORGED", "OWN_DOMAIN_UNPROVEN"}
_FROM_IS_PROVEN = {"DMARC_PASS", "DKIM_ALIGNED"}


class Hazards(NamedTuple):
    """What makes a message one that only the admin should release."""

    has_program: bool
    forges_our_domain: bool


def hazards(config: Config, message: HeldMessage) -> Hazards:
    """Return the message's hazards. Our domain in From counts as forged unless a check has proven it."""
    record, parsed = message.record, extract(message.read())
    with closing(Directory(config)) as directory:
        ours = {*directory.facts().local_domains, *(domain_of(plain_address(each)) for each in record.local)}
    ours.update(our_domains(ours, config))
    claims_ours = any(is_under(domain_of(plain_address(sender)), ours) for sender in parsed.senders)
    return Hazards(
        any(map(parsed.features.signal, ("attach_program", "attach_executable"))),
        not _POSES_AS_OURS.isdisjoint(record.reasons)
        or (claims_ours and _FROM_IS_PROVEN.isdisjoint(record.reasons)),
    )
