"""Content-Transfer-Encoding, undone as forgivingly as mail clients undo it."""

import binascii
import re
import string

_NOT_BASE64 = bytes(set(range(256)) - set((string.ascii_letters + string.digits + "+/=").encode()))
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]++\n")


def decode_base64(encoded: bytes) -> bytes:
    # Some senders pad every line, and others never pad.
    runs = encoded.translate(None, _NOT_BASE64).split(b"=")
    return b"".join(binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==") for run in runs if run)


def resumed(ending: bytes, encoding: str) -> bytes:
    """The end of some content, from the first place where decoding can be taken up again."""
    line_start = ending.find(b"\n", 0, 1000) + 1
    ending = ending[line_start:]
    if "base64" in encoding and (not line_start or ending.find(b"\n") % 4):
        # Its lines do not hold whole groups of four, so these are counted from the end.
        letters = ending.translate(None, _NOT_BASE64)
        return letters[len(letters) % 4 :]
    return ending


def decode_transfer(encoded: bytes, encoding: str) -> bytes:
    """`encoded` has LF line ends, and `encoding` is the header's value in lower case."""
    if "base64" in encoding:
        return decode_base64(encoded)
    if "quoted-printable" in encoding:
        return binascii.a2b_qp(_PADDED_SOFT_BREAK.sub(b"=\n", encoded))
    return encoded
