"""spamd-train."""

import gc
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from spamd import __version__
from spamd.cli.error_table import held_out_figures
from spamd.cli.running import config_option, current_config, run, warn
from spamd.cli.training_progress import observing
from spamd.config import Config
from spamd.model.folder import ModelFolder
from spamd.store.events import Reason
from spamd.text import printable
from spamd.training.resolve import Audience, Resolved
from spamd.training.run import Summary, train
from spamd.users import SITE

_MAILBOX = click.Path(path_type=Path, readable=False)
_COUNTED_AS = {
    Reason.SHARED: "labelled",
    Reason.VOUCHED: "vouched for",
    Reason.PRESUMED: "presumed",
    Reason.AUTOLEARN: "autolearned",
    Reason.WAITING: "waiting",
    Reason.DOUBTFUL: "in doubt",
    Reason.UNFILED: "in doubt",
}


@click.command("spamd-train")
@config_option
@click.option("--ham", multiple=True, type=_MAILBOX, metavar="PATH", help="Real mail. May be repeated.")
@click.option("--spam", multiple=True, type=_MAILBOX, metavar="PATH", help="Spam. May be repeated.")
@click.option("--quiet", "-q", is_flag=True, help="Print only what needs attention, as cron would have it.")
@click.version_option(__version__)
def command(config_path: Path | None, ham: tuple[Path, ...], spam: tuple[Path, ...], quiet: bool) -> int:
    """Learn from these paths and all known sources, test the new model, and activate it unless it is worse.

    A PATH is a message file, a folder of them, a Maildir or an mbox.
    """
    config = current_config()
    with observing(quiet) as observer:
        summary = train(config, ham, spam, observer)
    is_answer = bool(ham or spam) and bool(summary.intake.results or summary.intake.empty_paths)
    if not quiet and (summary.run.outcome != "unchanged" or is_answer or sys.stdout.isatty()):
        for line in _report(config, summary):
            click.echo(printable(line, 2000))
    for line in _needs_attention(summary):
        warn(line)
    if summary.run.outcome in ("refused", "set_aside"):
        return os.EX_DATAERR
    return os.EX_NOINPUT if summary.intake.missing_paths else os.EX_OK


def _report(config: Config, summary: Summary) -> Iterator[str]:
    run, intake, labels, _, aged_out = summary
    yield from (f"No mail was found in {path}" for path in intake.empty_paths)
    yield from intake.left_out
    for (label, result), count in sorted(intake.results.items()):
        yield f"{count:,} {result.format(label=label)}"
    for user, count in Counter(label.event.user for label in summary.unshared).most_common():
        yield f"{count:,} of the new labels of {user} hold for that user alone: see spamdctl status"
    if aged_out:
        yield f"{aged_out:,} aged out of the window"
    models = ModelFolder(config.state_dir)
    if run.version is None:
        yield f"Nothing new to train on: model {models.active()} stays."
        return
    manifest = models.manifest(run.version)
    if not manifest.ham:
        yield "Most of what the last model had learned no longer counts, and too little is left."
        yield f"Model {manifest.version} is the shipped weights again, until there is enough mail."
        return
    yield f"Model {manifest.version}: {manifest.ham:,} real messages and {manifest.spam:,} spam"
    yield from _whence(labels)
    yield from held_out_figures(manifest)
    if run.outcome == "activated":
        yield "It passed the gate and is now active." if run.gate == "passed" else "It is now active."
        if manifest.tested_ham < config.policy.min_tested_ham:
            yield (
                f"Spam is only tagged until a model has been tested on {config.policy.min_tested_ham:,} "
                f"distinct real messages; this one had {manifest.tested_ham:,}."
            )


def _whence(labels: Sequence[Resolved]) -> Iterator[str]:
    """Count each message once, so that the figures add up to the model's."""
    learned = {label.event.identity: label for label in labels if label.audience is Audience.EVERYONE}
    left_out = {label.event.identity: label for label in labels if label.event.identity not in learned}
    rows = {
        "real": [label for label in learned.values() if not label.is_spam],
        "spam": [label for label in learned.values() if label.is_spam],
        "not learned": list(left_out.values()),
    }
    if any(label.reason is not Reason.SHARED for label in labels):
        for title, row in rows.items():
            if counts := Counter(_COUNTED_AS.get(label.reason, "for one user alone") for label in row):
                yield f"  {title}: " + ", ".join(f"{count:,} {what}" for what, count in counts.most_common())


def _needs_attention(summary: Summary) -> Iterator[str]:
    run = summary.run
    if rolled_back := sum(event.reason != Reason.MISLABELLED for event in summary.pending):
        yield f"{rolled_back:,} labels that only a rolled-back model had learned are pending review."
        yield "See spamdctl labels list; then labels accept or labels discard (--run and --user narrow it)"
    mislabelled = [event for event in summary.pending if event.reason == Reason.MISLABELLED]
    for source, count in Counter(event.source for event in mislabelled).items():
        users = {event.user for event in mislabelled if event.source == source} - {SITE}
        whose = f", {len(users)} users" if len(users) > 1 else f", user {users.pop()}" if users else ""
        yield f"{count:,} labels (source {source}{whose}) are pending review: many look like the other class."
    if mislabelled:
        yield f"If they are right: spamdctl labels accept --run {run.number} (--user and --source narrow it)"
        yield f"If they are wrong: spamdctl labels discard --run {run.number}"
    if run.outcome == "refused":
        yield f"Model {run.version} is kept but not activated: {run.reason}."
        if "spamdctl restore" not in run.reason:
            yield "To find and take back bad labels: spamdctl labels list, then labels undo"
            yield f"To use it anyway: spamdctl model activate {run.version}"


def main() -> None:
    # A run holds millions of small records that form no cycles, and the collector would walk them many times.
    gc.set_threshold(1_000_000)
    run(command)
