"""What `eval` and `study` share: where the mail comes from, progress, and the three forms of a report."""

import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import click
from rich.console import Console
from rich.progress import Progress

from spamd.cli.running import current_config, warn
from spamd.errors import NoInputError, UnavailableError
from spamd.evaluation.report import Report
from spamd.evaluation.report.terminal import print_report
from spamd.mail.mailboxes import StoredMessage
from spamd.safeio import write_file
from spamd.training.examples import mailbox_mail, stored_mail
from spamd.training.fit.examples import Example

Command = TypeVar("Command", bound=Callable[..., Any])

# Output to a file or a pipe has no width, and tables should not be folded for it.
PIPE_WIDTH = 120


def require_libraries(*names: str) -> None:
    """Raise, saying what to install, unless these libraries of the `reports` extra are there."""
    if missing := [name for name in names if find_spec(name) is None]:
        # The Debian package has no pip.
        remedy = (
            f"{shlex.quote(sys.executable)} -m pip install '.[reports]'"
            if find_spec("pip")
            else "make deb REPORTS=1 && sudo apt-get install --reinstall ./dist/spamd-milter_*.deb"
        )
        raise UnavailableError(
            f"this needs {' and '.join(missing)}, from the optional `reports` extra. "
            f"In the project's source folder, run:\n    {remedy}"
        )


def mail_options(command: Command) -> Command:
    for name, kind in (("--spam", "Spam"), ("--ham", "Real mail")):
        command = click.option(
            name,
            multiple=True,
            type=click.Path(path_type=Path, readable=False),
            metavar="PATH",
            help=f"{kind}: a message, a folder, a Maildir or an mbox. May be repeated.",
        )(command)
    return command


def output_options(command: Command) -> Command:
    command = click.option(
        "--html",
        "page",
        type=click.Path(path_type=Path, dir_okay=False, readable=False),
        metavar="FILE",
        callback=_check_page,
        help="Also write the whole report, with charts, as one self-contained page.",
    )(command)
    return click.option("--json", "in_json", is_flag=True, help="Print the whole report as JSON.")(command)


def _check_page(context: click.Context, option: click.Parameter, page: Path | None) -> Path | None:
    """Refuse before the long run what would stop the page from being written."""
    if page is not None:
        require_libraries("matplotlib")
        if not (page.parent.is_dir() and os.access(page.parent, os.W_OK)):
            raise click.BadParameter(f"{page.parent} is not a folder that you can write to")
        if page.exists() and not page.is_file():
            raise click.BadParameter(f"{page} is not a regular file")
    return page


def labelled_mail(
    ham: Sequence[Path],
    spam: Sequence[Path],
    on_message: Callable[[StoredMessage], None] = lambda message: None,
) -> list[Example]:
    """Read the mailboxes if any are given, and else the stored labels."""
    config = current_config()
    if bool(ham) != bool(spam):
        raise click.UsageError("give both --ham and --spam, or neither to use the stored labels")
    with showing_progress("Reading mail"):
        if ham:
            return mailbox_mail(config, ham, spam, warn, on_message)
        if stored := stored_mail(config, time.time()):
            return stored
    raise NoInputError(f"no labels are stored in {config.state_dir}; give mail with --ham and --spam")


@contextmanager
def showing_progress(work: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share done. The bar only shows on a terminal."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(work, total=None)
        yield lambda done: bar.update(task, total=1, completed=done)


def show_report(report: Report, in_json: bool, page: Path | None) -> None:
    if page is not None:
        from spamd.evaluation.report.page import as_page

        write_file(page, as_page(report).encode())
    if in_json:
        click.echo(report.as_json())
    else:
        print_report(report, Console(width=None if Console().is_terminal else PIPE_WIDTH))
