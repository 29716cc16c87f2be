"""What the commands share: --config, safe printing, and errors as one line and a sysexits status."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import NoReturn

import click

from spamd.cluster.fetching import fetch_if_unattended
from spamd.config import Config, load_config
from spamd.errors import SpamdError, explain
from spamd.text import printable

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The config file. Default: $SPAMD_CONFIG, else /etc/spamd-milter/spamd.yaml if it exists.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def current_config_path() -> Path | None:
    """Return the --config option of the command that is running."""
    path: Path | None = click.get_current_context().find_root().params["config_path"]
    return path


def current_config() -> Config:
    """Return the config. On a shared database with no daemon here, fetch the lists and models first."""
    config, context = load_config(current_config_path()), click.get_current_context()
    if not context.meta.get("fetched") and may_write(config.state_dir):
        context.meta["fetched"] = True
        try:
            fetch_if_unattended(config)
        except (SpamdError, OSError) as error:
            warn(f"This host's lists and model may be out of date: {explain(error)}")
    return config


def may_write(state_dir: Path) -> bool:
    existing = next(path for path in (state_dir, *state_dir.absolute().parents) if os.path.exists(path))
    return os.access(existing, os.W_OK)


def say(text: str = "", indent: int = 0) -> None:
    """Print text with any control codes made harmless, since folder names and replies are not ours."""
    for line in text.rstrip("\n").split("\n"):
        click.echo((" " * indent + printable(line, 2000)).rstrip())


def warn(problem: str) -> None:
    for line in problem.split("\n"):
        click.echo(printable(line, 2000), err=True)


def run(command: click.Command) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Mail holds characters that the terminal's encoding may lack.
        sys.stdout.reconfigure(errors="replace")
    try:
        status = command.main(standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = os.EX_USAGE
    except click.Abort:
        status = 130
    except (SpamdError, OSError) as error:
        warn(f"{command.name}: {explain(error)}")
        status = _exit_status(error)
    except Exception:
        # Python's own status for this is 1, which `check` uses for spam.
        sys.excepthook(*sys.exc_info())
        status = os.EX_SOFTWARE
    gc.freeze()  # A last collection would only delay the exit.
    sys.exit(status or os.EX_OK)


def _exit_status(error: SpamdError | OSError) -> int:
    if isinstance(error, SpamdError):
        return error.exit_status
    return os.EX_NOPERM if isinstance(error, PermissionError) else os.EX_IOERR
