"""Debian's bogofilter, with its default settings and Berkeley DB."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.filters.interface import Trained, as_log_odds, command_cost
from bench.mail import Labelled, class_folders
from bench.usage import run_measured
from harness.debian import unpack

SPAM_HAM_OR_UNSURE = (0, 1, 2)
SPAM_CUTOFF = as_log_odds(0.99)
BULK = "bogofilter -B"


@contextmanager
def trained(mail: Sequence[Labelled], folder: Path) -> Iterator[Trained]:
    package = unpack("bogofilter-bdb")
    program: list[str | Path] = [package.root / "usr/bin/bogofilter-bdb", "-C", "-d", folder / "words"]
    classify = [*program, "-TT", "-B"]
    training_cpu = sum(
        run_measured([*program, register, "-B", *sorted(files.iterdir())], env=package.env).cpu
        for register, files in zip(("-n", "-s"), class_folders(mail, folder), strict=True)
        if mail
    )

    def log_odds(files: Sequence[Path]) -> list[float]:
        lines = run_measured([*classify, *files], SPAM_HAM_OR_UNSURE, env=package.env).output.splitlines()
        return [as_log_odds(float(line.split()[-1])) for line in lines]

    yield Trained(
        training_cpu,
        log_odds,
        lambda mail: {BULK: command_cost(classify, mail, SPAM_HAM_OR_UNSURE, package.env)},
        # With no word list it refuses to work.
        lambda shown: (
            [score >= SPAM_CUTOFF for score in log_odds(shown.files)] if mail else [False] * len(shown.files)
        ),
    )
