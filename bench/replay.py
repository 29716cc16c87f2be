"""The corpora's mail by source, as it would reach our server, and what the sender checks find in it.

Whatever a corpus's collector added could give the label away, so it is removed: trace headers, verdicts, and
the forwarding from the collector's other accounts. The collector's address becomes the recipient's.

Of `other-sites`, only From, the Subject, the text and a few other headers are original, and the From of
`german`, `french` and `bank` is made up. Nobody's From was proven in 2002, so for `spamassassin` the replay
assumes what the envelope suggests.
"""

import hashlib
import re
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, timedelta, timezone
from email.utils import format_datetime
from pathlib import Path
from typing import NamedTuple

from bench.internet import (
    SERVER_ADDRESS,
    SERVER_NAME,
    Arrival,
    Signer,
    address_in,
    arrival,
    made_up_domain,
    signers_in,
    zone,
)
from bench.mail import FOLDED_VALUE, split_message, without_verdicts
from harness.corpora import corpus
from harness.dns import DnsServer
from harness.mta import DOMAIN, RECIPIENTS
from harness.network import private_network
from harness.processes import scratch_folder
from harness.site import Site
from spamd.config import Config, load_config
from spamd.sender.checker import Checker
from spamd.sender.evidence import Evidence
from spamd.sender.verdict import conclude

OTHER_SITES = ("cwl", "scams", "markup", "german", "french", "parcels", "notices", "bank")
SOURCES = ("modern", "list", "spamassassin", *OTHER_SITES)

_FLAGS = re.IGNORECASE | re.MULTILINE
_COLLECTORS_HEADERS = rb"""
    (x-)?received(-spf)? (x-|old-)?return-path (x-)?delivered-to delivery-date (x-)?envelope-\S+ x-original-to
    x-apparently-to \S*authentication-results\S* x-authentication-warning arc-\S+ dkim-filter x-greylist
    x-forwarded-(to|for|encrypted) x-gm-\S+ x-google-\S+ x-ymail\S+ x-originating-ip x-mailman-rule-\S+
    (x-)?status x-keywords x-uidl? old-subject x-mime-autoconverted content-length lines x-recorded-proof
"""
_COLLECTORS_HEADER = re.compile(
    rb"^(?:%b)%b" % (b"|".join(_COLLECTORS_HEADERS.split()), FOLDED_VALUE), _FLAGS
)
_COLLECTORS_ADDRESS = re.compile(
    rb"[\w.+-]+@(?:example\.(?:com|org)|(?:test|bad)domain\.com|netnoteinc\.com|jmason\.org)\b"
    rb"|\b(?:user@gmail|test@gmail|stowe@aol)\.com|\bwebmaster@efi\.ie"
    rb"|\b(?:yyyy|zzzz|qqqq|jm)[\w.+-]*@[\w.]*spamassassin\.taint\.org",
    re.IGNORECASE,
)
_ADDRESSEES = re.compile(rb"^(?:To|Cc)" + FOLDED_VALUE, _FLAGS)
_FROM = re.compile(rb"^From" + FOLDED_VALUE, _FLAGS)
_DATE_OR_ID = re.compile(rb"^(?:Date|Message-ID)" + FOLDED_VALUE, _FLAGS)
_UNPROVEN = re.compile(rb"^X-Recorded-Proof: no\b", _FLAGS)
# Mailman adds a footer, which breaks the author's signature.
_CHANGED_BY_LIST = re.compile(rb"^X-Mailman-Version:", _FLAGS)
_FORWARDED_BY_GMAIL = "+caf_="
_SENDER_BEFORE_FORWARDING = re.compile(rb"smtp\.mailfrom=\"?([^\s;]+)")
_ZONES = (0, 0, 0, 1, 2, -4, -5, -7, -8)


class Message(NamedTuple):
    source: str
    path: Path
    is_spam: bool


class Checked(NamedTuple):
    message: Message
    arrival: Arrival
    evidence: Evidence


def messages(source: str) -> list[Message]:
    """Return the mail of one of `SOURCES` by file name, or that of `spamassassin/train` or `/test`."""
    name, _, split = source.partition("/")
    if name in OTHER_SITES:
        found = [(path, path.parent.parent.name) for path in corpus("other-sites").glob(f"*am/{name}/*")]
    else:
        found = [(path, path.parent.name) for path in (corpus(name) / split).glob("**/*am/*")]
    found.sort(key=lambda each: each[0].name)
    return [Message(name, path, label == "spam") for path, label in found]


def replayed(message: Message, recipient: str = RECIPIENTS[0], from_line: bytes = b"") -> Arrival:
    """Return the message as it arrives for this recipient. A `from_line` replaces its From header."""
    raw = message.path.read_bytes().replace(b"\r\n", b"\n")
    recorded, body = split_message(without_verdicts(raw))
    recorded = _FROM.sub(lambda field: from_line or field[0], recorded)
    head = _COLLECTORS_HEADER.sub(b"", recorded)
    head = _ADDRESSEES.sub(lambda field: _COLLECTORS_ADDRESS.sub(recipient.encode(), field[0]), head)
    sender = _envelope_sender(recorded, message.path.name)
    signers: list[Signer] | None
    if message.source in OTHER_SITES:
        # Their signatures were not kept. A well-run host signs, in the name that it sends under.
        domain = sender.partition("@")[2]
        signers = [Signer(domain)]
        head = _DATE_OR_ID.sub(b"", head) + _date_and_id(message.path.name, domain)
    else:
        signers = None if _CHANGED_BY_LIST.search(head) else list(signers_in(head))
    return arrival(head + b"\n" + body, sender, signers)


def checked(mail: Sequence[Message]) -> list[Checked]:
    """Run the real sender checks on each message, with the default config. It needs root."""
    arrivals = list(map(replayed, mail))
    with scratch_folder() as folder, private_network(), DnsServer(folder, zone(arrivals)) as dns:
        config = load_config(Site(folder, dns={"resolvers": [dns.address]}).config_path)
        with closing(Checker(config)) as checker:
            return [
                Checked(message, each, _evidence(each, checker, config))
                for message, each in zip(mail, arrivals, strict=True)
            ]


def _envelope_sender(head: bytes, name: str) -> str:
    """Return the recorded sender, or else the author. Mail with no such proof comes from a stranger."""
    author, sender = address_in(head, "From"), address_in(head, "Return-Path")
    if sender and _FORWARDED_BY_GMAIL in sender:
        before = _SENDER_BEFORE_FORWARDING.search(head)
        sender = (
            address_in(b"Return-Path: %b\n" % before[1].replace(b'"', b""), "Return-Path") if before else None
        )
    if not re.search(rb"^Return-Path:", head, _FLAGS) and not _UNPROVEN.search(head):
        sender = author
    return sender or f"bounce@{made_up_domain(f'sender for {author or name}')}"


def _date_and_id(name: str, domain: str) -> bytes:
    """Those in the corpus are made up, and the same in all its mail, which a filter would learn."""
    digest = hashlib.sha256(name.encode()).digest()
    zone_of_sender = timezone(timedelta(hours=_ZONES[digest[0] % len(_ZONES)]))
    date = datetime(2025, 12, 1, tzinfo=zone_of_sender) + timedelta(seconds=9 * int.from_bytes(digest[1:3]))
    return f"Date: {format_datetime(date)}\nMessage-ID: <{digest[3:15].hex()}@{domain}>\n".encode()


def _evidence(mail: Arrival, checker: Checker, config: Config) -> Evidence:
    client = mail.client
    check = checker.begin(client.address, client.name, mail.sender, True, SERVER_NAME, SERVER_ADDRESS)
    check.headers(split_message(mail.raw)[0], [DOMAIN])
    return conclude(check.wait(), mail.raw, config).evidence
