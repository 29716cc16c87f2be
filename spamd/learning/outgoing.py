"""Remembers whom our users write to, and under which Message-IDs. What a program sent does not count."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from spamd.config import Config
from spamd.mail.addresses import mailboxes_in
from spamd.mail.decoding import decode_words
from spamd.mail.domains import registered_domain
from spamd.mail.headers import Headers
from spamd.mail.lookalikes import domain_skeleton, name_skeleton
from spamd.store.backlog import store_sent
from spamd.store.history import as_author, authored_key, key_of

_TIMEOUT_SECONDS = 2.0
_MOST_RECIPIENTS = 100
_MARKS_OF_A_PROGRAM = ("x-autoreply", "x-autorespond", "x-sieve-redirected-from", "x-failed-recipients")
_AUTOMATIC_SUBJECT = re.compile(
    r"auto(matic)?([ -]?(reply|response))?:|out of (the )?office\b", re.IGNORECASE
)


def outgoing_keys(headers: Headers, sender: str, recipients: Sequence[str]) -> list[int]:
    """Return what to remember of a message that a user sent. `sender` is the envelope's."""
    if not sender or _is_from_a_program(headers):
        return []
    # Spam often poses as its recipient, so a copy to oneself must not make one's own address a contact.
    authors = mailboxes_in(headers.get("from"))
    own = {sender.lower(), *(mailbox.address for mailbox in authors)}
    addresses = {recipient.lower() for recipient in recipients[:_MOST_RECIPIENTS]} - own
    message_id = headers.get("message-id")
    keys = {key_of("message", message_id), *(authored_key(message_id, each.address) for each in authors[:1])}
    for address in addresses | own:
        domain = registered_domain(address.rpartition("@")[2])
        if address in own:
            keys.add(as_author(key_of("address", address)))
        else:
            keys |= {key_of("address", address), key_of("domain", domain)}
        keys |= {key_of("look", domain_skeleton(domain)), key_of("brand", domain.partition(".")[0])}
    addressees = mailboxes_in(f"{headers.get('to')}, {headers.get('cc')}")[:_MOST_RECIPIENTS]
    keys.update(key_of("name", name_skeleton(decode_words(each.name))) for each in (*authors, *addressees))
    return list(filter(None, keys))


def sent_copy_keys(headers: Headers) -> list[int]:
    """Return what to remember of a copy in a Sent folder, which has no envelope."""
    senders = mailboxes_in(headers.get("from"))
    if not senders or headers.get("return-path") == "<>":
        return []
    recipients = mailboxes_in(", ".join(headers.get(name) for name in ("to", "cc", "bcc")))
    return outgoing_keys(headers, senders[0].address, [mailbox.address for mailbox in recipients])


def record_outgoing(config: Config, earned: Iterable[tuple[str, int]], now: float) -> None:
    """Store each key with the login that sent its message, which is empty if there was none."""
    by_login = defaultdict(list)
    for login, key in earned:
        by_login[login].append(key)
    store_sent(config, by_login, now, _TIMEOUT_SECONDS)


def _is_from_a_program(headers: Headers) -> bool:
    return (
        not (headers.get("auto-submitted") or "no").lower().startswith("no")
        or headers.get("precedence").lower() in ("auto_reply", "bulk", "junk", "list")
        or headers.get("content-type").lower().startswith("multipart/report")
        or "mailer-daemon@" in headers.get("from").lower()
        or any(map(headers.get, _MARKS_OF_A_PROGRAM))
        or bool(_AUTOMATIC_SUBJECT.match(headers.text("subject")))
    )
