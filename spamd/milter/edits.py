"""What we may answer the MTA, and ask of it at the end of a message."""

from typing import Any, Protocol

import milter

from spamd.engine import Decision
from spamd.mail.parameters import split_parameters
from spamd.milter.marks import tagged_subject, verdict_headers
from spamd.milter.transaction import Transaction

CONTINUE: int = milter.CONTINUE
NOREPLY: int = milter.NOREPLY
ACCEPT: int = milter.ACCEPT
DISCARD: int = milter.DISCARD
REJECT: int = milter.REJECT

# Postfix rereads the headers for each one that it deletes, so a flood of forged ones would stall it.
_MOST_HEADER_READS = 10_000_000


class Context(Protocol):
    """The part of pymilter's connection object that we use."""

    def getsymval(self, macro: str, /) -> str | None: ...
    def setsymlist(self, stage: int, macros: str, /) -> None: ...
    def addheader(self, name: str, value: str, /) -> None: ...
    def chgheader(self, name: str, index: int, value: str | None, /) -> None: ...
    def setreply(self, code: str, status: str, text: str, /) -> None: ...
    def quarantine(self, reason: str, /) -> None: ...
    def getpriv(self) -> Any: ...
    def setpriv(self, private: object, /) -> object: ...


def delete_forged(context: Context, mail: Transaction) -> bool:
    """Whether every incoming copy of our headers is gone."""
    most = _MOST_HEADER_READS // max(mail.header_count, 1)
    for name, count in mail.forged.items():
        for index in range(min(count, most), 0, -1):  # From the last, since those after it move up.
            context.chgheader(name, index, None)
    return all(count <= most for count in mail.forged.values())


def add_verdict(
    context: Context, mail: Transaction, decision: Decision, message_id: str, *, own_prefix: bool
) -> None:
    for name, value in verdict_headers(decision, message_id, own_prefix=own_prefix):
        context.addheader(name, _spaced(mail, value))


def tag_subject(context: Context, mail: Transaction, tag: str) -> None:
    _, parameters = split_parameters(mail.headers().get("content-type"))
    if mail.subject is None:
        context.addheader("Subject", _spaced(mail, tag))
    elif subject := tagged_subject(mail.subject, tag, parameters.get("charset", "")):
        context.chgheader("Subject", 1, _spaced(mail, subject))


def _spaced(mail: Transaction, value: str) -> str:
    return f" {value}" if mail.peer.keeps_space else value
