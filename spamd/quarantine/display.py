"""Text from mail as people are shown it: in the web page, the digest and `quarantine show`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from spamd.features import extract
from spamd.mail.html import SEAM, read_html
from spamd.mail.structure import Role
from spamd.mail.walk import read_message
from spamd.quarantine.maildir import HeldMessage
from spamd.text import printable

_LONGEST_PREVIEW = 20_000
_MOST_LISTED = 50
_JOINERS = "\u200c\u200d"  # Persian, the scripts of India and emoji need them.
_BLANKS = dict.fromkeys(map(ord, "\u115f\u1160\u2800\u3164\uffa0"), " ") | dict.fromkeys(
    map(ord, "\xad\u034f\u200b\u200e\u200f\u2060\ufeff"), ""
)
# Controls, and what changes the direction of text or hides in it. Joiners stay: some scripts need them.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\ud800-\udfff\ufeff]"
)


class Preview(NamedTuple):
    text: str
    is_cut: bool
    attachments: Sequence[tuple[str, str]]
    link_domains: list[str]


def prose(text: str, limit: int) -> str:
    """A Subject or a name on one line. It is empty if nothing of it would be seen, as a link needs."""
    text = text.translate(_BLANKS).strip(f" \t{_JOINERS}").strip()
    pairs = zip(text, printable(text, limit), strict=False)
    return "".join(char if char in _JOINERS and shown == "\ufffd" else shown for char, shown in pairs)


def visible(value: object) -> object:
    """Applied to all that a template prints."""
    return _UNSEEN.sub("", value) if isinstance(value, str) and not isinstance(value, Markup) else value


def body_lines(message: HeldMessage) -> list[str]:
    """The decoded text that a mail client would show, and the names of the attachments."""
    content, lines = read_message(message.read()), list[str]()
    for part in content.texts:
        if part.role is Role.ALTERNATIVE:
            continue
        if part.is_html:
            lines += filter(None, map(str.strip, read_html(part.text).text.replace(SEAM, "").splitlines()))
        else:
            lines += part.text.splitlines()
    return lines + [f"[attachment: {name or 'no name'}, {kind}]" for name, kind in content.attachments]


def preview_of(message: HeldMessage) -> Preview:
    raw, lines = message.read(), body_lines(message)
    attachments = list(read_message(raw).attachments)
    # The last lines name the attachments, which are listed apart so that a long text cannot hide them.
    text = "\n".join(line.rstrip() for line in lines[: len(lines) - len(attachments)])
    text = re.sub(r"\n{3,}", "\n\n", text).strip()
    return Preview(
        text[:_LONGEST_PREVIEW],
        len(text) > _LONGEST_PREVIEW,
        attachments[:_MOST_LISTED],
        sorted(extract(raw).link_domains)[:_MOST_LISTED],
    )
