"""Accuracy over time on mail in TREC's layout: retrained as a site would, gate and all, and frozen."""

from pathlib import Path

import click

from bench.mail import Labelled, paths, without_verdicts
from bench.scoring import ACCURACY_COLUMNS, accuracy_cells, decide, figures, teach, trained_site
from bench.tables import print_table, progress
from harness.processes import scratch_folder


def _copied(index: Path, folder: Path) -> list[Labelled]:
    folder.mkdir()
    mail = []
    for number, line in enumerate(index.read_text().splitlines()):
        label, name = line.split()
        source = index.parent / name.removeprefix("../")
        if source.exists():
            copy = folder / f"{number:06}.eml"
            copy.write_bytes(without_verdicts(source.read_bytes()))
            mail.append(Labelled(copy, label == "spam"))
    return mail


@click.command()
@click.argument("index", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--first", default=10_000, show_default=True, help="Messages in the first training.")
@click.option("--every", default=2_000, show_default=True, help="Messages between trainings.")
@click.option("--limit", type=int, help="Stop after this many messages.")
def main(index: Path, first: int, every: int, limit: int | None) -> None:
    """INDEX lies beside data/, with a line such as `spam ../data/000/001` a message, oldest first."""
    with scratch_folder() as folder:
        mail = _copied(index, folder / "mail")[:limit]
        site, later = trained_site(mail[:first], folder / "site"), mail[first:]
        frozen = figures(decide(site, paths(later)))
        retrained, objections = [], 0
        for start in range(0, len(later), every):
            progress(f"from message {first + start:,}")
            batch = later[start : start + every]
            retrained += figures(decide(site, paths(batch)))
            if start + every < len(later):
                objections += not teach(site, batch, folder / f"night-{start}")
    print_table(
        f"{len(later):,} messages after the first {first:,}; the gate objected {objections} times",
        ["", *ACCURACY_COLUMNS],
        [
            [f"retrained every {every:,}", *accuracy_cells(retrained, later)],
            ["frozen", *accuracy_cells(frozen, later)],
        ],
    )


if __name__ == "__main__":
    main()
