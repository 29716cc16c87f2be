"""Finds the users' inboxes, Junk and Sent folders, as patterns that take in later users too."""

import glob
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from spamd.admin.machine import Machine, read_text

_VIRTUAL_BASES = ("/var/vmail", "/srv/vmail", "/home/vmail", "/var/mail/vhosts", "/var/mail", "/srv/mail")
_BELOW_A_BASE = ("*/Maildir", "*/*/Maildir", "*", "*/*")
_JUNK_NAMES = ("Junk", "Spam", "junk", "spam", "Junk E-mail", "Junk Email", "INBOX.Junk", "INBOX.Spam")
_SENT_NAMES = ("Sent", "sent-mail", "Sent Items", "Sent Messages", "INBOX.Sent")
_DOVECOT_LOCATION = re.compile(r"^\s*mail_(?:location\s*=\s*maildir:|path\s*=\s*)([~/][^\s:]*)", re.MULTILINE)
_DOVECOT_VARIABLE = re.compile(r"[^/]*%[^/]*")


class Mailboxes(NamedTuple):
    ham: tuple[Path, ...] = ()
    spam: tuple[Path, ...] = ()
    sent: tuple[Path, ...] = ()


def matches(patterns: Iterable[Path]) -> list[Path]:
    """As in training, brackets are no wildcard."""
    return sorted(
        {Path(path) for pattern in patterns for path in glob.glob(str(pattern).replace("[", "[[]"))}
    )


def find_mailboxes(machine: Machine, mta_base: Path | None) -> Mailboxes:
    """Maildirs if there are any, else mboxes."""
    inboxes = _inbox_patterns(machine, mta_base)
    if inboxes:
        return Mailboxes(inboxes, _folders(inboxes, ".", _JUNK_NAMES), _folders(inboxes, ".", _SENT_NAMES))
    spool, homes = machine.at("/var/mail/*"), [machine.at("/home/*/mail"), machine.at("/home/*/Mail")]
    in_use = any(path.is_file() for path in matches([spool]))
    return Mailboxes(
        (spool,) if in_use else (), _folders(homes, "", _JUNK_NAMES), _folders(homes, "", _SENT_NAMES)
    )


def _inbox_patterns(machine: Machine, mta_base: Path | None) -> tuple[Path, ...]:
    bases = [*([mta_base] if mta_base else []), *map(machine.at, _VIRTUAL_BASES)]
    candidates = [
        *_dovecot_locations(machine),
        machine.at("/home/*/Maildir"),
        *(base / below for base in bases for below in _BELOW_A_BASE),
    ]
    chosen: list[Path] = []
    for pattern in candidates:
        found = set(matches([pattern]))
        maildirs = {path for path in found if Path(path, "cur").is_dir()}
        # A pattern that also takes in other folders would teach their Junk as real mail.
        holds_others = any(not path.is_file() and any(path.rglob("cur")) for path in found - maildirs)
        if maildirs - set(matches(chosen)) and not holds_others:
            chosen.append(pattern)
    return tuple(chosen)


def _dovecot_locations(machine: Machine) -> Iterator[Path]:
    for file in matches([machine.at("/etc/dovecot/*.conf"), machine.at("/etc/dovecot/conf.d/*.conf")]):
        try:
            locations = _DOVECOT_LOCATION.findall(read_text(file))
        except PermissionError:
            continue
        for location in locations:
            yield machine.at(_DOVECOT_VARIABLE.sub("*", re.sub("^~", "/home/*", location)))


def _folders(parents: Iterable[Path], prefix: str, names: Iterable[str]) -> tuple[Path, ...]:
    patterns = (parent / f"{prefix}{name}" for parent in parents for name in names)
    return tuple(pattern for pattern in patterns if matches([pattern]))
