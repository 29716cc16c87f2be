import os
import pwd
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from harness import CHECKOUT, samples
from spamd.admin.helpdesk import trace
from spamd.errors import DataError, TemporaryError
from spamd.store.database import FORMAT_VERSION, database_path, reading, writing
from spamd.store.decisions import FAR_FUTURE, outcomes_by_day
from spamd.store.digests import subscription_of
from spamd.store.events import Authority, all_events
from spamd.store.history import key_of
from spamd.store.outages import outages_between
from spamd.store.runs import last_run
from spamd.training.examples import stored_mail
from tests.learning.learner import newsletter

SAMPLE = Path(__file__).with_name("format-1.sql")
INVOICE = b"From: billing@shop.example\nSubject: Invoice\n\nPay the enclosed invoice today or else.\n"


def test_a_missing_database_reads_as_empty_and_is_not_created(tmp_path):
    with reading(tmp_path / "state") as db:
        assert all_events(db) == []
    assert not list(tmp_path.iterdir())


def test_a_database_of_the_first_format_opens_whole_and_trains(learner):
    learner.site.state_dir.mkdir()
    with closing(sqlite3.connect(database_path(learner.site.state_dir))) as db:
        db.executescript(SAMPLE.read_text())
    assert learner.counts() == (1, 2, 0)
    assert learner.label(INVOICE) == "spam"
    assert [len(mail.features.tokens) > 0 for mail in stored_mail(learner.config, time.time())] == [True] * 3
    with reading(learner.site.state_dir) as db:
        assert last_run(db).outcome == "failed"

    assert learner.train(samples.ham(20), samples.spam(20)).run.outcome == "activated"
    assert learner.models.manifest(learner.models.active()).spam == 22


def test_the_first_formats_corrections_reviews_and_reputations_hold_after_the_upgrade(learner):
    state_dir = learner.site.state_dir
    shutil.copytree(CHECKOUT / "tests/model/format-1", state_dir / "models")
    with closing(sqlite3.connect(database_path(state_dir))) as db, db:
        db.executescript(SAMPLE.read_text())
        db.execute("UPDATE lessons SET state = 'set aside', decides = 0 WHERE id = 3")
        db.execute("UPDATE runs SET outcome = 'activated', version = ?", (learner.models.active(),))
        db.execute("INSERT INTO reputations VALUES (?, 1)", (key_of("address", "billing@shop.example"),))
    assert {"CORRECTED_SPAM", "SENDER_SPAM"} <= set(learner.decide(INVOICE).reasons)
    assert learner.counts() == (1, 1, 1)
    learner.ctl("labels", "accept")
    assert learner.counts() == (1, 2, 0)


def test_the_labels_of_format_5_keep_their_meaning(learner):
    learner.site.state_dir.mkdir()
    with closing(sqlite3.connect(database_path(learner.site.state_dir))) as db:
        db.executescript(SAMPLE.with_name("format-5.sql").read_text())
    with reading(learner.site.state_dir) as db:
        found = [(each.label, each.authority, each.standing) for each in all_events(db)]
    # Her own report; spam that the sender checks had tagged; and mail that she left in her inbox.
    assert found == [
        ("spam", Authority.STATED, "labelled"),
        ("spam", Authority.AUTOLEARN, None),
        ("ham", Authority.KEPT, None),
    ]
    users = ("alice@example.org", "bob@example.org")
    assert ["CORRECTED_SPAM" in learner.decide(newsletter(2), user).reasons for user in users] == [
        True,
        False,
    ]


def test_format_9_keeps_what_became_of_mail(learner):
    learner.site.state_dir.mkdir()
    with closing(sqlite3.connect(database_path(learner.site.state_dir))) as db:
        db.executescript(SAMPLE.with_name("format-9.sql").read_text())
    recipients = trace(learner.config, "5B3C").mail.recipients
    assert [(each.state, each.entry, each.entry_domain) for each in recipients] == [
        ("confirmed", "*.net", "@example.org"),
        ("gone", "*.net", "@example.org"),
    ]
    with reading(learner.site.state_dir) as db:
        assert list(outcomes_by_day(db, date.min, "example.org").values()) == [{"quarantine": 2}]
        assert [each.host for each in outages_between(db, 0, FAR_FUTURE)] == ["mx1"]
        assert subscription_of(db, "alice@example.org").language == "de"


@pytest.mark.parametrize("opened", [reading, writing])
def test_a_newer_format_is_refused(tmp_path, opened):
    with writing(tmp_path) as db:
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(DataError, match="written by a newer release"), opened(tmp_path):
        pass


@pytest.mark.parametrize("opened", [reading, writing])
def test_a_damaged_file_is_named_and_left_alone(tmp_path, opened):
    database_path(tmp_path).write_bytes(b"rubbish" * 1000)
    with pytest.raises(DataError, match=r"spamd\.sqlite is damaged"), opened(tmp_path):
        pass
    assert database_path(tmp_path).read_bytes() == b"rubbish" * 1000


def test_a_writer_holds_up_other_writers_but_no_reader(tmp_path):
    with writing(tmp_path) as first, first.transaction():
        with reading(tmp_path, timeout=0) as db:
            assert all_events(db) == []
        with (
            pytest.raises(TemporaryError, match="locked"),
            writing(tmp_path, 0) as second,
            second.transaction(),
        ):
            pass


def test_what_root_creates_is_private_and_the_service_users(learner, as_root):
    state_dir, owner = learner.site.state_dir, pwd.getpwnam("nobody")
    state_dir.mkdir()
    os.chown(state_dir, owner.pw_uid, owner.pw_gid)
    with writing(state_dir):
        learner.train(samples.ham(20), samples.spam(20))
        files = {path.name: path.stat() for path in state_dir.rglob("*")}
    assert {"spamd.sqlite-wal", "active", "manifest.json"} <= files.keys()
    assert {(status.st_uid, status.st_mode & 0o077) for status in files.values()} == {(owner.pw_uid, 0)}


def test_no_text_of_mail_is_stored(learner):
    learner.learn("spam", INVOICE)
    stored = database_path(learner.site.state_dir).read_bytes()
    assert not [word for word in (b"billing", b"shop.example", b"nvoice", b"enclosed") if word in stored]
