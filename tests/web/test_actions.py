"""What the buttons on held mail do, and what the page then says."""

import sqlite3
import threading
import time
from contextlib import closing

import pytest

from harness import samples
from harness.processes import wait_until
from spamd.quarantine import review
from spamd.store.database import database_path
from spamd.web import jobs, journal

ALICE, BOB = "alice@example.org", "bob@example.org"


def ticks(page):
    return {node.attributes["name"]: node.attributes["value"] for node in page.tree.css("[checked]")}


def test_forty_messages_are_cleared_at_once_and_none_that_came_later(alice, hold, listed):
    ids = [hold(time=time.time() - 60) for _ in range(40)]
    (link,) = (node for node in alice.get("/").tree.css(".list-head a") if node.text() == "Select all 40")
    later = hold(time=time.time() + 60)
    done = alice.post("/", do="spam", **ticks(alice.get(link.attributes["href"])))
    assert "Marked 40 messages as spam." in done.text
    assert (listed(ALICE), listed(ALICE, "confirmed")) == ([later], ids)


def test_a_message_that_was_deleted_meanwhile_stops_no_other(alice, hold, config, listed):
    first, gone, last = hold(), hold(), hold()
    review.delete(config, gone)
    done = alice.post("/", do="spam", id=[first, gone, last])
    assert "Marked 2 messages as spam." in done.text and "1 message is no longer here" in done.text
    assert listed(ALICE, "confirmed") == [first, last]


@pytest.mark.parametrize(
    ("verb", "step", "said"),
    [("spam", "confirm", "Marked 2 messages"), ("deliver", "release", "Delivered 2")],
)
def test_a_database_that_gets_busy_halfway_is_reported_with_counts(
    alice, hold, config, listed, mta, monkeypatch, verb, step, said
):
    ids, real = [hold() for _ in range(5)], getattr(review, step)
    with closing(sqlite3.connect(database_path(config.state_dir), check_same_thread=False)) as other:

        def then_busy(settings, message_id, *arguments):
            result = real(settings, message_id, *arguments)
            if message_id == ids[1]:
                monkeypatch.setattr(journal, "LOCK_SECONDS", 0.05)
                other.execute("BEGIN IMMEDIATE")
            return result

        monkeypatch.setattr(review, step, then_busy)
        alice.client.post("/", data={"token": alice.token, "do": verb, "id": ids})
    page = alice.get("/")
    assert said in page.text and "3 messages were left as they were. The database is busy." in page.text
    assert listed(ALICE) == ids[2:]


def test_after_an_unanswered_message_no_more_are_put_in_doubt(alice, hold, mta, lose_last_reply):
    with lose_last_reply():
        page = alice.post("/", do="deliver", id=[hold() for _ in range(3)])
    assert "did not confirm 1 message" in page.text and "2 messages were left as they were" in page.text
    assert len(mta.delivered()) == 1


def test_a_delivery_names_who_got_it_and_who_did_not(admin, hold, mta):
    page = admin.post("/admin/mail", do="deliver", id=hold(recipients=(ALICE, "gone@example.org")))
    assert f"Delivered 1 message to {ALICE}." in page.text
    assert "refused 1 message for gone@example.org" in page.text


def test_spam_on_delivered_mail_is_shown_and_can_be_taken_back(alice, hold, mta, learned):
    held = hold(recipients=(ALICE, BOB))
    alice.post("/", do="deliver", id=held)
    assert "What was delivered stays delivered." in alice.post("/", do="spam", id=held).text
    spam, page = alice.get("/", box="confirmed"), alice.get(f"/mail/{held}")
    assert (spam.all(".messages .tag"), spam.all(".quick button")) == (["Was delivered"], ["Move back"])
    assert ("It is not spam" in page.text, "Deliver it" in page.text) == (True, False)
    assert "no longer marked as spam" in alice.post("/", do="unmark", id=held).text
    assert alice.get("/", box="released").all("a.subject") == ["Offer 1"]
    assert (learned, len(mta.delivered())) == ([("ham", ALICE), ("spam", ALICE), ("ham", ALICE)], 1)


@pytest.mark.parametrize("staff_only", [(), (ALICE, BOB)], ids=["scored", "held by a rule"])
def test_spam_in_a_list_for_one_user_is_for_that_user(admin, hold, listed, learned, staff_only):
    held = hold(recipients=(ALICE, BOB), staff_only=staff_only)
    recipient = admin.get("/admin/mail", to=BOB).values("recipient")[-1]
    done = admin.post("/admin/mail", do="spam", id=held, recipient=recipient)
    assert f"Marked 1 message as spam for {BOB} alone." in done.text
    assert [listed(user, by_staff=True) for user in (ALICE, BOB)] == [[held], []]
    assert f"for {BOB} alone." in admin.undo(done, "/admin/undo").text
    assert (listed(BOB, by_staff=True), learned) == ([held], [("spam", BOB), ("forget", BOB)])


def test_the_helpdesk_delivers_what_a_user_could_and_is_told_no_subject(site, helpdesk, hold, mta):
    site.configure(web={"helpdesk_may_release": True})
    locked = [hold(staff_only=(ALICE,)), hold(samples.message(sender="The Boss <boss@example.org>"))]
    page = helpdesk.post("/admin/mail", do="deliver", id=[hold(), *locked])
    assert f"Delivered 1 message to {ALICE}." in page.text and "2 messages were not delivered" in page.text
    assert "Offer" not in page.html
    own_page = helpdesk.get(f"/admin/mail/{locked[0]}")
    assert (own_page.all("main button"), own_page.all(".locked")) == ([], ["Only an admin can deliver it."])
    assert (page.all(".bulk button"), len(mta.delivered())) == (["Deliver to all recipients"], 1)
    assert helpdesk.post("/admin/mail", do="spam", id=hold()).status == 403
    site.configure(web={"helpdesk_may_release": False})
    assert (helpdesk.post("/admin/mail", do="deliver", id=hold()).status, len(mta.delivered())) == (403, 1)


def test_a_form_that_is_sent_twice_works_once_and_keeps_its_undo(alice, hold, listed, learned):
    held = hold()
    form = {"do": "spam", "id": held, "once": alice.get("/").values("once")[0]}
    first, second = alice.post("/", **form), alice.post("/", **form)
    assert (second.all(".notice"), learned) == (first.all(".notice"), [("spam", ALICE)])
    alice.undo(second)
    assert listed(ALICE) == [held]


def test_slow_work_is_followed_by_its_own_visit_alone(alice, visit, link, hold, monkeypatch):
    may_go, real = threading.Event(), review.confirm
    monkeypatch.setattr(review, "confirm", lambda *arguments: may_go.wait(60) and real(*arguments))
    monkeypatch.setattr(jobs, "WAIT_SECONDS", 0)
    waiting = alice.post("/", do="spam", id=hold())
    may_go.set()
    path = waiting.response.request.path
    assert waiting.all("h1") == ["Still working"]
    wait_until(lambda: "Marked 1 message as spam. Offer 1" in alice.get(path).text, "the result")
    assert "cannot tell how that ended" in visit(link(BOB)).get(path).text


def test_staff_mark_spam_for_all_who_read_an_address(admin, hold, aliases, listed):
    aliases({"team@example.org": (ALICE, BOB)})
    held = hold(recipients=("team@example.org", "carol@example.org"))
    admin.post("/admin/mail", do="spam", id=held, recipient="team@example.org")
    assert [listed(user) for user in (ALICE, BOB, "carol@example.org")] == [[], [], [held]]
