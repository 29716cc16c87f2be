"""What we may answer the MTA, and the changes that we ask of it at the end of a message."""

import email.header
import re
from collections.abc import Sequence
from typing import Any, Protocol

import milter

from spamd.engine import Decision
from spamd.errors import SpamdError
from spamd.mail.decoding import decode_text, decode_words
from spamd.mail.headers import split_parameters
from spamd.mail.identity import without_spam_tags
from spamd.mail.unwrapping import TAG_HEADER
from spamd.milter.transaction import OWN_PREFIX, VERDICT_PREFIX, Recipient, Transaction
from spamd.policy.actions import Action

CONTINUE: int = milter.CONTINUE
NOREPLY: int = milter.NOREPLY
ACCEPT: int = milter.ACCEPT
DISCARD: int = milter.DISCARD
REJECT: int = milter.REJECT
TEMPFAIL: int = milter.TEMPFAIL

# Postfix rereads the headers for each one that it deletes, so a flood of forged ones would stall it.
_MOST_HEADER_READS = 10_000_000
_MOST_STARS = 50
# With its name, a header must fit in the 998 characters of a line.
_LONGEST_LINE = 950

Header = tuple[str, str]


class Context(Protocol):
    """The part of pymilter's connection object that we use."""

    def getsymval(self, macro: str, /) -> str | None: ...
    def setsymlist(self, stage: int, macros: str, /) -> None: ...
    def addheader(self, name: str, value: str, index: int = -1, /) -> None: ...
    def delrcpt(self, recipient: str, /) -> None: ...
    def chgheader(self, name: str, index: int, value: str | None, /) -> None: ...
    def setreply(self, code: str, status: str, text: str, /) -> None: ...
    def quarantine(self, reason: str, /) -> None: ...
    def getpriv(self) -> Any: ...
    def setpriv(self, private: object, /) -> object: ...


def _most_deletions(mail: Transaction) -> int:
    return _MOST_HEADER_READS // max(mail.header_count, 1)


def is_flooded(mail: Transaction) -> bool:
    """Tell whether the message has too many copies of our headers for the MTA to delete."""
    return any(len(indexes) > _most_deletions(mail) for indexes in mail.forged.values())


def delete_forged(context: Context, mail: Transaction) -> None:
    for name, indexes in mail.forged.items():
        # From the last, since those after it move up.
        for index in reversed(indexes[: _most_deletions(mail)]):
            context.chgheader(name, index, None)


def add_headers(
    context: Context, mail: Transaction, headers: Sequence[Header], *, on_top: bool = False
) -> None:
    for name, value in headers:
        context.addheader(name, _spaced(mail, value), 0 if on_top else -1)


def set_subject(context: Context, mail: Transaction, subject: str) -> None:
    if mail.subject is None:
        context.addheader("Subject", _spaced(mail, subject))
    else:
        context.chgheader("Subject", 1, _spaced(mail, subject))


def removable(mail: Transaction, recipients: Sequence[Recipient]) -> list[str]:
    """Return the recipients in the form that `delrcpt` expects.

    Raise if the MTA could not be asked to take them all off.
    """
    if not mail.peer.removes_recipients:
        raise SpamdError("the MTA does not let milters remove recipients")
    if any(recipient.text != recipient.address for recipient in recipients):
        raise SpamdError("a recipient's address is not UTF-8")
    return [f"<{recipient.address}>" for recipient in recipients]


def _spaced(mail: Transaction, value: str) -> str:
    return f" {value}" if mail.peer.keeps_space else value


def figures(decision: Decision) -> tuple[str, str]:
    """Return the score and the probability as text. An unscored message has a score of zero.

    Delivery rules that read the score expect a number.
    """
    probability = "none" if decision.probability is None else f"{decision.probability:.6f}"
    return f"{decision.log_odds or 0:.3f}", probability


def verdict_headers(decision: Decision, message_id: str, *, own_prefix: bool) -> list[Header]:
    """Return our headers, under SpamAssassin's names or under ones that no delivery rule acts on."""
    prefix = OWN_PREFIX if own_prefix else VERDICT_PREFIX
    is_spam = decision.action is not Action.ACCEPT
    score, probability = figures(decision)
    status = (
        f"{'Yes' if is_spam else 'No'}, score={score} required={decision.required:.3f} "
        f"tests={','.join(decision.reasons) or 'none'} probability={probability} "
        f"model={decision.model or 'none'} id={message_id}"
    )
    if len(status) > _LONGEST_LINE:
        status = re.sub(r".{70,}?,", "\\g<0>\n\t", status)
    headers = [(f"{prefix}Flag", "YES")] if is_spam else []
    headers.append((f"{prefix}Status", status))
    headers.append((f"{prefix}Level", "*" * int(min(decision.log_odds or 0, _MOST_STARS))))
    if own_prefix:
        headers.append((f"{prefix}Action", decision.action.value))
    return headers


def tagged_subject(mail: Transaction, tag: str) -> tuple[str | None, list[Header]]:
    """Return the new Subject, or None where the tag is there already; and the headers that go with it.

    A tag that a message's identity does not ignore is noted in a header, so that it can be taken off again.
    """
    subject = (mail.subject or b"").replace(b"\r\n", b"\n").strip()
    try:
        text = subject.decode()
    except UnicodeDecodeError:
        # pymilter can only write UTF-8, so we guess the charset as mail clients do and write encoded words.
        body_charset = split_parameters(mail.headers().get("content-type"))[1].get("charset", "")
        charset = "windows-1252" if body_charset.lower() in ("", "utf-8") else body_charset
        letters = decode_words(decode_text(subject.replace(b"\n", b""), charset))
        text = email.header.Header(letters, "utf-8", header_name=f"Subject: {tag}").encode()
    if tag.lower() in decode_words(text).lower():
        return None, []
    written = tag
    if not tag.isascii():
        # No space is shown between two encoded words.
        gap = " " * text.startswith("=?")
        written = email.header.Header(tag + gap, "utf-8", header_name="Subject").encode()
    return f"{written} {text}".rstrip(), [(TAG_HEADER, written)] if without_spam_tags(tag) else []
