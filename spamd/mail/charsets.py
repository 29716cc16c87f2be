"""Bytes to text, by the labels that mail really uses."""

import codecs
from functools import lru_cache

import webencodings

# Mail uses the first three, which the web's table leaves out; the others are labels for a superset.
_MAIL_CODECS = {
    "utf-7": "utf-7",
    "iso-2022-kr": "iso-2022-kr",
    "hz-gb-2312": "hz",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "iso-2022-jp": "iso-2022-jp-ext",
    "utf-16": "utf-16",
    "replacement": "utf-8",  # The web's name for charsets that it refuses to read.
}


@lru_cache(maxsize=128)
def _codec(label: str) -> codecs.CodecInfo:
    encoding = webencodings.lookup(label) or webencodings.UTF8
    name = _MAIL_CODECS.get(label) or _MAIL_CODECS.get(encoding.name)
    return codecs.lookup(name) if name else encoding.codec_info


def decode_text(raw: bytes, charset: str) -> str:
    """Never fails: an unknown or missing charset is read as UTF-8, with replacement."""
    codec = _codec(charset[:40].strip().lower())
    text = codec.decode(raw, "replace")[0]
    # This codec alone lets through half a surrogate pair, which nothing could encode again.
    return text.encode(errors="replace").decode() if codec.name == "utf-7" else text
