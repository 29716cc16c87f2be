"""The public corpora in ../shared/corpora, unpacked on first use. They are optional, and never committed."""

from pathlib import Path

import click

from harness import CHECKOUT
from harness.cache import cached_folder
from harness.processes import output_of

ARCHIVES = CHECKOUT.parent / "shared" / "corpora"


class CorpusMissing(click.ClickException):
    """A test is skipped, and a benchmark ends with this as its one line."""


def corpus(name: str) -> Path:
    """The folder of NAME.tar.xz, or the plain file NAME."""
    if (ARCHIVES / name).is_file():
        return ARCHIVES / name
    archive = ARCHIVES / f"{name}.tar.xz"
    if not archive.is_file():
        raise CorpusMissing(f"the corpus {name} is not in {ARCHIVES}")

    def extract(folder: Path) -> None:
        output_of(["tar", "-xJf", archive, "-C", folder, "--strip-components=1", "--no-same-owner"])

    return cached_folder(CHECKOUT / ".cache" / "corpora" / name, extract)
