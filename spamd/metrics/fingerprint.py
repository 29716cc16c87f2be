"""The hashes of a message's text and links that the decision log keeps, and the keys that find them."""

import re
import struct
from functools import partial
from itertools import combinations

from msgspec import Struct

from spamd.features import ParsedMessage
from spamd.features.record import SKETCH_SIZE, sketch_of_pairs
from spamd.features.tokens import Terms, hash_terms
from spamd.mail.memo import Memo
from spamd.store.decisions import search_key
from spamd.store.history import pack_keys, unpack_keys

# Each costs a row for every message. A very short text gets more, since a new name changes much of it.
_TEXT_KEYS = 4
_MOST_TEXT_BYTES = 2000
_MOST_SUBJECT = 100
_HASH_BYTES = 4
_KEY = struct.Struct("<q")
# What mail programs put before the Subject of a forward. A gateway's or a list's tag may come first.
_FORWARD = re.compile(
    r"\W*(?:\[[^\]]*\]\s*)*(?:fwd?|wg|tr|rv|enc|i|vb|vs|vl|pd|doorst|пересл|转发|轉寄|転送|전달) ?[:：]",
    re.IGNORECASE,
)

link_keys: Memo[str, int] = Memo(partial(search_key, "link"), size=2048, longest=100)


class Fingerprint(Struct, frozen=True, array_like=True):
    """The fields are stored in this order."""

    # It is empty if the message has too few words to compare.
    sketch: bytes = b""
    links: bytes = b""
    is_reply: bool = False
    is_list_post: bool = False
    # It forwards or quotes other mail.
    quotes: bool = False

    @classmethod
    def of(cls, parsed: ParsedMessage) -> "Fingerprint":
        # The copies of a campaign differ in their amounts, dates and reference numbers.
        text = parsed.terms.text[:_MOST_TEXT_BYTES].translate(None, b"0123456789")
        is_forward = _FORWARD.match(parsed.headers.text("subject")[:_MOST_SUBJECT])
        return cls(
            sketch_of_pairs(hash_terms(Terms((), (), text))),
            pack_keys(tuple([link_keys[domain] for domain in parsed.all_link_domains])),
            bool(parsed.replies_to or parsed.about),
            bool(parsed.list_id),
            bool(parsed.quotes or is_forward),
        )

    def text_keys(self) -> tuple[int, ...]:
        """Return the keys that the text is filed under. Each is two hashes, since one alone is too common."""
        is_short = len(self.sketch) < SKETCH_SIZE * _HASH_BYTES
        count = len(self.sketch) // _KEY.size if is_short else _TEXT_KEYS
        return unpack_keys(self.sketch[: count * _KEY.size])

    def keys_of_similar_texts(self) -> list[int]:
        """Return every key that a text may be filed under if it shares word pairs with this one."""
        hashes = [self.sketch[at : at + _HASH_BYTES] for at in range(0, len(self.sketch), _HASH_BYTES)]
        return [_KEY.unpack(lower + higher)[0] for lower, higher in combinations(hashes, 2)]
