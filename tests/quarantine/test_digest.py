import email
import email.policy
import time
from datetime import datetime

from harness import samples
from harness.mta import delivered_to
from spamd.quarantine import digest_mail
from spamd.quarantine.digest import send_digests
from spamd.quarantine.maildir import Quarantine
from spamd.quarantine.review import confirm, release
from spamd.quarantine.upkeep import Upkeep

ALICE, BOB, OUTSIDER = "alice@example.org", "bob@example.org", "zed@example.com"


def parts(raw):
    mail = email.message_from_bytes(raw, policy=email.policy.default)
    return [mail.get_body([kind]).get_content() for kind in ("plain", "html")]


def test_each_local_recipient_hears_of_their_own_mail_and_of_nobody_else(config, hold, mta):
    shared = hold(
        samples.message(to=f"{ALICE}, {BOB}"), recipients=(ALICE, BOB, OUTSIDER), outside=(OUTSIDER,)
    )
    own = hold(recipients=("Alice@Example.org",), log_odds=7.0)
    rejected, reviewed = hold(action="reject"), hold()
    confirm(config, [reviewed])
    assert send_digests(config, time.time()) == [(ALICE, 2, None), (BOB, 1, None)]
    (for_alice,), (for_bob,) = mta.delivered(ALICE), mta.delivered(BOB)
    assert for_alice.startswith(b"Return-Path: <>")
    for text in parts(for_alice):
        assert text.index(own) < text.index(shared)
        assert not any(word in text for word in (BOB, OUTSIDER, rejected, reviewed))
    for text in parts(for_bob):
        assert shared in text
        assert not any(word in text for word in (ALICE, OUTSIDER, own))
    assert send_digests(config, time.time()) == []
    assert len(mta.delivered()) == 2


def test_whoever_has_had_the_release_is_not_told(config, hold, mta):
    release(config, hold(recipients=(ALICE, BOB)), [ALICE])
    assert [digest.recipient for digest in send_digests(config, time.time())] == [BOB]


def test_it_goes_once_a_day_and_is_retried_until_the_mta_takes_it(config, hold, mta):
    def run_at(day, hour):
        upkeep = Upkeep(config, datetime(2030, 1, day, hour).timestamp)
        return [event.fault or event.text for event in upkeep.run()]

    assert run_at(1, 12) == []
    hold(recipients=(ALICE, "gone@example.org"))
    assert run_at(2, 6) == []
    mta.stop()
    assert run_at(2, 7) == ["upkeep"]
    mta.start()
    sent, refused = run_at(2, 8)
    assert sent == f"quarantine: digest to=<{ALICE}> messages=1"
    assert "gone@example.org> refused: 554" in refused
    hold()
    assert run_at(2, 23) == []
    assert run_at(3, 9)[0] == sent
    assert list(map(delivered_to, mta.delivered())) == [ALICE, ALICE]


def test_text_from_mail_stays_text_and_a_long_list_is_cut(config, hold, monkeypatch):
    subject = b"=?utf-8?q?=1B[2J=0AId:_forged_<a_href=3D'x'>caf=C3=A9</a>?="
    hold(b"From: <img src=x>\r\nSubject: " + subject + b"\r\n\r\nbody", log_odds=1.0)
    hold()
    monkeypatch.setattr(digest_mail, "MOST_ROWS", 1)
    raw = digest_mail.digest_mail(ALICE, "it@example.org", Quarantine(config).messages(), 0)
    text, html = parts(raw)
    assert "[2J Id: forged <a href='x'>café</a>" in text
    assert "&lt;img src=x&gt;" in html
    assert not any(markup in html for markup in ("<a", "<img", "\x1b"))
    assert "1 more are not listed; it@example.org" in text
    assert b"Subject: 2 messages held" in raw
