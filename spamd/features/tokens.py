"""Words in, 32-bit tokens out.

A token's top two bits are its channel, so sorted tokens lie channel by channel. The hash is frozen: stored
models and cached features hold nothing else of the mail.
"""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

import cython
import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.uint32]
Regions = NDArray[np.uint8]


class Channel(IntEnum):
    HEADER = 0
    STRUCTURE = 1
    WORD = 2
    PAIR = 3


class Region(IntEnum):
    """Where in its message a token stands. The first four are the channels' own. Stored by number."""

    HEADER = 0
    STRUCTURE = 1
    OPENING_WORD = 2
    OPENING_PAIR = 3
    LATER_WORD = 4
    LATER_PAIR = 5
    SUBJECT_WORD = 6
    CORE_WORD = 7  # of CORE_FIELDS
    # The pairs of words within each of the main fields.
    SUBJECT = 8
    FROM = 9
    TO = 10
    DATE = 11
    MESSAGE_ID = 12
    CONTENT_TYPE = 13
    DKIM_SIGNATURE = 14
    LIST_UNSUBSCRIBE = 15
    MIME_VERSION = 16


# All mail has these, so a sender can change them but not add them.
CORE_FIELDS = (Region.FROM, Region.TO, Region.DATE, Region.MESSAGE_ID, Region.CONTENT_TYPE)
# For each field that has a region: the region of its words, and that of its pairs.
_FIELD_REGIONS = {
    region.name.lower().replace("_", "-"): (
        int(Region.CORE_WORD if region in CORE_FIELDS else Region.HEADER),
        int(region),
    )
    for region in Region
    if region > Region.SUBJECT
} | {"subject": (int(Region.SUBJECT_WORD), int(Region.SUBJECT))}
_NO_REGIONS = (int(Region.HEADER), int(Region.HEADER))
# The opening is what a reader sees at a glance: so many words of the text, after the Subject's.
_OPENING_WORDS = cython.declare(cython.Py_ssize_t, 40)
# The channels, and so the first regions, as the compiled loop can use them.
_HEADER = cython.declare(cython.uint, Channel.HEADER)
_STRUCTURE = cython.declare(cython.uint, Channel.STRUCTURE)
_WORD = cython.declare(cython.uint, Channel.WORD)
_PAIR = cython.declare(cython.uint, Channel.PAIR)
_TO_LATER = cython.declare(cython.uint, Region.LATER_WORD - Region.OPENING_WORD)

CHANNEL_SHIFT = 30
_SHIFT = cython.declare(cython.uint, CHANNEL_SHIFT)
CHANNEL_STARTS = np.array([channel << CHANNEL_SHIFT for channel in Channel], np.uint32)
_MIX = cython.declare(cython.uint, 0x9E3779B1)
_CRC_START = cython.declare(cython.uint, 0xFFFFFFFF)
# What each byte does to zlib's CRC-32. Calling that for each word would cost five times as much.
_CRC_STEPS = cython.declare(
    cython.uint[256], [crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)]
)
# These fields also give their form, with a, A, 9 or x in place of letters and digits.
_WITH_FORMS = ("from", "to", "reply-to", "date", "message-id", "content-type")
_FORM = re.compile(r"[aA9x\W_]{2,}|x")


class Terms(NamedTuple):
    """What is hashed. Header and structure words come in groups, each under a label such as `subject`."""

    header: Sequence[tuple[str, list[bytes]]]
    structure: Sequence[tuple[str, list[bytes]]]
    text: bytes  # the Subject's words and the body's, each between spaces

    @property
    def words(self) -> list[bytes]:
        return self.text.split()


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _step(crc: cython.uint, byte: cython.uchar) -> cython.uint:
    return _CRC_STEPS[(crc ^ byte) & 0xFF] ^ (crc >> 8)


@cython.cfunc
@cython.inline
def _crc(word: bytes, seed: cython.uint) -> cython.uint:
    crc: cython.uint = ~seed
    byte: cython.uchar
    for byte in word:
        crc = _step(crc, byte)
    return ~crc


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _placed(hashed: cython.uint, channel: cython.uint, region: cython.uint) -> cython.ulonglong:
    token: cython.ulonglong = ((hashed * _MIX) >> 2) | (channel << _SHIFT)
    return token << 8 | region


def word_token(word: bytes) -> int:
    return int(_placed(_crc(word, 0), _WORD, 0) >> 8)


def _in_order(terms: Terms) -> NDArray[np.uint64]:
    """Hash header, structure and body: each word after the pair that it ends, its region in a last byte."""
    text: bytes = terms.text
    labelled = sum([len(group) + 1 for _, group in (*terms.header, *terms.structure)])
    tokens = np.empty(2 * labelled + len(text), np.uint64)
    out = cython.declare(cython.ulonglong[::1], tokens)
    count: cython.Py_ssize_t = 0
    subject: cython.Py_ssize_t = 0
    previous: cython.uint = 0
    hashed: cython.uint
    region: cython.uint
    pair_region: cython.uint
    group: list[bytes]
    for label, group in terms.header:
        region, pair_region = _FIELD_REGIONS.get(label, _NO_REGIONS)
        # The label stands for itself too, and makes a pair with the field before.
        seed: cython.uint = _crc(label.encode(), 0)
        if count:
            out[count], count = _placed(previous * _MIX + seed, _HEADER, _HEADER), count + 1
        out[count], count, previous = _placed(seed, _HEADER, region), count + 1, seed
        for word in group:
            hashed = _crc(word, seed)
            out[count] = _placed(previous * _MIX + hashed, _HEADER, pair_region)
            out[count + 1], count, previous = _placed(hashed, _HEADER, region), count + 2, hashed
        if label == "subject":
            subject = len(group)
    for label, group in terms.structure:
        seed = _crc(label.encode(), 0)
        for word in [b"", *group]:
            out[count], count = _placed(_crc(word, seed), _STRUCTURE, _STRUCTURE), count + 1

    words: cython.Py_ssize_t = 0
    crc: cython.uint = _CRC_START
    in_word: cython.bint = False
    byte: cython.uchar
    for byte in text:
        if byte != ord(" "):
            crc, in_word = _step(crc, byte), True
        elif in_word:
            later: cython.uint = 0 if subject <= words < subject + _OPENING_WORDS else _TO_LATER
            if words:
                out[count], count = _placed(previous * _MIX + ~crc, _PAIR, _PAIR + later), count + 1
            out[count], count = _placed(~crc, _WORD, _WORD + later), count + 1
            previous, crc, in_word, words = ~crc, _CRC_START, False, words + 1
    return tokens[:count]


def tokens_among(tokens: Tokens, wanted: list[int]) -> list[int]:
    """Return the tokens that are in both. Both must be sorted."""
    present = cython.declare(cython.const[cython.uint][::1], tokens)
    found = []
    place: cython.Py_ssize_t = 0
    token: cython.uint
    for token in wanted:
        while place < len(present) and present[place] < token:
            place += 1
        if place < len(present) and present[place] == token:
            found.append(token)
    return found


def hash_terms(terms: Terms) -> Tokens:
    return hash_with_regions(terms)[0]


def hash_with_regions(terms: Terms) -> tuple[Tokens, Regions]:
    """Return the tokens, sorted and each once, and the lowest region in which each stands."""
    in_order = _in_order(terms)
    in_order.sort()
    placed = cython.declare(cython.ulonglong[::1], in_order)
    kept: cython.Py_ssize_t = min(len(placed), 1)
    place: cython.Py_ssize_t
    for place in range(1, len(placed)):
        # Without a branch, which the processor would often guess wrong.
        is_new: cython.bint = placed[place] >> 8 != placed[kept - 1] >> 8
        placed[kept] = placed[place]
        kept += is_new
    # With one message at a time, numpy's shift and casts would be code that the processor has to fetch.
    tokens, regions = np.empty(kept, np.uint32), np.empty(kept, np.uint8)
    token_at = cython.declare(cython.uint[::1], tokens)
    region_at = cython.declare(cython.uchar[::1], regions)
    for place in range(kept):
        token_at[place], region_at[place] = placed[place] >> 8, placed[place] & 0xFF
    return tokens, regions


def _labelled(groups: Sequence[tuple[str, list[bytes]]]) -> Iterator[tuple[str, str]]:
    for label, words in groups:
        yield label, ""
        yield from ((label, word.decode(errors="replace")) for word in words)


def _named(label: str, *words: str) -> str:
    text = " ".join(filter(None, words))
    if not text:
        return f"has {label}"
    return (
        f"form of {label}: {text}" if label in _WITH_FORMS and _FORM.fullmatch(text) else f"{label}: {text}"
    )


def token_names(terms: Terms) -> dict[int, str]:
    """Return what each token of a message stands for, in words."""
    header = list(_labelled(terms.header))
    words = [word.decode(errors="replace") for word in terms.words]
    names = [_named(*first) for first in header[:1]]
    for (label, word), (next_label, following) in pairwise(header):
        pair = _named(label, word, following) if following else f"{_named(label, word)} (then {next_label})"
        names += (pair, _named(next_label, following))
    names += [_named(label, word) for label, word in _labelled(terms.structure)] + words[:1]
    for word, following in pairwise(words):
        names += (f"{word} {following}", following)
    tokens = (_in_order(terms) >> 8).tolist()
    return dict(zip(tokens, (" ".join(name.split()) for name in names), strict=True))
