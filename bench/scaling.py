"""How the time and memory of a first training grow with ten times the mail."""

import click

from bench.synthetic import write_synthetic
from bench.tables import print_ratios, print_table, progress
from bench.usage import Usage, run_measured
from harness.processes import scratch_folder
from harness.site import Site


@click.command(help=__doc__)
@click.option("--messages", type=click.IntRange(min=1000), default=100_000, envvar="LIMIT", show_default=True)
def main(messages: int) -> None:
    runs = {count: _first_training(count) for count in (messages // 10, messages)}
    print_table(
        "A first training, by its size",
        ["messages", "time (s)", "CPU (s)", "peak PSS (MB)"],
        (
            [f"{count:,}", f"{run.wall:.1f}", f"{run.cpu:.1f}", f"{run.peak_pss / 1e6:.0f}"]
            for count, run in runs.items()
        ),
    )
    small, large = runs.values()
    print_ratios(
        "Growth of a first training",
        [
            ("time for ten times the mail", large.wall / small.wall, 12),
            (f"GB for {messages:,} messages", large.peak_pss / 1e9, 2),
        ],
    )


def _first_training(count: int) -> Usage:
    progress(f"training on {count:,} messages")
    with scratch_folder() as folder:
        ham, spam = write_synthetic(folder / "mail", count)
        return run_measured(Site(folder).argv("spamd-train", "--ham", ham, "--spam", spam))


if __name__ == "__main__":
    main()
