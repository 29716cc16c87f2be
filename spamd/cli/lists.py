"""spamdctl allow and block."""

import json
import os
import time
from typing import TextIO

import click

from spamd.cli.running import current_config, json_option, warn
from spamd.errors import UsageError
from spamd.policy import preferences
from spamd.store.lists import Kind, ListEntry
from spamd.text import printable
from spamd.users import SITE

_ENTRIES = """\b
An ENTRY is one of:
  ann@example.org          an address, in From or the envelope
  example.org              that domain alone
  '*.example.org'          that domain and all below it, or '*.top'
  192.0.2.7, 192.0.2.0/24  a client's address or network
  list:talk.example.org    a mailing list, by its List-Id"""
# Top-level domains that read like kinds of attachment.
_ALSO_FILES = ("*.zip", "*.mov", "*.sh", "*.py", "*.cab", "*.app")


def _named(context: click.Context, parameter: click.Parameter, user: str | None) -> str:
    # An empty variable in a script must not turn one user's entry into everyone's.
    if user is not None and not user.strip():
        raise UsageError("--user is empty; leave it out to mean the whole site")
    return user or SITE


_user_option = click.option(
    "--user",
    metavar="ADDRESS",
    callback=_named,
    help="For this user or @DOMAIN. Default: the whole site.",
)


def _list_command(kind: Kind, effect: str) -> click.Group:
    group = click.Group(kind, help=f"{effect}\n\n{_ENTRIES}")

    @group.command("add", help=f"Put senders on the {kind} list, and take them off the other.")
    @_user_option
    @click.option(
        "--file",
        type=click.File(encoding="utf-8-sig", errors="surrogateescape"),
        metavar="FILE",
        help="Read one entry a line; - is standard input.",
    )
    @click.argument("texts", metavar="[ENTRY]...", nargs=-1)
    def add(user: str, file: TextIO | None, texts: tuple[str, ...]) -> int:
        if not (file or texts):
            raise UsageError("name an ENTRY, or a file of them with --file")
        config, typed = current_config(), list(map(_typed_entry, texts))
        filed, problems = preferences.entries_in(file or ())
        was = {each.entry: each.kind for each in preferences.add_entries(config, kind, typed + filed, user)}
        whose = _whose(preferences.scopes_of(config, user)[0])
        for entry in dict.fromkeys((*typed, *(each for each in was if was[each] != kind))):
            moved = f", and no longer on the {was[entry]} list" if was.get(entry, kind) != kind else ""
            click.echo(f"{entry} is on the {kind} list of {whose}{moved}.")
            if entry in _ALSO_FILES:
                warn(f"That means senders at a {entry[1:]} domain. For attachments, see `spamdctl rule add`.")
        for problem in problems:
            warn(f"{file and file.name}, {problem}")
        if file:
            click.echo(
                f"Entries from the file on the {kind} list of {whose}: {len(set(filed)):,}. "
                f"Lines left out: {len(problems):,}."
            )
        return os.EX_DATAERR if problems else os.EX_OK

    @group.command("remove", help=f"Take senders off the {kind} list.")
    @_user_option
    @click.argument("entries", metavar="ENTRY...", nargs=-1, required=True)
    def remove(user: str, entries: tuple[str, ...]) -> None:
        config = current_config()
        removed = preferences.remove_entries(config, kind, entries, user)
        left = {each.entry for each in preferences.list_entries(config, user) if each.kind == kind}
        for each in removed:
            click.echo(f"Removed {each.entry} from the {kind} list of {_whose(each.scope)}.")
            if each.entry in left:
                warn(f"{each.entry} is in the config file too, and holds until it is removed there.")

    @group.command("list", help=f"Show the {kind} list, or one entry.")
    @_user_option
    @click.option("--all", "everyones", is_flag=True, help="Include every user's and domain's list.")
    @json_option
    @click.argument("entry", required=False)
    def show(user: str, everyones: bool, as_json: bool, entry: str | None) -> None:
        entries = preferences.list_entries(current_config(), None if everyones and not user else user)
        wanted = entry and preferences.listed_entry(entry, [each.entry for each in entries])
        entries = [each for each in entries if each.kind == kind and (not wanted or each.entry == wanted)]
        width = max((len(each.entry) for each in entries), default=0)
        for each in entries:
            click.echo(_as_json(each) if as_json else f"{each.entry:{width}}  {_about(each)}")
        if not (entries or as_json):
            warn("No entries." + ("" if user or everyones else " For users' and domains' lists, add --all."))

    return group


def _typed_entry(text: str) -> str:
    if "@" not in text and os.path.isfile(text):
        raise UsageError(f"{text} is a file: to add its entries, write --file {text}; for a domain, @{text}")
    return preferences.parsed_entry(text)


def _whose(scope: str) -> str:
    return printable(scope) or "the site"


def _about(entry: ListEntry) -> str:
    added = (
        "in the config"
        if entry.added is None
        else time.strftime("added %Y-%m-%d", time.localtime(entry.added))
    )
    return f"for {_whose(entry.scope)}, {added}"


def _as_json(entry: ListEntry) -> str:
    source = "config" if entry.added is None else "database"
    return json.dumps(
        {"entry": entry.entry, "user": entry.scope or None, "source": source, "added": entry.added}
    )


allow = _list_command("allow", "Let senders through, unless their mail looks forged.")
block = _list_command("block", "Give senders the profile's harshest action.")
