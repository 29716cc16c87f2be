import bz2
import gzip
import lzma
import os

import pytest
import zstandard

from harness import samples
from spamd.errors import NoInputError
from spamd.mail.mailboxes import files as mail_files
from spamd.mail.mailboxes import read_mail

MAIL = [
    samples.message("One", "First.\n\nFrom what I hear, it works."),
    samples.message("Two", "Second.\n>From a quote"),
    samples.message("Three", "Third."),
]


def mbox(from_line=b"From a@example.net Mon Jan  5 10:00:00 2026", messages=MAIL):
    quoted = (raw.replace(b"\n>From ", b"\n>>From ").replace(b"\nFrom ", b"\n>From ") for raw in messages)
    return b"".join(from_line + b"\n" + raw + b"\n" for raw in quoted)


def read(path):
    problems = []
    found = [each.raw.replace(b"\r\n", b"\n").rstrip() + b"\n" for each in read_mail(path, problems.append)]
    return found, problems


@pytest.mark.parametrize(
    "content",
    [
        mbox(),
        mbox(b"From - Mon Jan 05 10:00:00 2026").replace(b"\n", b"\r\n"),
        mbox(b"From ").replace(b"\n", b"\r\n"),
        mbox(b"From 1790000000000000000@xxx Mon Jan 05 10:00:00 +0000 2026"),
        mbox(b"From MAILER-DAEMON"),
        mbox().replace(b"\n\nFrom a@", b"\nFrom a@"),
        mbox().replace(b"\n>From what", b"\nFrom what"),
        b"\xef\xbb\xbf\n" + mbox(),
        mbox().decode().encode("utf-16"),
        mbox().replace(b"\n", b"\r"),
        gzip.compress(mbox()),
    ],
    ids=range(11),
)
def test_every_message_of_an_mbox_is_read(tmp_path, content):
    (tmp_path / "Inbox").write_bytes(content)
    assert read(tmp_path / "Inbox") == read(tmp_path) == (MAIL, [])


@pytest.mark.parametrize("block", [50, 64, 200])
def test_an_mbox_is_split_alike_wherever_its_blocks_end(tmp_path, monkeypatch, block):
    monkeypatch.setattr(mail_files, "_BLOCK_BYTES", block)
    (tmp_path / "Inbox").write_bytes(mbox() * 5)
    assert read(tmp_path / "Inbox") == (MAIL * 5, [])


def test_messages_are_numbered_only_where_a_file_has_several(tmp_path):
    (tmp_path / "a").write_bytes(mbox(messages=MAIL[:1]))
    (tmp_path / "b").write_bytes(mbox(messages=MAIL[:2]))
    sources = [message.source for message in read_mail(tmp_path, pytest.fail)]
    assert sources == [f"{tmp_path}/{name}" for name in ("a", "b:1", "b:2")]


def test_a_message_that_thunderbird_deleted_is_passed_over(tmp_path):
    (tmp_path / "Inbox").write_bytes(mbox(messages=[b"X-Mozilla-Status: 0009\n" + MAIL[0], MAIL[1]]))
    (tmp_path / "Inbox.msf").write_text("// <!-- <mdb:mork:z v='1.4'/> -->")
    assert read(tmp_path) == ([MAIL[1]], [])


def test_a_body_cannot_smuggle_a_second_message_into_a_maildir(tmp_path):
    assert len(read(samples.write_maildir(tmp_path, [mbox()]))[0]) == 1


def test_file_names_may_hold_anything(tmp_path):
    for name, raw in zip(("a b.eml", "café.EML", os.fsdecode(b"d\xe9j\xe0\n.eml")), MAIL, strict=True):
        (tmp_path / name).write_bytes(raw)
    assert read(tmp_path) == (MAIL, [])


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstandard.compress])
def test_compressed_maildir_files_are_read(tmp_path, compress):
    assert read(samples.write_maildir(tmp_path, map(compress, MAIL))) == (MAIL, [])


def test_a_maildir_is_its_live_mail_alone(tmp_path):
    samples.write_maildir(tmp_path, MAIL[:1])
    samples.write_maildir(tmp_path / ".Junk", MAIL[2:])
    (tmp_path / "new/2.host").write_bytes(MAIL[1])
    for name in ("tmp/3.host", "cur/4.host:2,ST", "dovecot.index.cache", "dovecot-uidlist", "subscriptions"):
        (tmp_path / name).write_bytes(MAIL[2])
    assert read(tmp_path) == (MAIL[:2], [])
    assert read(tmp_path / "cur") == (MAIL[:1], [])


def test_a_file_renamed_during_the_scan_is_no_error(tmp_path):
    messages = read_mail(samples.write_maildir(tmp_path, MAIL), pytest.fail)
    first = next(messages)
    second = sorted((tmp_path / "cur").iterdir())[1]
    second.rename(f"{second}R")
    assert [first.raw, *(message.raw for message in messages)] == [MAIL[0], MAIL[2]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("note.msg", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(60), "not mail: it is an Outlook .msg"),
        ("all.pst", b"!BDN" + bytes(60), "not mail: it is an Outlook .pst"),
        ("photo.eml", b"\x89PNG\r\n\x1a\n", "not mail: it is a picture"),
        ("photo.webp", b"RIFF\x10\0\0\0WEBP", "not mail: it does not begin with mail headers"),
        ("notes.txt", b"Remember the milk\n", "not mail: it does not begin with mail headers"),
        ("empty.eml", b"", "not mail: it is empty"),
        ("cut.gz", gzip.compress(mbox())[:-30], "its compression is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_mail_is_named_and_the_rest_is_read(tmp_path, name, content, cause):
    (samples.write_folder(tmp_path, MAIL) / name).write_bytes(content)
    found, (problem,) = read(tmp_path)
    assert found == MAIL
    assert problem.startswith(f"{tmp_path / name}: {cause}")


def test_an_emptied_mbox_is_no_problem(tmp_path):
    (tmp_path / "ann").touch()
    assert read(tmp_path / "ann") == read(tmp_path) == ([], [])


def test_text_with_no_headers_is_mail_if_it_is_named(tmp_path):
    (tmp_path / "note").write_bytes(b"Just a body\n")
    assert read(tmp_path / "note") == ([b"Just a body\n"], [])


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(mail_files, "LARGEST_MESSAGE", 1 << 20)
    samples.write_maildir(tmp_path, [gzip.compress(MAIL[0] + bytes(3 << 20)), MAIL[1]])
    found, (problem,) = read(tmp_path)
    assert found == [MAIL[1]]
    assert "more than 1 MB" in problem


def test_pipes_and_loops_are_named_and_do_not_hold_up_the_rest(tmp_path):
    os.mkfifo(samples.write_folder(tmp_path, MAIL) / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "self").symlink_to("self")
    found, problems = read(tmp_path)
    assert found == MAIL
    assert sorted(problem.split(":")[0] for problem in problems) == [
        f"{tmp_path}/{name}" for name in ("loop", "pipe", "self")
    ]


def test_our_own_links_are_followed_in_a_plain_folder_and_none_in_a_maildir(tmp_path):
    (tmp_path / "target").write_bytes(MAIL[0])
    for folder in (
        samples.write_folder(tmp_path / "plain", []),
        samples.write_maildir(tmp_path / "md", []) / "cur",
    ):
        (folder / "link").symlink_to(tmp_path / "target")
    assert read(tmp_path / "plain") == (MAIL[:1], [])
    assert read(tmp_path / "md") == ([], [f"{tmp_path}/md/cur/link: a symbolic link, which is not followed"])


def test_a_mistyped_path_is_an_error_at_once(tmp_path):
    with pytest.raises(NoInputError, match="Maildri: No such file"):
        read_mail(tmp_path / "Maildri", pytest.fail)
    assert not list(tmp_path.iterdir())


def test_a_calendar_among_the_mail_is_not_mail(tmp_path):
    (tmp_path / "meeting.ics").write_text("BEGIN:VCALENDAR\nVERSION:2.0\nEND:VCALENDAR\n")
    found, problems = read(tmp_path)
    assert (found, ["not mail" in problem for problem in problems]) == ([], [True])


@pytest.mark.parametrize("kind", [b"message/rfc822", b"text/plain"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_spam_is_taken_out_of_spamassassins_report_but_not_out_of_an_imitation(tmp_path, kind, line_end):
    report = (
        b'Subject: One\nContent-Type: multipart/mixed; boundary="--=_1.2"\n\n----=_1.2\n\nA report\n'
        b"----=_1.2\nContent-Type: %b; x-spam-type=original\nContent-Disposition: inline\n\n%b\n----=_1.2--\n"
    ) % (kind, MAIL[0])
    flagged = b"X-Spam-Flag: YES\n" + report
    ours = b"X-Spam-Status: Yes, score=9 model=0001 id=0a\n" + flagged
    for name, raw in enumerate((flagged, report, ours)):
        (tmp_path / f"{name}.eml").write_bytes(raw.replace(b"\n", line_end))
    assert sorted(read(tmp_path)[0]) == sorted([MAIL[0], report, ours])


@pytest.mark.parametrize("from_line", [b"From - 2026-01-05 10:00:00", b"From a@example.net  "])
def test_unusual_from_lines_part_an_mbox_too(tmp_path, from_line):
    (tmp_path / "box").write_bytes(mbox(from_line))
    assert read(tmp_path / "box") == (MAIL, [])


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("trailer", [b"", b'<?xml version="1.0"?>\n<plist version="1.0"><dict/></plist>\n'])
def test_apple_mails_files_are_read_without_their_count_and_trailer(tmp_path, line_end, trailer):
    data = tmp_path / "INBOX.mbox/Data"
    for folder in ("Messages", "Attachments"):
        (data / folder).mkdir(parents=True)
    raw = MAIL[0] if trailer else MAIL[0].replace(b"\n", line_end)
    saved = b"%-10d\n%b%b" % (len(raw), raw, trailer)
    (data / "Messages/1.emlx").write_bytes(saved.replace(b"\n", line_end) if trailer else saved)
    (data / "Attachments/report.pdf").write_bytes(b"%PDF")
    (tmp_path / "INBOX.mbox/Info.plist").write_bytes(trailer)
    assert read(tmp_path) == read(data / "Messages/1.emlx") == (MAIL[:1], [])
