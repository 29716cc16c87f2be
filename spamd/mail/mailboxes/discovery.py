"""Finds a machine's inboxes, Junk and Sent folders, as patterns that take in later users too."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from spamd.config.training import TrainingSection
from spamd.mail.mailboxes.roles import FolderRole, role_of
from spamd.mail.mailboxes.servers import dovecot_settings, postfix_settings

_HOME = "/home/*"
_VIRTUAL_BASES = ("/var/vmail", "/srv/vmail", "/home/vmail", "/var/mail/vhosts", "/var/mail", "/srv/mail")
_BELOW_A_BASE = ("*/Maildir", "*/*/Maildir", "*", "*/*")
_DOVECOT_HOME = re.compile(r"^~|%h\b|%\{(?:userdb:)?home\}")
_DOVECOT_VARIABLE = re.compile(r"(?:[^/%]*%(?:\{[^}]*\})?)+[^/]*")
# Deeper down, a folder named Spam may be anything, such as a mailing list about it.
# Apple Mail's German and Dutch word for Junk is "advertising", which is also where people file newsletters.
_UNMISTAKABLE = re.compile(r"\.?(?:INBOX\.)?(?!Werbung$|Reclame$)[^.*?]+", re.IGNORECASE)


class Mailboxes(NamedTuple):
    ham: tuple[Path, ...] = ()
    spam: tuple[Path, ...] = ()
    sent: tuple[Path, ...] = ()


def training_mailboxes(training: TrainingSection) -> Mailboxes:
    """Return the configured patterns. For a kind that has none, look for some if the config says so."""
    listed = Mailboxes(training.ham, training.spam, training.sent)
    if training.find_mailboxes_under is None or all(listed):
        return listed
    found = find_mailboxes(training.find_mailboxes_under)
    return Mailboxes(*(given or others for given, others in zip(listed, found, strict=True)))


def find_mailboxes(machine: Path) -> Mailboxes:
    """Find Maildirs, or else mboxes. `machine` is the folder that holds etc/, home/ and var/."""
    maildirs, mbox_folders, spools = (
        [machine / os.path.normpath(place).lstrip("/") for place in places] for places in _places(machine)
    )
    if inboxes := _in_use(maildirs):
        # With LAYOUT=fs, Dovecot may keep the inbox beside the other folders.
        parents = [inbox.parent if inbox.name in ("INBOX", ".INBOX") else inbox for inbox in inboxes]
    else:
        parents = mbox_folders
        inboxes = tuple(
            spool for spool in dict.fromkeys(spools) if any(map(os.path.isfile, matches([spool])))
        )
    return Mailboxes(inboxes, _folders(parents, "Junk", machine), _folders(parents, "Sent", machine))


def matches(patterns: Iterable[Path]) -> list[Path]:
    """Return the paths that match the patterns. As in training, brackets are no wildcard."""
    return sorted(
        {Path(path) for pattern in patterns for path in glob.glob(str(pattern).replace("[", "[[]"))}
    )


def _places(machine: Path) -> tuple[list[str], list[str], list[str]]:
    """Return where Maildirs, folders of mboxes, and inboxes that are mboxes may be, likeliest first."""
    maildirs: list[str] = []
    mbox_folders, spools = [f"{_HOME}/mail", f"{_HOME}/Mail"], ["/var/mail/*"]
    for driver, path, inbox in _dovecot_locations(machine):
        if driver == "mbox":
            mbox_folders.append(path)
            spools.append(inbox or f"{path}/inbox")
        else:
            maildirs += [*([inbox] if inbox else []), path, f"{path}/INBOX"]
    postfix = postfix_settings(machine)
    if in_home := postfix.get("home_mailbox"):
        (maildirs if in_home.endswith("/") else spools).append(f"{_HOME}/{in_home}")
    bases = filter(None, (postfix.get("virtual_mailbox_base"), *_VIRTUAL_BASES))
    maildirs += [f"{_HOME}/Maildir", *(f"{base}/{below}" for base in bases for below in _BELOW_A_BASE)]
    return maildirs, mbox_folders, spools


def _dovecot_locations(machine: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the driver, the mail's folder and the inbox, from the settings of Dovecot 2.3 or 2.4."""
    settings, homes = {}, []
    for section, key, value in dovecot_settings(machine):
        if not section:
            settings[key] = value
        if key in ("mail_home", "home"):
            homes.append(value)
        elif key in ("args", "default_fields", "override_fields"):
            homes += re.findall(r"\bhome=((?:\{[^}]*\}|\S)+)", value)
    driver, *options = re.findall(r"(?:\{[^}]*\}|[^:])+", settings.get("mail_location", "")) or [""]
    named = dict(option.partition("=")[::2] for option in options[1:])
    path = settings.get("mail_path") or next(iter(options), "~/Maildir")
    inbox = settings.get("mail_inbox_path") or named.get("INBOX", "")
    for home in (*homes, _HOME):
        path_there, inbox_there = (
            _DOVECOT_VARIABLE.sub("*", _DOVECOT_HOME.sub(home.replace("\\", ""), place))
            for place in (path, inbox)
        )
        if inbox_there and not inbox_there.startswith("/"):
            inbox_there = f"{path_there}/{inbox_there}"
        yield settings.get("mail_driver", driver), path_there, inbox_there


def _in_use(candidates: Iterable[Path]) -> tuple[Path, ...]:
    chosen: list[Path] = []
    taken: set[Path] = set()
    for pattern in candidates:
        found = set(matches([pattern]))
        # With LAYOUT=fs, a user's Junk and Archive are Maildirs inside the inbox's.
        new = {path for path in found if _is_maildir(path) and not _is_maildir(path.parent)} - taken
        # A pattern that also takes in other folders would have their Junk learned as real mail.
        if new and not any(_holds_maildirs(path) for path in found - new - taken):
            chosen.append(pattern)
            taken |= new | {path.parent for path in new if path.name == "INBOX"}
    return tuple(chosen)


def _is_maildir(path: Path) -> bool:
    return os.path.isdir(path / "cur")


def _holds_maildirs(path: Path) -> bool:
    return any("cur" in folders for _, folders, _ in os.walk(path))


def _folders(parents: Iterable[Path], role: FolderRole, machine: Path) -> tuple[Path, ...]:
    return tuple(
        parent / name
        for parent in dict.fromkeys(parents)
        for name in sorted({path.name for path in matches([parent / "*", parent / ".*"])})
        if _UNMISTAKABLE.fullmatch(name) and role_of(name, machine) == role
    )
