"""Text in, lower-case words out, with disguises taken off.

Words are UTF-8 bytes. Scripts that put no spaces between words are cut into overlapping pieces.
"""

import re
import string
import unicodedata

import cython

from spamd.mail.html import SEAM
from spamd.mail.lookalikes import FOREIGN_TWINS, TO_LATIN
from spamd.mail.memo import Memo

_INVISIBLE = (
    "\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e01ef"
)
_INVISIBLES = re.compile(f"[{_INVISIBLE}]+")
_BLANK_RUN = re.compile(rf"[\s{SEAM}\u2800{_INVISIBLE}]{{8,}}")
_INVISIBLE_IN_WORD = re.compile(f"[{_INVISIBLE}](?<=[a-zA-Z].)[{_INVISIBLE}]*+[a-zA-Z]")
_STYLED_LETTERS = re.compile(
    "[\uff21-\uff3a\uff41-\uff5a\u24b6-\u24e9\U0001d400-\U0001d6a3\U0001f130-\U0001f149]"
)
_SEAM_IN_WORD = re.compile(f"{SEAM}(?<=[a-zA-Z].){SEAM}*+[a-z]")
_ENCODED_LETTER = re.compile(r"&#0*+(?:6[5-9]|[78]\d|9[07-9]|1[01]\d|12[0-2]|[xX]0*+[4-7][1-9a])(?![\da-f])")
# Normalising a long run of combining marks takes quadratic time. Two half-width letters turn into such marks.
_MARK = r"(?:[^\w\x00-\x7f]|[\uff9e\uff9f])"
_MARK_PILE = re.compile(f"({_MARK}{{30}})(?={_MARK})")
_LONG_RUN = b"?" * 30  # beyond ASCII, as every pile is: far quicker to look for
_STRAY_MARKS = re.compile("[\u0300-\u036f]+")

_MIXED = re.compile(f"[{FOREIGN_TWINS}](?:(?<=[a-zA-Z].)|[a-zA-Z])")
_TWIN = re.compile(f"[{FOREIGN_TWINS}]")
_LETTERS = re.compile(r"[^\W\d_]+")

_ASCII = bytes(range(128))
_IDEOGRAPHS = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002ffff]+")
_SOUTHEAST_ASIAN = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]+")

_WORD_BYTES = (string.ascii_letters + string.digits + "$%!'").encode() + bytes(range(128, 256))
_TO_WORDS = bytes(byte if byte in _WORD_BYTES else 32 for byte in range(256)).lower()


def has_encoded_letters(html: str) -> bool:
    """Tell whether plain letters are written as character references, which only hides them."""
    return "&" in html and _ENCODED_LETTER.search(html) is not None


def without_blank_padding(text: str) -> str:
    """Shorten what takes no room on the screen, so that it does not count towards a limit."""
    return " ".join(text.split()) if text.isascii() and SEAM not in text else _BLANK_RUN.sub(" ", text)


def undisguise(text: str) -> tuple[str, bool]:
    """Return the text as a reader takes it, and whether it had been disguised."""
    disguised = False
    if SEAM in text:
        disguised = _SEAM_IN_WORD.search(text) is not None
        text = text.replace(SEAM, "")
    if text.isascii():
        return text, disguised
    # Most text has few characters beyond ASCII, and they show which steps are needed.
    text = text.replace("\xa0", " ").replace("\ufffd", "")
    others = _beyond_ascii(text)
    if _INVISIBLES.search(others):
        disguised = disguised or _INVISIBLE_IN_WORD.search(text) is not None
        text = _INVISIBLES.sub("", text)
    if _STRAY_MARKS.search(others) or not unicodedata.is_normalized("NFKC", others):
        disguised = disguised or _STYLED_LETTERS.search(others) is not None
        text = unicodedata.normalize("NFKC", _without_piles(text))[: 2 * len(text) + 100]
        text = _STRAY_MARKS.sub("", text)
        others = _beyond_ascii(text)
    if _TWIN.search(others) and _MIXED.search(text):
        latin = _LETTERS.sub(_as_latin, text)
        return latin, disguised or latin != text
    return text, disguised


def _without_piles(text: str) -> str:
    return _MARK_PILE.sub(r"\1 ", text) if _LONG_RUN in text.encode("ascii", "replace") else text


def _beyond_ascii(text: str) -> str:
    return text.encode().translate(None, _ASCII).decode()


def _as_latin(word: re.Match[str]) -> str:
    latin = word[0].translate(TO_LATIN)
    return latin if _MIXED.search(word[0]) and max(latin) < "\u0250" else word[0]


def _pieces(run: str, size: int) -> str:
    return " " + " ".join(run[start : start + size] for start in range(max(len(run) - size, 0) + 1)) + " "


def _spaced_character(character: str) -> str:
    if character == "\ufffd":
        return ""  # It says only that we could not read something.
    category = unicodedata.category(character)
    if category[0] in "LMN":
        return character
    # A currency sign or an emoji is a word of its own.
    return f" {character} " if category in ("Sc", "So") else "'" if character == "’" else " "


def _spaced(run: str) -> str:
    if not run.isalpha():
        run = "".join(map(_spaced_character, run))
    run = _IDEOGRAPHS.sub(lambda found: _pieces(found[0], 2), run)
    return _SOUTHEAST_ASIAN.sub(lambda found: _pieces(found[0], 3), run).lower()


_spaced_runs = Memo(_spaced, size=2048, longest=24)


@cython.cfunc
def _with_spaced_runs(text: str) -> str:
    """Put each run of characters beyond ASCII through `_spaced`."""
    pieces: list[str] = []
    start: cython.Py_ssize_t = 0
    place: cython.Py_ssize_t
    is_beyond: cython.bint = False
    character: cython.Py_UCS4
    for place, character in enumerate(text):
        if (character > "\x7f") != is_beyond:
            pieces.append(_spaced_runs[text[start:place]] if is_beyond else text[start:place])
            start, is_beyond = place, not is_beyond
    pieces.append(_spaced_runs[text[start:]] if is_beyond else text[start:])
    return "".join(pieces)


def spaced_words(text: str) -> bytes:
    """Return the words with spaces between. That is cheaper than a list, with an object for each."""
    spaced = (text if text.isascii() else _with_spaced_runs(text)).encode().translate(_TO_WORDS)
    return spaced.replace(b"!", b" ! ").replace(b"$", b" $ ")


def split_words(text: str) -> list[bytes]:
    return spaced_words(text).split()
