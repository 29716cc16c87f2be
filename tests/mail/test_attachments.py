import base64
import bz2
import gzip
import io
import lzma
import os
import random
import struct
import zipfile
import zlib

import libarchive
import pytest
import zstandard
from asn1crypto import cms
from compressed_rtf import compress
from hypothesis import given
from hypothesis import strategies as st

from harness.processes import output_of
from spamd.features import extract
from spamd.mail import archives, attachments
from spamd.mail.walk import read_message
from tests.properties import PROPERTY, damaged

FOOTER = b"This message is meant only for the person named above. " * 8


def with_files(*files, body=b"See attached."):
    head = b'--b\nContent-Type: %s; name="%s"\nContent-Transfer-Encoding: base64\n\n'
    parts = [
        head % ((kind or ["application/octet-stream"])[0].encode(), name.encode())
        + base64.encodebytes(content)
        for name, content, *kind in files
    ]
    return b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\n%s\n%s--b--\n" % (body, b"".join(parts))


def zipped(*names, content=b"MZ"):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for name in names:
            writer.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def archived(kind, *names, content=b"MZ"):
    blocks = []
    with libarchive.custom_writer(lambda block: blocks.append(bytes(block)) or len(block), kind) as writer:
        for name in names:
            writer.add_file_from_memory(name, len(content), content)
    return b"".join(blocks)


def checked(block, length):
    return zlib.crc32(block).to_bytes(4, "little")[:length] + block


def rar4(name):
    file = struct.pack("<BHHIIBIIBBHI", 0x74, 0x8000, 32 + len(name), 0, 0, 2, 0, 0, 20, 0x30, len(name), 32)
    return b"Rar!\x1a\x07\x00" + checked(struct.pack("<BHH6x", 0x73, 0, 13), 2) + checked(file + name, 2)


def rar5(name):
    headers = (b"\1\0\0", bytes([2, 2, 0, 0, 0, 32, 0, 0, len(name)]) + name, b"\5\0\0")
    return b"Rar!\x1a\x07\x01\x00" + b"".join(checked(bytes([len(each)]) + each, 4) for each in headers)


def gzipped(name):
    file = io.BytesIO()
    with gzip.GzipFile(name, "wb", fileobj=file) as writer:
        writer.write(b"MZ")
    return file.getvalue()


def winmail(*attributes):
    framed = (struct.pack("<BHHI", 1, name, 6, len(value)) + value + b"\0\0" for name, value in attributes)
    return b"\x78\x9f\x3e\x22\1\0" + b"".join(framed)


def mapi(name, value, kind=0x102, count=1):
    return 0x9003, struct.pack("<IHHII", count, kind, name, 1, len(value)) + value + b"\0" * (-len(value) % 4)


def signed(entity):
    content = {"content_type": "data", "content": entity}
    data = {"version": "v1", "digest_algorithms": [], "encap_content_info": content, "signer_infos": []}
    return cms.ContentInfo({"content_type": "signed_data", "content": data}).dump()


CALENDAR = b"BEGIN:VCALENDAR\nBEGIN:VEVENT\nDESCRIPTION;LANGUAGE=en:Claim\\, your\n  prize\nEND:VEVENT\n"
RTF = rb"{\rtf1{\fonttbl{\f0 Arial;}}\b Cl\'61im\b0  your\par prize}"
READABLE = {
    "notice.HTML": b"<p>Claim <b>your</b> prize<script>code()</script>",
    "notice.svg": b"<svg><text>Claim your prize</text></svg>",
    "notice.txt": "Claim your prize".encode("utf-16"),
    "notice.eml": b"Subject: x\n\nClaim your prize",
    "invite.ics": CALENDAR,
    "smime.p7m": signed(b"Content-Type: text/html\r\n\r\n<i>Claim your prize"),
    "winmail.dat": winmail(mapi(0x1013, b"<p>Claim your prize")),
    "Winmail.dat": winmail(mapi(0x1009, compress(RTF))),
    "WINMAIL.DAT": winmail((0x8010, b"a.html\0"), (0x800F, b"<p>Claim your prize")),
    "winmail.DAT": winmail(
        mapi(0x1000, "Claim your prize\0".encode("utf-16-le"), kind=0x1F, count=2**32 - 1)
    ),
}


@pytest.mark.parametrize("body", [b"See attached.", FOOTER])
@pytest.mark.parametrize("name", READABLE)
def test_what_a_reader_would_open_is_read(name, body):
    parsed = extract(with_files((name, READABLE[name]), body=body))
    assert any(
        terms.words[-3:] == [b"claim", b"your", b"prize"] for terms in (parsed.terms, *parsed.excerpt_terms)
    )


def test_an_attachment_does_not_drown_the_body():
    assert b"innocent" not in extract(with_files(("a.txt", b"innocent " * 500), body=FOOTER)).terms.words


PDFS = [
    b"%PDF<</URI(http://claim.example.net/prize)>>",
    b"%PDF<</URI (http:\\/\\/cl\\141im.exam\\\nple.net/\\(1\\))>>",
    b"%PDF<</URI<" + b"http://claim.example.net/".hex().encode() + b">>>",
    b"%PDF<</Type/ObjStm/Filter/FlateDecode>>stream\r\n" + zlib.compress(b"<</URI(http://example.net)>>"),
    b"%PDF" + b"\xff" * 2_000_000 + b"<</URI(http://claim.example.net/prize)>>",
]


@pytest.mark.parametrize("pdf", PDFS, ids=range(len(PDFS)))
def test_the_links_of_a_pdf(pdf):
    parsed = extract(with_files(("invoice.pdf", pdf)))
    assert (parsed.link_domains, parsed.features.signal("over_limit")) == ({"example.net"}, 0)


@pytest.mark.parametrize(
    "files",
    [
        [("invoice.pdf.exe", b"MZ")],
        [("invoice.SCR. ", b"MZ", "image/png")],
        [("=?utf-8?b?YS5wZGYuZXhl?=", b"MZ")],
        [("invoice.pdf   .com", b"MZ")],
        [("a.png", b"")] * 50 + [("run.lnk", b"")] + [("a.png", b"")] * 50,
        [("invoice.zip", zipped("invoice.pdf.exe"))],
        [("invoice", zipped("docs/", "docs/invoice.js"), "application/zip")],
        [("invoice.zip", zipped("a", "b", "c", "invoice.pdf.js"))],
        [("invoice.zip", zipped("inner.zip", content=zipped("invoice.pdf.exe")))],
        [("large.zip", zipped("a") + b"\xff" * 2_000_000 + zipped("invoice.pdf.exe"))],
        [("winmail.dat", winmail((0x8010, b"invoice.pdf.exe\0")))],
        [("fwd.eml", with_files(("invoice.pdf.exe", b"MZ")).replace(b"--b", b"--c").replace(b"=b", b"=c"))],
        [("invoice.zip", zipped("index.html", "invoice.pdf.js"))],
        [("invoice.zip", zipped("index.html", "open.bat"))],
    ],
    ids=range(14),
)
def test_a_program_is_found(files):
    assert extract(with_files(*files)).features.signal("attach_executable")


ARCHIVES = {
    "a.7z": lambda name: archived("7zip", name),
    "large.7z": lambda name: archived("7zip", name, content=random.Random(0).randbytes(1_000_000)),
    "a.iso": lambda name: archived("iso9660", name),
    "a.rar": lambda name: rar4(name.encode()),
    "new.rar": lambda name: rar5(name.encode()),
    "a.tar": lambda name: archived("ustar", name),
    "a.tgz": lambda name: gzip.compress(archived("ustar", name)),
    "a.tar.bz2": lambda name: bz2.compress(archived("ustar", name)),
    "a.tar.xz": lambda name: lzma.compress(archived("ustar", name)),
    "a.tar.zst": lambda name: zstandard.compress(archived("ustar", name)),
    "a.gz": gzipped,
    "also-a-tar.rar": lambda name: rar5(name.encode()).ljust(257, b"\0") + b"ustar\0",
    "also-an-image.rar": lambda name: rar5(name.encode()).ljust(32769, b"\0") + b"CD001",
    "really-rar.zip": lambda name: rar5(name.encode()),
    "really-zip.rar": zipped,
    "iso-inside.zip": lambda name: zipped("a.iso", content=archived("iso9660", name)),
    "zip-inside.7z": lambda name: archived("7zip", "a.zip", content=zipped(name)),
}


@pytest.mark.parametrize("archive", ARCHIVES)
@pytest.mark.parametrize(("name", "is_program"), [("order.exe", 1), ("order.pdf", 0)])
def test_a_program_is_found_in_any_common_archive(archive, name, is_program):
    features = extract(with_files((archive, ARCHIVES[archive](name)))).features
    assert (features.signal("attach_executable"), features.signal("over_limit")) == (is_program, 0)


@pytest.mark.parametrize(("name", "is_program"), [("order.scr.xz", 1), ("a.pdf.js.GZ", 1), ("a.log.xz", 0)])
def test_a_compressed_file_is_known_by_the_name_that_it_unpacks_to(name, is_program):
    assert (
        extract(with_files((name, lzma.compress(b"MZ")))).features.signal("attach_executable") == is_program
    )


def test_a_script_counts_only_if_the_archive_is_known_to_hold_little_else():
    whole = archived("ustar", "build.bat", "b", "c", "d", content=bytes(200_000))
    assert not extract(with_files(("source.tgz", gzip.compress(whole)))).features.signal("attach_executable")
    assert extract(with_files(("a.7z", archived("7zip", "open.bat")))).features.signal("attach_executable")


@pytest.mark.parametrize("fault", [lambda: os.kill(os.getpid(), 9), lambda: any(iter(int, 1))])
def test_a_library_that_dies_or_never_ends_costs_only_the_rest_of_the_list(monkeypatch, fault):
    def listed(*_):
        yield "first.exe"
        fault()

    monkeypatch.setattr(archives.Lister, "_listed", listed)
    assert archives.Lister().names([rar5(b"a")]) == ["first.exe", ""]


@pytest.mark.parametrize(
    ("name", "page"),
    [
        ("a.svg", '<svg xmlns="http://www.w3.org/2000/svg"><script>location.href="URL"</script></svg>'),
        ("a.svg", '<s:svg><s:script><![CDATA[if (1 < 2) open("URL")]]></s:script></s:svg>'),
        ("a.svg", """<svg xmlns="http://www.w3.org/2000/svg" onload="location='URL'"/>"""),
        ("a.html", "<SCRIPT src=URL></SCRIPT>"),
        ("a.html", '<meta http-equiv="refresh" content="0;url=URL">'),
    ],
)
def test_a_script_in_an_attached_page_is_a_signal_and_its_link_is_read(name, page):
    parsed = extract(with_files((name, page.replace("URL", "https://in.example.net/").encode())))
    assert (parsed.features.signal("attach_script"), parsed.link_domains) == (1, {"example.net"})


@pytest.mark.parametrize("attribute", ["href", "xlink:href"])
def test_a_link_in_a_drawing_is_read(attribute):
    drawing = f'<svg><a {attribute}="https://example.net/"><text>Open online = now</text></a></svg>'
    parsed = extract(with_files(("a.svg", drawing.encode())))
    assert (parsed.features.signal("attach_script"), parsed.link_domains) == (0, {"example.net"})


def test_a_script_that_nothing_runs_is_no_signal():
    booking = with_files(("a.html", b'<script type="application/ld+json">{}</script>'))
    for raw in (booking, b"Content-Type: text/html\n\n<script>track()</script>"):
        assert not extract(raw).features.signal("attach_script")


@pytest.mark.parametrize("body", [b"See you there, and bring the notes from last week.", FOOTER])
def test_a_calendar_with_little_but_a_title_is_read_with_the_body(body):
    parsed = extract(with_files(("invite.ics", CALENDAR), body=body))
    assert (parsed.terms.words[-1], parsed.excerpt_terms) == (b"prize", [])
    wordy = with_files(("invite.ics", CALENDAR.replace(b"prize", b"prize " * 20)), body=body)
    assert extract(wordy).excerpt_terms[-1].words[0] == b"claim"


@pytest.mark.parametrize(
    "file",
    [
        ("invoice.exe.pdf", b"%PDF"),
        ("Mail from example.com", b""),
        ("exe", b""),
        ("site.zip", zipped("index.html", "app.js", "style.css", "README")),
        ("page.zip", zipped("index.html", "style.css", "app.js")),
        ("package.zip", zipped("index.js", "package.json")),
        ("example.com!example.org.zip", zipped("example.com!example.org.xml")),
    ],
    ids=lambda file: file[0],
)
def test_ordinary_files_are_no_programs(file):
    assert not extract(with_files(file)).features.signal("attach_executable")


def test_a_signature_is_opened_in_its_streamed_form_too(tmp_path):
    key, certificate, entity = tmp_path / "key", tmp_path / "certificate", b"\r\n" + b"words " * 2000
    output_of(
        [*"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout".split(), key, "-out", certificate]
    )
    (tmp_path / "entity").write_bytes(entity)
    signing = ["-sign", "-signer", certificate, "-inkey", key]
    for options, content in (
        ([*signing, "-nodetach"], entity),
        ([*signing, "-nodetach", "-stream"], entity),
        (signing, b""),
        (["-encrypt", "-recip", certificate], b""),
    ):
        output_of([*"openssl cms -binary -outform DER -in entity -out p7m".split(), *options], cwd=tmp_path)
        assert attachments.signed_content((tmp_path / "p7m").read_bytes()) == content


SOUND_FILES = {**READABLE, "a.pdf": b"".join(PDFS[:4]), "a.zip": zipped("b.zip", content=zipped("c.exe"))}
SOUND_FILES |= {
    name: ARCHIVES[name]("c.exe") for name in ("a.7z", "new.rar", "a.tar.xz", "a.tar.zst", "a.gz")
}


@PROPERTY
@given(
    st.sampled_from(list(SOUND_FILES)).flatmap(
        lambda name: st.tuples(st.just(name), damaged(SOUND_FILES[name]))
    )
)
def test_a_damaged_file_costs_only_its_own_text(file):
    raw = with_files(file)
    assert read_message(raw).texts[0].text == "See attached.\n"
    assert extract(raw).terms.words[:2] == [b"see", b"attached"]


def test_large_files_of_ordinary_kinds_are_no_sign_of_anything():
    outlook = winmail((0x800C, b"Claim your prize"), (0x8010, b"a.png\0"), (0x800F, bytes(1_000_000)))
    encrypted = ("smime.p7m", bytes(1_000_000), "application/pkcs7-mime; smime-type=enveloped-data")
    parsed = extract(with_files(("winmail.dat", outlook), encrypted))
    assert (parsed.terms.words[-1], parsed.features.signal("over_limit")) == (b"prize", 0)
