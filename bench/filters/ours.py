"""spamd with its default settings: history, the guard, the quarantine and the decision log are all on."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.filters.interface import Cost, Trained, command_cost, milter_cost
from bench.mail import Labelled, class_folders
from bench.usage import run_measured
from harness.daemon import Daemon
from harness.site import Site

DAEMON = "spamd-milter"
BULK = "spamdctl check"
HAM_OR_SPAM = (0, 1)
IMPORT_NUMPY = (sys.executable, "-c", "import numpy")


@contextmanager
def trained(mail: Sequence[Labelled], folder: Path) -> Iterator[Trained]:
    site = Site(folder)
    ham, spam = class_folders(mail, folder)
    training = run_measured(site.argv("spamd-train", "--ham", ham, "--spam", spam))
    check = site.argv("spamdctl", "check", "--json")

    def log_odds(files: Sequence[Path]) -> list[float]:
        lines = run_measured([*check, *files], HAM_OR_SPAM).output.splitlines()
        return [json.loads(line)["log_odds"] for line in lines]

    def costs(files: Sequence[Path]) -> dict[str, Cost]:
        with Daemon(site) as daemon:
            served = milter_cost([daemon.process.pid], site.socket, files)
            if daemon.metric("spamd_unscored_total") or daemon.metric("spamd_messages_total") < len(files):
                raise RuntimeError(f"the daemon did not score every message:\n{daemon.log()[-4000:]}")
        return {DAEMON: served, BULK: command_cost(check, files, HAM_OR_SPAM, yardstick=IMPORT_NUMPY)}

    yield Trained(training.cpu, log_odds, costs)
