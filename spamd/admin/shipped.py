"""The files of conf/ and systemd/, wherever this copy of spamd was installed."""

from pathlib import Path

import spamd
from spamd.errors import NoInputError


def shipped_folder() -> Path:
    """The checkout, or PREFIX/share/spamd-milter."""
    beside = Path(spamd.__file__).resolve().parent.parent
    for folder in (beside, *(prefix / "share/spamd-milter" for prefix in (beside, *beside.parents))):
        if (folder / "systemd/spamd-milter.service").is_file():
            return folder
    raise NoInputError(f"share/spamd-milter is missing from the installation in {beside}: install it again")
