"""Text from mail as people are shown it: in the web page, the digest and `quarantine show`.

A line that is mostly in a right-to-left script starts with that direction's mark, since browsers and mail
clients go by its first letter alone.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple
from unicodedata import bidirectional

from spamd.features import extract
from spamd.mail.decoding import for_display
from spamd.mail.html.plain import RIGHT_TO_LEFT, plain_text
from spamd.mail.structure import Role
from spamd.mail.walk import TextPart, read_message
from spamd.quarantine.maildir import HeldMessage
from spamd.translation import N_, _

_LONGEST_PREVIEW = 20_000
_MOST_LISTED = 50
# Controls, and what hides in text or turns it round.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u200b\u202a-\u202e\u2060-\u206f\ud800-\udfff\ufeff]"
)
_BLANKS = re.compile("[\\s\u115f\u1160\u2800\u3164\uffa0]+")
# Joiners and direction marks. Arabic, Hebrew, Persian, the scripts of India and emoji need them.
_MARKS = "\u061c\u200c\u200d\u200e\u200f"
# The places that make a mail client take text for a URL, a host's name or an IP address.
_LINK_SIGNS = re.compile(r":(?=//)|(?<=\w)\.(?=[^\W\d_]{2})|(?<=(?i:www))\.|(?<=\d)\.(?=\d+\.\d+\.\d)")
_DIRECTIONS = {"L": "L", "R": "R", "AL": "R"}
_LABELS = {
    Role.ATTACHED: N_("Text of an attachment"),
    Role.NOTE: N_("Text of an attachment"),
    Role.FORWARDED: N_("Forwarded message"),
    Role.RETURNED: N_("Returned message"),
}


class Section(NamedTuple):
    label: str  # Empty for the message's own text.
    text: str


class Preview(NamedTuple):
    sections: list[Section]
    is_cut: bool
    attachments: Sequence[tuple[str, str]]
    link_domains: list[str]


def visible(value: object) -> object:
    """Return a string without its unseen characters, and anything else, markup included, as it is."""
    return _UNSEEN.sub("", value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def prose(text: str, limit: int) -> str:
    """Return a Subject or a name on one line, or "" if nothing of it would be seen."""
    text = _line(_BLANKS.sub(" ", text)).strip()
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def inert(text: str) -> str:
    """Return the text in a form that no mail client makes a link of, such as `https[:]//example[.]org`."""
    return _LINK_SIGNS.sub(r"[\g<0>]", text)


def preview_of(message: HeldMessage) -> Preview:
    raw, shown, room = message.read(), [], _LONGEST_PREVIEW
    sections, attachments = _read(raw)
    for label, text in sections:
        if room > 0:
            shown.append(Section(label, text[:room]))
        room -= len(text)
    domains = sorted(extract(raw).link_domains)
    return Preview(shown, room < 0, attachments[:_MOST_LISTED], domains[:_MOST_LISTED])


def body_lines(message: HeldMessage) -> list[str]:
    """Return all the text and the names of the attachments, for a terminal."""
    sections, attachments = _read(message.read())
    text = "\n\n".join(f"[{label}]\n{text}" if label else text for label, text in sections)
    lines = text.translate(dict.fromkeys(map(ord, _MARKS))).splitlines()
    return lines + [f"[attachment: {name or 'no name'}, {kind}]" for name, kind in attachments]


def _read(raw: bytes) -> tuple[list[Section], Sequence[tuple[str, str]]]:
    with for_display():
        content = read_message(raw)
    parts = [part for part in content.texts if part.role is not Role.ALTERNATIVE]
    sections = []
    for role, group in groupby(parts, lambda part: part.role):
        if text := re.sub(r"\n{3,}", "\n\n", "\n\n".join(map(_text_of, group))).strip("\n"):
            sections.append(Section(_(_LABELS[role]) if role in _LABELS else "", text))
    return sections, content.attachments


def _text_of(part: TextPart) -> str:
    text = plain_text(part.text) if part.is_html else part.text
    return "\n".join(map(_line, text.splitlines()))


def _line(text: str) -> str:
    text = _UNSEEN.sub("", text).rstrip()
    if not _BLANKS.sub("", text).strip(_MARKS):
        return ""
    if text.isascii() or text[0] in "\u200e\u200f":
        return text
    # Words are counted, so that one long URL does not outweigh a sentence.
    words = list(filter(None, map(_direction_of, text.split())))
    counts = Counter(words)
    return RIGHT_TO_LEFT * (counts["R"] > counts["L"] and words[0] == "L") + text


def _direction_of(word: str) -> str:
    """Return "L" or "R" by the first letter that has a direction, or "" if none has."""
    return next((kind for char in word if (kind := _DIRECTIONS.get(bidirectional(char)))), "")
