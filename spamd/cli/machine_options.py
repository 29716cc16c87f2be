"""What `setup` and `doctor` share: which machine they look at."""

from pathlib import Path

import click

from spamd.admin.machine import SERVICE_USER

root_option = click.option(
    "--root",
    type=click.Path(path_type=Path, exists=True, file_okay=False, resolve_path=True),
    default="/",
    metavar="FOLDER",
    help="Look for etc/, home/ and var/ in this folder, for a trial. No service or account is touched.",
)
user_option = click.option(
    "--user", default=SERVICE_USER, show_default=True, metavar="NAME", help="The daemon's account."
)
