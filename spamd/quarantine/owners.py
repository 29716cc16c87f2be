"""Whose held mail is meant. An owner is a user, with all their addresses; or one address or domain alone.

It is written as the user's name, or as `<ann@example.org>` or `<@example.org>`. `address_of` and
`owner_at` pair each owner with the one address to which their digest and links go, so that the page, the
digest and revocation agree on who a person is.
"""

from contextlib import closing

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.quarantine.maildir import Record
from spamd.recipients import Directory
from spamd.recipients.addresses import domain_of, local_part


def address_owner(address: str) -> str:
    """Return the owner that is this address with its extensions, whoever gets their mail."""
    return f"<{plain_address(address)}>"


def owner_named(config: Config, typed: str) -> str:
    """Return the user for one of their own addresses or their login, and else the address alone."""
    name = plain_address(typed)
    if name.startswith("@"):
        return address_owner(name)
    with closing(Directory(config)) as directory:
        user = directory.user(name)
        is_user = user in directory.owners(name) if "@" in name else not directory.is_shared(name)
        return user if is_user and name in directory.names(user) else address_owner(name)


def address_of(directory: Directory, owner: str) -> str:
    """Return where to mail a link to the owner's held mail, or "" if no address will do.

    Whoever reads that address gets all of the owner's mail anyway. So it is one that is the user's alone,
    unless all their mail is copied to a colleague.
    """
    if not is_user(owner):
        return owner[1:-1]
    own = directory.address(owner)
    if "@" in own and directory.owners(own) == (owner,):
        return own
    readers = {address: set(directory.owners(address)) for address in directory.addresses(owner)}
    everywhere = set.intersection(*readers.values()) if readers else set()
    return next((address for address in readers if readers[address] == everywhere), "")


def owner_at(directory: Directory, address: str, readers: tuple[str, ...] = ()) -> str:
    """Return the user whose own mail this address's readers get, or else the address alone.

    `readers` are for an address that the directory has not been told of.
    """
    address = directory.without_extension(address)
    readers = readers or directory.owners(address)
    for user in sorted(readers, key=lambda user: local_part(user) != local_part(address)):
        if (own := address_of(directory, user)) and directory.owners(own) == readers:
            return user
    return address_owner(address)


def owners_of(directory: Directory, recipient: str) -> set[str]:
    """Return all to whom this recipient's mail belongs."""
    address = plain_address(recipient)
    names = (address, directory.without_extension(address), f"@{domain_of(address)}")
    return {*directory.owners(address), *(f"<{name}>" for name in names)}


def indexes_of(directory: Directory, record: Record, owner: str | None, by_staff: bool) -> set[int]:
    """Return the indexes of the recipients whose mail is this owner's. With no owner, return all.

    What is held for staff alone is an owner's only where staff are asking.
    """
    hidden = set() if by_staff else set(record.staff_only)
    return {
        index
        for index, recipient in record.by_index.items()
        if owner is None or (recipient not in hidden and owner in owners_of(directory, recipient))
    }


def is_user(owner: str) -> bool:
    return not owner.startswith("<")
