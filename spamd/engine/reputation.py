"""A message's history: what our outgoing mail and the labels of earlier mail say of its names.

From can be forged, so mail that proves its sender is judged by proven mail alone, and only proven names
earn a good reputation. An unproven name counts against a message only while we know it from spam alone.
"""

from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from spamd.features import ParsedMessage
from spamd.mail.addresses import mailboxes_in
from spamd.mail.domains import registered_domain
from spamd.mail.lookalikes import domain_skeleton, name_skeleton
from spamd.model.history import History
from spamd.model.layers import Tables
from spamd.sender.evidence import Evidence
from spamd.store.history import NO_KEY, Keys, as_author, authored_key, key_of

# A key's reputation is a set of these bits: it was seen in spam, in real mail, and in real mail often.
SPAM, HAM, REGULAR = 1, 2, 4
REGULAR_FROM = 3
_MOST_LINKS = 24
_UNSIGNED = ("dmarc_fail", "dmarc_enforced")
_CHANGED = (*_UNSIGNED, "own_domain_forged", "spf_fail", "spf_soft", "dkim_fail")
# Stored, so never to be changed: they turn a name's key into that of its proven, or its unproven, mail.
_PROVEN, _UNPROVEN = 0x510E527FADE682D1, 0x1F83D9ABFB41BD6B


def keys_of(parsed: ParsedMessage) -> Keys:
    domain = registered_domain(parsed.sender.rpartition("@")[2])
    addressees = mailboxes_in(parsed.headers.get("to")) if parsed.about else ()
    return Keys(
        key_of("address", parsed.sender),
        key_of("domain", domain),
        tuple([key_of("message", each) for each in dict.fromkeys((*parsed.replies_to, *parsed.about))]),
        tuple([key_of("link", link) for link in sorted(parsed.link_domains)[:_MOST_LINKS]]),
        key_of("name", name_skeleton(parsed.sender_name)),
        key_of("look", domain_skeleton(domain)),
        key_of("brand", domain.partition(".")[0]),
        key_of("address", addressees[0].address) if addressees else NO_KEY,
        key_of("list", parsed.list_id),
    )


def sent_keys(keys: Keys) -> list[int]:
    """Those to look for among the keys of our outgoing mail."""
    ours = map(as_author, (keys.sender, keys.bounced_to))
    return [
        key
        for key in (keys.sender, keys.domain, keys.name, keys.look, keys.brand, *keys.replies, *ours)
        if key
    ]


def marked_keys(keys: Keys, evidence: Evidence) -> set[int]:
    """Those whose reputation this message's label bears on."""
    marked = {*keys.links, *_proven_names(evidence, "")}
    if not evidence.shows_forgery:
        marked |= {keys.sender, keys.domain, keys.name, keys.look, keys.brand}
    if keys.sender and evidence.from_authenticated:
        marked |= {keys.sender ^ _PROVEN, keys.domain ^ _PROVEN}
    elif keys.sender and evidence.from_unauthenticated:
        marked.add(keys.domain ^ _UNPROVEN)
    return marked - {NO_KEY}


def history_of(keys: Keys, evidence: Evidence, sent: Container[int], known: Callable[[int], int]) -> History:
    proven = _PROVEN if evidence.from_authenticated else 0
    unusual = bool(
        evidence.from_unauthenticated
        and known(keys.domain ^ _PROVEN) & REGULAR
        and not known(keys.domain ^ _UNPROVEN) & HAM
    )
    written_to = keys.sender in sent
    is_reply = any(key in sent for key in keys.replies)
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
        sender_ham=HAM | REGULAR in (*own, *signers),
        network_ham=HAM | REGULAR in networks,
        unusually_unsigned=unusual,
        borrowed_name=is_stranger and (keys.name in sent or bool(known(keys.name) & REGULAR)),
        look_alike=is_strange_brand and (keys.look in sent or bool(known(keys.look) & REGULAR)),
        # Only where the addressee is known to send through us would we know of a true bounce's message.
        backscatter=as_author(keys.bounced_to) in sent and not is_reply,
    )


def about_our_mail(parsed: ParsedMessage, sent: Container[int]) -> ParsedMessage | None:
    """A bounce or an automatic reply without what it quotes, if that is mail which we sent."""
    return parsed.without_quotation if any(key_of("message", each) in sent for each in parsed.about) else None


def forgery_keys(parsed: ParsedMessage, evidence: Evidence) -> list[int]:
    """Those of our outgoing mail that bear on a forgery: the message, its author, and who passed it on."""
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
    """Signs of forgery, in the light of what we have sent.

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
    """Those that belong to one model."""

    def __init__(self, tables: Tables) -> None:
        # A memoryview gives Python's own numbers, several times faster than numpy for a single one.
        self._keys = tables.get("reputation_keys", np.zeros(0, np.int64)).data
        self._bits = tables.get("reputations", np.zeros(0, np.uint8)).data

    def __call__(self, key: int) -> int:
        row = bisect_left(self._keys, key)
        return self._bits[row] if row < len(self._keys) and self._keys[row] == key else 0


def _proven_names(evidence: Evidence, kind: str) -> Iterable[int]:
    return (key_of("proven", name) for name in evidence.authenticated_names if name.startswith(kind))
