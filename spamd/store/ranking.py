"""Reads the hosts from a ranking of web sites, as its publishers or an admin save it."""

import gzip
import io
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from spamd.errors import DataError, NoInputError

_MOST_LINES = 5_000_000
_LONGEST_LINE = 2000
_FIELD = re.compile(r"[^\s,;|\"']+")
_HOST = re.compile(r"(?:https?://)?((?:[\w-]{1,63}\.)+(?:[^\W\d_][\w-]{1,62}))\.?(?::\d+)?(?:/.*)?", re.I)
_ADDRESS = re.compile(r"https?://[\d\[]")
# A title and the names of the columns.
_MOST_HEADING_LINES = 5


def ranked_hosts(path: Path) -> Iterator[str]:
    """Yield the first host or URL in each line of a text file, which may be in a `.gz` or a `.zip`."""
    try:
        with io.TextIOWrapper(_unpacked(path), "utf-8-sig") as text:
            yield from _hosts(path, iter(lambda: text.readline(_LONGEST_LINE), ""))
    except (FileNotFoundError, IsADirectoryError) as error:
        raise NoInputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise DataError(f"{path} is not text in UTF-8") from None
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise DataError(f"{path} cannot be unpacked: {error}") from None


def _unpacked(path: Path) -> gzip.GzipFile | io.BufferedReader | zipfile.ZipExtFile:
    if path.suffix.lower() == ".gz":
        return gzip.open(path)
    if path.suffix.lower() != ".zip":
        return path.open("rb")
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/") and name[-1] != "/"]
        if len(names) != 1:
            raise DataError(f"{path} holds {len(names)} files; unpack it, and name the list")
        file = archive.open(names[0])
    assert isinstance(file, zipfile.ZipExtFile)
    return file


def _hosts(path: Path, lines: Iterator[str]) -> Iterator[str]:
    headings_left = _MOST_HEADING_LINES
    for number, line in enumerate(lines, 1):
        if number > _MOST_LINES:
            raise DataError(f"{path} has over {_MOST_LINES:,} lines; keep its first million")
        fields = _FIELD.findall(unicodedata.normalize("NFC", line).partition("#")[0])
        if found := next(filter(None, map(_HOST.fullmatch, fields)), None):
            headings_left = 0
            yield found[1]
        # Rankings also list a few sites that have only an IP address.
        elif fields and not _ADDRESS.search(line):
            headings_left -= 1
            if headings_left < 0:
                raise DataError(f"{path}, line {number}: {line.strip()[:80]!r} names no domain")
