"""Bytes to text, by the labels that mail really uses."""

import codecs
from functools import lru_cache

import webencodings

# Programs write these into mail, though the web has no use for them.
_PYTHON_LABELS = "cp437 cp850 cp852 cp874 cp932 cp936 cp949 cp950 ibm437 ibm850 ibm852 iso-2022-jp-2 latin-1"
# Mail uses the first four, which the web's table leaves out; the next are labels for a superset.
_MAIL_CODECS = {
    "utf-7": "utf-7",
    "unicode-1-1-utf-7": "utf-7",
    "iso-2022-kr": "iso-2022-kr",
    "hz-gb-2312": "hz",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "iso-2022-jp": "iso-2022-jp-ext",
    "utf-16": "utf-16",
    "replacement": "utf-8",  # The web's name for charsets that it refuses to read.
    **{label: label for label in _PYTHON_LABELS.split()},
}


@lru_cache(maxsize=128)
def _codec(label: str) -> codecs.CodecInfo:
    encoding = webencodings.lookup(label) or webencodings.lookup(label.replace("_", "-")) or webencodings.UTF8
    name = _MAIL_CODECS.get(label) or _MAIL_CODECS.get(encoding.name)
    return codecs.lookup(name) if name else encoding.codec_info


def decode_text(raw: bytes, charset: str) -> str:
    """Never fails: an unknown or missing charset is read as UTF-8, with replacement."""
    codec = _codec(charset[:40].strip().lower())
    text = codec.decode(raw, "replace")[0]
    # This codec alone lets through half a surrogate pair, which nothing could encode again.
    return text.encode(errors="replace").decode() if codec.name == "utf-7" else text
