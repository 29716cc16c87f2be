"""A message as its reader sees it, in the forms that the admin's rules are matched against."""

import re
import unicodedata
from typing import BinaryIO, NamedTuple

from spamd.features.body import Body
from spamd.features.links import Links, every_host
from spamd.features.words import undisguise
from spamd.mail.lookalikes import FOREIGN_TWINS, TO_LATIN
from spamd.mail.memo import Memo
from spamd.mail.spacing import with_single_blanks
from spamd.mail.structure import OVER_LIMIT, Role
from spamd.mail.walk import Message

_ASCII = bytes(range(128))
_TO_SPACES = bytes.maketrans(b"\t\n\v\f\r", b"     ")
# So many different ones beyond ASCII are replaced sooner one by one than all in one pass.
_FEW_LETTERS = 20
_LATIN_LETTER = re.compile(r"LATIN (?:\w+ )*?([A-Z])(?: WITH|$)")
# Where a capital and its small letter look like different Latin ones, the small letter decides.
_TWINS = {
    twin.casefold(): twin.translate(TO_LATIN).lower() for twin in sorted(FOREIGN_TWINS, key=str.islower)
}
_SIGNS = dict.fromkeys("‘’‚ʼ′", "'") | dict.fromkeys("“”„«»", '"') | dict.fromkeys("‐‑‒–—−", "-")
_CAPITAL_I_IN_WORD = re.compile(rb"I(?<=[a-z]I)")


class Content(NamedTuple):
    """Refers to what the reader has made. Each form is worked out only when a rule asks for it."""

    source: bytes | BinaryIO
    message: Message
    body: Body
    links: Links

    def texts(self) -> list[str]:
        """Return the text that is shown, and the plain form that some mail clients show in its place."""
        plain = [
            part.text for part in self.message.texts if part.role is Role.ALTERNATIVE and not part.is_html
        ]
        return self.body.shown + plain

    def link_hosts(self) -> list[str]:
        return every_host(self.links, self.body.links, self.message.texts)

    def may_have_files(self) -> bool:
        return self.message.may_have_files or OVER_LIMIT in self.message.defects


def as_read(text: str) -> bytes:
    """Return the text on one line, with its disguises taken off."""
    line = undisguise(text)[0].replace("\u2800", " ").encode(errors="replace").translate(_TO_SPACES)
    return with_single_blanks(line).strip()


def folded(line: bytes) -> bytes:
    """Take case and accents off a result of `as_read`, and put Latin letters for their twins."""
    if line.isascii():
        return line.lower()
    letters = set(line.translate(None, _ASCII).decode())
    if len(letters) > _FEW_LETTERS:
        return "".join(map(_folded_letters.__getitem__, line.decode())).encode().lower()
    for letter in letters:
        line = line.replace(letter.encode(), _folded_letters[letter].encode())
    return line.lower()


def with_doubtful_letters(line: bytes) -> bytes:
    """Put 1, which may stand for either i or l, for a capital I inside a word."""
    return _CAPITAL_I_IN_WORD.sub(b"1", line)


def _folded_letter(letter: str) -> str:
    if not letter.casefold().isascii() and (latin := _LATIN_LETTER.search(unicodedata.name(letter, ""))):
        return latin[1]
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", letter.casefold()))
    return "".join(_TWINS.get(each) or _SIGNS.get(each, each) for each in unicodedata.normalize("NFC", bare))


_folded_letters: Memo[str, str] = Memo(_folded_letter, size=8192, longest=1)
