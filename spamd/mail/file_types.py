"""What a file is: by its name, by the type that it is sent as, and by its content."""

import re
from enum import Enum
from typing import NamedTuple


class RealType(NamedTuple):
    """A type of file that is known by a mark in its content."""

    suffix: str
    media_type: str
    mark: bytes
    # libarchive's name for the format, or for the compression.
    unpacker: str = ""


class Kind(Enum):
    PLAIN = "plain text"
    HTML = "HTML that a mail client shows"
    PAGE = "a page or a drawing that a browser opens"
    CALENDAR = "an invitation"
    MESSAGE = "an enclosed message"
    SIGNED = "a message inside its S/MIME signature"
    TNEF = "Outlook's winmail.dat"
    PDF = "a PDF"
    ARCHIVE = "an archive, a disk image or a compressed file"


COMPRESSION = ("bz2", "gz", "lz", "lzma", "xz", "z", "zst")
ARCHIVE_SUFFIXES = frozenset(
    (*COMPRESSION, *"001 7z ace arj cab img iso lha lzh r00 rar tar tbz2 tgz txz zip zipx".split())
)
_ARCHIVE_TYPES = """
    gzip vnd.ms-cab-compressed vnd.rar x-7z-compressed x-bzip2 x-gzip x-iso9660-image x-rar x-rar-compressed
    x-tar x-xz x-zip-compressed zip zstd
""".split()
_KIND_OF = {
    name: kind
    for kind, names in {
        Kind.PLAIN: "text/plain txt",
        Kind.HTML: "text/html",
        Kind.PAGE: "application/xhtml+xml image/svg+xml htm html shtml svg xhtml",
        Kind.CALENDAR: "text/calendar text/x-vcalendar application/ics ics vcs",
        Kind.MESSAGE: "message/rfc822 message/global eml mht mhtml",
        Kind.SIGNED: "application/pkcs7-mime application/x-pkcs7-mime p7m",
        Kind.TNEF: "application/ms-tnef application/vnd.ms-tnef",
        Kind.PDF: "application/pdf pdf",
        Kind.ARCHIVE: " ".join((*ARCHIVE_SUFFIXES, *(f"application/{name}" for name in _ARCHIVE_TYPES))),
    }.items()
    for name in names.split()
}
_PROGRAMS = frozenset("cpl exe hta jse lnk msi pif scr vbe vbs wsf".split())
# Source code comes with these, and any name that ends in a domain looks like the last.
_SCRIPTS = frozenset("bat cmd jar js ps1".split())
_SOURCES = frozenset(
    "c cjs cpp css go h htm html java json jsx map md mjs php py rb rs scss ts tsx vue".split()
)
_POSING = re.compile(
    r"\.(?:docx?|xlsx?|pdf|jpe?g|png|gif|txt|rtf|mp[34])[\s_.]*\.(?:bat|cmd|com|jar|js|ps1)$"
)
_FEW_FILES = 3

NO_TYPE = RealType("", "", b"")
ZIP = RealType("zip", "application/zip", rb"PK\x03\x04")
# Archives come first, since a tar starts with whatever name its first file has.
_REAL_TYPES = (
    RealType("7z", "application/x-7z-compressed", rb"7z\xbc\xaf\x27\x1c", "7zip"),
    RealType("rar", "application/vnd.rar", rb"Rar!\x1a\x07\x01", "rar5"),
    RealType("rar", "application/vnd.rar", rb"Rar!\x1a\x07", "rar"),
    RealType("cab", "application/vnd.ms-cab-compressed", rb"MSCF\0", "cab"),
    RealType("lzh", "application/x-lzh-compressed", rb"..-lh.-", "lha"),
    RealType("tar", "application/x-tar", rb".{257}ustar[\0 ]", "tar"),
    RealType("iso", "application/x-iso9660-image", rb".{32769}CD001", "iso9660"),
    RealType("iso", "application/x-iso9660-image", rb".{32769}BEA01"),
    RealType("exe", "application/x-msdownload", rb"MZ.{0,62}\0"),
    RealType("elf", "application/x-executable", rb"\x7fELF"),
    RealType("lnk", "application/x-ms-shortcut", rb"L\0\0\0\x01\x14\x02\0"),
    RealType("chm", "application/vnd.ms-htmlhelp", rb"ITSF\x03"),
    RealType("one", "application/onenote", rb"\xe4\x52\x5c\x7b\x8c\xd8\xa7\x4d"),
    RealType("vhd", "application/x-vhd", rb"conectix"),
    RealType("vhdx", "application/x-vhdx", rb"vhdxfile"),
    ZIP,
    RealType("gz", "application/gzip", rb"\x1f\x8b\x08", "gzip"),
    RealType("bz2", "application/x-bzip2", rb"BZh\d1AY", "bzip2"),
    RealType("xz", "application/x-xz", rb"\xfd7zXZ\0", "xz"),
    RealType("zst", "application/zstd", rb"\x28\xb5\x2f\xfd", "zstd"),
    RealType("ace", "application/x-ace-compressed", rb".{7}\*\*ACE\*\*"),
    RealType("arj", "application/x-arj", rb"\x60\xea"),
    RealType("pdf", "application/pdf", rb"\s*%PDF-"),
    RealType("rtf", "application/rtf", rb"\{\\rt"),
    RealType("png", "image/png", rb"\x89PNG"),
    RealType("jpg", "image/jpeg", rb"\xff\xd8\xff"),
    RealType("gif", "image/gif", rb"GIF8[79]a"),
    RealType("html", "text/html", rb"(?:\xef\xbb\xbf)?\s*<(?i:!doctype html|html|head|body|script)\b"),
    RealType("svg", "image/svg+xml", rb"(?:\xef\xbb\xbf)?\s*(?:<[?!][^>]*>\s*){0,5}<svg\b"),
)
_MARKS = [(re.compile(each.mark, re.DOTALL), each) for each in _REAL_TYPES]
# A disk image has its mark last of all, after 32 KB.
MARK_BYTES = 33_000


def real_types(content: bytes) -> list[RealType]:
    """Return every type whose mark the content has. A file can be made to be several at once."""
    return [each for mark, each in _MARKS if mark.match(content, 0, MARK_BYTES)]


def real_type(content: bytes) -> RealType:
    """Return the type that the content is opened as."""
    return next(iter(real_types(content)), NO_TYPE)


def suffix_of(file_name: str) -> str:
    """Return the suffix in lower case. Final dots and spaces do not count, since Windows drops them."""
    _, dot, suffix = file_name.rstrip(". \x00").rpartition(".")
    return suffix.lower() if dot else ""


def kind_of(media_type: str, file_name: str, is_attached: bool) -> Kind | None:
    """Return how to read a part. A client shows it by its type, but a saved file is opened by its name."""
    by_type = _KIND_OF.get(media_type) or (Kind.PLAIN if media_type.startswith("text/") else None)
    if by_type is Kind.HTML and is_attached:
        by_type = Kind.PAGE
    if not file_name or (by_type and not is_attached):
        return by_type
    by_name = Kind.TNEF if file_name.lower() == "winmail.dat" else _KIND_OF.get(suffix_of(file_name))
    return by_type if by_name is Kind.PLAIN and by_type else by_name or by_type


def holds_executable(names: list[str]) -> bool:
    """Tell whether one of the files that came together runs when it is opened, or once it is decompressed.

    An empty name stands for any number of unknown files.
    """
    names = [
        name.rstrip(". ").rpartition(".")[0] if suffix_of(name) in COMPRESSION else name for name in names
    ]
    suffixes = set(map(suffix_of, names))
    if not _SOURCES.isdisjoint(suffixes):
        suffixes.discard("js")
    return (
        not _PROGRAMS.isdisjoint(suffixes)
        or (len(names) <= _FEW_FILES and all(names) and not _SCRIPTS.isdisjoint(suffixes))
        or any(_POSING.search(name[-300:].rstrip(". ").lower()) for name in names)
    )
