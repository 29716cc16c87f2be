"""Finds the mail files under a path, folder by folder, in a stable order and without reading them.

Of a Maildir only cur/ and new/ count: its subfolders are other mailboxes.

We read configured patterns with more rights than the folders' owners have, so from the first wildcard on no
link is followed, and before it only root's or our own.
"""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from spamd.errors import NoInputError
from spamd.mail.mailboxes.opening import open_entry, open_through_own_links, step_into
from spamd.mail.mailboxes.roles import FolderRole, MailClass, role_of, thunderbird_roles
from spamd.safeio import closed_after
from spamd.users import SITE, user_name

Warn = Callable[[str], None]
Opener = Callable[[str, int], int]

_DEEPEST = 40
_KINDS = {"ham": "real mail", "spam": "spam", None: "mail"}
_HOUSEKEEPING = re.compile(
    r"\..*|(dovecot[.-]|courier).*(?<!\.eml)|subscriptions|maildir(folder|size)|.*\.(msf|lock)|thumbs\.db"
    r"|desktop\.ini|(msgfilterrules|popstate)\.dat|filterlog\.html|table_of_contents|__macosx"
    r"|.*\.(plist|emlxpart)",
    re.IGNORECASE | re.DOTALL,
)


class Walk(NamedTuple):
    report: Warn
    kind: MailClass | None = (
        None  # What the mail is wanted as. Mail that its place shows to be other is left out,
    )
    left_out: Warn | None = None  # and named here, or else in `report`.
    follow_own_links: bool = True  # Links in a Maildir are never followed.
    apart: Collection[str] = ()  # Real paths of mailboxes that hold another kind of mail.

    def leave_out(self, path: str, what: str) -> None:
        (self.left_out or self.report)(f"{path}: left out of the {_KINDS[self.kind]}: {what}")

    def takes(self, path: str, real_parent: str, flagged: FolderRole | None = None) -> bool:
        if f"{real_parent}/{os.path.basename(path)}" in self.apart:
            return False
        if self.kind == "ham" and (role := flagged or role_of(path)):
            if not path.endswith(".sbd"):  # Thunderbird's folder of subfolders, beside the mailbox itself.
                self.leave_out(path, f"it is a {role} folder")
            return False
        return True


class MailFile(NamedTuple):
    parent: str
    name: str
    folder: int  # Open only until the next Folder is asked for.
    opener: Opener
    walk: Walk
    in_maildir: bool = False

    @property
    def path(self) -> str:
        return f"{self.parent}/{self.name}" if self.name else self.parent

    def stat(self) -> os.stat_result:
        return os.stat(self.name, dir_fd=self.folder) if self.name else os.fstat(self.folder)


class Folder(NamedTuple):
    path: str
    files: list[MailFile]


def maildir_flags(name: str) -> str:
    return name.partition(":2,")[2]


def describe(path: str, error: Exception) -> str:
    return f"{path}: {error.strerror if isinstance(error, OSError) and error.strerror else error}"


def named_folders(path: Path, walk: Walk) -> Iterator[Folder]:
    """Yield the folders under a path that the user typed, and so trusts."""
    with closed_after(os.open(path, os.O_RDONLY)) as descriptor:
        yield from _folders_under(str(path), descriptor, walk)


def _folders_under(path: str, descriptor: int, walk: Walk) -> Iterator[Folder]:
    """Yield the folders under an open path. A file comes as a folder that holds itself alone."""
    if stat.S_ISDIR(os.fstat(descriptor).st_mode):
        yield from _folders(path.rstrip("/"), descriptor, walk, ())
    else:
        yield Folder(path, [MailFile(path, "", descriptor, lambda name, file: os.dup(file), walk)])


def _folders(path: str, descriptor: int, walk: Walk, above: tuple[tuple[int, int], ...]) -> Iterator[Folder]:
    status = os.fstat(descriptor)
    place = (status.st_dev, status.st_ino)
    if place in above or len(above) > _DEEPEST:
        walk.report(f"{path}: folders are nested in a loop or more than {_DEEPEST} deep")
        return
    with os.scandir(descriptor) as entries:
        is_folder = {entry.name: _is_folder(entry) for entry in entries}
    if is_folder.get("cur") or (is_folder.get("new") and is_folder.get("tmp")):
        yield from _maildir(path, descriptor, [part for part in ("cur", "new") if part in is_folder], walk)
        return
    if os.path.basename(path) in ("cur", "new") and not any(is_folder.values()):
        yield Folder(path, _maildir_files(path, descriptor, walk))
        return
    opener = open_through_own_links if walk.follow_own_links else open_entry
    real_path = os.path.realpath(path)
    is_thunderbirds = (
        walk.kind == "ham" and walk.follow_own_links and any(n.endswith(".msf") for n in is_folder)
    )
    flagged = thunderbird_roles(real_path) if is_thunderbirds else {}
    if is_folder.get("Messages"):
        is_folder.pop("Attachments", None)  # Apple Mail keeps large ones beside the messages.
    names = [
        name
        for name in sorted(is_folder)
        if not _HOUSEKEEPING.fullmatch(name) and walk.takes(f"{path}/{name}", real_path, flagged.get(name))
    ]
    yield Folder(
        path, [MailFile(path, name, descriptor, opener, walk) for name in names if not is_folder[name]]
    )
    for name in filter(is_folder.get, names):
        try:
            with closed_after(opener(name, descriptor)) as child:
                yield from _folders(f"{path}/{name}", child, walk, (*above, place))
        except FileNotFoundError:
            continue
        except OSError as error:
            walk.report(describe(f"{path}/{name}", error))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _maildir(path: str, descriptor: int, parts: list[str], walk: Walk) -> Iterator[Folder]:
    files = []
    with ExitStack() as opened:
        for part in parts:
            try:
                opened_part = opened.enter_context(closed_after(open_entry(part, descriptor)))
                files += _maildir_files(f"{path}/{part}", opened_part, walk)
            except OSError as error:
                walk.report(describe(f"{path}/{part}", error))
        yield Folder(path, files)


def _maildir_files(path: str, descriptor: int, walk: Walk) -> list[MailFile]:
    return [
        MailFile(path, name, descriptor, open_entry, walk, in_maildir=True)
        for name in sorted(os.listdir(descriptor))
        if not name.startswith((".", "dovecot")) and "T" not in maildir_flags(name)
    ]


def matching_folders(pattern: Path, walk: Walk) -> Iterator[tuple[str, Folder]]:
    """Yield each folder with its user. Raise NoInputError if the pattern's fixed start cannot be opened.

    Unlike a shell's glob, it names the folders that it may not enter.
    """
    parts = pattern.absolute().parts
    fixed = next((index for index, part in enumerate(parts) if _has_wildcard(part)), len(parts))
    root = os.path.join(*parts[:fixed])
    try:
        with closed_after(open_through_own_links(root)) as descriptor:
            yield from _matches(root, descriptor, parts[fixed:], (), walk._replace(follow_own_links=False))
    except OSError as error:
        raise NoInputError(describe(root, error)) from error


def _has_wildcard(part: str) -> bool:
    return "*" in part or "?" in part


def _matches(
    path: str, descriptor: int, parts: Sequence[str], stars: tuple[str, ...], walk: Walk
) -> Iterator[tuple[str, Folder]]:
    if not parts:
        for folder in _folders_under(path, descriptor, walk):
            yield _user(stars), folder
        return
    part, *rest = parts
    real_path = os.path.realpath(path)
    for name in _names_like(part, descriptor):
        child_path = os.path.join(path, name)
        if not rest and name != part and not walk.takes(child_path, real_path):
            continue
        try:
            with closed_after((step_into if rest else open_entry)(name, descriptor)) as child:
                yield from _matches(child_path, child, rest, (*stars, name) if part == "*" else stars, walk)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            walk.report(describe(child_path, error))


def _names_like(part: str, folder: int) -> list[str]:
    if not _has_wildcard(part):
        return [part]
    with closed_after(open_entry(".", folder)) as listable:
        names = os.listdir(listable)
    # Brackets are common in folder names, as in [Gmail], so they are no wildcard.
    pattern = part.replace("[", "[[]")
    return sorted(
        name for name in names if fnmatchcase(name, pattern) and name.startswith(".") == part.startswith(".")
    )


def _user(stars: tuple[str, ...]) -> str:
    match stars:
        case (domain, user, *_) if "." in domain and "@" not in domain:
            return user_name(f"{user}@{domain}")
        case (user, *_):
            return user_name(user)
    return SITE
