"""spamdctl model."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from spamd.cli.error_table import held_out_figures
from spamd.cli.running import current_config, json_option, warn
from spamd.cluster.models import changing_models
from spamd.errors import DataError, NoInputError
from spamd.model.folder import ModelFolder
from spamd.text import local_minute, printable

_ROW = "{:1} {:<20}  {:<16}  {:>7}  {:>7}  {:>5}  {}"


@click.group("model")
def command() -> None:
    """List models, and choose the active one."""


def _models() -> ModelFolder:
    return ModelFolder(current_config().state_dir)


@contextmanager
def _changing() -> Iterator[ModelFolder]:
    config = current_config()
    with changing_models(config):
        yield ModelFolder(config.state_dir)


@command.command("list")
@json_option
def list_models(as_json: bool) -> None:
    """Show every model, oldest first. A star marks the active one."""
    models = _models()
    try:
        active = models.active()
    except DataError as error:
        warn(str(error))
        active = None
    rows = [_summary(models, version, active) for version in models.versions()]
    if as_json:
        for row in rows:
            click.echo(json.dumps(row))
    elif not rows:
        click.echo("There is no model yet: run spamd-train --ham PATH --spam PATH")
    else:
        click.echo(_ROW.format("", "version", "trained", "ham", "spam", "run", "gate"))
        for row in rows:
            trained = local_minute(row["created"]) if "created" in row else "-"
            figures = (row.get(key, "-") for key in ("ham", "spam", "night"))
            remark = printable(row.get("error") or row.get("gate", ""))
            click.echo(_ROW.format("*" * row["active"], row["version"], trained, *figures, remark))


def _summary(models: ModelFolder, version: str, active: str | None) -> dict[str, Any]:
    row = {"version": version, "active": version == active}
    try:
        manifest = models.manifest(version)
    except DataError as error:
        return {**row, "error": str(error)}
    return {**row, "created": manifest.created, "ham": manifest.ham, "spam": manifest.spam, **manifest.notes}


@command.command()
@click.argument("version", required=False)
def show(version: str | None) -> None:
    """Show a model's training mail and test results. Default: the active one."""
    models = _models()
    version = _full_name(models, version) if version else models.active()
    if version is None:
        raise NoInputError("no model is active: run spamd-train --ham PATH --spam PATH")
    manifest = models.manifest(version)
    click.echo(f"Model {version}{', active' if version == models.active() else ''}")
    trained = local_minute(manifest.created)
    click.echo(f"Trained {trained} on {manifest.ham:,} real messages and {manifest.spam:,} spam")
    click.echo(f"Format {manifest.format_version}, tokenizer {manifest.tokenizer_version}")
    if manifest.converted:
        click.echo("It is from an earlier release, so it only tags. The figures below are that release's.")
    for name, note in manifest.notes.items():
        click.echo(printable(f"{'Run' if name == 'night' else name.capitalize()}: {note}"))
    click.echo("\n".join(held_out_figures(manifest)))


@command.command()
@click.argument("version")
def activate(version: str) -> None:
    """Use this model, even if it failed its test. Its leading number is enough."""
    with _changing() as models:
        version = _full_name(models, version)
        models.activate(version)
    click.echo(f"Model {version} is active.")


@command.command()
def rollback() -> None:
    """Go back to the previous model. Labels that it had not learned wait for review."""
    with _changing() as models:
        version = models.rollback()
    click.echo(f"Model {version} is active again.")
    click.echo(
        "The shared labels that only later models learned will wait for you to accept or discard them."
    )


def _full_name(models: ModelFolder, given: str) -> str:
    numbered = (name for name in models.versions() if name.partition("-")[0] == given.strip().zfill(4))
    return next(numbered, given.strip())
