"""Reads a message's envelope from what the MTA recorded in it, since the protocol carries none.

An MTA writes its Received header above all that the sender sent. So that header and the lines above it are
believed, and nothing below them is. A message with no Received header has no envelope.
"""

import re

from spamd.milter.transaction import Peer, Recipient, Transaction, address_in, encodable
from spamd.recipients.addresses import local_part
from spamd.sender.hops import read_hop
from spamd.sender.signatures import FIELD

_MBOX_SENDER = re.compile(rb"From (\S+@\S+) ")
_QUEUE_ID = re.compile(r"(?:\t|MTP\w* )id ([\w-]{1,40})", re.ASCII)
_LIST_ITEM = re.compile(rb'(?:"(?:\\.|[^"\\])*+"|[^,\s"])++')


def fill_envelope(mail: Transaction, head: bytes, user: str) -> list[str]:
    """Tell `mail` what an MTA tells a milter, and return the site's addresses that it was sent to."""
    above: dict[bytes, bytes] = {}
    for field in FIELD.finditer(head):
        if (name := field[1].lower()) == b"received":
            _note_hop(mail, field[2].decode(errors="replace"))
            # A milter does not see the MTA's own Received header either.
            mail.head = bytearray(head[: field.start()] + head[field.end() :])
            mbox_line = _MBOX_SENDER.match(head)
            sender = (
                above.get(b"x-envelope-from") or above.get(b"return-path") or (mbox_line and mbox_line[1])
            )
            mail.sender = address_in(sender or b"")
            break
        above.setdefault(name, field[2])
    else:
        mail.head, above = bytearray(head), {}

    def listed(name: bytes) -> list[str]:
        return list(map(address_in, _LIST_ITEM.findall(above.get(name, b""))))

    # Exim's ACL names all recipients, and Postfix the one whose mailbox is next. The others may be aliases.
    final = listed(b"x-envelope-to") or listed(b"delivered-to")
    original = listed(b"envelope-to") + listed(b"x-original-to")
    if "@" in user:
        recipients = [user]
    else:
        recipients = final or [to for to in original if local_part(to) == user][:1] or [user]
    mail.recipients = [Recipient(address, "") for address in dict.fromkeys(recipients) if address]
    return [encodable(address) for address in (*recipients, *final, *original) if "@" in address]


def _note_hop(mail: Transaction, received: str) -> None:
    hop = read_hop(received)
    # The address of a user who logged in, or of fetchmail's server, says nothing of the sender's domain.
    mail.peer = Peer("" if hop.by_user else hop.address, helo=hop.helo, server_name=hop.by)
    mail.tls = bool(hop.tls)
    if queue_id := _QUEUE_ID.search(received):
        mail.queue_id = queue_id[1]
