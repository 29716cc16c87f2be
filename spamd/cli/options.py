"""Options that several subcommands have."""

import re
from datetime import date, datetime, time, timedelta
from pathlib import Path

import click

from spamd.admin.machine import SERVICE_USER

_LONE_DIGIT = re.compile(r"(?<![\d.])\d(?!\d)")

root_option = click.option(
    "--root",
    type=click.Path(path_type=Path, exists=True, file_okay=False, resolve_path=True),
    default="/",
    metavar="FOLDER",
    help="For a trial, use etc/, home/ and var/ in this folder.",
)
user_option = click.option(
    "--user", default=SERVICE_USER, show_default=True, metavar="NAME", help="The daemon's account."
)


def moment(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    """Return the moment of a typed date or time, which is local unless it names a zone."""
    if text is None:
        return None
    if (word := text.strip().lower()) in ("today", "yesterday"):
        return datetime.combine(date.today() - timedelta(word == "yesterday"), time()).timestamp()
    try:
        return datetime.fromisoformat(_LONE_DIGIT.sub(r"0\g<0>", text.strip())).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is not YYYY-MM-DD, YYYY-MM-DD HH:MM, today or yesterday"
        ) from None
