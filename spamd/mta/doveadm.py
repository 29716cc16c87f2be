"""Finds, reads and moves one user's messages with doveadm, in the syntax that Dovecot 2.3 and 2.4 share.

No shell is involved, and a name that a user or a sender chose is always one argument, after `--`.
Every failure is an UnavailableError, but for a user whom Dovecot does not know.
"""

import os
import re
from collections.abc import Collection, Sequence
from datetime import date
from typing import NamedTuple

import msgspec

from spamd.errors import NoInputError, UnavailableError
from spamd.mta.programs import finished

_SECONDS = 300
_NO_SUCH_MAILBOX = 68
_HEADERS_AT_ONCE = 150
# To doveadm, a name with * or ? is many users; and a name with a slash may become a path.
_ONE_USER = re.compile(r"\w[\w.@+='-]*")


class Stored(NamedTuple):
    login: str
    mailbox: str
    mailbox_guid: str  # A search takes a mailbox's name for a pattern.
    uid: int
    is_read: bool
    headers: str  # The values of those that were asked for.


def search(
    login: str, since: date, any_of: Sequence[tuple[str, str]], headers: Collection[str]
) -> list[Stored]:
    """Return the messages since that day in which any of these headers contains its text."""
    named = [f"hdr.{name}" for name in headers]
    fields, found = " ".join(["mailbox", "mailbox-guid", "uid", "flags", *named]), set()
    for start in range(0, len(any_of), _HEADERS_AT_ONCE):
        tests = [
            word for test in any_of[start : start + _HEADERS_AT_ONCE] for word in ("OR", "HEADER", *test)
        ]
        printed = _doveadm(login, ["-f", "json", "fetch"], fields, "SINCE", str(since), "(", *tests[1:], ")")
        try:
            rows = msgspec.json.decode(
                printed.decode(errors="replace") or "[]", type=list[dict[str, str | int]]
            )
        except msgspec.DecodeError as error:
            raise UnavailableError(f"doveadm's answer cannot be read: {error}") from None
        for row in rows:
            mailbox, guid, uid, flags, *values = (str(row[field]) for field in fields.split())
            found.add(Stored(login, mailbox, guid, int(uid), "\\Seen" in flags.split(), "\n".join(values)))
    return sorted(found, key=lambda stored: (stored.mailbox != "INBOX", stored))


def read(stored: Stored) -> bytes:
    """Return the message, or nothing if it has gone. It does not become read."""
    return _doveadm(stored.login, ["-f", "pager", "fetch"], "text", *_only(stored)).removeprefix(b"text:\n")


def move(stored: Stored, mailbox: str) -> None:
    """Move the message, and make the mailbox if the user lacks it."""
    try:
        _doveadm(stored.login, ["move"], mailbox, *_only(stored))
    except _NoSuchMailbox:
        _doveadm(stored.login, ["mailbox", "create", "-s"], mailbox)
        _doveadm(stored.login, ["move"], mailbox, *_only(stored))


class UnknownUser(NoInputError):
    pass


class _NoSuchMailbox(UnavailableError):
    pass


def _only(stored: Stored) -> tuple[str, ...]:
    return "MAILBOX-GUID", stored.mailbox_guid, "UID", str(stored.uid)


def _doveadm(login: str, command: Sequence[str], *data: str) -> bytes:
    if not _ONE_USER.fullmatch(login):
        raise UnknownUser(login)
    done = finished("doveadm", [*command, "-u", login, "--", *data], _SECONDS)
    if done.returncode == os.EX_NOUSER:
        raise UnknownUser(login)
    # A search ends with status 0 even if the user's mail could not be opened.
    if done.returncode or (done.stdout.strip() == b"[]" and b" Error: " in done.stderr):
        complaint = " ".join(done.stderr.decode(errors="replace").split()) or f"status {done.returncode}"
        kind = _NoSuchMailbox if done.returncode == _NO_SUCH_MAILBOX else UnavailableError
        raise kind(f"doveadm failed: {complaint}")
    return done.stdout
