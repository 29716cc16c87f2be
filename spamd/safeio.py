"""Every durable write, and the lock between processes.

What is created is private, synced, and usable by the owner of its folder. A command run with sudo would
otherwise leave root's files where the daemon has to write.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from spamd.errors import TemporaryError

_BUFFER_BYTES = 64 * 1024


@contextmanager
def closed_after(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def adopt(descriptor: int, folder: Path | str) -> None:
    """As root, give an open file to the owner of the folder that it is in."""
    if os.geteuid() == 0:
        owner = os.stat(folder)
        os.fchown(descriptor, owner.st_uid, owner.st_gid)


def sync_folder(folder: Path | str) -> None:
    with closed_after(os.open(folder, os.O_RDONLY | os.O_DIRECTORY)) as descriptor:
        os.fsync(descriptor)


def make_folder(folder: Path, mode: int = 0o700) -> None:
    """Create a folder and its missing parents. One that exists is left as it is."""
    if folder.is_dir():
        return
    make_folder(folder.parent, 0o711)
    folder.mkdir(mode, exist_ok=True)
    with closed_after(os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)) as descriptor:
        adopt(descriptor, folder.parent)
        os.fchmod(descriptor, mode)
    sync_folder(folder.parent)


@contextmanager
def replacing(path: Path | str, mode: int = 0o600, staging: Path | str = "") -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path`, whole and synced, or not at all."""
    folder = os.path.dirname(path) or os.curdir
    draft = f"{staging or folder}/.draft-{os.urandom(8).hex()}"
    descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb", _BUFFER_BYTES) as file:
            adopt(descriptor, folder)
            os.fchmod(descriptor, mode)
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
    sync_folder(folder)


def write_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    with replacing(path, mode) as file:
        file.write(content)


@contextmanager
def locked(path: Path, if_busy: str = "") -> Iterator[None]:
    """Hold the lock on a folder, or on a lock file, against this host's other processes and threads.

    A missing lock file is created. The call waits for its turn, unless `if_busy` is given: then it raises a
    TemporaryError with that text. A lock ends with its holder, so a kill leaves none behind.
    """
    is_folder = path.is_dir()
    flags = os.O_RDONLY | os.O_DIRECTORY if is_folder else os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    with closed_after(os.open(path, flags, 0o600)) as descriptor:
        if not is_folder:
            adopt(descriptor, path.parent)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (fcntl.LOCK_NB if if_busy else 0))
        except BlockingIOError:
            raise TemporaryError(if_busy) from None
        yield
