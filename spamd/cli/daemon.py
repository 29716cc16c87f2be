"""spamd-milter."""

import signal
from pathlib import Path

import click

from spamd import __version__
from spamd.cli.running import config_option, run


@click.command("spamd-milter")
@config_option
@click.option("--check-config", is_flag=True, help="Only read the config, and fail if it is wrong.")
@click.version_option(__version__)
def command(config_path: Path | None, check_config: bool) -> None:
    """Filter mail for Postfix, Sendmail, Exim or spamc, in the foreground, with a log on standard error.

    HUP reloads the config. TERM and INT finish the mail in flight and stop.
    """
    if check_config:
        from spamd.config import load_config

        load_config(config_path)
        return
    # Before any library can start a thread that would take them, and so that an early HUP is not fatal.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP, signal.SIGINT, signal.SIGTERM})
    from spamd.milter.supervisor import Supervisor

    Supervisor(config_path).run()


def main() -> None:
    run(command)
