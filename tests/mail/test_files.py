"""The listing of files that rules go by."""

import bz2
import gzip
import io
import random
import tarfile
import zipfile
from base64 import encodebytes

import libarchive
import pytest

from spamd.mail import files
from spamd.mail.files import list_files
from tests.mail.test_attachments import rar4, rar5, signed, winmail

PROGRAM = b"MZ\x90\0" + bytes(200)
NOISE = random.Random(0).randbytes(1_500_000)


def part(name, content, media_type="application/octet-stream"):
    head = f'Content-Type: {media_type}\nContent-Disposition: attachment; filename="{name}"\n'
    return f"{head}Content-Transfer-Encoding: base64\n\n".encode() + encodebytes(content)


def mail(*parts, head=b"From: eve@example.net\nSubject: Files\n", boundary=b"b"):
    pieces = [b"--%s\n%s\n" % (boundary, each) for each in (b"\nSee attached.", *parts)]
    return b"%sContent-Type: multipart/mixed; boundary=%s\n\n%s--%s--\n" % (
        head,
        boundary,
        b"".join(pieces),
        boundary,
    )


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def packed(format_name, members, **options):
    blocks = []
    with libarchive.custom_writer(
        lambda block: blocks.append(bytes(block)) or len(block), format_name, **options
    ) as archive:
        for name, content in members.items():
            archive.add_file_from_memory(name, len(content), content)
    return b"".join(blocks)


def tarred(name, content):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        entry = tarfile.TarInfo(name)
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return out.getvalue()


@pytest.fixture(autouse=True)
def ample_time(monkeypatch):
    monkeypatch.setattr(files, "_CPU_SECONDS", 4)


FILLER = [part(f"{number}.txt", b"x") for number in range(100)]
MANY = {f"{number}.txt": b"" for number in range(1200)}
HIDING_PLACES = {
    "plain": lambda: mail(part("x.js", b"1")),
    "a tar that starts like a program": lambda: mail(
        part("a.tar", packed("ustar", {"MZ": b"", "x.js": b"1"}))
    ),
    "trailing dots": lambda: mail(part("x.js. . ", b"1")),
    "the other name": lambda: mail(part("x.txt", b"1", 'text/plain; name="x.js"')),
    "among many parts": lambda: mail(*FILLER, part("x.js", b"1"), *FILLER),
    "under many headers": lambda: mail(part("x.js", b"1"), head=b"X-Pad: 1\n" * 500),
    "in a zip's directory alone": lambda: mail(
        part("a.zip", zipped({"x.js": b"1"}).replace(b"x.js", b"x.md", 1))
    ),
    "beside names in other scripts": lambda: mail(part("a.zip", zipped({"счёт.txt": b"1", "ü/x.js": b"1"}))),
    "in a zip by another type": lambda: mail(part("a", zipped({"x.js": b"1"}), "message/other")),
    "in a folder": lambda: mail(part("a.zip", zipped({"docs/x.js": b"1"}))),
    "in a zip by another name": lambda: mail(part("a.pdf", zipped({"x.js": b"1"}), "application/pdf")),
    "in a zip behind a picture": lambda: mail(part("a.zip", b"GIF89a" + bytes(99) + zipped({"x.js": b"1"}))),
    "among many names": lambda: mail(part("a.zip", zipped({**MANY, "x.js": b"1", "z.txt": b""}))),
    "amid large files": lambda: mail(
        part("a.zip", zipped({"a": NOISE, "b.zip": zipped({"x.js": b"1"}), "c": NOISE}))
    ),
    "in the last of many zips": lambda: mail(
        *[part("a.zip", zipped({"a": b""}))] * 20, part("b.zip", zipped({"x.js": b""}))
    ),
    "three deep": lambda: mail(
        part("a.7z", packed("7zip", {"b.dat": zipped({"c.tgz": gzip.compress(tarred("x.js", b"1"))})}))
    ),
    "in a disk image": lambda: mail(part("a.img", packed("iso9660", {"x.js": b"1"}))),
    "in a rar": lambda: mail(part("a.rar", rar4(b"x.js"))),
    "in a newer rar": lambda: mail(part("a.rar", rar5(b"x.js"))),
    "inside a signature": lambda: mail(part("smime.p7m", signed(mail(part("x.js", b"1"))))),
    "late in winmail.dat": lambda: mail(
        part("winmail.dat", winmail(*[(0x8010, b"a")] * 1100, (0x8010, b"x.js"), (0x800F, b"1")))
    ),
    "compressed": lambda: mail(part("x.js.bz2", bz2.compress(b"1"))),
    "behind a password": lambda: mail(
        part(
            "a.zip",
            packed("zip", {"a.txt": b"1", "x.js": b"1"}, options="encryption=zipcrypt", passphrase="p"),
        )
    ),
    "forwarded": lambda: mail(b"Content-Type: message/rfc822\n\n" + mail(part("x.js", b"1"), boundary=b"c")),
    "in an attached message": lambda: mail(part("a.zip", zipped({"m.eml": mail(part("x.js", b"1"))}))),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_file_is_found(place):
    listing = list_files(io.BytesIO(HIDING_PLACES[place]().replace(b"\n", b"\r\n")))
    assert "x.js" in listing.names
    assert listing.is_whole


@pytest.mark.parametrize(
    ("content", "name", "media_type"),
    [
        (PROGRAM, "report.exe", "application/x-msdownload"),
        (bytes(32769) + b"CD001" + bytes(9), "report.iso", "application/x-iso9660-image"),
        (b"\n<!DOCTYPE html><p>Sign in", "report.html", "text/html"),
        (zipped({"report.txt": PROGRAM}), "report.exe", "application/x-msdownload"),
    ],
    ids=["program", "image", "page", "zipped program"],
)
def test_a_file_is_also_listed_by_its_real_type(content, name, media_type):
    listing = list_files(mail(part("report.pdf", content, "application/pdf")))
    assert {"report.pdf", name} <= set(listing.names)
    assert {"application/pdf", media_type} <= set(listing.media_types)


def test_a_file_of_two_types_is_listed_as_both():
    listing = list_files(mail(part("a.txt", packed("ustar", {"MZ": b""}))))
    assert sorted(listing.names) == ["MZ", "a.exe", "a.tar", "a.txt"]


def test_a_document_is_no_zip_and_text_is_no_program():
    document = zipped({"[Content_Types].xml": b"<x/>", "word/media/logo.png": b""})
    listing = list_files(mail(part("a.docx", document), part("b.txt", b"MZ is a make of motorcycle.")))
    assert (listing.names, listing.is_whole) == (["a.docx", "b.txt"], True)


def test_a_system_without_libarchive_holds_no_mail_for_it(monkeypatch):
    monkeypatch.setattr(files, "has_libarchive", lambda: False)
    listing = list_files(mail(part("a.zip", zipped({"x.js": b"1"})), part("b.rar", rar5(b"y.js"))))
    assert (sorted(listing.names), listing.is_whole) == (["a.zip", "b.rar", "x.js"], True)


PAD = "p" * 5000
UNLISTABLE = {
    "thousands of parts": lambda: mail(*FILLER * 30, part("x.js", b"1"), *FILLER * 30),
    "a padded header": lambda: mail(
        f"Content-Disposition: attachment; a={PAD}; filename=x.js; b={PAD}\n\n1".encode()
    ),
    "a damaged archive": lambda: mail(part("a.7z", packed("7zip", {"x.js": b"1"})[:-9])),
    "an archive behind a password": lambda: mail(
        part(
            "a.zip",
            packed("zip", {"b.zip": zipped({"x.js": b""})}, options="encryption=zipcrypt", passphrase="p"),
        )
    ),
    "too much unpacked": lambda: mail(
        part("a.gz", gzip.compress(tarred("a.tar", tarred("a", bytes(3_000_000)))))
    ),
}


@pytest.mark.parametrize("case", UNLISTABLE)
def test_a_listing_says_when_it_is_not_whole(case, monkeypatch):
    monkeypatch.setattr(files, "_MOST_BYTES", 1_000_000)
    assert not list_files(UNLISTABLE[case]()).is_whole
