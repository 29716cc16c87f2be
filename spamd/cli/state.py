"""spamdctl backup, restore and move: the commands that take the whole state."""

from pathlib import Path

import click
from msgspec.structs import replace

from spamd.admin.state import backup as backups
from spamd.cli.running import current_config, current_config_path, say
from spamd.cluster import moving
from spamd.config import load_config
from spamd.config.sockets import parse_socket
from spamd.errors import NoInputError, UsageError
from spamd.mta.handshake import is_listening
from spamd.text import local_minute
from spamd.training.lock import training_lock


@click.command()
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False, readable=False))
def backup(file: Path) -> None:
    """Save the database, models and quarantine to FILE.

    The filter keeps running. FILE is a gzipped tar that holds mail, but not the config.
    """
    contents = backups.back_up(current_config(), file)
    say(
        f"Wrote {file}: {file.stat().st_size / 1e6:,.1f} MB. Model: {contents.model or 'none'}. "
        f"Messages in the quarantine: {contents.messages:,}."
    )


@click.command()
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False, readable=False))
def restore(file: Path) -> None:
    """Restore a backup, here or on a new machine.

    It replaces the database and the active model, and adds missing mail to the quarantine.
    The daemon may be running.
    """
    config = current_config()
    contents, way_back, unreadable = backups.restore(config, file)
    say(
        f"Restored the backup of {local_minute(contents.created)}. "
        f"Model: {contents.model or 'none'}. Messages put back in the quarantine: {contents.messages:,}."
    )
    if way_back:
        say(f"To undo this: spamdctl restore {way_back}")
    if unreadable:
        say(f"The database that could not be read is now {unreadable}; delete it when all is well.")
    if config.state_dir.stat().st_uid == 0:
        say(f"{config.state_dir} is root's: `spamdctl setup --apply` gives it to the daemon's user.")


@click.command()
@click.option("--held-only", is_flag=True, help="Move only held mail, to join a site that has moved already.")
def move(held_only: bool) -> None:
    """Move this host's data from SQLite to PostgreSQL.

    Set `database` in the config, and stop the daemon and the web page first. If it is interrupted, run it
    again. It also refills a shared database that was lost, from this host's lists, models and held mail.
    """
    config = load_config(current_config_path())
    if not config.state_dir.is_dir():
        raise NoInputError(f"there is no state in {config.state_dir} to move")
    if is_listening(parse_socket(config.milter.socket)):
        raise UsageError("stop spamd-milter first (mail flows meanwhile), and start it afterwards")
    with training_lock(replace(config, database=None)):
        messages, model, old_database = moving.move(config, held_only)
    say(f"This host is on the shared database. Model: {model or 'none'}. Held messages moved: {messages:,}.")
    if old_database:
        say(f"The SQLite file is now {old_database}; delete it when all is well.")
    say("Now run `spamdctl setup --apply`, which lets the training reach the database and starts the rest.")
