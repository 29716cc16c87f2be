"""Spam, Trash, Sent and Drafts inside what is given as real mail."""

import json
import unicodedata

import pytest

from harness import samples
from spamd.mail.headers import read_headers
from spamd.mail.mailboxes import read_mail
from spamd.mail.mailboxes.folders import Walk, matching_folders
from spamd.mail.mailboxes.roles import role_of

FROM_LINE = b"From 1798000000000000001@xxx Tue Dec 29 10:00:00 +0000 2026\n"


def mbox(subject, labels=None):
    takeout = b"" if labels is None else f"X-GM-THRID: 1\nX-Gmail-Labels: {labels}\n".encode()
    return FROM_LINE + takeout + samples.message(subject) + b"\n"


def read(path, kind):
    reports = []
    return [
        read_headers(each.raw)[0].get("subject") for each in read_mail(path, reports.append, kind)
    ], reports


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("Courrier indésirable", "Junk"),
        (unicodedata.normalize("NFD", "Éléments envoyés.mbox"), "Sent"),
        (".INBOX.Gel&APY-schte Elemente", "Trash"),
        (".&j,dg0TDhMPww6w-", "Junk"),
        ("[Gmail].Borradores", "Drafts"),
        ("Junk E-mail.sbd", "Junk"),
        ("Sent-1", "Sent"),
        ("УДАЛЕННЫЕ", "Trash"),
        ("보낸편지함", "Sent"),
        (".Trash.Old projects", "Trash"),
        ("Inbox", None),
        ("Spam laws", None),
        ("Presentations", None),
        ("spam.example.org", None),
        ("---", None),
    ],
)
def test_a_folders_name_gives_its_role(name, role):
    assert role_of(f"/mail/{name}") == role


def test_such_a_folder_is_left_out_of_real_mail_and_named_unless_it_is_asked_for(tmp_path):
    junk = tmp_path / "Courrier indésirable"
    junk.write_bytes(mbox("junk"))
    (tmp_path / "Inbox").write_bytes(mbox("real"))
    report = f"{junk}: left out of the real mail: it is a Junk folder"
    assert read(tmp_path, "ham") == (["real"], [report])
    assert read(tmp_path, None) == (["junk", "real"], [])
    assert read(junk, "ham") == (["junk"], [])
    left_out = []
    matched = matching_folders(tmp_path / "*", Walk(pytest.fail, "ham", left_out.append))
    assert ([folder.path for _, folder in matched], left_out) == ([f"{tmp_path}/Inbox"], [report])


def test_thunderbirds_flag_counts_whatever_the_name(tmp_path):
    account = tmp_path / "ImapMail/example.org"
    account.mkdir(parents=True)
    flags = {"INBOX": 0x3004, "Nonsense": 0x40002004}
    for name in flags:
        (account / name).write_bytes(mbox(name))
        (account / f"{name}.msf").touch()
    cache = {rf"C:\Profile\ImapMail\example.org\{name}.msf": {"flags": flags[name]} for name in flags}
    (tmp_path / "folderCache.json").write_text(json.dumps(cache))
    assert read(account, "ham")[0] == ["INBOX"]
    (tmp_path / "folderCache.json").write_text("[cut")
    assert read(account, "ham")[0] == ["INBOX", "Nonsense"]


def test_a_gmail_export_is_sorted_by_its_labels(tmp_path):
    labels = {
        "kept": 'Archived,"Spam, eggs and ham"',
        "spam": "Spam,Unread",
        "deleted": "Opened,\n Trash",
        "sent": "=?UTF-8?Q?Ouvert,Messages_envoy=C3=A9s?=",
    }
    path = tmp_path / "All mail Including Spam and Trash.mbox"
    path.write_bytes(b"".join(mbox(*entry) for entry in labels.items()))
    counts = "1 labelled Spam, 1 labelled Trash, 1 labelled Sent"
    assert read(path, "ham") == (["kept"], [f"{path}: left out of the real mail: {counts} in Gmail"])
    assert read(path, "spam") == (["spam"], [f"{path}: left out of the spam: 3 not labelled Spam in Gmail"])
    assert read(path, None) == (list(labels), [])


def test_the_export_of_one_label_is_what_the_user_says(tmp_path):
    (tmp_path / "Missed.mbox").write_bytes(mbox("missed", "Inbox,Missed"))
    assert read(tmp_path / "Missed.mbox", "spam") == (["missed"], [])


def test_a_sender_cannot_label_its_own_mail(tmp_path):
    delivered = FROM_LINE + b"Return-Path: <a@example.net>\nX-Gmail-Labels: Inbox\n" + samples.message("spam")
    (tmp_path / "Junk").write_bytes(delivered)
    assert read(tmp_path / "Junk", "spam") == (["spam"], [])
