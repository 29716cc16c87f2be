"""What each filter makes of modern mail as it ships: on day one, and once it has learned."""

from collections.abc import Sequence

import click

from bench.filters import FILTERS, filter_option, limit_option
from bench.mail import Labelled, paths, prepared
from bench.scoring import folds_of
from bench.tables import print_table, progress
from bench.workload import workload
from harness.dns import DnsServer
from harness.network import private_network
from harness.processes import scratch_folder


@click.command(help=__doc__)
@filter_option
@limit_option
def main(names: Sequence[str], limit: int | None) -> None:
    with scratch_folder() as folder:
        old, modern = prepared("spamassassin/train", folder, limit), prepared("modern", folder, limit)
        halves: tuple[list[Labelled], list[Labelled]] = [], []
        for message, fold in zip(modern, folds_of(modern), strict=True):
            halves[fold % 2].append(message)
        rows = []
        for name in names:
            progress(f"{name} as it ships")
            learned = _flagged(name, old + halves[0], halves[1]) + _flagged(name, old + halves[1], halves[0])
            rows.append([name, *_counts(_flagged(name, [], modern)), *_counts(learned)])
    spam, real = _counts(modern)
    print_table(
        f"Called spam, of {spam} modern spams and {real} real messages",
        ["", "day one: spam", "real mail", "trained: spam", "real mail"],
        rows,
    )


def _flagged(name: str, train: Sequence[Labelled], test: Sequence[Labelled]) -> list[Labelled]:
    mail = workload([], paths(test))
    with (
        scratch_folder() as home,
        FILTERS[name](train, home) as trained,
        private_network(),
        DnsServer(home, mail.records) as dns,
    ):
        flags = trained.flags(mail._replace(resolver=dns.address))
    return [message for message, is_flagged in zip(test, flags, strict=True) if is_flagged]


def _counts(mail: Sequence[Labelled]) -> tuple[int, int]:
    spam = sum(message.is_spam for message in mail)
    return spam, len(mail) - spam


if __name__ == "__main__":
    main()
