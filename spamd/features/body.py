"""A message's text parts in, what its reader would see out."""

import re
from dataclasses import dataclass, field

from spamd.features.links import links_in_text
from spamd.features.words import has_encoded_letters, spaced_words, undisguise, without_blank_padding
from spamd.mail.html import SEAM, Link, read_html
from spamd.mail.spacing import single_spaced
from spamd.mail.structure import Role
from spamd.mail.walk import Message, TextPart

# In characters, of all that a message shows.
TEXT_LIMIT = 24_000
EXCERPT_LENGTH = 1500
_MOST_EXCERPT_SOURCES = 4
# A newsletter's preview line is shorter than this, and so is a note that says "see attached".
_SHORT_TEXT = 300
_NEXT_TO_NOTHING = 40
# Of the shown text. Scoring less than that raised a real newsletter, and no spam.
_LEAST_HIDDEN_SHARE = 0.25
_MOST_LABELS, _TELLING_LENGTH = 200, 20
# A bounce is read twice, and has little to say of its own.
_UNQUOTED_SHARE = 0.25
_FROM = "(?:From|Von|De|Da|Van|Od|Fra|Från|От) ?:"
_QUOTATION = re.compile(
    rf"^>.*|\n(?:Return-Path:|Received:|Message-ID:|{_FROM}) (?s:.*)", re.MULTILINE | re.IGNORECASE
)
_HTML_QUOTATION = re.compile(rf"<blockquote\b.*|(?<=>)\s*+{_FROM}(?=[\s<&]).*", re.DOTALL | re.IGNORECASE)
# Only lines that can be ciphertext go, so words between the same marks are still read.
_ARMOUR = re.compile(r"-----BEGIN PGP (?!SIGNED).*?(?:-----END PGP |\Z)", re.DOTALL)
_CIPHERTEXT = re.compile(
    r"(?<![\w+/])(?:[\w+/]{60,}+=*+[\s>]*+)+(?:(?:[\w+/]++=*+[\s>]*+)?=\S{4})?", re.ASCII
)


@dataclass(slots=True)
class Body:
    words: bytes = b""  # with spaces between
    # Pieces to score on their own, where the rest may be there to drown them.
    excerpts: list[bytes] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    tags: set[str] = field(default_factory=set)
    disguised: bool = False
    hides_text: bool = False
    cut: bool = False
    shown: list[str] = field(default_factory=list)  # each part's text, uncut


def read_body(message: Message, was_cut: bool, unquoted: bool) -> Body:
    body = Body(cut=was_cut)
    if unquoted:
        parts = [_without_quotation(part) for part in message.texts if part.role is Role.BODY]
    else:
        parts = [part for part in message.texts if part.role is not Role.ALTERNATIVE]
    shares = _shares(parts, _UNQUOTED_SHARE if unquoted else 1)
    shown = [(part, _shown_text(part, share, body)) for part, share in zip(parts, shares, strict=True)]
    body.shown = [text for _, text in shown]
    texts = [text for part, text in shown if part.role is not Role.ATTACHED]
    files = [text for part, text in shown if part.role is Role.ATTACHED]
    body.links += [Link(url, "") for url in message.file_links]
    if with_files := bool(files) and sum(map(len, texts)) < _SHORT_TEXT:
        texts += files

    if sum(map(len, texts)) > TEXT_LIMIT:
        texts = list(map(without_blank_padding, texts))
    whole = "\n".join(texts)
    if len(whole) > TEXT_LIMIT:
        body.cut = True
        whole = whole[: TEXT_LIMIT * 3 // 4] + "\n" + whole[-TEXT_LIMIT // 4 :]
    body.words = _words(whole, body)

    if body.cut:
        pieces = [
            end for text in _outermost(texts) for end in (text[:EXCERPT_LENGTH], text[-EXCERPT_LENGTH:])
        ]
    elif len(whole) < _NEXT_TO_NOTHING and not unquoted:
        # A client that prefers plain text shows the other form.
        pieces = [part.text[:TEXT_LIMIT] for part in message.texts if part.role is Role.ALTERNATIVE][:1]
    elif any(part.role is Role.BODY and not part.is_html for part in parts):
        pieces = _outermost([text for part, text in shown if part.role is Role.BODY and part.is_html])
    else:
        pieces = []
    if not body.cut and (with_files or any(part.role is Role.FORWARDED for part in parts)):
        pieces.append("\n".join([text for part, text in shown if part.role is Role.BODY]))
    pieces += [
        without_blank_padding(text)[: TEXT_LIMIT // _MOST_EXCERPT_SOURCES] for text in _outermost(files)
    ]
    body.excerpts += [_words(piece, body) for piece in dict.fromkeys(pieces) if piece and piece != whole]
    return body


def _shares(parts: list[TextPart], whole: float) -> list[float]:
    """Divide the work that HTML may cost: half goes to the pages equally, and half by their length."""
    lengths = [len(part.text) + 1 for part in parts if part.is_html] or [1]
    return [whole * (1 / len(lengths) + (len(part.text) + 1) / sum(lengths)) / 2 for part in parts]


def _outermost(texts: list[str]) -> list[str]:
    half = _MOST_EXCERPT_SOURCES // 2
    return texts[:half] + texts[half:][-half:]


def _without_quotation(part: TextPart) -> TextPart:
    """Cut out what a bounce or an automatic reply quotes, which is the user's own mail."""
    return part._replace(
        text=(_HTML_QUOTATION if part.is_html else _QUOTATION).sub("", part.text[:TEXT_LIMIT])
    )


def _words(text: str, body: Body) -> bytes:
    if "-----BEGIN PGP " in text:
        text = _ARMOUR.sub(lambda armour: _CIPHERTEXT.sub(" ", armour[0]), text)
    plain, disguised = undisguise(text)
    body.disguised |= disguised
    return spaced_words(plain)


def _shown_text(part: TextPart, share: float, body: Body) -> str:
    if not part.is_html:
        body.links += links_in_text(part.text)
        return part.text.strip()
    page = read_html(part.text, share)
    body.links += page.links
    body.images += page.images
    body.tags |= page.tags
    body.cut |= page.over_limit
    body.disguised |= has_encoded_letters(part.text)
    # Indentation must not count towards the limit.
    text = single_spaced(page.text)
    if spelled_out := links_in_text(text.replace(SEAM, "")):
        # What a link only shows is not where it leads.
        labels = " ".join([link.shown for link in page.links[:_MOST_LABELS]]).lower()
        body.links += [link for link in spelled_out if link.url[:_TELLING_LENGTH] not in labels]
    if len(page.hidden_text) > _SHORT_TEXT:
        hidden = single_spaced(undisguise(without_blank_padding(page.hidden_text)[:TEXT_LIMIT])[0])
        if len(hidden) > _SHORT_TEXT:
            # What is hidden from us may be shown on another screen, so it may count against a message.
            if len(hidden) > len(text) * _LEAST_HIDDEN_SHARE and len(body.excerpts) < _MOST_EXCERPT_SOURCES:
                body.excerpts.append(spaced_words(hidden))
            body.hides_text = True
    return text
