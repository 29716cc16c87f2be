"""spamdctl labels."""

import json
from collections.abc import Callable
from datetime import date
from typing import Any

import click

from spamd.cli.running import current_config, json_option
from spamd.errors import NoInputError
from spamd.learning.labels import people
from spamd.recipients import Directory
from spamd.store.database import reading, writing
from spamd.store.events import SOURCES, Batch, LabelState, Reason, change_batches, list_batches
from spamd.text import counted, printable
from spamd.users import SITE, user_name

_ADMIN, _PENDING = "-", "pending review"
_ROW = "{:>5}  {:<10}  {:<10}  {:>7}  {:>7}  {:>9}  {:<28}  {}"
_COUNTS_FOR: dict[str | None, str] = {
    None: "new",
    Reason.SHARED: "everyone",
    Reason.VOUCHED: "everyone: vouched for",
    Reason.PRESUMED: "everyone: presumed",
    Reason.AUTOLEARN: "everyone, as autolearn",
    Reason.PERSONAL: "the user alone",
    Reason.MUTED: "the user: a muted list",
    Reason.OVERRULED: "the user: others disagree",
    Reason.UNFILED: "nobody: no Junk rule",
    Reason.WAITING: "nobody: waiting",
    Reason.DOUBTFUL: "nobody: in doubt",
    Reason.REPLACED: "nobody: changed since",
}


@click.group("labels")
def command() -> None:
    """List what the filter has learned, and undo it."""


def _filters(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--run",
            "--night",
            help="Only this training run: a number, YYYY-MM-DD, `last` or `pending`.",
        ),
        click.option("--source", type=click.Choice(SOURCES, case_sensitive=False), help="Only this source."),
        click.option("--user", help=f"Only this user's labels; {_ADMIN} is the admin."),
    ):
        function = option(function)
    return function


@command.command("list")
@_filters
@json_option
def list_labels(as_json: bool, **filters: Any) -> None:
    """Show the labels by run, source and user, and whom they count for."""
    batches = _chosen(**filters)
    if as_json:
        for batch in batches:
            # The keys that scripts know.
            row = {"night": batch.run, "taught": batch.recorded, **batch._asdict()}
            click.echo(
                json.dumps({key: value for key, value in row.items() if key not in ("run", "recorded")})
            )
        return
    if not batches:
        click.echo("No labels match." if any(filters.values()) else "There are no labels yet.")
        return
    click.echo(_ROW.format("run", "date", "source", "ham", "spam", "forgotten", "counts for", "user"))
    for batch in batches:
        numbers, user = (batch.ham, batch.spam, batch.forgotten), printable(batch.user or _ADMIN)
        standing = _COUNTS_FOR.get(batch.reason) if batch.state in ("counted", "accepted") else batch.state
        click.echo(_ROW.format(batch.run or "-", _date(batch), batch.source, *numbers, standing, user))


@command.command()
@_filters
def undo(**filters: Any) -> None:
    """Take labels back. Each message gets its earlier label again."""
    _require_filter(filters)
    _change(filters, lambda each: each.state != "undone", "in force", "undone", "Undid")


@command.command()
@_filters
def redo(**filters: Any) -> None:
    """Restore labels that were undone."""
    _change(filters, lambda each: each.state == "undone", "undone", "counted", "Restored")


@command.command()
@_filters
def accept(**filters: Any) -> None:
    """Accept labels that are pending review."""
    _change(filters, lambda each: each.state == _PENDING, _PENDING, "accepted", "Accepted")


@command.command()
@_filters
def discard(**filters: Any) -> None:
    """Discard labels that are pending review."""
    _change(filters, lambda each: each.state == _PENDING, _PENDING, "undone", "Discarded")


@command.command()
@_filters
def share(**filters: Any) -> None:
    """Make users' personal labels count for everyone."""
    _require_filter(filters)
    _change(filters, lambda each: each.is_personal, "for their user alone", "accepted", "Shared")


@command.command()
@_filters
def unshare(**filters: Any) -> None:
    """Take back a `share` or an `accept`."""
    _require_filter(filters)
    _change(
        filters, lambda each: each.state == "accepted", "shared or accepted by you", "counted", "Unshared"
    )


def _require_filter(filters: dict[str, Any]) -> None:
    if all(value is None for value in filters.values()):
        name = click.get_current_context().info_name
        raise click.UsageError(f"say what to {name}, with --user, --source or --run")


def _change(
    filters: dict[str, Any], fits: Callable[[Batch], bool], wanted: str, state: LabelState, done: str
) -> None:
    """Give a new state to the chosen labels that fit. `wanted` says in words which those are."""
    if not (batches := list(filter(fits, _chosen(**filters)))):
        raise NoInputError(f"no labels that are {wanted} match; see spamdctl labels list")
    with writing(current_config()) as db, db.transaction():
        change_batches(db, batches, state)
    count = sum(batch.ham + batch.spam + batch.forgotten for batch in batches)
    click.echo(f"{done} {counted(count, 'label')}. The next spamd-train goes by that.")


def _chosen(user: str | None, source: str | None, run: str | None) -> list[Batch]:
    config = current_config()
    with reading(config) as db:
        batches = list_batches(db)
    if run is not None:
        batches = _of_run(batches, run.strip().lower())
    if user is not None:
        name = SITE if user == _ADMIN else user_name(user)
        person = people(Directory(config), {name, *(batch.user for batch in batches)})
        batches = [batch for batch in batches if person(batch.user) == person(name)]
    return [batch for batch in batches if source in (None, batch.source)]


def _of_run(batches: list[Batch], run: str) -> list[Batch]:
    if run == "last":
        run = str(max((batch.run or 0 for batch in batches), default=0))
    if run == "pending":
        return [batch for batch in batches if batch.run is None]
    if run.isdecimal():
        return [batch for batch in batches if batch.run == int(run)]
    try:
        day = date.fromisoformat(run).isoformat()
    except ValueError:
        raise click.BadParameter(
            f"{run!r} is not a number, YYYY-MM-DD, last or pending", param_hint="--run"
        ) from None
    return [batch for batch in batches if _date(batch) == day]


def _date(batch: Batch) -> str:
    return date.fromtimestamp(batch.recorded).isoformat()
