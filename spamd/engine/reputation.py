"""A message's history: what our outgoing mail and the labels of earlier mail say of its names.

From can be forged, so mail that proves its sender is judged by proven mail alone, and only proven names
earn a good reputation. An unproven name counts against a message only while we know it from spam alone.
"""

from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from spamd.features import ParsedMessage
from spamd.mail.addresses import mailboxes_in
from spamd.mail.domains import registered_domain
from spamd.mail.lookalikes import domain_skeleton, name_skeleton
from spamd.mail.memo import Memo
from spamd.mail.providers import is_open_to_anyone
from spamd.model.history import History
from spamd.sender.evidence import Evidence
from spamd.store.history import NO_KEY, Keys, as_author, authored_key, key_of
from spamd.store.popular import PopularDomains, shipped_table

Tables = Mapping[str, NDArray[Any]]
# A key's reputation is a set of these bits: it was seen in spam, in real mail, and in real mail often.
SPAM, HAM, REGULAR = 1, 2, 4
REGULAR_FROM = 3
_MOST_LINKS = 24
_UNSIGNED = ("dmarc_fail", "dmarc_enforced")
_CHANGED = (*_UNSIGNED, "own_domain_forged", "spf_fail", "spf_soft", "dkim_fail")
# Stored, so never to be changed: they turn a name's key into that of its proven, or its unproven, mail.
_PROVEN, _UNPROVEN = 0x510E527FADE682D1, 0x1F83D9ABFB41BD6B
# This turns an address's key into that of the mail which it passes on to us.
_FORWARDS = 0x5BE0CD19137E2179


def _keys_of_author(author: tuple[str, str]) -> tuple[int, ...]:
    address, name = author
    domain = registered_domain(address.rpartition("@")[2])
    return (
        key_of("address", address),
        key_of("domain", domain),
        key_of("name", name_skeleton(name)),
        key_of("look", domain_skeleton(domain)),
        key_of("brand", domain.partition(".")[0]),
        _link_keys[domain],
    )


# The same senders and links come again and again.
_author_keys = Memo(_keys_of_author, size=1024, longest=200, length=lambda author: sum(map(len, author)))
_link_keys: Memo[str, int] = Memo(partial(key_of, "link"), size=2048, longest=100)


def keys_of(parsed: ParsedMessage) -> Keys:
    sender, domain, name, look, brand, site = _author_keys[parsed.sender, parsed.sender_name]
    addressees = mailboxes_in("".join(parsed.headers.all("to")[-1:]))
    addressee = key_of("address", addressees[0].address) if addressees else NO_KEY
    return Keys(
        sender,
        domain,
        tuple([key_of("message", each) for each in dict.fromkeys((*parsed.replies_to, *parsed.about))]),
        tuple([_link_keys[link] for link in sorted(parsed.link_domains)[:_MOST_LINKS]]),
        name,
        look,
        brand,
        addressee if parsed.about else NO_KEY,
        key_of("list", parsed.list_id),
        site,
        addressee,
    )


def sent_keys(keys: Keys) -> list[int]:
    """Return the keys to look for among those of our outgoing mail."""
    ours = map(as_author, (keys.sender, keys.addressee, keys.bounced_to))
    return [
        key
        for key in (keys.sender, keys.domain, keys.name, keys.look, keys.brand, *keys.replies, *ours)
        if key
    ]


def marked_keys(keys: Keys, evidence: Evidence) -> set[int]:
    """Return the keys whose reputation this message's label changes."""
    if _was_passed_on(evidence):
        # Its signer may have had no part in sending it here.
        return {*keys.links, keys.sender, keys.addressee ^ _FORWARDS} - {NO_KEY, _FORWARDS}
    marked = {*keys.links, *_proven_names(evidence, "")}
    if not evidence.shows_forgery:
        marked |= {keys.sender, keys.domain, keys.name, keys.look, keys.brand}
    if keys.sender and evidence.from_authenticated:
        marked |= {keys.sender ^ _PROVEN, keys.domain ^ _PROVEN}
    elif keys.sender and evidence.from_unauthenticated:
        marked.add(keys.domain ^ _UNPROVEN)
    return marked - {NO_KEY}


def history_of(
    keys: Keys,
    evidence: Evidence,
    sent: Container[int],
    known: Callable[[int], int],
    popular: PopularDomains | None = None,
) -> History:
    """Return what is known of the message's names. `popular` defaults to the shipped table of domains."""
    popular = popular or shipped_table()
    domain = registered_domain(evidence.from_domain)
    site = _link_keys[domain] or keys.site
    was_checked = evidence.from_authenticated or evidence.from_unauthenticated
    has_own_domain = bool(domain) and was_checked and not is_open_to_anyone(domain)
    is_popular = has_own_domain and site in popular
    listed_at = evidence.list_domain
    is_popular_list = (
        bool(listed_at) and not is_open_to_anyone(listed_at) and _link_keys[listed_at] in popular
    )
    is_list_post = bool(listed_at) and "signed_for_other" in evidence.signals
    proven = _PROVEN if evidence.from_authenticated else 0
    unusual = bool(
        evidence.from_unauthenticated
        and known(keys.domain ^ _PROVEN) & REGULAR
        and not known(keys.domain ^ _UNPROVEN) & HAM
    )
    written_to = keys.sender in sent
    is_reply = any(key in sent for key in keys.replies)
    # A user's other address is known by the real mail that came through it, or by mail sent from it.
    is_relayed = _was_passed_on(evidence) and not (
        written_to or is_reply or known(keys.addressee ^ _FORWARDS) & HAM or as_author(keys.addressee) in sent
    )
    # Whoever relays a signed message can also pose as a small list.
    earns_credit = not is_relayed and (is_popular_list or not is_list_post)
    is_stranger = not (written_to or known(keys.sender) & HAM or as_author(keys.sender) in sent)
    is_strange_brand = not (keys.brand in sent or known(keys.brand) & HAM)
    signers = list(map(known, _proven_names(evidence, "signer:")))
    networks = list(map(known, _proven_names(evidence, "net:")))
    own = [known(keys.sender ^ proven), *map(known, _proven_names(evidence, "from:"))] if proven else []
    return History(
        prior_corr=written_to and not (unusual or evidence.shows_forgery),
        reply_to_us=is_reply,
        sender_spam=known(keys.sender ^ proven) == SPAM and not written_to,
        domain_spam=known(keys.domain ^ proven) == SPAM and not written_to and keys.domain not in sent,
        link_spam=SPAM in map(known, keys.links),
        signer_spam=SPAM in signers,
        network_spam=SPAM in networks,
        sender_ham=HAM | REGULAR in (*own, *signers) and earns_credit,
        network_ham=HAM | REGULAR in networks,
        unusually_unsigned=unusual,
        borrowed_name=is_stranger and (keys.name in sent or bool(known(keys.name) & REGULAR)),
        look_alike=is_strange_brand and (keys.look in sent or bool(known(keys.look) & REGULAR)),
        # Only where the addressee is known to send through us would we know of a true bounce's message.
        backscatter=as_author(keys.bounced_to) in sent and not is_reply,
        relayed_to_other=is_relayed,
        established_sender=is_popular and evidence.from_authenticated and not (is_relayed or is_list_post),
        established_list=is_popular_list,
        established_unproven=is_popular
        and not (evidence.from_authenticated or "forwarded" in evidence.signals),
        small_sender=has_own_domain and not is_popular,
        link_unknown=bool(site) and any(link != site and link not in popular for link in keys.links),
    )


def _was_passed_on(evidence: Evidence) -> bool:
    return "signed_for_other" in evidence.signals and not evidence.list_domain


def about_our_mail(parsed: ParsedMessage, sent: Container[int]) -> ParsedMessage | None:
    """Return a bounce or automatic reply without its quotation, if it quotes mail that we sent."""
    return parsed.without_quotation if any(key_of("message", each) in sent for each in parsed.about) else None


def forgery_keys(parsed: ParsedMessage, evidence: Evidence) -> list[int]:
    """Return the keys of outgoing mail that bear on a forgery: the message, its author and its relays."""
    if not evidence.shows_forgery:
        return []
    envelope = evidence.envelope_domain if "spf_pass" in evidence.signals else ""
    proven = filter(None, (envelope, evidence.client_name, *evidence.signers))
    return [
        authored_key(parsed.message_id, parsed.sender),
        as_author(key_of("address", parsed.sender)),
        *(key_of("domain", registered_domain(name)) for name in proven),
    ]


def reconciled(evidence: Evidence, parsed: ParsedMessage, sent: Container[int]) -> Evidence:
    """Return the evidence with its signs of forgery corrected by what we have sent.

    Bounces of our mail are seldom signed, and our own mail comes back changed from lists. But a user who
    sends through us has not posted to a list that none of us has written to.
    """
    if not evidence.shows_forgery:
        return evidence
    is_ours, author_sends_here, *written_to = (key in sent for key in forgery_keys(parsed, evidence))
    expected = _CHANGED if is_ours else _UNSIGNED if about_our_mail(parsed, sent) else ()
    signals = [name for name in evidence.signals if name not in expected]
    if author_sends_here and not (expected or any(written_to) or "arc_trusted" in signals):
        signals = ["own_domain_forged" if name == "own_domain_unproven" else name for name in signals]
    return replace(evidence, signals=tuple(signals))


def reputation_tables(reputations: Mapping[int, int]) -> Tables:
    keys = sorted(reputations)
    return {
        "reputation_keys": np.array(keys, np.int64),
        "reputations": np.array([reputations[key] for key in keys], np.uint8),
    }


class Reputations:
    """One model's reputations. Called with a key, it returns that key's bits."""

    def __init__(self, tables: Tables) -> None:
        # A memoryview gives Python's own numbers, several times faster than numpy for a single one.
        self._keys = tables.get("reputation_keys", np.zeros(0, np.int64)).data
        self._bits = tables.get("reputations", np.zeros(0, np.uint8)).data

    def __call__(self, key: int) -> int:
        row = bisect_left(self._keys, key)
        return self._bits[row] if row < len(self._keys) and self._keys[row] == key else 0


def _proven_names(evidence: Evidence, kind: str) -> Iterable[int]:
    return (key_of("proven", name) for name in evidence.authenticated_names if name.startswith(kind))
