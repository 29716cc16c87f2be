"""A held message for somebody who knows nothing of mail: who sent it, and what to beware of.

Nothing here names a recipient, so no header is passed on whole.
"""

from typing import Literal, NamedTuple

from spamd.admin.helpdesk import Found
from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.errors import UsageError
from spamd.mail.addresses import Mailbox, authors, mailboxes_in, shown_name
from spamd.policy.preferences import parsed_entry
from spamd.quarantine.hazards import hazards
from spamd.quarantine.index import Entry
from spamd.quarantine.maildir import HeldMessage
from spamd.recipients.addresses import domain_of
from spamd.sender.hops import is_under
from spamd.translation import N_, _

_FORGERY = {"DMARC_FAIL", "OWN_DOMAIN_FORGED"}
_PROOF = {"DMARC_PASS", "DKIM_ALIGNED"}
_FLAGS = {
    "OWN_DOMAIN_FORGED": N_("Forged sender"),
    "DMARC_FAIL": N_("Forged sender"),
    "ATTACH_EXECUTABLE": N_("Program attached"),
    "ATTACH_PROGRAM": N_("Program attached"),
    "BLOCK_LIST": N_("Blocked sender"),
}


class Sender(NamedTuple):
    name: str
    address: str  # Its domain is in punycode, which shows up a look-alike.
    standing: Literal["proven", "unproven", "forged", "poses as ours"]
    entry: str | None  # The list entry that names this address and no other.
    reply_to: str  # The domain of Reply-To, if it is not the sender's.
    envelope: str
    host: str

    @property
    def domain(self) -> str:
        return domain_of(self.address)

    @property
    def is_forged(self) -> bool:
        return self.standing in ("forged", "poses as ours")


def author_of(entry: Entry | Found) -> Mailbox:
    name, address = next(iter(authors([entry.from_])), Mailbox("", entry.sender))
    return Mailbox(name, plain_address(address))


def flags_of(entry: Entry) -> list[str]:
    """Return the warnings for a row of a list, where the message itself is not read."""
    flags = list(dict.fromkeys(_(flag) for code, flag in _FLAGS.items() if code in entry.reasons))
    flags += ["Held by a rule"] if "STAFF_ONLY" in entry.reasons else []
    ours = {domain_of(plain_address(each)) for each in entry.recipients}
    is_like_ours = "OWN_DOMAIN_UNPROVEN" in entry.reasons or is_under(author_of(entry).domain, ours)
    if is_like_ours and _PROOF.isdisjoint(entry.reasons) and _FORGERY.isdisjoint(entry.reasons):
        flags.append(_("May be forged"))
    return flags


def sender_of(config: Config, message: HeldMessage) -> Sender:
    record, headers = message.record, message.headers()
    shown = authors(headers.all("from"))
    address = plain_address(shown[0].address if shown else record.sender)
    standing: Literal["proven", "unproven", "forged", "poses as ours"] = "unproven"
    if hazards(config, message).forges_our_domain:
        standing = "poses as ours"
    elif not _FORGERY.isdisjoint(record.reasons):
        standing = "forged"
    # With several authors, the proof may be another's.
    elif not _PROOF.isdisjoint(record.reasons) and len({each.address for each in shown}) == 1:
        standing = "proven"
    replies = (plain_address(each.address) for each in mailboxes_in(headers.get("reply-to")))
    return Sender(
        shown_name(headers.get("from"), shown[0]) if shown else "",
        address,
        standing,
        _entry_for(address),
        # A mailing writes its reader's address here at times, who may be another recipient.
        next((domain_of(each) for each in replies if domain_of(each) != domain_of(address)), ""),
        domain_of(plain_address(record.sender)),
        record.client_name if record.client_name not in ("", "unknown") else record.client,
    )


def _entry_for(address: str) -> str | None:
    """Return the list entry for this address alone. A sender that calls itself *@x.org has none."""
    try:
        return address if address.find("@") > 0 and parsed_entry(address) == address else None
    except UsageError:
        return None
