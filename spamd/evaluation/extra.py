"""The libraries of the optional `reports` extra."""

import shlex
import sys
from importlib.util import find_spec

from spamd.errors import UnavailableError


def require_libraries(*names: str) -> None:
    """Say what to install. Call it before the long work, and before importing what needs the libraries."""
    if missing := [name for name in names if find_spec(name) is None]:
        # The Debian package has no pip.
        remedy = (
            f"{shlex.quote(sys.executable)} -m pip install '.[reports]'"
            if find_spec("pip")
            else "make deb REPORTS=1 && sudo apt-get install --reinstall ./dist/spamd-milter_*.deb"
        )
        raise UnavailableError(
            f"this needs {' and '.join(missing)}, from the optional `reports` extra. "
            f"In the project's source folder, run:\n    {remedy}"
        )
