"""The mailboxes in an address header, in linear time however it is malformed."""

import re
from typing import NamedTuple

from spamd.mail.decoding import decode_words, for_display
from spamd.mail.memo import Memo

_ITEM = re.compile(r"""(?:"[^"]*+"|\([^()]*+\)|<[^<>]*+>|[^,;"(<]++|["(<])++""")
_PIECE = re.compile(r""""([^"]*+)"(?!@)|\(([^()]*+)\)|<([^<>]*+)>|([^\s(<]++)""")
_COMMENT = re.compile(r"\([^()]*+\)")
# A comment or a space beside the @ or a dot is no part of an address.
_INNER_COMMENT = re.compile(rf"{_COMMENT.pattern}\s?(?=[@.])|(?<=@)\s?{_COMMENT.pattern}|\s(?=@)|(?<=@)\s")
_MOST_AUTHORS = 16


class Mailbox(NamedTuple):
    name: str
    address: str

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]


def mailboxes_in(value: str) -> list[Mailbox]:
    """Return the entries that have an address, with names decoded and addresses in lower case."""
    return list(_mailboxes[value])


def _read_mailboxes(value: str) -> list[Mailbox]:
    found = []
    # With escaped quotes gone, only the last quote can fail to find its end.
    for item in _ITEM.findall(value.replace("\\\\", "/").replace('\\"', "'")):
        names, angled, bare_address = [], "", ""
        for quoted, comment, angle, bare in _PIECE.findall(_INNER_COMMENT.sub("", item)):
            if angle:
                angled = angle
            elif "@" in bare and not bare_address:
                bare_address = bare
            else:
                names.append(quoted or comment or bare)
        if angled and bare_address:
            names.append(bare_address)
        # What stands before a colon is a group's name or a source route.
        address = _COMMENT.sub("", angled or bare_address).rpartition(":")[2].strip().rstrip(".").lower()
        if "@" in address:
            found.append(Mailbox(decode_words(" ".join(names)), address))
    return found


_mailboxes = Memo(_read_mailboxes, size=1024, longest=200)


def authors(values: list[str]) -> list[Mailbox]:
    """Return whom a client could show as the sender, given every From header. The usual one is first."""
    found = []
    for value in values[:_MOST_AUTHORS]:
        listed = [mailbox for mailbox in mailboxes_in(value) if "=?" not in mailbox.address]
        # Against the rules, some encode the address along with the name, and clients show it all the same.
        found += listed or mailboxes_in(decode_words(value))
    return found[:_MOST_AUTHORS]


def shown_name(value: str, mailbox: Mailbox) -> str:
    """Return the name of one of the header's mailboxes as people are shown it."""
    with for_display():  # What is decoded so must not be remembered, or tokens would have it too.
        found = _read_mailboxes(value)
    return next((each.name for each in found if each.address == mailbox.address), mailbox.name)
