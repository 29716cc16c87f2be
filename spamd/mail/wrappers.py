"""Takes stored spam out of the report that SpamAssassin wraps it in by default.

Learned as it is, the report would be all that a model knows of spam.
"""

import re

from spamd.mail.headers import read_headers
from spamd.mail.parameters import split_parameters

_MARK = b"; x-spam-type=original"
_PART_HEADERS = rb"\r?\nContent-Type: [\w/]++" + _MARK + rb"\r?\n(?:[^\r\n]++\r?\n){0,9}+\r?\n"


def without_report(raw: bytes) -> bytes:
    if _MARK not in raw:
        return raw
    headers = read_headers(raw)[0]
    boundary = split_parameters(headers.get("content-type"))[1].get("boundary", "")
    # A sender's imitation loses its flag in our daemon, or gets our status with it.
    is_theirs = headers.get("x-spam-flag").upper() == "YES" and "model=" not in headers.get("x-spam-status")
    if not (is_theirs and boundary):
        return raw
    divider = b"\n--" + boundary.encode()
    found = re.search(re.escape(divider) + _PART_HEADERS, raw)
    original = raw[found.end() :].partition(divider + b"--")[0] if found else b""
    return original or raw
