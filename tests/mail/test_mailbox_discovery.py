import pytest

from harness import samples
from spamd.mail.mailboxes.discovery import find_mailboxes


def create(root, *files):
    for name, text in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def found(root):
    return [[str(path.relative_to(root)) for path in kind] for kind in find_mailboxes(root)]


@pytest.mark.parametrize(
    ("inbox", "pattern"),
    [
        ("home/alice/Maildir", "home/*/Maildir"),
        ("var/vmail/example.org/alice", "var/vmail/*/*"),
        ("var/vmail/example.org/alice/Maildir", "var/vmail/*/*/Maildir"),
        ("var/mail/vhosts/example.org/alice", "var/mail/vhosts/*/*"),
        ("data/post/example.org/alice/box", "data/post/*/*/box"),
    ],
)
def test_maildirs_are_found_as_one_pattern(tmp_path, inbox, pattern):
    create(
        tmp_path, ("etc/dovecot/conf.d/10-mail.conf", "mail_location = maildir:/data/post/%d/%n/box:INDEX=x")
    )
    for folder in ("", ".Spam", ".Sent Items", ".Trash"):
        samples.write_maildir(tmp_path / inbox / folder, [])
    assert found(tmp_path) == [[pattern], [f"{pattern}/.Spam"], [f"{pattern}/.Sent Items"]]


@pytest.mark.parametrize(
    ("settings", "inbox", "junk"),
    [
        ("mail_home = /data/%d/%n\nmail_location = maildir:~/box", "data/*/*/box", "data/*/*/box/.Junk"),
        ("mail_home = /data/%Lu\nmail_location = maildir:%h", "data/*", "data/*/.Junk"),
        ("userdb {\n args = uid=9 home=/data/%d/%n\n}", "data/*/*/Maildir", "data/*/*/Maildir/.Junk"),
        (
            "mail_driver = maildir\nmail_path = /data/%{user | domain}/%{user | username}/Maildir",
            "data/*/*/Maildir",
            "data/*/*/Maildir/.Junk",
        ),
        (
            "mail_home = /data/%{user | domain }/%{user | username}\nmail_path = %{home}/mail # all",
            "data/*/*/mail",
            "data/*/*/mail/.Courrier ind&AOk-sirable",
        ),
        ("mail_location = maildir:/data/%d/%n:LAYOUT=fs", "data/*/*", "data/*/*/Junk"),
        ("mail_location = maildir:/var/vmail/%n:LAYOUT=fs", "var/vmail/*", "var/vmail/*/Junk"),
        ("mail_location = maildir:/data/%n:LAYOUT=fs:INBOX=/data/%n/INBOX", "data/*/INBOX", "data/*/Spam"),
        (
            'namespace inbox {\n mailbox "Rubbish heap" {\n  special_use = \\Junk\n }\n}',
            "home/*/Maildir",
            "home/*/Maildir/.Rubbish heap",
        ),
    ],
)
def test_dovecots_layouts_are_found(tmp_path, settings, inbox, junk):
    create(tmp_path, ("etc/dovecot/dovecot.conf", "!include_try own.inc"), ("etc/dovecot/own.inc", settings))
    for pattern in (inbox, junk, f"{inbox}/.Lists.Spam", f"{inbox}/.Werbung"):
        samples.write_maildir(tmp_path / pattern.replace("*", "ann"), [])
    assert found(tmp_path) == [[inbox], [junk], []]


@pytest.mark.parametrize(
    ("settings", "inbox"),
    [
        ("base=/data\nvirtual_mailbox_base =\n  ${base}/mail\n", "data/mail/*/*"),
        ("virtual_mailbox_base =\nhome_mailbox = .maildir/\n", "home/*/.maildir"),
    ],
)
def test_postfixs_own_deliveries_are_found(tmp_path, settings, inbox):
    create(tmp_path, ("etc/postfix/main.cf", settings))
    samples.write_maildir(tmp_path / inbox.replace("*", "ann"), [])
    assert found(tmp_path) == [[inbox], [], []]


def test_mboxes_are_found_where_there_is_no_maildir(tmp_path):
    assert found(tmp_path) == [[], [], []]
    create(tmp_path, ("var/mail/alice", ""), ("home/alice/mail/Junk", ""))
    assert found(tmp_path) == [["var/mail/*"], ["home/*/mail/Junk"], []]
