import sqlite3
import time
from contextlib import closing
from email.message import EmailMessage

import pytest

from harness import samples
from spamd.engine import Decision
from spamd.engine.decision import Outcome
from spamd.metrics.decision_log import DecisionLog, LoggedDecision, Particulars
from spamd.policy import preferences
from spamd.policy.actions import Action
from spamd.policy.preferences import add_entries, list_entries, profile_of
from spamd.quarantine.digest import frequency_of
from spamd.store import held as store
from spamd.store.database import database_path
from spamd.translation import day
from spamd.web import journal

ALICE, BOB, SALES, TEAM = (f"{name}@example.org" for name in ("alice", "bob", "sales", "team"))
SENDER = "sender@example.net"


def lists_of(config, user=ALICE):
    return {each.entry: each.kind for each in list_entries(config, user)}


def with_program():
    mail = EmailMessage()
    mail["From"], mail["Subject"] = SENDER, "Invoice"
    mail.set_content("See the attachment.")
    mail.add_attachment(b"MZ program bytes", "application", "octet-stream", filename="invoice.pdf.exe")
    return mail.as_bytes()


@pytest.mark.parametrize("broad", [store.BROAD, 2], ids=["a few of all", "most of all"])
def test_all_addresses_least_certain_first_with_search_and_pages(
    alice, admin, hold, aliases, monkeypatch, broad
):
    monkeypatch.setattr(store, "BROAD", broad)
    aliases({SALES: (ALICE,), TEAM: (ALICE, BOB)})
    addresses = (ALICE, SALES, TEAM, "alice+shop@example.org")
    for number in range(30):
        hold(recipients=(addresses[number % 4],), log_odds=50.0 - number)
    hold(recipients=(BOB,), log_odds=7.0)
    alice.post("/", do="spam", id=hold(recipients=(TEAM,), log_odds=7.0))
    first = alice.get("/")
    second = alice.get(first.tree.css_first("[rel=next]").attributes["href"])
    assert first.all("a.subject") + second.all("a.subject") == [f"Offer {n}" for n in range(30, 0, -1)]
    assert "30 messages" in first.text
    assert alice.get("/", page=3).all("a.subject") == second.all("a.subject")
    assert alice.get("/", q="OFFER 17").all("a.subject") == ["Offer 17"]
    assert "Nothing matches" in alice.get("/", q="31").text
    assert len(alice.get("/", all=1).tree.css("[checked]")) == 25
    assert "32 messages" in admin.get("/admin/mail", **{"from": "example.net"}).text
    assert "30 messages" in admin.get("/admin/mail", to=ALICE, **{"from": "example.net"}).text


def test_several_are_delivered_once_as_the_users_own_word(alice, hold, mta, learned, listed):
    ids = [hold(recipients=(ALICE, BOB)) for _ in range(2)]
    assert "Delivered 2 messages to your inbox." in alice.post("/", do="deliver", id=ids).text
    again = alice.post("/", do="deliver", id=ids[0])
    assert "was not sent again. Offer 1" in again.text
    assert (len(mta.delivered(ALICE)), mta.delivered(BOB), listed(BOB)) == (2, [], ids)
    assert (learned, again.values("batch")) == ([("ham", ALICE)] * 3, [])
    assert "not sent again" not in alice.get("/").text


def test_a_delivery_says_when_others_get_it_too(alice, visit, link, hold, aliases, mta):
    aliases({SALES: (ALICE,), TEAM: (ALICE, BOB)})
    own, shared = hold(recipients=(SALES, BOB)), hold(recipients=(ALICE, TEAM))
    assert alice.post("/", do="deliver", id=own).all(".notice") == [
        "Delivered 1 message to your inbox. Offer 1"
    ]
    assert f"Everyone who reads {TEAM} gets it." in alice.post("/", do="deliver", id=shared).text
    done = visit(link(f"<{TEAM}>")).post("/", do="deliver", id=hold(recipients=(TEAM, BOB)))
    assert f"Everyone who reads {TEAM} gets it." in done.text


def test_who_leaves_a_shared_address_loses_its_mail_at_once(alice, hold, aliases):
    aliases({TEAM: (ALICE, BOB)})
    held = hold(recipients=(TEAM,))
    assert alice.get(f"/mail/{held}").status == 200
    aliases({TEAM: (BOB, "carol@example.org")})
    assert (alice.get(f"/mail/{held}").status, alice.get("/").values("id")) == (404, [])


def test_undoing_an_allow_puts_back_the_block_that_it_replaced(alice, hold, mta, config):
    add_entries(config, "block", [SENDER], ALICE)
    done = alice.post("/", do="allow", id=hold())
    assert f"Moved {SENDER} from your blocked senders to the allowed ones." in done.text
    assert (lists_of(config), len(mta.delivered(ALICE))) == ({SENDER: "allow"}, 1)
    assert "stays delivered" in alice.undo(done).text
    assert lists_of(config) == {SENDER: "block"}


def test_spam_and_block_are_undone_once(alice, hold, config, listed, learned):
    ids = [hold(recipients=(ALICE, BOB)), hold(samples.message(sender="Pest <PEST@bücher.example>"))]
    done = alice.post("/", do="block", id=ids)
    assert lists_of(config) == {SENDER: "block", "pest@xn--bcher-kva.example": "block"}
    assert (listed(ALICE), listed(BOB), learned) == ([], ids[:1], [("spam", ALICE)] * 2)
    assert "2 messages are no longer marked as spam" in alice.undo(done).text
    assert (listed(ALICE), lists_of(config), learned[2:]) == (ids, {}, [("forget", ALICE)] * 2)
    alice.post("/", do="spam", id=ids)
    assert "nothing left to undo" in alice.undo(done).text
    assert set(alice.get("/", box="confirmed").values("id")) == set(ids)
    alice.post("/", do="unmark", id=ids[1])
    assert listed(ALICE) == ids[1:]


@pytest.mark.parametrize(
    ("sender", "reasons"),
    [("boss@example.org", ()), ("service@bank.example", ("DMARC_FAIL",)), ("*@example.net", ())],
)
def test_a_block_never_hits_somebody_else(alice, hold, config, listed, sender, reasons):
    held = hold(samples.message(sender=sender), reasons=reasons)
    assert "Block the sender" not in alice.get(f"/mail/{held}").text
    assert "was not put on your list" in alice.post("/", do="block", id=held).text
    assert (lists_of(config), listed(ALICE, "confirmed")) == ({}, [held])


def test_a_program_or_a_forgery_of_our_domain_needs_the_admin(alice, admin, hold, mta, config):
    locked = [hold(with_program()), hold(samples.message(sender="The Boss <boss@example.org>"))]
    for held in locked:
        page = alice.get(f"/mail/{held}")
        assert ("Only your mail administrator" in page.text, "Deliver it" in page.text) == (True, False)
    genuine = hold(samples.message("Genuine", sender="bob@example.org"), reasons=("DMARC_PASS",))
    done = alice.post("/", do="allow", id=[*locked, genuine])
    assert "inbox. Genuine" in done.text and "2 messages were not delivered" in done.text
    assert (len(mta.delivered()), lists_of(config)) == (1, {BOB: "allow"})
    admin.post("/admin/mail", do="deliver", id=locked)
    assert len(mta.delivered(ALICE)) == 3


@pytest.mark.parametrize(
    ("sender", "reasons"),
    [
        ("boss@mail.example.org", ()),
        ("boss@second.example", ()),
        ("boss@third.example", ("OWN_DOMAIN_UNPROVEN",)),
    ],
)
def test_every_domain_of_ours_is_guarded_and_those_under_it(
    site, alice, hold, config, listed, sender, reasons
):
    site.configure(milter={"local_domains": ["second.example"]})
    held = hold(samples.message(sender=sender), reasons=reasons)
    assert "Only your mail administrator" in alice.post("/", do="allow", id=held).text
    assert (listed(ALICE), lists_of(config)) == ([held], {})


def test_undoing_spam_on_delivered_mail_learns_it_as_real_again(alice, hold, mta, learned):
    held = hold()
    alice.post("/", do="deliver", id=held)
    alice.undo(alice.post("/", do="spam", id=held))
    assert (learned, len(mta.delivered())) == ([("ham", ALICE), ("spam", ALICE), ("ham", ALICE)], 1)


def test_mail_is_only_text(alice, admin, hold):
    body = (
        '<p>Hi &lt;i&gt;<a href="https://shop.example/x">there</a></p><img src="https://shop.example/p.png">'
    )
    raw = samples.message(
        '<i>"Deal"</i> \u202eexe.txt',
        body,
        '"<i>Shop</i>" <a@shop.example>',
        headers={"Content-Type": "text/html"},
    )
    held, program = hold(raw), hold(with_program())
    for page in (alice.get("/"), alice.get(f"/mail/{held}"), admin.get(f"/admin/mail/{held}")):
        assert '<i>"Deal"</i>' in page.text and "\u202e" not in page.html
        assert not page.tree.css("main i, main img, script")
        assert all(node.attributes["href"].startswith("/") for node in page.tree.css("main [href]"))
    assert "Hi <i>there Its links lead to shop.example" in alice.get(f"/mail/{held}").text
    page = alice.get(f"/mail/{program}")
    assert "invoice.pdf.exe" in page.text and "program bytes" not in page.html


def test_a_subject_keeps_its_joiners_and_is_never_an_unseen_link(alice, hold):
    persian, family = "می\u200cخواهم", "👩\u200d👧"
    for subject in (persian, family, "Ver\xadsand", "\u3164", "\u200b \u200c"):
        hold(samples.message(subject))
    assert sorted(alice.get("/").all("a.subject")) == ["No subject", "No subject", "Versand", persian, family]


@pytest.mark.parametrize(
    "raw", [b"\xff\x00", b"From: \xff@\xfe\nSubject: =?utf-7?q?+2AA-?=\n\n" + b"long " * 9999]
)
def test_broken_mail_can_be_read_and_marked(alice, admin, hold, raw):
    held = hold(raw, sender="\udcff@example.net", recipients=(ALICE, "\udcfe@example.org"))
    pages = [
        alice.get("/"),
        alice.get(f"/mail/{held}"),
        admin.get(f"/admin/mail/{held}"),
        admin.get("/admin/find"),
    ]
    assert [page.status for page in (*pages, alice.post("/", do="block", id=held))] == [200] * 5
    assert len(pages[1].html) < 30_000


@pytest.mark.parametrize(
    ("reasons", "said"),
    [
        ((), "Nothing proves that it comes from this address"),
        (("DMARC_PASS",), "It really comes from example.net"),
        (("DMARC_FAIL",), "The address seems to be forged"),
        (("GTUBE",), "standard text for testing"),
        (("BLOCK_LIST", "OWN_LIST"), "on a list of blocked senders"),
        (("DOLLAR", "LINK_MISMATCH"), "A link shows one website and leads to another."),
    ],
)
def test_it_says_who_sent_it_and_why_it_was_held(alice, hold, reasons, said):
    assert said in alice.get(f"/mail/{hold(reasons=reasons)}").text


def test_the_reason_is_the_weightiest_and_never_another_recipients(alice, hold, config):
    held = hold(recipients=(ALICE, BOB))
    outcomes = (Outcome(ALICE, Action.QUARANTINE), Outcome(BOB, Action.QUARANTINE, reasons=("BLOCK_LIST",)))
    signals = {"LINK_MISMATCH": 0.01, "IMAGE_ONLY": 2.0, "SPAMCOP": 7.0, "DISGUISED": 0.5}
    log = DecisionLog()
    decision = Decision("spam", Action.QUARANTINE, unguarded=9.0, outcomes=outcomes, signals=signals)
    log.append(
        LoggedDecision(held, time.time(), b"", decision, "quarantine", Particulars(recipients=(ALICE, BOB)))
    )
    log.flush(config, time.time())
    assert (
        "This message was held, and has not been delivered. The computer that sent it is known for "
        "sending spam. It is almost only pictures." in alice.get(f"/mail/{held}").text
    )


def test_lists_take_what_people_type(site, alice, config):
    site.configure(
        policy={"recipients": {ALICE: {"allow": ["fixed@example.com"]}}, "block": ["site.example"]}
    )
    page = alice.post("/lists", do="allow", entry=" Ann <Ann@Example.COM> ")
    assert "ann@example.com Remove fixed@example.com Set by your administrator" in page.text
    assert "site.example" not in page.text
    assert "cannot be removed here" in alice.post("/lists", do="unallow", entry="fixed@example.com").text
    removed = alice.post("/lists", do="unallow", entry="ann@example.com")
    assert lists_of(config) == {}
    alice.undo(removed)
    assert lists_of(config) == {"ann@example.com": "allow"}


def test_a_full_list_is_explained_and_the_message_still_marked(alice, hold, listed, monkeypatch):
    monkeypatch.setattr(preferences, "MOST_ENTRIES_A_USER", 0)
    held = hold()
    assert "nothing was added" in alice.post("/", do="block", id=held).text
    assert listed(ALICE, "confirmed") == [held]


def test_settings_stay_within_what_the_admin_permits(site, alice, config):
    assert (
        "90% sure, it marks mail as spam. If it is 99.9% sure, it holds the mail here."
        in alice.get("/settings").text
    )
    site.configure(policy={"user_profiles": ["cautious"], "harshest_action": "tag"})
    page = alice.get("/settings")
    assert (page.values("profile"), "holds the mail" in page.text) == (["cautious", "average"], False)
    assert alice.post("/settings", profile="aggressive").status == 403
    assert "saved" in alice.post("/settings", profile="average", frequency="never").text
    assert (profile_of(config, ALICE), frequency_of(config, ALICE)) == ("average", "never")
    alice.post("/settings", profile="cautious")
    assert profile_of(config, ALICE) == "cautious"
    assert alice.get("/settings").values("profile") == ["cautious", "average"]
    alice.post("/settings", profile="average")
    assert profile_of(config, ALICE) == "average"


def test_a_stopped_mail_server_loses_nothing(alice, admin, hold, config, listed):
    held = hold()
    page = alice.post("/", do="allow", id=held)
    assert "1 message was left as it was. The mail server is not answering." in page.text
    assert (listed(ALICE), lists_of(config)) == ([held], {})
    assert f"Released {held} not done" in admin.get("/admin/log").text


def test_a_refusal_by_the_mail_server_is_shown(visit, link, hold, mta, listed):
    held = hold(recipients=("gone@example.org",))
    assert "The mail server refused" in visit(link("gone@example.org")).post("/", do="deliver", id=held).text
    assert listed() == [held]


def test_a_busy_database_stops_a_change_before_it_starts(alice, hold, config, listed, mta, monkeypatch):
    monkeypatch.setattr(journal, "LOCK_SECONDS", 0.05)
    held = hold()
    alice.get("/")
    with closing(sqlite3.connect(database_path(config.state_dir))) as db:
        db.execute("BEGIN IMMEDIATE")
        pages = [alice.post("/", do=verb, id=held) for verb in ("deliver", "block")]
    assert all("1 message was left as it was. The database is busy." in page.text for page in pages)
    assert str(config.state_dir) not in pages[0].html
    assert (listed(ALICE), mta.delivered()) == ([held], [])


def test_a_release_whose_end_is_unknown_is_repeated_only_by_its_own_button(alice, hold, mta, lose_last_reply):
    message_id = hold()
    with lose_last_reply():
        assert "may have been delivered" in alice.post("/", do="deliver", id=message_id).text
    page = alice.post("/", do="deliver", id=message_id)
    assert ("May have been delivered" in page.text, len(mta.delivered())) == (True, 1)
    assert "deliver again" in alice.get(f"/mail/{message_id}").values("do")
    assert "Delivered" in alice.post("/", do="deliver again", id=message_id).text
    assert len(mta.delivered()) == 2


def test_the_page_says_when_held_mail_will_go(site, alice, hold):
    site.configure(quarantine={"keep_unreviewed_days": 30})
    arrived = time.time()
    message_id, kept_until = (
        hold(time=arrived),
        day(arrived + 30 * 86400),
    )
    assert "before a digest has told of it" in alice.get("/").text
    assert "kept until" not in alice.get("/").text
    alice.post("/settings", frequency="never")
    for path in ("/", f"/mail/{message_id}"):
        assert f"kept until {kept_until}" in alice.get(path).text
