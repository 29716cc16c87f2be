"""What wrong labels do to accuracy: one bad night on top of sound training, and a few wrong throughout."""

import json
import random
import shutil
from collections.abc import Sequence
from pathlib import Path

from bench.mail import Labelled, class_folders, paths, prepared
from bench.tables import print_table, progress
from harness.processes import scratch_folder
from harness.site import Site
from spamd.policy.costs import COSTS, confusion
from spamd.policy.ranking import auc
from spamd.store.database import reading
from spamd.store.lessons import count_labels

NIGHT = 1000
BAD_NIGHTS = {"a sound night": 0.0, "a night with 30% wrong": 0.3, "a night with the folders swapped": 1.0}
WRONG_THROUGHOUT = 0.02
SEEDS = (0, 1, 2)


def mislabelled(mail: Sequence[Labelled], share: float, seed: int = 0) -> list[Labelled]:
    wrong = set(random.Random(seed).sample(range(len(mail)), round(share * len(mail))))
    return [Labelled(path, is_spam != (number in wrong)) for number, (path, is_spam) in enumerate(mail)]


def trained(folder: Path, mail: Sequence[Labelled], earlier: Site | None = None) -> Site:
    site = Site(folder)
    if earlier:
        shutil.copytree(earlier.state_dir, site.state_dir)
    ham, spam = class_folders(mail, folder)
    site.run("spamd-train", "--ham", ham, "--spam", spam, check=earlier is None)
    return site


def measured(name: str, site: Site, test: Sequence[Labelled]) -> list[object]:
    progress(name)
    rows = [json.loads(line) for line in site.ctl("check", "--json", *paths(test)).stdout.splitlines()]
    scores, is_spam = [row["log_odds"] for row in rows], [message.is_spam for message in test]
    errors = {cost: confusion(scores, is_spam, cost) for cost in COSTS}
    with reading(site.state_dir) as db:
        set_aside = count_labels(db).set_aside
    return [
        name,
        set_aside,
        int(rows[0]["model"].partition("-")[0]),
        f"{100 * (1 - (auc(scores, is_spam) or 0)):.3f}",
        errors[9].spam - errors[9].passed_spam,
        errors[9].blocked_ham,
        " / ".join(f"{errors[cost].tcr(cost) or float('inf'):.1f}" for cost in COSTS),
    ]


def main() -> None:
    with scratch_folder() as folder:
        train, test = (prepared(f"spamassassin/{split}", folder) for split in ("train", "test"))
        before = trained(folder / "before", train[:-NIGHT])
        rows = [measured("before the night", before, test)]
        for name, share in BAD_NIGHTS.items():
            site = trained(folder / f"night-{share}", mislabelled(train[-NIGHT:], share), before)
            rows.append(measured(name, site, test))
        for seed in SEEDS:
            site = trained(folder / f"throughout-{seed}", mislabelled(train, WRONG_THROUGHOUT, seed))
            rows.append(measured(f"2% wrong throughout, seed {seed}", site, test))
    spam = sum(message.is_spam for message in test)
    print_table(
        f"Wrong labels: {len(train) - NIGHT:,} known messages and a night of {NIGHT:,}",
        [
            "",
            "labels set aside",
            "active model",
            "(1−AUC)%",
            f"spam caught of {spam}, λ=9",
            f"real mail blocked of {len(test) - spam:,}, λ=9",
            "TCR at λ = 1 / 9 / 999",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
