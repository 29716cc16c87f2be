import pytest

from harness import samples
from spamd.admin.health.installation import check_unread_folders
from spamd.admin.machine import Machine
from spamd.admin.setup import preview
from spamd.admin.setup.mta import find_other_filter
from spamd.admin.setup.sendmail import Sendmail
from spamd.config import Config
from spamd.config.training import TrainingSection
from tests.mail.test_mailbox_discovery import create


def test_the_doctor_names_the_folders_that_training_lacks(tmp_path):
    def advice(**training):
        findings = check_unread_folders(Machine(tmp_path), Config(training=TrainingSection(**training)))
        return "\n".join(f"{finding.text} {finding.fix}" for finding in findings)

    assert "set `find_mailboxes_under: /`" in advice()
    for folder in ("ann/Maildir", "ann/Maildir/.Junk", "bob/Maildir", "bob/Maildir/.Spam"):
        samples.write_maildir(tmp_path / "home" / folder, [])
    inboxes = tmp_path / "home/*/Maildir"
    assert f'set `ham: ["{inboxes}"]`' in advice()
    assert f"keep spam in {inboxes}/.Spam" in advice(ham=(inboxes,), spam=(inboxes / ".Junk",))
    assert advice(find_mailboxes_under=tmp_path) == ""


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
    from_line = b"From MAILER-DAEMON Mon Jan  5 10:00:00 2026\n"
    (tmp_path / "Junk").write_bytes(b"".join(from_line + raw + b"\n" for raw in samples.spam(50)))
    inboxes = (tmp_path / "alice", tmp_path / "bob")
    config = Config(training=TrainingSection(ham=inboxes, spam=(tmp_path / "Junk",)))
    manifest = preview.preview(config, 0, pytest.fail)
    assert (manifest.ham, manifest.spam) == (30, 30)
