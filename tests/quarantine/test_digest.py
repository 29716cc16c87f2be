import email
import email.policy
import re
import signal
import subprocess
import threading
import time
from datetime import datetime
from itertools import islice

import pytest
from selectolax.lexbor import LexborHTMLParser

from harness import samples
from harness.commands import COMMANDS
from harness.mta import delivered_to
from spamd.config import load_config
from spamd.config.fields import DAY
from spamd.quarantine import digest, layout, links
from spamd.quarantine.maildir import Quarantine
from spamd.quarantine.own_mail import body_of, own_mail
from spamd.quarantine.review import confirm, release
from spamd.quarantine.upkeep import Upkeep
from spamd.store.database import reading

ALICE, BOB, OUTSIDER = "alice@example.org", "bob@example.org", "zed@example.com"


def send_digests(config, now, **options):
    return list(digest.send_digests(config, now, **options))


def parts(raw):
    mail = email.message_from_bytes(raw, policy=email.policy.default)
    return [mail.get_body([kind]).get_content() for kind in ("plain", "html")]


def test_each_local_recipient_hears_of_their_own_mail_and_of_nobody_else(config, hold, mta):
    shared = hold(
        samples.message(to=f"{ALICE}, {BOB}"), recipients=(ALICE, BOB, OUTSIDER), outside=(OUTSIDER,)
    )
    own = hold(recipients=("Alice@Example.org",), log_odds=7.0)
    rejected, reviewed = hold(action="reject"), hold()
    confirm(config, reviewed)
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
    release(config, hold(recipients=(ALICE, BOB)), ALICE)
    assert [each.recipient for each in send_digests(config, time.time())] == [BOB]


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


def test_text_from_mail_stays_text_and_a_long_list_is_cut(configure, hold, mta, monkeypatch):
    subject = b"=?utf-8?q?=1B[2J=0AId:_forged_<a_href=3D'x'>caf=C3=A9</a>?="
    hold(b"From: <img src=x>\r\nSubject: " + subject + b"\r\n\r\nbody", log_odds=1.0)
    hold()
    monkeypatch.setattr(digest, "MOST_ROWS", 1)
    config = configure(digest_from="it@example.org")
    send_digests(config, time.time())
    assert send_digests(config, time.time()) == []
    (raw,) = mta.delivered()
    text, html = parts(raw)
    assert "\n[2J Id: forged <a href='x'>café</a>\n" in text
    assert "&lt;img src=x&gt;" in html
    assert not any(markup in html for markup in ("<a", "<img", "\x1b"))
    assert "send its id to it@example.org" in text and "1 more message is held" in text
    assert b"Subject: 2 messages held" in raw


def test_one_digest_covers_all_of_a_users_addresses(config, hold, aliases, mta):
    aliases({ALICE: (ALICE,), BOB: (BOB,), "sales@example.org": (ALICE, BOB), "@example.org": (ALICE,)})
    for name in ("alice+shop", "anything", "sales"):
        hold(recipients=(f"{name}@example.org",))
    hold(recipients=(ALICE, "else@example.org"))
    assert send_digests(config, time.time()) == [(ALICE, 4, None), (BOB, 1, None)]
    assert send_digests(config, time.time()) == []


def test_mail_that_a_user_has_blocked_or_confirmed_is_left_out(config, hold, aliases, mta):
    aliases({"sales@example.org": (ALICE, BOB)})
    hold(recipients=(ALICE, BOB), unannounced=(ALICE,))
    confirm(config, hold(recipients=("sales@example.org",)), ALICE)
    assert send_digests(config, time.time()) == [(BOB, 2, None)]


def test_each_user_chooses_how_often(config, hold, mta):
    digest.set_frequency(config, ALICE, "weekly")
    digest.set_frequency(config, BOB, "never")
    start, sent = time.time() + 1, []
    for day in range(9):
        hold(recipients=(ALICE, BOB), time=start + day * DAY)
        sent += [(day, *each) for each in send_digests(config, start + day * DAY, on_schedule=True)]
    assert sent == [(0, ALICE, 1, None), (7, ALICE, 7, None)]


@pytest.fixture
def linked(site, config):
    site.configure(web={"url": "https://mail.example.org/spam/"})
    return load_config(site.config_path)


def opens(config, raw):
    """Return the owner whose page the digest's link opens."""
    text, html = parts(raw)
    link, key = re.search(r"(https://mail.example.org/spam/link\?key=(\S+))", text).groups()
    assert f'<a href="{link}"' in html
    with reading(config.state_dir) as db:
        return links.redeem(config, db, "link", key, time.time()).name


def test_whoever_has_their_mail_forwarded_gets_one_digest_from_our_postmaster(linked, hold, aliases, mta):
    away, sales, elsewhere = "away@example.org", "sales@example.org", "ann@elsewhere.example"
    aliases({away: (elsewhere,), sales: (elsewhere,)})
    hold(recipients=(away,))
    hold(recipients=(sales,))
    assert send_digests(linked, time.time()) == [(elsewhere, 2, None)]
    (raw,) = mta.delivered()
    assert opens(linked, raw) == elsewhere
    assert b"<postmaster@example.org>" in raw


@pytest.mark.parametrize("boss", ["boss", "boss@example.org"])
def test_a_digest_that_is_copied_to_a_colleague_is_not_repeated(linked, hold, aliases, mta, boss):
    both = (ALICE, boss)
    aliases({ALICE: (ALICE,), "boss@example.org": both, "ceo@example.org": both})
    hold(recipients=("boss@example.org",))
    hold(recipients=("ceo@example.org",))
    assert send_digests(linked, time.time()) == [("boss@example.org", 2, None)]
    assert opens(linked, mta.delivered()[0]) == boss
    hold()
    assert send_digests(linked, time.time()) == [(ALICE, 1, None)]


def test_no_digest_shows_a_colleague_mail_that_they_do_not_get(linked, hold, aliases, mta):
    sales, staff = "sales@example.org", "staff@example.org"
    aliases({ALICE: (ALICE,), BOB: (BOB,), sales: (ALICE, "pat"), staff: (BOB, "pat"), "pat": (BOB, "x")})
    hold(recipients=(sales,))
    hold(recipients=(staff,))
    send_digests(linked, time.time())
    assert [opens(linked, mta.delivered(to)[0]) for to in (sales, staff)] == [f"<{sales}>", f"<{staff}>"]
    assert send_digests(linked, time.time()) == []


def test_a_round_ends_even_if_the_news_stays_news(config, hold, mta, monkeypatch):
    monkeypatch.setattr("spamd.store.digests.note_told", lambda *_: None)
    hold(recipients=(ALICE,))
    assert len(list(islice(digest.send_digests(config, time.time()), 3))) == 1


def test_each_row_links_to_its_message_and_to_nothing_else(linked, hold, mta):
    held = hold(samples.message("Go to https://prize.example/x", "", '"www.prize.example" <a@shop.example>'))
    send_digests(linked, time.time())
    text, html = parts(mta.delivered()[0])
    assert "prize.example" not in text + html
    assert re.search(rf"/x\nFrom: www.+ <a@shop.example>\n.+\nhttps://mail.example.org/\S+&id={held}\n", text)
    row = LexborHTMLParser(html).css("a")[-1]
    assert row.attributes["href"].endswith(f"&id={held}")
    assert "Go to https[:]//prize[.]example/x" in row.text()


def test_a_name_cannot_stand_in_for_the_senders_address(config, hold, mta):
    hold(b"From: =?utf-8?q?=3Cceo=40bank.example=3E=2C?= " + b"x" * 200 + b" <eve@example.net>\n\n")
    send_digests(config, time.time())
    assert "x… <eve@example.net>\n" in parts(mta.delivered()[0])[0]


def test_our_own_mail_may_be_in_any_script():
    subject, text = "Größe: 5 Nachrichten zurückgehalten, " * 4 + "спам", "Voilà " * 300
    raw = own_mail(ALICE, BOB, subject, body_of([text], None, [], []), 0)
    assert raw.isascii() and max(map(len, raw.split(b"\r\n"))) <= 100
    assert email.message_from_bytes(raw, policy=email.policy.default)["Subject"] == subject
    assert all(text in part for part in parts(raw))


def test_a_release_does_not_wait_for_a_round_of_digests(config, hold, mta):
    wanted, dragged = hold(recipients=(ALICE, BOB)), hold(recipients=(ALICE, BOB))
    going = digest.send_digests(config, time.time())
    next(going)
    Quarantine(config).find(dragged).path.rename(layout.folder_of(config, "released") / "cur/moved")
    both = threading.Thread(target=lambda: (release(config, wanted), Upkeep(config).release()), daemon=True)
    both.start()
    both.join(30)
    assert (both.is_alive(), list(going), len(mta.delivered())) == (False, [], 5)


def test_term_during_the_command_tells_each_once(site, config, hold, mta):
    users = [f"user{number}@example.org" for number in range(60)]
    hold(recipients=tuple(users))
    argv = [COMMANDS / "spamdctl", "--config", site.config_path, "quarantine", "digest"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert 0 < len(send_digests(config, time.time())) < len(users)
    assert sorted(map(delivered_to, mta.delivered())) == sorted(users)
