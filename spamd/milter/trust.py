"""Whose mail passes untouched: an authenticated user's, and our own machines' on its way out."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address

from spamd.config.daemon import MilterSection
from spamd.milter.transaction import Recipient, Transaction

# Transports and mailers that end in a mailbox. An unknown one counts as outside, which leaves mail alone.
_LOCAL_MAILER = re.compile("local|virtual|lmtp|dovecot|cyrus|maildrop|procmail")


class Trust:
    def __init__(self, settings: MilterSection) -> None:
        self._networks = settings.networks()
        self._domains = {domain.strip().lstrip("*@").lower() for domain in settings.local_domains}

    def is_outgoing(self, mail: Transaction) -> bool:
        """One outside recipient is enough, since headers go to all and none of ours may leave the site."""
        return mail.authenticated or (
            self._is_ours(mail.peer.client) and not all(self.is_local(to, mail) for to in mail.recipients)
        )

    def is_local(self, recipient: Recipient, mail: Transaction) -> bool:
        return (
            _LOCAL_MAILER.search(recipient.mailer) is not None
            # Postfix's `relay` serves a gateway's own domains; Sendmail's is the smart host.
            or (recipient.mailer == "relay" and mail.peer.is_postfix)
            or recipient.address.rpartition("@")[2].lower() in self._domains
        )

    def _is_ours(self, client: str) -> bool:
        address = _address(client) if self._networks else None
        return is_loopback(client) or (address is not None and any(address in net for net in self._networks))


def is_loopback(client: str) -> bool:
    return client == "::1" or client.startswith(("127.", "::ffff:127."))


def _address(client: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(client.removeprefix("::ffff:"))
    except ValueError:
        return None
