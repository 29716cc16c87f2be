"""Every durable write. What is created is private, synced, and usable by the owner of its folder.

A command run with sudo would otherwise leave root's files where the daemon has to write.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def adopt(descriptor: int, folder: Path) -> None:
    """As root, give an open file to the owner of the folder that it is in."""
    if os.geteuid() == 0:
        owner = folder.stat()
        os.fchown(descriptor, owner.st_uid, owner.st_gid)


@contextmanager
def _opened_folder(folder: Path, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    with _opened_folder(folder) as descriptor:
        os.fsync(descriptor)


def make_folder(folder: Path, mode: int = 0o700) -> None:
    """Create a folder and its missing parents. One that exists is left as it is."""
    if folder.is_dir():
        return
    make_folder(folder.parent, 0o711)
    folder.mkdir(mode, exist_ok=True)
    with _opened_folder(folder, os.O_NOFOLLOW) as descriptor:
        adopt(descriptor, folder.parent)
        os.fchmod(descriptor, mode)
    sync_folder(folder.parent)


@contextmanager
def replacing(path: Path, mode: int = 0o600, staging: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, whole and synced, or not at all."""
    descriptor, draft = tempfile.mkstemp(prefix=".draft-", dir=staging or path.parent)
    try:
        with open(descriptor, "wb") as file:
            adopt(descriptor, path.parent)
            os.fchmod(descriptor, mode)
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
    sync_folder(path.parent)


def write_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    with replacing(path, mode) as file:
        file.write(content)
