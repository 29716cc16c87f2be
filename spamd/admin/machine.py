"""Where things are on the machine, and running its programs."""

import os
import pwd
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from spamd.errors import UnavailableError

SERVICE_USER = "spamd-milter"


class Machine(NamedTuple):
    """With a `root` other than /, only files are touched, and no service or account."""

    root: Path = Path("/")
    user: str = SERVICE_USER

    def at(self, path: str | Path) -> Path:
        return self.root / Path(path).relative_to("/")

    @property
    def is_live(self) -> bool:
        return self.root == Path("/")

    @property
    def has_systemd(self) -> bool:
        return self.at("/run/systemd/system").is_dir()


def account(user: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        return None


def read_text(path: Path) -> str:
    """Empty for a file that does not exist. Bytes that are not UTF-8 survive being written back."""
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""


def find_program(name: str) -> str | None:
    # An ordinary user's PATH lacks the sbin folders.
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")


def run(program: str, *arguments: str) -> str:
    """What it prints. A failure is an UnavailableError that quotes its complaint."""
    found = find_program(program)
    if found is None:
        raise UnavailableError(f"the program {program} is not installed")
    done = subprocess.run([found, *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        complaint = os.fsdecode(done.stderr or done.stdout).strip()
        raise UnavailableError(f"`{shlex.join([program, *arguments])}` failed: {complaint}")
    return os.fsdecode(done.stdout)


def succeeds(program: str, *arguments: str) -> bool:
    try:
        run(program, *arguments)
    except UnavailableError:
        return False
    return True
