"""A change to the machine, which can be shown before it is made.

No change is listed where the machine is already as wanted, so setup is safe to repeat.
"""

import os
import pwd
import shlex
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from spamd import safeio
from spamd.admin.machine import account, read_text
from spamd.mta.programs import run, succeeds

BACKUP_SUFFIX = ".before-spamd"


class Change(NamedTuple):
    summary: str
    lines: str  # The exact text or command.
    make: Callable[[], object]


def command(summary: str, *argv: str) -> Change:
    return Change(summary, shlex.join(argv), lambda: run(*argv))


def reload_if_running(name: str, status: Sequence[str], reload: Sequence[str]) -> Change:
    return Change(
        f"Reload {name}, if it is running", shlex.join(reload), lambda: succeeds(*status) and run(*reload)
    )


def original_of(path: Path) -> Path:
    return path.with_name(path.name + BACKUP_SUFFIX)


def keep_original(path: Path) -> None:
    """Copy a file before its first change. Systemd and cron ignore a name with this suffix."""
    backup = original_of(path)
    if path.exists() and not backup.exists():
        shutil.copy2(path, backup)


def file_with(path: Path, text: str, shown: str = "", mode: int = 0o644) -> Iterator[Change]:
    def write() -> None:
        safeio.make_folder(path.parent, 0o755)
        keep_original(path)
        safeio.write_file(path, os.fsencode(text), mode)

    if read_text(path) != text:
        yield Change(f"{'Replace' if path.exists() else 'Write'} {path}", shown, write)


def addition_to(path: Path, lines: str, why: str) -> Change:
    def append() -> None:
        keep_original(path)
        separator = "" if read_text(path).endswith("\n") else "\n"
        # It is written in place, so that the file keeps its owner and its links.
        with path.open("a") as file:
            file.write(separator + lines)

    return Change(f"Add to {path}: {why}", lines, append)


def edit_of(path: Path, old: str, new: str, why: str) -> Change:
    def edit() -> None:
        keep_original(path)
        path.write_bytes(os.fsencode(read_text(path).replace(old, new)))

    return Change(f"{'Replace in' if new else 'Take out of'} {path}: {why}", new or old, edit)


def deletion_of(*paths: Path) -> Change:
    """Return a change that deletes whichever of these files and folders exist when it is made."""
    return command("Delete what setup wrote", "rm", "-rf", "--", *map(str, paths))


def folder_of(user: str, path: Path, mode: int, group: str | None = None) -> Iterator[Change]:
    """A folder that exists and is the user's keeps its mode and group, unless a group is asked for."""

    def make() -> None:
        safeio.make_folder(path, mode)
        shutil.chown(path, user, group or pwd.getpwnam(user).pw_gid)
        path.chmod(mode)

    owner = account(user)
    is_users = owner is not None and path.is_dir() and path.stat().st_uid == owner.pw_uid
    if is_users and (not group or (path.group(), stat.S_IMODE(path.stat().st_mode)) == (group, mode)):
        return
    install = ["install", "-d", "-m", f"{mode:o}", "-o", user, *(["-g", group] if group else []), str(path)]
    yield Change(f"Make the folder {path}", shlex.join(install), make)
