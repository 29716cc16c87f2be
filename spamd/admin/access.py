"""Whether another account could reach a file, judged by mode bits, so that root can ask for it."""

import os
import pwd
from collections.abc import Iterator
from pathlib import Path


def obstacle(
    user: pwd.struct_passwd, path: Path, wanted: int, groups: list[int] | None = None
) -> Path | None:
    """The first folder on the way, or the file itself, that denies `wanted` (os.R_OK and so on)."""
    groups = groups or os.getgrouplist(user.pw_name, user.pw_gid)
    path = path.resolve()
    for step, needed in (*((folder, os.X_OK) for folder in reversed(path.parents)), (path, wanted)):
        found = step.stat()
        shift = 6 if found.st_uid == user.pw_uid else 3 if found.st_gid in groups else 0
        if user.pw_uid != 0 and found.st_mode >> shift & needed != needed:
            return step
    return None


def roots_files(folder: Path) -> Iterator[Path]:
    """What root owns in a folder, as a copy or a restore made with sudo leaves it."""
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            path = Path(parent, name)
            try:
                if path.lstat().st_uid == 0:
                    yield path
            except FileNotFoundError:
                continue
