"""Content-Type and Content-Disposition: a value with parameters, RFC 2231's included."""

import re
from urllib.parse import unquote_to_bytes

from spamd.mail.charsets import decode_text

_VALUE = re.compile(r"(?:\s|\([^()]*+\))*+([^;\s(]*+)")
_PARAMETER = re.compile(
    r"""(?<![\w*-])([\w-]++)(?:\*(\d{1,3}))?(\*)?\s*+=\s*+(?:"((?:[^"\\]++|\\.)*+)"?|([^;\s"]*+))"""
)
_ESCAPE = re.compile(r'\\(["\\])')


def split_parameters(header: str) -> tuple[str, dict[str, str]]:
    """The value and the parameters' names come back in lower case."""
    value = _VALUE.match(header)
    assert value, "the pattern matches the empty string"
    plain: dict[str, str] = {}
    pieces: dict[str, list[tuple[int, bool, str]]] = {}
    for name, number, star, quoted, bare in _PARAMETER.findall(header, value.end()):
        text = _ESCAPE.sub(r"\1", quoted) if "\\" in quoted else quoted or bare
        if number or star:
            pieces.setdefault(name.lower(), []).append((int(number or 0), bool(star), text))
        else:
            plain.setdefault(name.lower(), text)
    for name, parts in pieces.items():
        plain[name] = _joined(sorted(parts))
    return value[1].lower(), plain


def _joined(pieces: list[tuple[int, bool, str]]) -> str:
    charset, content = "", b""
    for number, encoded, text in pieces:
        if encoded and number == 0 and text.count("'") >= 2:
            charset, _language, text = text.split("'", 2)
        content += unquote_to_bytes(text) if encoded else text.encode()
    return decode_text(content, charset)
