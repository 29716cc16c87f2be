"""RFC 2047 encoded words in a header's value."""

import binascii
import re
from itertools import groupby

from spamd.mail.charsets import decode_text
from spamd.mail.transfer import decode_base64

_WORD = re.compile(r"=\?([^?\s*]{1,40})(?:\*[^?\s]{0,20})?\?([bqBQ])\?([^?]*+)\?=")
_RUN = re.compile(rf"{_WORD.pattern}(?:\s*+{_WORD.pattern})*+")


def _word_bytes(encoding: str, text: str) -> bytes:
    if encoding in "bB":
        return decode_base64(text.encode())
    return binascii.a2b_qp(text.encode(), header=True)


def _decode_run(run: re.Match[str]) -> str:
    # Neighbours are joined before decoding, since senders split them in the middle of a character.
    return "".join(
        decode_text(b"".join(_word_bytes(encoding, text) for _, encoding, text in words), charset)
        for charset, words in groupby(_WORD.findall(run[0]), key=lambda word: word[0].lower())
    )


def decode_words(value: str) -> str:
    return _RUN.sub(_decode_run, value) if "=?" in value else value
