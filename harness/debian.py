"""Debian's servers, unpacked but never installed.

Installing one would remove the machine's own mail server, add users, or open a port.
"""

import functools
import os
import re
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import CHECKOUT
from harness.cache import cached_folder, is_public, public_copy
from harness.network import usual_network
from harness.processes import output_of

SERVERS = CHECKOUT / ".servers"
ARCHITECTURE = sysconfig.get_config_var("MULTIARCH")
# An upgrade is "Inst NAME [OLD] (NEW ...)": what the machine has is left to serve.
NEW_PACKAGE = re.compile(r"^Inst (\S+) \(", re.MULTILINE)


@dataclass(frozen=True)
class Unpacked:
    root: Path

    @property
    def library_path(self) -> str:
        folders = [self.root / "usr/lib" / ARCHITECTURE, self.root / "lib" / ARCHITECTURE]
        folders += [self.root / "usr/lib" / private for private in ("postfix", "dovecot", "rspamd")]
        folders += [self.root / "usr/lib"]
        return ":".join(str(folder) for folder in folders if folder.is_dir())

    @property
    def env(self) -> dict[str, str]:
        return {**os.environ, "LD_LIBRARY_PATH": self.library_path}

    def run(self, program: str, *arguments: str | Path) -> str:
        return output_of([self.root / program, *arguments], env=self.env)


@functools.cache
def unpack(*packages: str) -> Unpacked:
    """These packages, and those that they need and this machine lacks, in a folder that any user can read."""
    root = cached_folder(SERVERS / "+".join(packages), functools.partial(_download_into, packages))
    return Unpacked(root if is_public(root) else public_copy(root))


def _download_into(packages: tuple[str, ...], root: Path) -> None:
    plan = output_of(
        ["apt-get", "--simulate", "--no-install-recommends", "install", *packages],
        env={**os.environ, "LC_ALL": "C"},
    )
    with usual_network(), tempfile.TemporaryDirectory() as downloads:
        output_of(["apt-get", "download", *sorted({*packages, *NEW_PACKAGE.findall(plan)})], cwd=downloads)
        for archive in Path(downloads).glob("*.deb"):
            output_of(["dpkg-deb", "--extract", archive, root])
    for path in root.rglob("*"):
        if path.is_file() and not path.is_symlink():
            # A setgid program would ignore LD_LIBRARY_PATH, and is not ours to leave lying about.
            path.chmod(path.stat().st_mode & 0o777)
