"""spamdctl user."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing

import click
from msgspec import json

from spamd.admin.state import personal_data
from spamd.cli.running import current_config, say, warn
from spamd.logins import freezing
from spamd.policy import preferences
from spamd.recipients import Directory
from spamd.recipients.refresh import look_up_now
from spamd.text import printable

# The daemon writes its decision log once a second.
_LOG_DELAY_SECONDS = 1.5
_MOST_SHOWN = 50


@click.group("user")
def command() -> None:
    """Manage one user's profile, data and sending."""


@command.command("show")
@click.argument("address")
def show(address: str) -> None:
    """Show who owns an address, with their addresses and profile."""
    config, name = current_config(), preferences.name_from(address)
    look_up_now(config, [name])
    with closing(Directory(config)) as directory:
        owners = directory.owners(name) if directory.is_shared(name) else (directory.user(name),)
        if len(owners) > 1:
            click.echo(f"{name} is shared by {len(owners)} users.")
        for owner in owners:
            addresses = directory.addresses(owner)
            click.echo(f"{printable(owner)}, profile {preferences.profile_of(config, owner)}")
            for each in addresses[:_MOST_SHOWN]:
                click.echo(f"  {printable(each)}{' (shared)' if directory.is_shared(each) else ''}")
            if len(addresses) > _MOST_SHOWN:
                click.echo(f"  and {len(addresses) - _MOST_SHOWN:,} more")
        for problem in directory.facts().problems:
            warn(f"Aliases may be missing: {problem}")


@command.command("profile")
@click.argument("address")
@click.argument("profile", type=click.Choice(["cautious", "average", "aggressive", "default"], False))
def set_profile(address: str, profile: str) -> None:
    """Set a user's own profile; `default` goes back to the config's."""
    config = current_config()
    preferences.choose_profile(
        config, preferences.name_from(address), None if profile == "default" else profile
    )
    user = preferences.scopes_of(config, address)[0]
    click.echo(f"{printable(user)} has the profile {preferences.profile_of(config, address)}.")


@command.command("freeze")
@click.argument("login")
def freeze(login: str) -> None:
    """Refuse all mail from a login, with a temporary error."""
    done, warnings = freezing.freeze(current_config(), login)
    for line in done:
        say(line)
    for line in warnings:
        warn(line)


@command.command("thaw")
@click.argument("login")
def thaw(login: str) -> None:
    """Let a login send again, end its alert, and reset its counts."""
    for line in freezing.thaw(current_config(), login):
        say(line)


@command.command("export")
@click.argument("address")
def export(address: str) -> None:
    """Print all that is kept about a user, as JSON."""
    config, write = current_config(), sys.stdout.buffer.write
    with closing(personal_data.Person(config, address)) as person:
        for number, (name, part) in enumerate(personal_data.export(config, person)):
            write(b"%s%s: " % (b",\n" if number else b"{", json.encode(name)))
            if not isinstance(part, Iterator):
                write(json.encode(part))
                continue
            write(b"[")
            for count, item in enumerate(part):
                write(b"%s\n  %s" % (b"," if count else b"", json.encode(item)))
            write(b"]")
    write(b"}\n")


@command.command("erase")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.argument("address")
def erase(yes: bool, address: str) -> None:
    """Erase a user's labels, lists, held mail and log entries.

    This cannot be undone, and needs free space as large as the database.
    """
    config = current_config()
    with closing(personal_data.Person(config, address)) as person:
        user = printable(person.user)
        if sys.stdin.isatty() and not yes:
            click.confirm(f"Erase {user}, with their held mail? This cannot be undone.", abort=True)
        time.sleep(_LOG_DELAY_SECONDS)
        erased = personal_data.erase(config, person)
        click.echo(
            f"Erased {user}. Labels: {erased.labels:,}; list entries: {erased.entries:,}; "
            f"logged decisions: {erased.decisions:,}; held messages: {erased.held:,}."
        )
        for name in personal_data.names_in_config(config, person):
            warn(f"The config file still names {name}.")
