"""Each action, on real Postfix and real Sendmail."""

import json
import re

import pytest

from harness import samples
from harness.daemon import Daemon
from harness.postfix import Postfix
from harness.processes import free_port, wait_until
from harness.rig import Rig, body_of, headers_of, rigged, status_of
from spamd.admin.helpdesk import trace
from spamd.config import load_config
from spamd.store.database import writing
from spamd.store.events import all_events, end_corrections

HAM = samples.ham(1, seed=7)[0]
SPAM = samples.spam(1, seed=7)[0]
SIGNED_HEADERS = (
    b"X-Tight:no space\nX-Wide:   three spaces\nX-Folded: one\n\ttwo\n  three\nX-Latin: caf\xe9\n"
)


def only_up_to(action):
    """Costs under which the sample spam gets this action."""
    costs = {"tag": 1, "quarantine": 1, "reject": 1}
    harsher = list(costs)[list(costs).index(action) + 1 :]
    return {"average": costs | dict.fromkeys(harsher, "never")}


@pytest.fixture
def rig(rig):
    yield rig
    # A release is a correction, which would let the next test's spam through.
    with writing(rig.site.state_dir) as database:
        end_corrections(database, [event.id for event in all_events(database)])


def test_real_mail_is_marked_and_spam_is_tagged(rig):
    rig.reload(profiles=only_up_to("tag"))
    forged = b"X-Spam-Flag: NO\nx-spam-flag: no\nX-SPAM-Status: No\nX-SPAM-FLAG: No\nX-Spam-Level: \n"

    real, tagged = rig.deliver(forged + HAM), rig.deliver(forged + SPAM)

    assert headers_of(real).get_all("X-Spam-Flag") is None
    assert status_of(real)["spam"] == "No"
    assert headers_of(tagged).get_all("X-Spam-Flag") == ["YES"]
    assert re.search(
        rb"^X-Spam-Status: Yes, score=[\d.]+ required=0.000 tests=\S+ probability=[\d.]+ model=\S+ id=\w+$",
        tagged,
        re.MULTILINE,
    )
    assert headers_of(tagged).get_all("X-Spam-Level") == ["*" * int(float(status_of(tagged)["score"]))]
    assert headers_of(tagged)["Subject"] == headers_of(SPAM)["Subject"]
    assert (body_of(real), body_of(tagged)) == (body_of(HAM), body_of(SPAM))
    # The daemon has no DNS here, so it did not learn what Postfix notes: that the client has no name.
    stored = re.sub(rb"\(unknown \[[\d.]+\]\)", b"", tagged)
    checked = json.loads(rig.site.ctl("check", "--json", "-", input=stored, check=False).stdout)
    assert status_of(tagged)["score"] == f"{checked['log_odds']:.3f}"


def test_quarantined_mail_is_kept_whole_and_released_once(rig):
    rig.reload(profiles=only_up_to("quarantine"))
    original = SIGNED_HEADERS + SPAM
    recipients = ("alice@example.org", "bob@example.org")

    assert rig.mta.send(b"X-Spam-Flag: YES\n" + original, recipients=recipients).code == 250

    assert rig.mta.delivered() == []
    (held,) = rig.held()
    assert (held.record.sender, held.record.recipients) == ("sender@example.net", recipients)
    assert held.record.outside == ()
    assert held.read() == original.replace(b"\n", b"\r\n")

    rig.site.ctl("quarantine", "release", held.record.id)
    rig.site.ctl("quarantine", "release", held.record.id, check=False)

    for recipient in recipients:
        (copy,) = rig.mta.delivered(recipient)
        assert b"X-Spam" not in copy
        assert body_of(copy) == body_of(SPAM)


def test_a_rejection_names_the_copy_that_it_leaves(rig):
    rig.reload(profiles=only_up_to("reject"))

    reply = rig.mta.send(SPAM)

    (held,) = rig.held()
    assert (reply.code, reply.text) == (550, f"5.7.1 Message refused as spam (id={held.record.id})")
    assert (held.state, rig.mta.delivered()) == ("rejected", [])
    rig.site.ctl("quarantine", "release", held.record.id)
    assert [body_of(copy) for copy in rig.mta.delivered()] == [body_of(SPAM)]


def test_a_release_passes_the_filtered_listener_once(rig):
    rig.reload(profiles=only_up_to("quarantine"), quarantine={"smtp": f"127.0.0.1:{rig.mta.port}"})
    rig.mta.send(SPAM)

    rig.site.ctl("quarantine", "release", rig.held()[0].record.id)

    (copy,) = rig.mta.delivered()
    assert b"X-Spam" not in copy
    rig.await_metric("spamd_unfiltered_total", 1, kind="released")
    rig.mta.send(SPAM, client=None)
    assert " action=" in rig.daemon.log().splitlines()[-1]


def test_the_hold_queue_can_stand_in_for_the_quarantine(rig):
    rig.reload(profiles=only_up_to("quarantine"), quarantine={"use_hold_queue": True})

    reply = rig.mta.send(b"X-Spam-Flag: YES\n" + SPAM)

    assert (rig.mta.delivered(), rig.held(), rig.mta.held()) == ([], [], [reply.queue_id])
    found = wait_until(lambda: trace(load_config(rig.site.config_path), reply.queue_id), "the decision log")
    assert [each.summary for each in found.mail.recipients] == ["held in the mail server's hold queue"]
    rig.mta.release_held(reply.queue_id)
    (copy,) = wait_until(rig.mta.delivered, "the release")
    assert b"X-Spam-" not in copy
    assert headers_of(copy)["X-Spamd-Milter-Action"] == "quarantine"


def test_webmail_on_loopback_is_untouched_on_its_way_out(rig):
    sent = b"X-Spam-Flag: NO\n" + samples.gtube()

    for recipients in (["friend@example.com"], ["alice@example.org", "friend@example.com"]):
        copy = rig.deliver(sent, client=None, recipients=recipients)
        assert re.findall(rb"^X-Spam.*", copy, re.MULTILINE) == [b"X-Spam-Flag: NO"]
    assert status_of(rig.deliver(HAM, client=None))["spam"] == "No"


def test_a_message_with_no_headers_or_no_body_is_scored(rig):
    rig.reload(profiles=only_up_to("tag"))

    for raw in (b"just a line of text\n", b"\njust a body\n", b"Subject: just a header\n", b"\n"):
        assert status_of(rig.deliver(raw))["probability"] != "none"


def test_a_chrooted_postfix_reaches_a_socket_under_its_queue(trained_site, as_root):
    postfix = Postfix(trained_site.folder, ["unix:spamd-milter/milter.sock"], chroot=True)
    trained_site.configure(milter={"socket": f"unix:{postfix.queue_dir}/spamd-milter/milter.sock"})

    with Daemon(trained_site) as daemon, postfix:
        assert status_of(Rig(trained_site, daemon, postfix).deliver(HAM))["spam"] == "No"


@pytest.mark.parametrize("form", ["inet:{}@127.0.0.1", "inet:127.0.0.1:{}"])
def test_a_tcp_socket_works_in_either_notation(trained_site, as_root, form):
    trained_site.configure(milter={"socket": form.format(free_port())})
    with rigged(trained_site) as rig:
        assert status_of(rig.deliver(HAM))["spam"] == "No"
