"""A held message for somebody who knows nothing of mail: who sent it, why it was held, and its text.

Nothing here names a recipient, so no header is passed on whole.
"""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from spamd.admin.helpdesk import Found
from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.errors import UsageError
from spamd.mail.addresses import Mailbox, authors, mailboxes_in
from spamd.metrics.decision_log import LoggedDecision
from spamd.policy.preferences import parsed_entry
from spamd.policy.rules import rules_named
from spamd.quarantine.index import Entry
from spamd.quarantine.maildir import HeldMessage
from spamd.quarantine.preview import hazards
from spamd.recipients.addresses import domain_of
from spamd.sender.hops import is_under

_MOST_SIGNS = 2
_WORTH_TELLING = 0.1  # In log odds.
_FORGERY = {"DMARC_FAIL", "OWN_DOMAIN_FORGED"}
_PROOF = {"DMARC_PASS", "DKIM_ALIGNED"}
_LISTED_HOST = "the computer that sent it is known for sending spam"
_LISTED_SITE = "it names a website that is known from spam"
_PROGRAM = "it carries a program that could harm your computer"

# What speaks against a message, the most telling first.
SIGNS = {
    "OWN_DOMAIN_FORGED": "it pretends to come from our own domain",
    "ATTACH_EXECUTABLE": _PROGRAM,
    "ATTACH_PROGRAM": _PROGRAM,
    "DMARC_FAIL": "the sender's address seems to be forged",
    "OWN_DOMAIN_IN_NAME": "a stranger is using the name of our own domain",
    "BRAND_IN_NAME": "it bears the name of a well-known company, but does not come from it",
    "ATTACH_SCRIPT": "an attached page or picture runs a script when it is opened",
    "RELAYED_TO_OTHER": "it was written to somebody else, and a stranger passed it on",
    "BORROWED_NAME": "a stranger is using the name of somebody you may know",
    "LOOK_ALIKE": "the sender's address only looks like a familiar one",
    "UNUSUALLY_UNSIGNED": "unlike this sender's earlier mail, it does not prove where it is from",
    "BACKSCATTER": "it is an automatic answer to mail that nobody here sent",
    "LINK_MISMATCH": "a link shows one website and leads to another",
    **dict.fromkeys(("SPAMHAUS_SBL", "SPAMHAUS_CSS", "SPAMHAUS_XBL", "SPAMCOP", "PSBL"), _LISTED_HOST),
    **dict.fromkeys(("MAILSPIKE_BAD", "ZONE_CLIENT", "NETWORK_SPAM"), _LISTED_HOST),
    **dict.fromkeys(("SPAMHAUS_DBL", "SURBL", "URIBL", "ZONE_DOMAIN", "LINK_SPAM"), _LISTED_SITE),
    "SENDER_SPAM": "this address has sent spam before",
    **dict.fromkeys(("DOMAIN_SPAM", "SIGNER_SPAM"), "the sender's domain has sent spam before"),
    "NAME_MISMATCH": "the sender's name does not match the real address",
    **dict.fromkeys(
        ("SPF_FAIL", "SPF_SOFT"), "it came from a computer that does not send mail for that address"
    ),
    "SENDER_DOMAIN_MISSING": "its return address does not exist",
    "DISGUISED": "some words are disguised to get past filters",
    "NAME_DISGUISED": "the sender's name is disguised to get past filters",
    "FROM_RANDOM_DOMAIN": "the sender's address reads like random letters",
    "HIDDEN_TEXT": "much of its text is hidden from the reader",
    "LINK_LITERAL": "a link leads to a website with no name",
    "ATTACH_PAGE": "a web page is attached, which is a common way to steal passwords",
    "IMAGE_ONLY": "it is almost only pictures",
    **dict.fromkeys(
        ("SPAMHAUS_PBL", "RDNS_GENERIC", "RDNS_NONE"), "it did not come from a proper mail server"
    ),
    "LINK_SHORTENER": "a link hides where it leads",
    "LINK_FREE_HOSTING": "a link leads to a page that anybody could have put up",
    "REPLY_FREE_MAIL": "an answer would go to a free mailbox, and not to the sender",
    "REPLY_ELSEWHERE": "an answer would go to somebody other than the sender",
}
# What holds mail whatever its score.
_RULES = {
    "GTUBE": "It contains the standard text for testing spam filters.",
    "SPAM_TRAP": "It was sent to an address that gets nothing but spam.",
    "OWN_LIST": "You have blocked this sender.",
    "BLOCK_LIST": "The sender is on a block list.",
}
_FLAGS = {
    "OWN_DOMAIN_FORGED": "Forged sender",
    "DMARC_FAIL": "Forged sender",
    "ATTACH_EXECUTABLE": "Program attached",
    "ATTACH_PROGRAM": "Program attached",
    "BLOCK_LIST": "Blocked sender",
}


class Sender(NamedTuple):
    name: str
    address: str  # With its domain in punycode, which shows up a look-alike.
    standing: Literal["proven", "unproven", "forged", "poses as ours"]
    entry: str | None  # For a list: this one address and no more.
    reply_to: str  # Only if it is another.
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
    """For a list, where the message itself is not read."""
    flags = list(dict.fromkeys(flag for code, flag in _FLAGS.items() if code in entry.reasons))
    flags += ["Held by a rule"] if "STAFF_ONLY" in entry.reasons else []
    ours = {domain_of(plain_address(each)) for each in entry.recipients}
    is_like_ours = "OWN_DOMAIN_UNPROVEN" in entry.reasons or is_under(author_of(entry).domain, ours)
    if is_like_ours and _PROOF.isdisjoint(entry.reasons) and _FORGERY.isdisjoint(entry.reasons):
        flags.append("May be forged")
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
        shown[0].name if shown else "",
        address,
        standing,
        _entry_for(address),
        # A mailing writes its reader's address here at times, who may be another recipient.
        next((domain_of(each) for each in replies if domain_of(each) != domain_of(address)), ""),
        domain_of(plain_address(record.sender)),
        record.client_name if record.client_name not in ("", "unknown") else record.client,
    )


def _entry_for(address: str) -> str | None:
    """A sender may call itself *@example.org, which on a list would be everyone there."""
    try:
        return address if address.find("@") > 0 and parsed_entry(address) == address else None
    except UsageError:
        return None


def why_held(entry: Entry, logged: LoggedDecision | None) -> str:
    """The log has the recipient's own reasons, and the weight of each sign, for as long as it keeps them."""
    decision = logged.decision if logged else None
    own = {address.lower() for address in entry.recipients}
    outcomes = [each for each in (decision.outcomes if decision else ()) if each.recipient.lower() in own]
    reasons = {*entry.reasons, *(reason for each in outcomes for reason in each.reasons)}
    if "STAFF_ONLY" in reasons and (names := sorted(rules_named(reasons))):
        return f"It matches the rule {' and '.join(names)}. Its recipients are not shown what a rule holds."
    if "BLOCK_LIST" not in reasons:
        reasons.discard("OWN_LIST")
    if rule := next((text for code, text in _RULES.items() if code in reasons), None):
        return rule
    weights = decision.signals if decision else {}
    signs = ", and ".join(_signs(reasons, weights))
    unguarded = decision.unguarded if decision else None
    if signs and unguarded is not None and unguarded <= sum(weights.values()):
        return f"It is very likely spam, because {signs}."
    first = "It reads much like the spam that has come here before."
    if "ALLOW_IGNORED" in reasons:
        return f"{first} The sender is allowed, but this message does not seem to be really from them."
    return f"{first} Also, {signs}." if signs else first


def _signs(reasons: Collection[str], weights: Mapping[str, float]) -> list[str]:
    shown = [code for code in SIGNS if code in reasons or code in weights]
    if any(weights.values()):
        shown = [code for code in shown if weights.get(code, 0) > _WORTH_TELLING or code in _FLAGS]
    shown.sort(key=lambda code: (code not in _FLAGS, -weights.get(code, 0)))
    return list(dict.fromkeys(SIGNS[code] for code in shown))[:_MOST_SIGNS]
