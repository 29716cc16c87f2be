"""spamdctl. Each subcommand's module is imported on use, so `check` starts fast."""

from importlib import import_module
from pathlib import Path

import click

from spamd import __version__
from spamd.cli.running import config_option, run

SUBCOMMANDS = {
    "check": "check:command",
    "explain": "explain:command",
    "learn": "learn:command",
    "labels": "labels:command",
    "quarantine": "quarantine:command",
    "model": "model:command",
    "status": "status:command",
    "eval": "eval:command",
    "study": "study:command",
    "setup": "setup:command",
    "doctor": "doctor:command",
    "import": "migration:import_",
    "compare": "migration:compare_",
    "move": "state:move",
    "allow": "lists:allow",
    "block": "lists:block",
    "rule": "rule:command",
    "domains": "domains:command",
    "find": "find:command",
    "recall": "recall:command",
    "user": "user:command",
    "backup": "state:backup",
    "restore": "state:restore",
    "web": "web:command",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUBCOMMANDS:
            return None
        module, _, name = SUBCOMMANDS[cmd_name].partition(":")
        subcommand: click.Command = getattr(import_module(f"spamd.cli.{module}"), name)
        return subcommand


@click.group("spamdctl", cls=LazyGroup)
@config_option
@click.version_option(__version__)
def command(config_path: Path | None) -> None:
    """Score mail, correct the filter, and manage its models and quarantine."""


def main() -> None:
    run(command)
