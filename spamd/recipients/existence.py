"""Asks the MTA's tables whether a typed address or domain is one of the site's. Nothing is stored.

The tables are read for each question, which can take seconds.
"""

import re
from contextlib import closing, suppress

from spamd.config import Config
from spamd.config.entries import ascii_domain, plain_address
from spamd.errors import NoUserError, UnavailableError
from spamd.recipients.addresses import domain_of
from spamd.recipients.directory import Directory
from spamd.recipients.refresh import mta_config, open_tables
from spamd.recipients.tables import Tables

_PLAIN_ADDRESS = re.compile(r"\w[\w.+=&'-]{0,127}@[a-z0-9.-]{1,253}")


def is_local_recipient(config: Config, address: str) -> bool:
    """Return whether the site takes mail for this address. One that could route mail elsewhere never is."""
    address = plain_address(address)
    if not _PLAIN_ADDRESS.fullmatch(address):
        return False
    if (tables := _tables(config)) and (answer := tables.takes_mail_for(address)) is not None:
        return answer
    return _is_configured(config, domain_of(address))


def is_local_domain(config: Config, domain: str) -> bool:
    """Return whether the MTA's tables or `milter.local_domains` name this domain as one of the site's."""
    tables = _tables(config)
    return bool(tables and tables.has_domain(domain)) or _is_configured(config, domain)


def catch_all_owners(config: Config, address: str) -> tuple[str, ...]:
    """Return who gets this address's mail if only a catch-all takes it, and otherwise nobody."""
    tables = _tables(config)
    return tables.catch_all_owners(address) if tables and "@" in address else ()


def check_exists(config: Config, name: str) -> None:
    """Raise NoUserError for a login, address or `@domain` that the site is known not to have."""
    with closing(Directory(config)) as directory:
        if directory.knows(name) or directory.knows(directory.without_extension(name)):
            return
    tables, domain = _tables(config), domain_of(name)
    if not domain:
        if tables and tables.lacks_login(name):
            raise NoUserError(f"there is no user {name}: no address of that name gets mail here")
        return
    is_ours = tables.has_domain(domain) if tables else False if config.milter.local_domains else None
    if is_ours is False and not _is_configured(config, domain):
        if tables and any(name in (owners or ()) for owners in tables.listed().values()):
            return  # An address of ours forwards to it.
        raise NoUserError(
            f"there is no user {name}: this site takes no mail for {domain}; "
            "check the spelling, or add the domain to milter.local_domains"
        )
    if tables and not name.startswith("@") and tables.takes_mail_for(name) is False:
        raise NoUserError(f"there is no user {name}: {tables.mta} takes no mail for that address")


def _tables(config: Config) -> Tables | None:
    if path := mta_config(config):
        with suppress(UnavailableError):
            return open_tables(path, config.policy.recipient_delimiter)
    return None


def _is_configured(config: Config, domain: str) -> bool:
    return domain in {ascii_domain(each.strip().lstrip("*@")) for each in config.milter.local_domains}
