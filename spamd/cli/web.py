"""spamd-web, and spamdctl web."""

import getpass
import os
import secrets
import signal
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import click

from spamd import __version__
from spamd.cli.running import config_option, current_config, run
from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import NoUserError
from spamd.policy.preferences import name_from
from spamd.quarantine import links
from spamd.quarantine.owners import address_owner, owner_at
from spamd.recipients import Directory
from spamd.recipients.existence import catch_all_owners, check_exists, is_local_domain
from spamd.recipients.refresh import look_up_now
from spamd.store import web
from spamd.store.database import Database, reading, writing
from spamd.text import printable


@click.command("spamd-web")
@config_option
@click.version_option(__version__)
def server(config_path: Path | None) -> None:
    """Serve the web page on web.listen, in the foreground, with a log on standard error.

    HUP reloads the config. Mail flows the same whether this runs or not.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until there is a config to reload.
    from spamd.web.server import serve

    serve(config_path)


@click.group("web")
def command() -> None:
    """Make and revoke links to the web page."""


def _whose(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--domain", help="With --admin or --helpdesk: for this domain's mail and users alone."),
        click.option("--name", help="With --admin or --helpdesk: the person, as the page's log calls them."),
        click.option("--helpdesk", is_flag=True, help="Sees decisions but no message text."),
        click.option("--admin", is_flag=True, help="Sees and changes everything."),
        click.argument("address", required=False),
    ):
        function = option(function)
    return function


@command.command()
@_whose
def link(address: str | None, admin: bool, helpdesk: bool, name: str | None, domain: str | None) -> None:
    """Print a sign-in link: to the page of the user with this address, or for the admin or the helpdesk."""
    if [address is not None, admin, helpdesk].count(True) != 1:
        raise click.UsageError("give one of ADDRESS, --admin and --helpdesk")
    config, now = current_config(), time.time()
    role, name = _holder(address, admin, name)
    name, domain = _owner(config, name) if role == "user" else name or _caller(), _domain_from(domain, role)
    _check_domain(config, domain)
    with writing(config) as db, db.transaction():
        url = links.make_link(config, db, role, name, now, domain)
        _log(config, db, "made link", name, links.title_of(role, domain))
    click.echo(url)


@command.command()
@_whose
@click.option("--all", "everyone", is_flag=True, help="Every link, of users and of staff.")
def revoke(
    address: str | None, admin: bool, helpdesk: bool, name: str | None, domain: str | None, everyone: bool
) -> None:
    """End the links that have been made so far, and the visits that they opened. New links work."""
    if [address is not None, admin, helpdesk, everyone].count(True) != 1 or (everyone and (name or domain)):
        raise click.UsageError("give one of ADDRESS, --admin, --helpdesk and --all")
    config = current_config()
    role, name = _holder(address, admin, name)
    domain = _domain_from(domain, role)
    if role == "user":
        _revoke_user(config, name)
        return
    whose = links.EVERYONE if everyone else links.title_of(role, domain)
    _revoke(config, links.revoking(config, role, name, domain) if name else [whose], name or whose)
    # It may have been ours until lately, so its links are revoked before the check.
    _check_domain(config, domain, ". Any links for that name are now revoked")
    with reading(config) as db:
        if name and not web.was_link_made(db, name, whose):
            raise NoUserError(
                f"the page's log has no link for {name} as {whose}; check the spelling. "
                "Any links in that name are now revoked."
            )
    click.echo(f"Revoked the links of {name or ('the ' * (not everyone) + whose)}.")


def _revoke_user(config: Config, typed: str) -> None:
    # The name may be that of somebody who has been taken out of the MTA's tables, and still has a link.
    names = links.names_of_users(typed, address_owner(typed))
    try:
        owner = _owner(config, typed)
    except NoUserError as error:
        with writing(config) as db:
            web.revoke(db, names, time.time())
        raise NoUserError(f"{error}. If there once was, the links in that name are now revoked.") from None
    _revoke(config, [*names, *links.revoking(config, "user", owner)], owner)
    click.echo(f"Revoked the links of {printable(', '.join(links.people_behind(config, owner)), 1000)}.")


def _revoke(config: Config, names: list[str], whose: str) -> None:
    with writing(config) as db, db.transaction():
        web.revoke(db, names, time.time())
        _log(config, db, "revoked", whose, "")


def _holder(address: str | None, admin: bool, name: str | None) -> tuple[links.Role, str]:
    if address is None:
        return "admin" if admin else "helpdesk", printable((name or "").strip(), 64)
    if name is not None:
        raise click.UsageError("--name goes with --admin or --helpdesk")
    if (typed := name_from(address)).startswith("@"):
        raise click.UsageError(f"{address!r} is a domain; name one address or login")
    return "user", typed


def _owner(config: Config, typed: str) -> str:
    """Return whose page an address or a login stands for. A typo must not open a catch-all's."""
    check_exists(config, typed)
    if owners := catch_all_owners(config, typed):
        raise NoUserError(f"there is no user {typed}: a catch-all gives its mail to {', '.join(owners)}")
    look_up_now(config, [typed])
    with closing(Directory(config)) as directory:
        is_address = "@" in typed or directory.is_shared(typed)
        return owner_at(directory, typed) if is_address else directory.user(typed)


def _domain_from(typed: str | None, role: links.Role) -> str:
    if typed is None:
        return ""
    if role == "user":
        raise click.UsageError("--domain goes with --admin or --helpdesk")
    return name_from(f"@{typed.strip().removeprefix('@')}")[1:]


def _check_domain(config: Config, domain: str, done: str = "") -> None:
    if domain and not is_local_domain(config, domain):
        raise click.UsageError(
            f"this site takes no mail for {domain}; check its spelling and milter.local_domains{done}"
        )


def _caller() -> str:
    return printable(os.environ.get("SUDO_USER") or getpass.getuser(), 64)


def _log(config: Config, db: Database, action: str, about: str, detail: str) -> None:
    now = time.time()
    entry = web.LogEntry(now, secrets.token_hex(8), 1, "spamdctl", _caller(), action, "", about, detail)
    web.add_to_log(db, [entry], now - config.web.keep_log_days * DAY)


def main() -> None:
    run(server)


if __name__ == "__main__":
    main()
