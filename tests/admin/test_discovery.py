import pytest

from harness import samples
from spamd.admin import preview
from spamd.admin.machine import Machine
from spamd.admin.mailboxes import find_mailboxes
from spamd.admin.other_filters import find_other_filter
from spamd.admin.sendmail import Sendmail
from spamd.config import Config
from spamd.config.training import TrainingSection


def create(root, *files):
    for name, text in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def found(root):
    return [[str(path.relative_to(root)) for path in kind] for kind in find_mailboxes(Machine(root), None)]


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


def test_mboxes_are_found_where_there_is_no_maildir(tmp_path):
    assert found(tmp_path) == [[], [], []]
    create(tmp_path, ("var/mail/alice", ""), ("home/alice/mail/Junk", ""))
    assert found(tmp_path) == [["var/mail/*"], ["home/*/mail/Junk"], []]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "etc/mail/sendmail.mc",
            "INPUT_MAIL_FILTER(`sa', `S=local:/run/spamass/spamass.sock')",
            "SpamAssassin",
        ),
        ("etc/mail/sendmail.mc", "INPUT_MAIL_FILTER(`r', `S=inet:11332@localhost')", "rspamd"),
        ("etc/mail/sendmail.mc", "dnl INPUT_MAIL_FILTER(`rspamd', `S=inet:11332@localhost')", None),
        ("etc/mail/sendmail.mc", "INPUT_MAIL_FILTER(`spamd-milter', `S=unix:/run/spamd-milter/m')", None),
        ("etc/procmailrc", ":0fw\n| /usr/bin/spamc", "SpamAssassin"),
        ("etc/systemd/system/multi-user.target.wants/spamd.service", "", "SpamAssassin"),
        ("etc/systemd/system/multi-user.target.wants/spamd-milter.service", "", None),
    ],
)
def test_other_filters_are_told_from_us_and_from_comments(tmp_path, name, text, expected):
    create(tmp_path, (name, text))
    machine = Machine(tmp_path)
    other = find_other_filter(machine, Sendmail(tmp_path / "etc/mail/sendmail.mc", machine))
    assert (other and other.partition(",")[0]) == expected


def test_the_preview_reads_a_bounded_share_of_maildirs_and_mboxes(tmp_path, monkeypatch):
    monkeypatch.setattr(preview, "MOST_PER_CLASS", 30)
    samples.write_maildir(tmp_path / "alice", samples.ham(60))
    samples.write_maildir(tmp_path / "bob", samples.ham(30, seed=1))
    postmark = b"From MAILER-DAEMON Mon Jan  5 10:00:00 2026\n"
    (tmp_path / "Junk").write_bytes(b"".join(postmark + raw + b"\n" for raw in samples.spam(50)))
    config = Config(training=TrainingSection(ham=(tmp_path / "*",), spam=(tmp_path / "Junk",)))
    manifest = preview.preview(config, 0, pytest.fail)
    assert (manifest.ham, manifest.spam) == (30, 30)
