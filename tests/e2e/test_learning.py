"""The whole loop, with real Postfix and Dovecot and with no part of ours running as root."""

import json
import os
import shlex
import shutil
import subprocess
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from harness import samples
from harness.daemon import Daemon
from harness.dovecot import MAIL_USER, Dovecot
from harness.postfix import Postfix
from harness.processes import wait_until
from spamd.mail.identity import identity
from spamd.store.database import reading
from tests.learning.learner import newsletter

ALICE, BOB = "alice@example.org", "bob@example.org"
SERVICE_USER = "daemon"
AS_SERVICE_USER = shlex.split(f"setpriv --reuid {SERVICE_USER} --regid {SERVICE_USER} --init-groups")
MAY_READ_ALL = shlex.split("--inh-caps +dac_read_search --ambient-caps +dac_read_search")


def soft_pitch(number):
    """Spam in the words of the sample real mail."""
    body = (
        "I read your roadmap and found it sensible. Could we meet in the library on Monday? Our lead "
        f"generation consultants fill sales pipelines with qualified prospects; see page {number} of the "
        "deck at https://leads.example/deck and book a discovery call."
    )
    return samples.message(f"Notes on the roadmap {number}", body, "Kira <kira@leads.example>")


def club_lottery(number):
    """Real mail in the words of the sample spam."""
    text = samples.spam(1, seed=3)[0].partition(b"\n\n")[2].decode()
    body = f"{text}\nRowing club raffle, draw {number}: the boathouse treasurer holds your ticket stubs."
    # With the usual headers, since the guard would not hold mail that has unfamiliar ones.
    usual = {
        "MIME-Version": "1.0",
        "User-Agent": samples.MAILERS[0],
        "Message-ID": f"<{number:016x}@rowing.example>",
    }
    return samples.message(f"Winner of draw {number}", body, "Raffle <raffle@rowing.example>", headers=usual)


def train(site, *privileges):
    argv = [*AS_SERVICE_USER, *privileges, *site.argv("spamd-train", "--quiet", user=SERVICE_USER)]
    return subprocess.run(argv, capture_output=True, text=True)


@pytest.fixture
def live(trained_learner, as_root):
    site, maildirs = trained_learner.site, trained_learner.folder / "mail/*/Maildir"
    site.configure(
        milter={"socket": f"unix:{site.state_dir}/milter.sock"},
        profiles={"average": {"tag": 9, "quarantine": 9, "reject": "never"}},
        training={"ham": [maildirs], "spam": [maildirs / ".Junk"], "mail_users": [MAIL_USER]},
        # On a busy machine, the first round of digests may start after the first mail is held.
        quarantine={"digest": False},
    )
    for path in (site.state_dir, *site.state_dir.rglob("*")):
        shutil.chown(path, SERVICE_USER, SERVICE_USER)
    with ExitStack() as running:
        dovecot = running.enter_context(Dovecot(site))
        daemon = running.enter_context(Daemon(site, user=SERVICE_USER, group=SERVICE_USER))
        postfix = Postfix(site.folder, [site.socket], lmtp=dovecot.lmtp_port, release_port=site.release_port)
        running.enter_context(postfix)

        def deliver(raw, recipient):
            """Where it ends up."""
            subject = raw.partition(b"Subject: ")[2].partition(b"\n")[0].decode()
            assert postfix.send(raw, recipients=[recipient]).code == 250
            postfix.wait_idle()
            boxes = [box for box in ("INBOX", "Junk") if subject in dovecot.subjects(recipient, box)]
            return boxes[0] if boxes else "quarantine"

        def run():
            done = train(site, *MAY_READ_ALL)
            assert (done.stderr, done.stdout, done.returncode) == ("", "", 0), done.stderr
            version = trained_learner.models.active()
            wait_until(lambda: f"model {version} in use" in daemon.log(), "the new model")

        yield SimpleNamespace(learner=trained_learner, dovecot=dovecot, deliver=deliver, train=run)


def test_a_miss_moved_to_junk_has_its_like_caught_for_that_user_and_for_all_after_the_run(live):
    for number in range(3):
        assert live.deliver(soft_pitch(number), ALICE) == "INBOX"
    live.dovecot.move(ALICE, "Notes on the roadmap 0", "INBOX", "Junk")
    assert live.deliver(soft_pitch(10), ALICE) == "Junk"
    assert live.deliver(soft_pitch(11), BOB) == "INBOX"

    for number in (1, 2):
        live.dovecot.move(ALICE, f"Notes on the roadmap {number}", "INBOX", "Junk")
    live.train()
    assert live.deliver(soft_pitch(14), "carol@example.org") != "INBOX"
    assert live.learner.label(soft_pitch(10)) is None  # Only her correction had tagged it.
    assert live.deliver(samples.ham(1, seed=9)[0], BOB) == "INBOX"


def test_a_false_positive_released_has_its_like_delivered(live):
    site = live.learner.site
    assert [live.deliver(club_lottery(number), ALICE) for number in range(2)] == ["quarantine"] * 2
    held = [json.loads(line)["id"] for line in site.ctl("quarantine", "list", "--json").stdout.splitlines()]
    site.ctl("quarantine", "release", *held)
    assert live.deliver(club_lottery(10), ALICE) == "INBOX"
    assert len(live.dovecot.subjects(ALICE, "INBOX")) == 3

    live.train()
    assert live.deliver(club_lottery(11), BOB) == "INBOX"
    assert live.deliver(samples.spam(1, seed=9)[0], BOB) == "quarantine"


def test_the_admin_learns_a_delivered_message_by_its_id_while_a_copy_is_left(live):
    learner = live.learner
    assert [live.deliver(soft_pitch(number), ALICE) for number in range(2)] == ["INBOX"] * 2
    wait_until(lambda: len(learner.ctl("find", "--json").splitlines()) == 2, "the decisions")
    newer, older = (json.loads(line)["id"] for line in learner.ctl("find", "--json").splitlines())
    live.dovecot.move(ALICE, "Notes on the roadmap 1", "INBOX", "Trash")
    assert learner.ctl("learn", "spam", older) == f"{older}: learned as spam\n"
    assert learner.label(soft_pitch(0)) == "spam"
    gone = learner.site.ctl("learn", "spam", f"id={newer}", check=False)
    assert (gone.returncode, f"message {newer} is gone" in gone.stderr) == (os.EX_NOINPUT, True)


@pytest.mark.parametrize(
    "settings", [{"policy": {"harshest_action": "tag"}}, {"milter": {"shadow": True}}], ids=str
)
def test_a_spam_trap_teaches_a_site_that_holds_nothing(trained_learner, as_root, settings):
    site = trained_learner.site
    site.configure(policy={"spam_traps": [BOB]})
    site.configure(**settings)
    with Daemon(site), Postfix(site.folder, [site.socket]) as postfix:
        postfix.send(soft_pitch(1), recipients=[BOB])
        (copy,) = postfix.delivered()
    trained_learner.train()
    assert trained_learner.reasons(copy) == ["shared"]
    assert trained_learner.models.load_active().manifest.spam == 151
    assert not list((site.state_dir / "trapped").iterdir())


def test_each_kind_of_imap_move_teaches_what_it_means(live):
    learner, mail = live.learner, [newsletter(number) for number in range(2)]
    for raw in mail:
        with live.dovecot.session(ALICE) as imap:
            imap.append("Junk", None, time.time(), raw)
        assert learner.label(raw) == "spam"
    live.dovecot.move(ALICE, "Bulletin 0", "Junk", "Trash")
    live.dovecot.move(ALICE, "Bulletin 1", "Junk", "INBOX")
    live.train()
    assert [learner.label(raw) for raw in mail] == ["spam", "ham"]
    rows = [
        json.loads(line) for line in learner.ctl("labels", "list", "--json", "--source", "imap").splitlines()
    ]
    assert {row["user"] for row in rows} == {ALICE}
    assert [sum(row[label] for row in rows) for label in ("ham", "spam")] == [1, 2]


def test_private_maildirs_are_named_without_the_capability_and_read_with_it(trained_learner, as_root):
    site, home = trained_learner.site, trained_learner.folder / "home/alice"
    samples.write_maildir(home / "Maildir/.Junk", [newsletter(1)])
    for path in (home, *home.rglob("*")):
        shutil.chown(path, MAIL_USER)
        path.chmod(0o700)
    for path in (site.state_dir, *site.state_dir.rglob("*")):
        shutil.chown(path, SERVICE_USER)
    site.configure(training={"spam": [site.folder / "home/*/Maildir/.Junk"]})

    assert train(site).stderr == f"{home}/Maildir: Permission denied\n"
    assert train(site, *MAY_READ_ALL).stderr == ""
    assert trained_learner.label(newsletter(1)) == "spam"


def test_the_daemon_and_a_delivered_copy_agree_on_identity_and_outgoing_mail_is_remembered(
    trained_site, mta_kind
):
    raw = samples.message(
        "Café", "Hello.\nFrom now on\n.\nat nine.", headers={"Message-ID": "<1@example.net>"}
    )
    with Daemon(trained_site), mta_kind(trained_site.folder, [trained_site.socket]) as mta:
        mta.send(raw)
        (copy,) = mta.delivered()
        mta.send(samples.message(sender=ALICE, to="pal@example.net"), ALICE, ["pal@example.net"], client=None)
    with reading(trained_site.state_dir) as db:
        assert db.execute("SELECT identity FROM decisions").fetchall() == [(identity(copy),)]
    reply = trained_site.ctl(
        "check", "--json", "-", input=samples.message(sender="pal@example.net"), check=False
    )
    assert "PRIOR_CORR" in json.loads(reply.stdout)["reasons"]
