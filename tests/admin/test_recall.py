"""What can go wrong with a recall. tests/manual has the usual way."""

import os
import shutil
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from harness import samples
from harness.dovecot import MAIL_USER, Dovecot
from spamd.admin import recall
from spamd.cli import ctl
from spamd.errors import NoInputError, UsageError
from spamd.mail.identity import identity
from spamd.milter.transaction import OWN_PREFIX
from spamd.store.database import reading
from spamd.store.events import events_about
from tests.metrics.campaigns import decided, log, phish

ANN, BOB, CY = (f"{name}@example.org" for name in ("ann", "bob", "cy"))


def run(site, *arguments):
    return CliRunner().invoke(
        ctl.command, ["--config", str(site.config_path), *arguments], standalone_mode=False
    )


def test_without_dovecot_the_list_is_printed_with_the_cause(learner, monkeypatch):
    monkeypatch.setattr(recall, "find_program", lambda name: None)
    log(learner.config, decided("a1", phish(1), (ANN, BOB)), decided("a2", phish(2), (CY,)))
    listed = learner.ctl("recall", "a1")
    assert f"  {BOB}  delivered\n\n1 message for 2 users.\n" in listed
    assert "doveadm is not installed" in listed
    applied = run(learner.site, "recall", "a1", "--similar", "--apply")
    assert "Moved 0 copies to Junk, and learned 0 messages" in applied.output
    assert (applied.return_value, learner.label(phish(1))) == (os.EX_UNAVAILABLE, None)
    assert "nothing to undo" in str(run(learner.site, "recall", "a1", "--undo").exception)


def test_a_message_is_left_out_with_all_its_arrivals(learner, monkeypatch):
    monkeypatch.setattr(recall, "find_program", lambda name: None)
    mail = {"a1": phish(1), "a2": phish(2), "a3": phish(2), "a4": phish(4)}
    log(learner.config, *(decided(name, raw) for name, raw in mail.items()))
    for more in ((), ("--apply",)):
        listed = run(learner.site, "recall", "a1", "--similar", "--except", "a2", *more).output
        assert [name for name in mail if f"id {name}" in listed] == ["a1", "a4"]
    assert "cannot be left out" in str(run(learner.site, "recall", "a2", "--except", "a3").exception)


def test_what_may_be_the_unproven_original_is_taken_only_if_asked_for(learner, monkeypatch):
    monkeypatch.setattr(recall, "find_program", lambda name: None)
    mail = {"a1": phish(1), "a2": phish(2), "a3": phish(3, "https://tracking.example/", "depot@post.example")}
    log(learner.config, *(decided(name, raw) for name, raw in mail.items()))
    for more, expected in {"": "a1 a2", "--apply": "a1 a2", "--other-links": "a1 a2 a3"}.items():
        listed = run(learner.site, "recall", "a1", "--similar", *more.split()).output
        assert [name for name in mail if f"id {name}" in listed] == expected.split()
        assert ("Left out: 1 similar message with other links" in listed) == ("a3" not in expected)


def test_a_user_who_may_not_run_doveadm_is_told_to_be_root(learner, monkeypatch):
    doveadm = learner.site.folder / "doveadm"
    doveadm.write_text("#!/bin/sh\necho Error: User lookup failed >&2; exit 75\n")
    doveadm.chmod(0o755)
    monkeypatch.setenv("PATH", str(doveadm.parent))
    monkeypatch.setattr("spamd.cli.recall.os", SimpleNamespace(geteuid=lambda: 1000, EX_OK=0))
    log(learner.config, decided("a1", phish(1)))
    listed = learner.ctl("recall", "a1")
    assert "again as root" in listed and "--apply" not in listed


@pytest.mark.parametrize(
    ("arguments", "kind", "cause"),
    [
        ("recall ff", NoInputError, "has the id or queue id 'ff'"),
        ("find --like ff", NoInputError, "has the id or queue id 'ff'"),
        ("find --client 2001:db8::/100", UsageError, "from /32 to /64"),
        ("find --client example.net", Exception, "no IP address"),
        ("find --link parcel", Exception, "neither a domain nor a link"),
        ("recall ff --other-links", Exception, "goes with --similar"),
        ("recall ff --apply --undo", Exception, "either"),
        ("recall ff --except ee --undo", Exception, "a whole recall"),
    ],
)
def test_bad_input_names_its_cause(site, arguments, kind, cause):
    error = run(site, *arguments.split()).exception
    assert isinstance(error, kind)
    assert cause in str(error)


def test_only_true_copies_are_taken_and_one_users_fault_stops_no_other(as_root, learner, monkeypatch):
    site, real = learner.site, phish(1).partition(b"\n\n")[0] + b"\n\nOur real letter.\n"
    (site.folder / "mail").mkdir()
    shutil.chown(site.folder / "mail", MAIL_USER)
    log(learner.config, decided("a1", phish(1), ("*@example.org", ANN, BOB, CY)))
    # Ann's copy has lost our headers. Cy's came in shadow mode, and has gained a footer since.
    shadowed = f"{OWN_PREFIX}Status: No, id=a1\n".encode() + phish(1) + b"Scanned.\n"
    with Dovecot(site) as dovecot:
        monkeypatch.setenv("PATH", dovecot.env["PATH"])
        for user, raw in ((ANN, real), (ANN, phish(1)), (BOB, phish(1)), (CY, shadowed), ("dan", phish(1))):
            with dovecot.session(user) as imap:
                imap.append("INBOX", None, None, raw)
        locked = site.folder / "mail/bob/Maildir"
        locked.chmod(0)
        applied = run(site, "recall", "a1", "--apply")
        assert applied.return_value == os.EX_UNAVAILABLE, applied.output
        for expected in (
            "no such user in Dovecot",
            "Permission denied",
            "Moved 2 copies",
            "failed for 1 user",
        ):
            assert expected in applied.output
        locked.chmod(0o700)
        assert "Moved 1 copy" in learner.ctl("recall", "a1", "--apply")
        assert [len(dovecot.subjects(user, "INBOX")) for user in (ANN, BOB, CY, "dan")] == [1, 0, 0, 1]
        assert learner.ctl("find").count("since moved to Junk") == 3
        with dovecot.session(ANN) as imap:
            imap.select("INBOX")
            assert b"Our real letter" in imap.fetch("1", "(BODY.PEEK[])")[1][0][1]
        assert (learner.label(phish(1)), learner.label(real)) == ("spam", None)

        mail = site.folder / "mail/*/Maildir"
        site.configure(training={"ham": [mail], "spam": [mail / ".Junk"]})
        learner.train(samples.ham(20), samples.spam(20))
        with reading(learner.config) as db:
            events = [each for each in events_about(db, identity(phish(1))) if each.label == "spam"]
        assert {each.user: each.is_report for each in events} == {"": True, "ann": False, "bob": False}

        dovecot.move(BOB, "parcel", "Junk", "Trash")
        undone = learner.ctl("recall", "a1", "--undo")
        assert f"{BOB}  no longer in Junk" in undone
        assert [len(dovecot.subjects(user, "INBOX")) for user in (ANN, BOB, CY)] == [2, 0, 1]
        assert undone.endswith("Moved 2 copies back, and took back 1 label.\n")
