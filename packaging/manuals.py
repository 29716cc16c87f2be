"""Writes the man pages and the shells' completions, from the commands themselves, into a usr/share folder."""

import gzip
import sys
from collections.abc import Iterator
from pathlib import Path

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from spamd import __version__
from spamd.cli.reference import COMMANDS

COMPLETIONS = {
    "bash-completion/completions/{}": BashComplete,
    "zsh/vendor-completions/_{}": ZshComplete,
    "fish/vendor_completions.d/{}.fish": FishComplete,
}


def literal(text: str) -> str:
    """Return the text as a line of roff, in which a leading dot or quote would be a request."""
    return "\\&" + " ".join(text.split()).replace("\\", "\\e").replace("-", "\\-")


def contexts(
    name: str, command: click.Command, parent: click.Context | None = None
) -> Iterator[click.Context]:
    """Yield the context of a command, and of each command below it."""
    context = click.Context(command, parent, name)
    yield context
    if isinstance(command, click.Group):
        for subname in command.list_commands(context):
            subcommand = command.get_command(context, subname)
            if subcommand and not subcommand.hidden:
                yield from contexts(subname, subcommand, context)


def usage(context: click.Context) -> str:
    return literal(" ".join([context.command_path, *context.command.collect_usage_pieces(context)]))


def description(context: click.Context) -> Iterator[str]:
    for paragraph in (context.command.help or "").split("\n\n"):
        if paragraph.strip().startswith("\b"):
            yield from (".PP", ".nf", *map(literal, paragraph.strip().splitlines()[1:]), ".fi")
        else:
            yield from (".PP", literal(paragraph))
    for parameter in context.command.params:
        if record := parameter.get_help_record(context):
            yield from (".TP", f"\\fB{literal(record[0])}\\fR", literal(record[1]))


def man_page(name: str, command: click.Command) -> Iterator[str]:
    top, *subcommands = contexts(name, command)
    yield from (f'.TH {name.upper()} 8 "" "spamd-milter {__version__}"', ".nh", ".ad l")
    yield from (".SH NAME", f"{name} \\- {command.get_short_help_str(200)}")
    yield from (".SH SYNOPSIS", usage(top), ".SH DESCRIPTION", *description(top))
    if subcommands:
        yield ".SH COMMANDS"
    for context in subcommands:
        yield from (f'.SS "{usage(context)}"', *description(context))
    yield from (".SH FILES", ".TP", literal("/etc/spamd-milter/spamd.yaml"))
    yield literal("The config. Every key is explained in spamd.yaml.example beside it.")
    yield from (".TP", literal("/usr/share/doc/spamd-milter/"), "The manual.")
    yield from (".SH SEE ALSO", literal(", ".join(f"{other}(8)" for other in COMMANDS if other != name)))


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def main(share: Path) -> None:
    for name, command in COMMANDS.items():
        page = "\n".join(man_page(name, command)) + "\n"
        write(share / f"man/man8/{name}.8.gz", gzip.compress(page.encode(), mtime=0))
        variable = f"_{name.replace('-', '_').upper()}_COMPLETE"
        for place, shell in COMPLETIONS.items():
            write(share / place.format(name), shell(command, {}, name, variable).source().encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
