"""spamdctl domains."""

import time
from pathlib import Path

import click

from spamd.cli.running import current_config, say
from spamd.errors import DataError
from spamd.mail.domains import registered_domain
from spamd.mail.providers import is_open_to_anyone
from spamd.safeio import make_folder, write_file
from spamd.store.history import key_of
from spamd.store.popular import SHIPPED_SOURCE, SiteTable, packed_table, rankable
from spamd.store.ranking import ranked_hosts

# With fewer, nearly every sender and link would become unknown.
_LEAST_DOMAINS = 10_000


@click.group("domains")
def command() -> None:
    """Manage the table of widely used domains."""


def _site_table() -> SiteTable:
    return SiteTable(current_config().state_dir)


@command.command("show")
@click.argument("names", nargs=-1, metavar="[DOMAIN]...")
def show(names: tuple[str, ...]) -> None:
    """Say which table is in use, and what it knows of each DOMAIN."""
    site = _site_table()
    table = site.current()
    source = SHIPPED_SOURCE
    if site.path.exists():
        source = time.strftime("loaded on %Y-%m-%d", time.localtime(site.path.stat().st_mtime))
    say(f"{len(table):,} domains, {source}")
    for name in names:
        domain = registered_domain(name.rpartition("@")[2].strip("<> "))
        if is_open_to_anyone(domain):
            say(f"{domain}: anyone can send from it, so it earns no credit")
        else:
            say(f"{domain}: {'widely used' if key_of('link', domain) in table else 'not listed'}")


@command.command("load")
@click.argument("file", type=click.Path(path_type=Path))
def load(file: Path) -> None:
    """Replace the table. FILE has a domain or URL in each line, and may be .gz or .zip."""
    path, domains = _site_table().path, rankable(ranked_hosts(file))
    if len(domains) < _LEAST_DOMAINS:
        raise DataError(
            f"{file} names {len(domains):,} domains. It would replace the whole table, so it needs at least "
            f"{_LEAST_DOMAINS:,}. To trust a few senders, use `spamdctl allow add`."
        )
    make_folder(path.parent)
    write_file(path, packed_table(domains), 0o644)
    say(f"Loaded {len(domains):,} domains. The daemon and the next training run will use them.")


@command.command("reset")
def reset() -> None:
    """Go back to the table that came with spamd."""
    _site_table().path.unlink(missing_ok=True)
    say(f"The table in use is the one {SHIPPED_SOURCE}.")
