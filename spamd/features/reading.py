"""From bytes to features in one pass. The daemon, `check` and the trainer all come through here."""

import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from spamd.features import signals
from spamd.features.body import Body, read_body
from spamd.features.content import Content
from spamd.features.header_terms import MOST_FIELDS, STANDARD_FIELDS, header_terms
from spamd.features.links import Links, examine_links, host_of
from spamd.features.names import sender_signals
from spamd.features.record import Features
from spamd.features.tokens import Terms, hash_terms, hash_with_regions
from spamd.features.words import split_words, undisguise, without_blank_padding
from spamd.mail.addresses import Mailbox, authors
from spamd.mail.headers import Headers
from spamd.mail.identity import without_spam_tags
from spamd.mail.structure import OVER_LIMIT, Role
from spamd.mail.walk import Message, read_message

TOKENIZER_VERSION = 3
GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
_SUBJECT_LENGTH = 400
_NOBODY = Mailbox("", "")
_MOST_IDS = 8
_MOST_TAGS = 150
_IN_ANGLES = re.compile(r"<[^<>\s]++>")
_QUOTED_ID = re.compile(r"(?i:message-id):\s{0,9}(<[^<>\s]{1,300}+>)")


class ParsedMessage(NamedTuple):
    """All that the rest of spamd knows of a message's content."""

    features: Features
    terms: Terms  # the words behind `features.tokens`
    excerpt_terms: list[Terms]
    headers: Headers
    sender: str  # the From address, in lower case; empty if there is none
    senders: tuple[str, ...]  # that, and any other address that a client could show as the sender
    sender_name: str
    list_id: str  # in lower case, without its name and brackets
    message_id: str  # Message-IDs are as written, with their brackets
    replies_to: tuple[str, ...]
    quotes: bool  # it has lines after `>`, or a block quotation
    link_domains: frozenset[str]  # registered domains in punycode, or IP addresses
    all_link_domains: frozenset[str]  # with those of link shorteners and click counters
    automatic: bool  # it claims to be a bounce or an automatic reply
    about: tuple[str, ...]  # the messages that it then claims to answer
    # If there are any: the same without what it quotes. Anyone can make the claim, so check `about` first.
    without_quotation: "ParsedMessage | None"
    content: Content | None = None  # only where it is asked for


def extract(source: bytes | BinaryIO, with_content: bool = False) -> ParsedMessage:
    """Read any bytes as a message. A file is read from its start, and never held in memory whole."""
    return extract_all([source], with_content)[0]


def extract_all(sources: Iterable[bytes | BinaryIO], with_content: bool = False) -> list[ParsedMessage]:
    """Read many messages faster: taking all through one step at a time keeps the CPU's caches warm."""
    readers = [_read(read_message(source), source if with_content else None) for source in sources]
    return [parsed for step in zip(*readers, strict=True) for parsed in step if parsed]


def _read(
    message: Message, source: bytes | BinaryIO | None, unquoted: bool = False
) -> Iterator[ParsedMessage | None]:
    """Yield None after each step, and the result after the last. With `source`, that has the content."""
    headers = message.headers
    senders = authors(headers.all("from"))
    sender = senders[0] if senders else _NOBODY
    automatic = signals.is_automatic(headers, sender)
    subject, subject_is_disguised = undisguise(_subject(headers))
    # After "Undeliverable:" or the like comes the user's own Subject.
    subject_words = split_words(subject.partition(":")[0] if unquoted else subject)
    fields = header_terms(headers, subject_words)
    if too_many_fields := len(fields) > MOST_FIELDS:
        fields = [field for field in fields if field[0] in STANDARD_FIELDS][:MOST_FIELDS]
    yield None

    body = read_body(message, too_many_fields or OVER_LIMIT in message.defects, unquoted)
    body.disguised |= subject_is_disguised
    yield None

    links = examine_links(body.links)
    structure = _structure_terms(message, body, links)
    yield None

    terms, *excerpts = [
        Terms(fields, structure, b" ".join((b"", *subject_words, words, b"")))
        for words in (body.words, *body.excerpts)
    ]
    tokens, regions = hash_with_regions(terms)
    excerpt_tokens = tuple(map(hash_terms, excerpts))
    yield None

    counts = {
        **signals.word_signals(terms.text, tokens),
        **signals.address_signals(headers, sender, subject),
        **sender_signals(sender),
        **signals.link_signals(links, sender),
        **signals.content_signals(message, body),
        "automatic": automatic,
    }
    yield None

    # A bounce may quote the test string in any form.
    gtube = not automatic and any(
        GTUBE in part.text for part in message.texts if part.role is not Role.RETURNED
    )
    replies_to = _IN_ANGLES.findall(headers.get("references") + headers.get("in-reply-to"))[-_MOST_IDS:]
    about = _about(message, replies_to) if automatic else ()
    yield ParsedMessage(
        features=Features(tokens, signals.packed(counts), gtube, excerpt_tokens, regions),
        terms=terms,
        excerpt_terms=excerpts,
        headers=headers,
        sender=sender.address,
        senders=tuple(dict.fromkeys([mailbox.address for mailbox in senders])),
        sender_name=sender.name,
        list_id=headers.get("list-id").rpartition("<")[2].partition(">")[0].strip().lower(),
        message_id=headers.get("message-id"),
        replies_to=tuple(replies_to),
        quotes=any("\n>" in text for text in body.shown)
        or any(tag.startswith("blockquote ") for tag in body.tags),
        link_domains=links.own_domains,
        all_link_domains=links.domains,
        automatic=automatic,
        about=about,
        without_quotation=[*_read(message, None, unquoted=True)][-1] if about and not unquoted else None,
        content=None if source is None else Content(source, message, body, links),
    )


def _structure_terms(message: Message, body: Body, links: Links) -> list[tuple[str, list[bytes]]]:
    """Return the links, files, parts and markup as labelled words."""
    groups = {
        "part": [part.encode() for part in message.layout],
        "link": [name.encode() for name in (*links.hosts, *links.domains)],
        "link ending": [domain.rpartition(".")[2].encode() for domain in links.domains],
        "image host": [host_of(url).encode() for url in body.images[:20]],
        "file": split_words(" ".join([file.name[-100:] for file in message.attachments])),
        "markup": list(map(str.encode, sorted(body.tags)[:_MOST_TAGS])),
    }
    return [(label, words) for label, words in groups.items() if words]


def _subject(headers: Headers) -> str:
    subject = without_spam_tags(headers.text("subject"))
    return subject if len(subject) <= _SUBJECT_LENGTH else without_blank_padding(subject)[:_SUBJECT_LENGTH]


def _about(message: Message, replies_to: list[str]) -> tuple[str, ...]:
    """Return the Message-IDs that a bounce names: in an enclosed copy, in quoted headers, or as a reply."""
    enclosed = _IN_ANGLES.findall(" ".join(message.enclosed_ids))
    quoted = [found for part in message.texts for found in _QUOTED_ID.findall(part.text)]
    return tuple(dict.fromkeys(enclosed + quoted + replies_to[::-1]))[:_MOST_IDS]
