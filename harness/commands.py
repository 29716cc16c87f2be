"""Where the commands of this checkout are."""

import functools
import shutil
import sys
import sysconfig
from pathlib import Path

from harness import CHECKOUT
from harness.cache import is_public, public_copy

COMMANDS = Path(sys.executable).parent
NAMES = ("spamd-milter", "spamd-train", "spamdctl")


@functools.cache
def public_commands() -> Path:
    """A folder with `python` and the commands that any user can run, even if the checkout is private."""
    if is_public(COMMANDS) and is_public(CHECKOUT):
        return COMMANDS
    venv = public_copy(COMMANDS.parent)
    libraries = venv / Path(sysconfig.get_path("purelib")).relative_to(COMMANDS.parent)
    for link_to_checkout in libraries.glob("__editable__*.pth"):
        link_to_checkout.unlink()
    shutil.move(public_copy(CHECKOUT / "spamd"), libraries / "spamd")
    for name in NAMES:
        script = venv / "bin" / name
        script.write_text(script.read_text().replace(str(COMMANDS), str(script.parent)))
    return venv / "bin"
