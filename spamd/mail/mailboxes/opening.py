"""Opens paths in other people's folders, where any name may be a link to something that we must not read."""

import errno
import os
import stat
from pathlib import PurePath

from spamd.safeio import closed_after

_MOST_LINKS = 20
# Without O_NONBLOCK, a named pipe would hold up the whole run.
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def open_entry(name: str, folder: int) -> int:
    """Open what an open folder holds under a name, unless it is a link."""
    try:
        return os.open(name, _READ, dir_fd=folder)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise _not_followed() from None
        raise


def step_into(name: str, folder: int) -> int:
    """Open a folder that we only pass through, and so need no right to list, unless it is a link."""
    descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    if stat.S_ISLNK(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise _not_followed()
    return descriptor


def open_through_own_links(path: str, folder: int | None = None) -> int:
    """Open a path, following only links that root or we ourselves own."""
    steps = list(reversed(PurePath(path).parts))
    current = os.open(".", os.O_PATH, dir_fd=folder)
    links = 0
    try:
        while steps:
            name = steps.pop()
            target = _own_link_target(name, current)
            if target is not None:
                if (links := links + 1) > _MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                steps.extend(reversed(PurePath(target).parts))
            elif not steps:
                return open_entry(name, current)
            else:
                parent, current = current, step_into(name, current)
                os.close(parent)
        return open_entry(".", current)
    finally:
        os.close(current)


def _own_link_target(name: str, folder: int) -> str | None:
    """Return a link's target, or None if it is no link."""
    # Owner and target come from one descriptor, so neither can be swapped.
    with closed_after(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)) as entry:
        status = os.fstat(entry)
        if not stat.S_ISLNK(status.st_mode):
            return None
        if status.st_uid not in (0, os.geteuid()):
            raise _not_followed()
        return os.readlink("", dir_fd=entry)


def _not_followed() -> OSError:
    return OSError(errno.ELOOP, "a symbolic link, which is not followed")
