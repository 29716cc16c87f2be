"""The named signals: small facts about a message that a person can follow. The model learns their weights."""

import re

from spamd.features.body import Body
from spamd.features.links import Links, shown_domain
from spamd.features.signal_words import FILE_KINDS, PASSWORD_PHRASES, REPLY_PREFIX, SIGNAL_OF_WORD
from spamd.features.tokens import Tokens, tokens_among, word_token
from spamd.mail.addresses import Mailbox, mailboxes_in
from spamd.mail.domains import registered_domain
from spamd.mail.file_types import suffix_of
from spamd.mail.headers import Headers
from spamd.mail.providers import has_rare_ending, is_free_hosting, is_free_mail
from spamd.mail.structure import OVER_LIMIT
from spamd.mail.walk import Message

# Cached features hold these by position: add at the end, and never remove or reorder.
SIGNALS = {
    "dollar": "mentions money",
    "winner": "says 'winner'",
    "password": "mentions a password",
    "inherit": "mentions an inheritance",
    "re_subject": "the subject starts as a reply",
    "attach": "has an attachment",
    "multiple_sent": "sent to several people",
    "cc": "someone is copied",
    "format": "has bold text, tables or images",
    "exclamation": "exclamation marks",
    "link_mismatch": "a link shows one domain and leads to another",
    "link_literal": "a link leads to a bare IP address",
    "link_shortener": "a link goes through a shortener",
    "link_to_sender": "a link leads to the sender's own domain",
    "name_mismatch": "the sender's name shows another address or domain",
    "name_in_address": "the sender's name agrees with the address",
    "reply_elsewhere": "replies go to another domain",
    "attach_program": "a program or macro file is attached",
    "attach_archive": "an archive is attached",
    "attach_document": "a document is attached",
    "attach_page": "a web page is attached",
    "image_only": "images and next to no text",
    # The reader never sets these six: they come with the sender's evidence. Older features may hold them.
    "spf_pass": "SPF passed",
    "spf_fail": "SPF failed",
    "dkim_pass": "DKIM passed",
    "dkim_fail": "DKIM failed",
    "dmarc_pass": "DMARC passed",
    "dmarc_fail": "DMARC failed",
    "disguised": "words are disguised",
    "hidden_text": "much text is hidden from the reader",
    "over_limit": "too large or too complex to be read whole",
    "malformed": "the MIME structure is broken",
    "automatic": "a bounce or an automatic reply",
    "attach_executable": "a program that runs when it is opened is attached, or is in an attached archive",
    "attach_script": "an attached web page or drawing runs a script",
    "from_free_mail": "the sender's address is at a provider where anyone can have a mailbox",
    "from_free_hosting": "the sender's domain is a name that a hosting service hands out",
    "from_rare_ending": "the sender's domain has an ending that little real mail uses",
    "from_random_domain": "the sender's domain reads like random letters",
    "from_odd_mailbox": "the part before the @ in the sender's address is long, numbered or random",
    "name_in_domain": "the sender's name agrees with the domain",
    "name_unrelated": "the sender's name has nothing in common with the address",
    "name_disguised": "the letters of the sender's name are disguised",
    "brand_in_name": "the sender's name claims a well-known brand, and the address is not that brand's",
    "reply_free_mail": "replies go to another address, at a provider where anyone can have a mailbox",
    "link_free_hosting": "a link leads to a page on a service where anyone can put one up",
    "link_rare_ending": "a link leads to a domain with an ending that little real mail uses",
    "name_decorated": "the sender's name starts with symbols, or is padded with blanks",
    "recipient_in_subject": "the Subject or the sender's name repeats the recipient's address",
}
SIGNAL_NAMES = tuple(SIGNALS)

_FORMATTING = ("b ", "strong ", "table ", "img ")
_FAILURE = re.compile("deliver|failure|returned", re.IGNORECASE)
_FEW_WORDS = 15
_MOST_ADDRESSES = 8
_SIGNAL_WORDS = {word_token(word): word for word in (*SIGNAL_OF_WORD, b"passe")}
_SIGNAL_TOKENS = sorted(_SIGNAL_WORDS)
_POSITION = {name: position for position, name in enumerate(SIGNAL_NAMES)}


def is_automatic(headers: Headers, sender: Mailbox) -> bool:
    submitted, author = headers.get("auto-submitted").lower(), headers.get("from").lower()
    return (
        submitted.startswith(("auto-replied", "auto-generated (failure"))
        or headers.get("content-type").lower().startswith("multipart/report")
        or headers.get("precedence").lower() == "auto_reply"
        or bool(
            headers.get("x-autoreply") or headers.get("x-autorespond") or headers.get("x-failed-recipients")
        )
        or sender.address.startswith("mailer-daemon@")
        or (sender.address.startswith("postmaster@") and bool(_FAILURE.search(headers.get("subject"))))
        or ("@" not in author and ("mailer-daemon" in author or author.endswith("<>")))
    )


def word_signals(text: bytes, tokens: Tokens) -> dict[str, int]:
    """Count the signals of words. The tokens tell quickly which may be there, and the text which are."""
    found = {"exclamation": text.count(b"!")}
    for token in tokens_among(tokens, _SIGNAL_TOKENS):
        word = _SIGNAL_WORDS[token]
        if word == b"passe":
            closed_up = b" ".join(text.split())
            found["password"] = found.get("password") or any(
                phrase in closed_up for phrase in PASSWORD_PHRASES
            )
        elif b" %b " % word in text:
            found[SIGNAL_OF_WORD[word]] = 1
    return found


def address_signals(headers: Headers, sender: Mailbox, subject: str) -> dict[str, int]:
    domain = registered_domain(sender.domain)
    reply_to = mailboxes_in(headers.get("reply-to"))
    copied = headers.get("cc")
    recipients = f"{headers.get('to')},{copied}"
    name = sender.name.lower().strip("'\" ")
    heading = f"{subject.lower()} {name}"
    claimed = mailboxes_in(name) if "@" in name else None
    # Calendars and lists write in a person's name, and send the replies to that person.
    on_behalf = bool(claimed and reply_to and claimed[0].address == reply_to[0].address)
    claimed_domain = registered_domain(claimed[0].domain) if claimed else shown_domain(name)
    return {
        "re_subject": REPLY_PREFIX.match(subject) is not None,
        "multiple_sent": recipients.count("@") > 1
        and len({mailbox.address for mailbox in mailboxes_in(recipients)}) > 1,
        "cc": "@" in copied,
        "recipient_in_subject": "@" in heading
        and any(mailbox.address in heading for mailbox in mailboxes_in(headers.get("to"))[:_MOST_ADDRESSES]),
        "name_mismatch": claimed_domain not in ("", domain) and not on_behalf,
        "name_in_address": any(len(word) > 2 and word in sender.address for word in name.split()),
        "reply_elsewhere": bool(reply_to) and registered_domain(reply_to[0].domain) != domain,
        "reply_free_mail": any(
            mailbox.address != sender.address and is_free_mail(registered_domain(mailbox.domain))
            for mailbox in reply_to[:_MOST_ADDRESSES]
        ),
    }


def link_signals(links: Links, sender: Mailbox) -> dict[str, int]:
    return {
        "link_mismatch": links.misleading > 0,
        "link_literal": links.address_literals > 0,
        "link_shortener": links.shortened > 0,
        "link_to_sender": registered_domain(sender.domain) in links.domains,
        "link_free_hosting": any(map(is_free_hosting, links.hosts)),
        "link_rare_ending": any(map(has_rare_ending, links.domains)),
    }


def content_signals(message: Message, body: Body) -> dict[str, int]:
    has_image = bool(body.images) or any(file.media_type.startswith("image/") for file in message.attachments)
    found: dict[str, int] = {
        "attach": any(file.name and "signature" not in file.media_type for file in message.attachments),
        "format": any(tag.startswith(_FORMATTING) for tag in body.tags),
        "image_only": has_image and len(body.words.split(None, _FEW_WORDS)) < _FEW_WORDS,
        "attach_executable": message.has_executable,
        "attach_script": message.has_script,
        "disguised": body.disguised,
        "hidden_text": body.hides_text,
        "over_limit": body.cut,
        "malformed": bool(message.defects - {OVER_LIMIT}),
    }
    for file in message.attachments:
        if kind := FILE_KINDS.get(suffix_of(file.name)):
            found[kind] = 1
    return found


def packed(counts: dict[str, int]) -> bytes:
    """Return one byte for each of SIGNAL_NAMES."""
    signals = bytearray(len(SIGNAL_NAMES))
    for name, count in counts.items():
        if count:
            signals[_POSITION[name]] = min(count, 255)
    return bytes(signals)
