"""What wrong labels do to accuracy: one bad night on top of sound training, and a few wrong throughout."""

import random
import shutil
from collections.abc import Sequence
from pathlib import Path

from bench.mail import Labelled, paths, prepared
from bench.scoring import ACCURACY_COLUMNS, accuracy_cells, decide, figures, teach, trained_site
from bench.tables import print_table, progress
from harness.processes import scratch_folder
from harness.site import Site
from spamd.store.database import reading
from spamd.store.lessons import count_labels

NIGHT = 1000
BAD_NIGHTS = {"a sound night": 0.0, "a night with 30% wrong": 0.3, "a night with the folders swapped": 1.0}
WRONG_THROUGHOUT = 0.02
SEEDS = (0, 1, 2)


def mislabelled(mail: Sequence[Labelled], share: float, seed: int = 0) -> list[Labelled]:
    wrong = set(random.Random(seed).sample(range(len(mail)), round(share * len(mail))))
    return [Labelled(path, is_spam != (number in wrong)) for number, (path, is_spam) in enumerate(mail)]


def after_night(before: Site, mail: Sequence[Labelled], folder: Path) -> Site:
    site = Site(folder)
    shutil.copytree(before.state_dir, site.state_dir)
    teach(site, mail, folder)
    return site


def measured(name: str, site: Site, test: Sequence[Labelled]) -> list[object]:
    progress(name)
    decisions = decide(site, paths(test))
    with reading(site.state_dir) as db:
        set_aside = count_labels(db).set_aside
    serial = int(str(decisions[0].model).partition("-")[0])
    return [name, set_aside, serial, *accuracy_cells(figures(decisions), test)]


def main() -> None:
    with scratch_folder() as folder:
        train, test = (prepared(f"spamassassin/{split}", folder) for split in ("train", "test"))
        before = trained_site(train[:-NIGHT], folder / "before")
        rows = [measured("before the night", before, test)]
        for name, share in BAD_NIGHTS.items():
            site = after_night(before, mislabelled(train[-NIGHT:], share), folder / f"night-{share}")
            rows.append(measured(name, site, test))
        for seed in SEEDS:
            site = trained_site(mislabelled(train, WRONG_THROUGHOUT, seed), folder / f"throughout-{seed}")
            rows.append(measured(f"2% wrong throughout, seed {seed}", site, test))
    print_table(
        f"Wrong labels: {len(train) - NIGHT:,} known messages and a night of {NIGHT:,}",
        ["", "labels set aside", "active model", *ACCURACY_COLUMNS],
        rows,
    )


if __name__ == "__main__":
    main()
