"""Folders that are filled once and then reused."""

import atexit
import fcntl
import shutil
import stat
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from harness.processes import output_of, scratch_folder

_copies = ExitStack()
atexit.register(_copies.close)


def cached_folder(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`folder`, made by `fill` if it is missing. An interrupted or parallel run never leaves half of one."""
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            draft = folder.parent / f".{folder.name}.draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    return folder


def is_public(folder: Path) -> bool:
    """Whether a server that has dropped its privileges can reach this folder."""
    return all(step.stat().st_mode & stat.S_IXOTH for step in (folder, *folder.parents))


def public_copy(folder: Path) -> Path:
    """A copy that any user can read, until this process ends."""
    copy = _copies.enter_context(scratch_folder()) / "copy"
    output_of(["cp", "--archive", folder, copy])
    output_of(["chmod", "--recursive", "a+rX", copy])
    return copy
