import re
import threading
import time
from contextlib import closing
from datetime import date, datetime, timedelta

import pytest

from harness import samples
from spamd.cluster.sharing import Sharing
from spamd.config import load_config
from spamd.engine import Decision, Engine, Envelope
from spamd.metrics.decision_log import DecisionLog, LoggedDecision, Particulars
from spamd.model.folder import ModelFolder
from spamd.policy.actions import Action
from spamd.policy.preferences import list_entries
from spamd.quarantine.expiry import expire
from spamd.store import events
from spamd.store.database import reading, writing
from spamd.store.events import Authority, LabelEvent
from spamd.store.outages import Outage, add_outage
from spamd.web import overview

ALICE, BOB, ZOE = "alice@example.org", "bob@example.org", "zoe@example.com"


def noon(days_ago):
    return datetime.fromisoformat(f"{date.today() - timedelta(days_ago)}T12:00").timestamp()


@pytest.fixture
def decide(config):
    """Logs decisions, and returns the identity of the last."""
    serials = iter(range(0xD00, 0xFFFF))

    def decide(action, log_odds, when, count=1, **about):
        log = DecisionLog()
        decision = Decision("ham" if action == "accept" else "spam", Action(action), log_odds=log_odds)
        for _ in range(count):
            name = f"{next(serials):016x}"
            log.append(
                LoggedDecision(name, when, bytes.fromhex(name), decision, action, Particulars(**about))
            )
        log.flush(config, time.time())
        return bytes.fromhex(name)

    return decide


def label(config, identity, kind, **fields):
    with writing(config) as db:
        events.add_event(db, LabelEvent(identity, kind, Authority.STATED, BOB, "imap", 1, 1, **fields), "")


def test_the_overview_says_what_is_wrong(admin):
    for said in ("The filter is down", "There is no model", "nothing can be released", "no figure yet"):
        assert said in admin.first.text


def test_the_ratio_of_each_day_goes_by_the_week_before(visit, link, config, decide):
    for days_ago, count in ((20, 40), (5, 7)):
        for _ in range(count):
            label(config, decide("tag", 4.0, noon(days_ago)), "spam", reason="autolearn", standing="assumed")
    label(config, decide("accept", -5.0, noon(20), count=50), "spam")
    label(config, decide("tag", 4.0, noon(18)), "ham")
    decide("quarantine", 9.0, noon(0), count=3)
    live = overview.read_overview(config, time.time()).live
    points = {29 - point.day: (point.tcr, point.is_flawless) for point in live}
    assert (points[20], points[18], points[14]) == ((41, False), (4.1, False), (4.1, False))
    assert (points[5], min(points), 13 in points) == ((7, True), 3, False)
    page = visit(link("root", "admin")).first
    assert "Delivered 50 Delivered as spam 48 Held 3 Rejected 0" in page.text
    assert len(page.tree.css("circle.live")) == len(points)


def test_a_slow_count_holds_up_no_page(admin, config, monkeypatch):
    finished = threading.Event()
    monkeypatch.setattr(overview, "read_overview", lambda *_: finished.wait(60) and None)
    later = time.time() + 100
    monkeypatch.setattr(time, "time", lambda: later)
    page = admin.get("/admin/")
    finished.set()
    assert "The filter is down" in page.text and "Newer figures are on their way" in page.text


def test_find_and_explain_cover_delivered_and_held_mail(helpdesk, hold, decide):
    about = {
        "from_address": "shop@example.com",
        "recipients": (BOB,),
        "queue_id": "4F2A",
        "message_id": "<m@x>",
    }
    delivered, held = decide("accept", -3.0, noon(1), **about).hex(), hold(time=noon(3))
    yesterday = str(date.today() - timedelta(1))

    def found(**query):
        page = helpdesk.get("/admin/find", **query)
        return [node.attributes["href"].rpartition("/")[2] for node in page.tree.css("a.subject")]

    assert found() == [delivered, held]
    for query in ({"from": "example.com"}, {"to": BOB}, {"id": "4F2A"}, {"id": "m@x"}, {"since": yesterday}):
        assert found(**query) == [delivered]
    assert (found(until=yesterday), found(to=ALICE)) == ([delivered, held], [held])
    for pasted in ("4f2a:", "250 2.0.0 Ok: queued as 4F2A", "Message-ID: <m@x>", "message-id=<m@x>"):
        assert found(id=pasted) == [delivered]
    for pasted in (delivered, f"id={delivered}", f"550 5.7.1 Message refused as spam (id={delivered})"):
        page = helpdesk.get("/admin/find", id=pasted)
        assert f"{BOB} Delivered This message was delivered as normal mail." in page.text
    assert "Its spam score is -3.0" in page.text
    assert f"{ALICE} Held This message was held" in helpdesk.get("/admin/find", id=held).text
    assert found(id="<>") == found(id="id=") == []
    local = decide("accept", -3.0, noon(1), message_id="<20300101.local>").hex()
    assert found(id="20300101.local") == found(id="<20300101.local>") == [local]
    assert "is not a date" in helpdesk.get("/admin/find", since="soon").text


def test_find_mentions_an_outage_in_the_time_that_was_searched(helpdesk, config):
    with writing(config) as db:
        add_outage(db, Outage("mx1", noon(2), noon(2) + 600))
    assert "for 10 minutes on mx1" in helpdesk.get("/admin/find", id="4F2A").text
    assert "was down" not in helpdesk.get("/admin/find", since=str(date.today() - timedelta(1))).text


@pytest.fixture
def mixed(each_back_end, site, hold):
    """One message, held for two recipients by different lists, and tagged for one of another domain."""
    site.configure(
        policy={
            "block": ["*.net"],
            "recipients": {ALICE: {"block": ["example.net"]}, "@example.com": {"profile": "cautious"}},
        }
    )
    config, everyone = load_config(site.config_path), (ALICE, BOB, ZOE)
    with closing(Engine.from_state(config)) as engine:
        decision = engine.decide(samples.message(), Envelope("eve@example.net", everyone))
    held, log = hold(recipients=(ALICE, BOB)), DecisionLog()
    log.append(LoggedDecision(held, time.time(), b"1", decision, "tag", Particulars(recipients=everyone)))
    log.flush(config, time.time())
    Sharing().flush(config)
    return held


def test_each_recipient_counts_and_has_a_reason_of_their_own(mixed, site, admin, alice, visit, link):
    assert "Today Delivered 0 Delivered as spam 1 Held 2 Rejected 0" in admin.first.text
    page = admin.get(f"/admin/mail/{mixed}")
    texts = page.all("blockquote")
    assert "which made no difference" in page.text and "counts as spam above" not in page.text
    assert "was held" in texts[0] and "matches @example.net on your own list" in texts[0]
    assert "was held" in texts[1] and "matches *.net on your mail administrator's list" in texts[1]
    assert "with a spam mark" in texts[2]
    printed, own = (
        " ".join(site.ctl("explain", f"id={mixed}").stdout.split()),
        alice.get(f"/mail/{mixed}").text,
    )
    assert all(text in printed for text in texts)
    assert [text in own for text in texts] == [True, False, False]

    other = visit(link("zed", "admin", domain="example.com"))
    assert "Today Delivered 0 Delivered as spam 1 Held 0 Rejected 0" in other.first.text
    assert "not yet reviewed: 0 messages" in other.first.text and "The filter is" not in other.first.text
    page = other.get(f"/admin/mail/{mixed}")
    assert page.all("blockquote") == texts[2:] and "Prize" not in page.text and "Offer" not in page.html
    assert not any("example.org" in each.text for each in (page, other.get("/admin/find")))
    stranger = visit(link("sam", "admin", domain="example.edu"))
    assert stranger.get(f"/admin/mail/{mixed}").status == 404
    assert "Nothing found" in stranger.get("/admin/find", id=mixed).text


def test_a_release_is_known_after_its_copy_has_expired(mixed, admin, config, mta):
    admin.post("/admin/mail", do="deliver", id=mixed, address=ALICE)
    queue_id = re.search(rb"with \w+ id (\w+)", mta.delivered(ALICE)[0])[1].decode()
    assert expire(config, time.time(), unreviewed_days=0).total() == 1
    summaries = ["Held, since released", "Held, since deleted", "Delivered as spam"]
    assert admin.get("/admin/find", id=queue_id).all(".outcomes .tag") == summaries
    assert "was delivered later" in admin.get(f"/admin/mail/{mixed}").all("blockquote")[0]


def test_only_the_admin_sees_the_words_that_were_weighed(trained_site, admin, helpdesk, hold):
    path = f"/admin/mail/{hold(samples.spam(1, seed=9)[0])}"
    assert len(admin.get(path).all(".weights .for")) == 12
    assert helpdesk.get(path).all(".weights .for") == []


def test_a_list_for_one_user_delivers_to_that_user(admin, hold, mta, learned, listed):
    both, other = hold(recipients=(ALICE, BOB)), hold()
    page = admin.get("/admin/mail", to=BOB)
    assert set(page.values("id")) == {both}
    admin.post("/admin/mail", do="deliver", id=both, recipient=page.values("recipient")[0])
    assert (len(mta.delivered(BOB)), mta.delivered(ALICE)) == (1, [])
    done = admin.post("/admin/mail", do="spam", id=other)
    assert (listed(), learned[-1]) == ([both], ("spam", ""))
    admin.undo(done, "/admin/undo")
    assert listed() == [both, other]


def test_the_button_beside_an_address_delivers_to_no_other(admin, hold, aliases, mta):
    team = "team@example.org"
    aliases({team: (ALICE, BOB)})
    held = hold(recipients=(ALICE, team))
    button = admin.get(f"/admin/mail/{held}").tree.css_first(f'[aria-label="Deliver to {ALICE}"]').attributes
    admin.post("/admin/mail", do="deliver", id=held, **{button["name"]: button["value"]})
    assert (len(mta.delivered(ALICE)), mta.delivered(team)) == (1, [])


def test_the_lists_of_the_site_a_domain_and_a_user(admin, config):
    for whose in ("", "example.org", BOB):
        done = admin.post(f"/admin/lists?whose={whose}", do="block", entry="*.top")
    assert [each.scope for each in list_entries(config, None)] == ["", "@example.org", BOB]
    admin.undo(done, "/admin/undo")
    admin.post("/admin/lists", do="unblock", entry="*.top")
    assert [each.scope for each in list_entries(config, None)] == ["@example.org"]


@pytest.mark.parametrize(("verb", "state"), [("accept", "accepted"), ("discard", "undone")])
def test_labels_are_decided_as_they_were_shown(admin, config, verb, state):
    pending = {"run": 1, "state": "pending review", "reason": "mixed up"}
    label(config, b"1", "spam", **pending)
    stale = admin.get("/admin/labels").values("batch")
    label(config, b"2", "ham", **pending)
    page = admin.post("/admin/labels", do=verb, batch=stale)
    assert "have changed" in page.text and "1 as real, 1 as spam" in page.text
    assert "2 labels" in admin.post("/admin/labels", do=verb, batch=page.values("batch")).text
    with reading(config) as db:
        assert [batch.state for batch in events.list_batches(db)] == [state]


def test_a_users_labels_show_their_senders_and_can_be_discarded_and_brought_back(admin, config, decide):
    for sender, reason in (("list@example.com", "muted list"), ("shop@example.net", "shared")):
        label(config, decide("accept", -3.0, noon(1), from_address=sender), "spam", run=1, reason=reason)

    def stored():
        with reading(config) as db:
            return events.all_events(db)

    before, page = stored(), admin.get("/admin/labels")
    assert "list@example.com 1 spam" in page.text and "shop@" not in page.text
    assert page.values("do") == ["accept", "discard"]
    path = f"/admin/labels?to={BOB.upper()}"
    page = admin.get(path)
    assert "shop@example.net 1 spam" in page.text and "Discard all 2 labels" in page.text
    done = admin.post(path, do="discard", batch=page.values("batch")[0])
    assert f"Discarded 2 labels of {BOB}" in done.text and {each.state for each in stored()} == {"undone"}
    assert "Undone for 2 labels" in admin.undo(done, "/admin/undo").text
    assert stored() == before


def test_a_rollback_sent_twice_goes_back_once(trained_site, admin):
    models = ModelFolder(trained_site.state_dir)
    for _ in range(2):
        models.activate(models.publish(models.load_active()))
    first, second, third = models.versions()
    for said in ("is active again", "nothing was done"):
        assert said in admin.post("/admin/models", do="rollback", version=second).text
    assert models.active() == second
    (models.path / third / "weights.npy").write_bytes(b"")
    assert "is damaged" in admin.post("/admin/models", do="activate", version=third).text
    admin.post("/admin/models", do="activate", version=first)
    assert models.active() == first


def test_the_log_says_who_viewed_released_or_changed_what(site, alice, admin, helpdesk, hold, mta):
    held = hold()
    for visitor, path in ((alice, ""), (alice, ""), (admin, "/admin"), (helpdesk, "/admin")):
        visitor.get(f"{path}/mail/{held}")
    alice.post("/", do="allow", id=held)
    alice.post("/settings", frequency="weekly")

    def rows(**query):
        page = admin.get("/admin/log", **query)
        return list(zip(page.all("td:nth-child(2)"), page.all("td:nth-child(3)"), strict=True))[::-1]

    assert rows(id=held) == [
        (ALICE, f"Read {held}"),
        ("root admin", f"Read {held}"),
        ("desk helpdesk", f"Looked at the decision on {held}"),
        (ALICE, f"Released {held}"),
    ]
    assert [what for _, what in rows(who=ALICE)][2:] == [
        "Allowed sender@example.net",
        "Set the digest to weekly",
    ]
    site.configure(web={"keep_log_days": 1e-9})
    admin.get("/admin/mail")
    assert rows() == [("root admin", "Listed held mail")]
