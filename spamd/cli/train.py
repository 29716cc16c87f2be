"""spamd-train."""

import gc
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from spamd import __version__
from spamd.cli.error_table import held_out_figures
from spamd.cli.running import config_option, current_config, run, warn
from spamd.cli.training_progress import observing
from spamd.config import Config
from spamd.model.folder import ModelFolder
from spamd.store.database import reading
from spamd.store.lessons import count_overruled
from spamd.text import printable
from spamd.training.nightly import Night, train

_MAILBOX = click.Path(path_type=Path, readable=False)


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
    if (ham or spam) and not quiet:
        _mention_overruled(config)
    with observing(quiet) as observer:
        night = train(config, ham, spam, observer)
    is_answer = bool(ham or spam) and bool(night.intake.results or night.intake.empty_paths)
    if not quiet and (night.run.outcome != "unchanged" or is_answer or sys.stdout.isatty()):
        for line in _report(config, night):
            click.echo(line)
    for line in _needs_attention(night):
        warn(line)
    if night.run.outcome in ("refused", "set_aside"):
        return os.EX_DATAERR
    return os.EX_NOINPUT if night.intake.missing_paths else os.EX_OK


def _mention_overruled(config: Config) -> None:
    with reading(config.state_dir) as db:
        count = count_overruled(db, "train")
    if count:
        click.echo(f"Messages that were given before, and since corrected, forgotten or undone: {count:,}.")
        click.echo("Giving them again does not change that; spamdctl learn ham|spam PATH does.")


def _report(config: Config, night: Night) -> Iterator[str]:
    for path in night.intake.empty_paths:
        yield printable(f"No mail was found in {path}", 2000)
    for (label, result), count in sorted(night.intake.results.items()):
        yield f"{count:,} {result.format(label=label)}"
    if night.intake.opinions:
        yield f"{night.intake.opinions:,} noted as the filter's own opinion, which nobody has confirmed"
    if night.aged_out:
        yield f"{night.aged_out:,} aged out of the window"
    models = ModelFolder(config.state_dir)
    if night.run.version is None:
        yield f"Nothing new to train on: model {models.active()} stays."
        return
    manifest = models.manifest(night.run.version)
    yield f"Model {manifest.version}: {manifest.ham:,} real messages and {manifest.spam:,} spam"
    yield from held_out_figures(manifest)
    if night.run.outcome == "activated":
        yield "It passed the gate and is now active." if night.run.gate == "passed" else "It is now active."
        if manifest.tested_ham < config.policy.min_tested_ham:
            yield (
                f"Spam is only tagged until a model has been tested on {config.policy.min_tested_ham:,} "
                f"real messages; this one had {manifest.tested_ham:,}."
            )


def _needs_attention(night: Night) -> Iterator[str]:
    number = night.run.night
    if night.rolled_back:
        yield f"Set aside {night.rolled_back:,} labels that only a rolled-back model had learned."
        yield "See spamdctl labels list; then labels accept or labels discard (--night and --user narrow it)"
    for suspect in night.set_aside:
        yield f"Set aside {suspect.describe()}."
    if night.set_aside:
        yield f"If they are right: spamdctl labels accept --night {number} (--user and --source narrow it)"
        yield f"If they are wrong: spamdctl labels discard --night {number}"
    if night.run.outcome == "refused":
        yield f"Model {night.run.version} is kept but not activated: {night.run.reason}."
        yield "To find and take back bad lessons: spamdctl labels list, then labels undo"
        yield f"To use it anyway: spamdctl model activate {night.run.version}"


def main() -> None:
    # A run holds millions of small records that form no cycles, and the collector would walk them many times.
    gc.set_threshold(1_000_000)
    run(command)
