"""An outcome for each recipient of one transaction, on real Postfix and real Sendmail."""

import random
import re
import threading
from collections import Counter

import pytest

from harness import samples
from harness.mta import SENDER, delivered_to
from harness.postfix import Postfix
from harness.processes import free_port, wait_until
from harness.rig import body_of, headers_of, rigged, status_of, with_start_up_code
from harness.traffic import count_numbers, number_of, send_many
from spamd.admin.helpdesk import trace
from spamd.config import load_config
from spamd.metrics.decision_log import find_decision

ALICE, BOB, CAROL = EVERYONE = ("alice@example.org", "bob@example.org", "carol@example.org")
# Only Alice is in To.
MAIL = samples.message("Offer", "Grüße\n.\nFrom a stranger")
# What a blocked sender gets under each profile: a tag, the quarantine, a refusal.
TAGS, HOLDS, REJECTS = (
    {"profile": name, "block": [SENDER]} for name in ("cautious", "average", "aggressive")
)
ACCEPTS = {"allow": [SENDER]}


def wishes(*rules):
    return {"recipients": dict(zip(EVERYONE, rules, strict=False))}


def copies(rig, count):
    """By recipient, once tagged copies have come back in too."""
    wait_until(lambda: len(rig.mta.delivered()) >= count, "the copies")
    found = rig.mta.delivered()
    assert len(found) == count
    return {delivered_to(copy): copy for copy in found}


@pytest.mark.parametrize("rules", [(ACCEPTS, TAGS, HOLDS), (ACCEPTS, TAGS, REJECTS)])
def test_one_message_is_accepted_tagged_and_held(rig, rules):
    rig.reload(policy=wishes(*rules), milter={"subject_tag": "[SPAM]"})

    reply = rig.mta.send(b"X-Spam-Flag: NO\n" + MAIL, recipients=EVERYONE)

    assert reply.code == 250
    got = copies(rig, 2)
    seen = {
        to: (headers_of(raw).get_all("X-Spam-Flag"), headers_of(raw).get_all("Subject"))
        for to, raw in got.items()
    }
    assert seen == {ALICE: (None, ["Offer"]), BOB: (["YES"], ["[SPAM] Offer"])}
    assert [status_of(got[to])["spam"] for to in (ALICE, BOB)] == ["No", "Yes"]
    assert {body_of(copy) for copy in got.values()} == {body_of(MAIL)}
    (held,) = rig.held()
    assert (held.state, held.record.recipients) == ("held", (CAROL,))
    assert "action=accept split=accept:1,tag:1,quarantine:1 " in rig.daemon.log()
    config = load_config(rig.site.config_path)
    logged = wait_until(lambda: find_decision(config, reply.queue_id), "the decision log")
    assert (logged.id, logged.particulars.recipients) == (held.record.id, EVERYONE)
    assert (logged.particulars.from_address, logged.particulars.subject) == (SENDER, "")
    assert [outcome.action for outcome in logged.decision.outcomes] == ["accept", "tag", "quarantine"]
    # The tagged copy is found by its own queue id.
    queue_id = re.search(rb"with \w+ id (\w+)", got[BOB])[1].decode()
    found = wait_until(lambda: trace(config, queue_id), "the copy's queue id")
    assert queue_id != reply.queue_id and found.mail.id == logged.id
    assert [each.entry for each in found.mail.recipients] == [SENDER] * 3


def test_no_copy_reveals_a_bcc(rig):
    dave = "dave@example.org"
    rig.reload(policy={"recipients": {BOB: TAGS, CAROL: HOLDS, dave: ACCEPTS}})

    rig.mta.send(MAIL, recipients=[*EVERYONE, dave])
    copies(rig, 3)
    rig.site.ctl("quarantine", "release", rig.held()[0].record.id)

    for recipient, copy in copies(rig, 4).items():
        assert set(re.findall(r"\b(?:bob|carol|dave)\b", copy.decode())) <= {recipient.partition("@")[0]}
        # Alice shares her copy with Dave, whose allow list would give him away.
        assert b"ALLOW_LIST" not in copy


def test_tagged_for_some_and_held_for_others(rig):
    rig.reload(policy=wishes(HOLDS, TAGS))

    rig.mta.send(MAIL, recipients=[ALICE, BOB])

    assert headers_of(copies(rig, 1)[BOB])["X-Spam-Flag"] == "YES"
    assert [held.record.recipients for held in rig.held()] == [(ALICE,)]


@pytest.mark.parametrize(("rules", "code", "state"), [(REJECTS, 550, "rejected"), (HOLDS, 250, "held")])
def test_it_is_rejected_only_if_all_would(rig, rules, code, state):
    rig.reload(policy=wishes(REJECTS, rules))

    assert rig.mta.send(MAIL, recipients=[ALICE, BOB]).code == code

    (held,) = rig.held()
    assert (held.state, held.record.recipients, rig.mta.delivered()) == (state, (ALICE, BOB), [])


@pytest.mark.parametrize("limit", [{"max_megabytes": 0.0001}, {"min_free_megabytes": 10**12}])
def test_where_nothing_can_be_held_it_is_tagged_for_those_alone(rig, limit):
    rig.reload(policy=wishes(ACCEPTS, TAGS, HOLDS), quarantine=limit)

    rig.mta.send(MAIL, recipients=EVERYONE)

    spam = {to: status_of(copy)["spam"] for to, copy in copies(rig, 3).items()}
    assert (spam, rig.held()) == ({ALICE: "No", BOB: "Yes", CAROL: "Yes"}, [])


def test_where_a_copy_cannot_be_made_safe_the_mildest_outcome_wins(rig):
    rig.reload(policy=wishes(ACCEPTS, TAGS, HOLDS), quarantine={"smtp": f"127.0.0.1:{free_port()}"})
    before = rig.daemon.metric("spamd_faults_total", cause="split")

    rig.mta.send(MAIL, recipients=EVERYONE)

    assert [status_of(copy)["spam"] for copy in copies(rig, 3).values()] == ["No"] * 3
    assert rig.held() == []
    rig.await_metric("spamd_faults_total", before + 1, cause="split")


def test_the_hold_queue_takes_all_or_none_so_the_others_get_a_tag(rig):
    rig.reload(policy=wishes(ACCEPTS, HOLDS), quarantine={"use_hold_queue": True})

    rig.mta.send(MAIL, recipients=[ALICE, BOB])

    assert {to: status_of(copy)["spam"] for to, copy in copies(rig, 2).items()} == {ALICE: "No", BOB: "Yes"}
    assert rig.mta.held() == rig.held() == []


@pytest.mark.parametrize("spelling", ["BOB@Example.ORG", "bob+offers@example.org", '"b o b"@example.org'])
def test_a_recipient_is_taken_off_however_the_sender_spelled_them(rig, spelling):
    rig.reload(policy={"recipients": {"@example.org": HOLDS, ALICE: ACCEPTS}})

    rig.mta.send(MAIL, recipients=[spelling, ALICE, spelling])

    assert list(copies(rig, 1)) == [ALICE]
    assert len(rig.held()) == 1


@pytest.mark.parametrize(
    "path",
    ["<@x.net:{}>", "<@x.net,@y.net:{}>", "<Bob <{}>>", '<"B: <b>" <{}>>', "<{} (Bob)>", "< {} >", "{}"],
)
def test_a_recipient_in_an_odd_form_has_one_outcome(rig, path):
    rig.reload(policy={"recipients": {BOB: HOLDS, ALICE: ACCEPTS}})

    with rig.mta.connect() as smtp:
        smtp.mail(SENDER)
        smtp.rcpt(ALICE)
        is_taken = smtp.docmd(f"RCPT TO:{path.format(BOB)}")[0] == 250
        assert smtp.data(MAIL.replace(b"\n", b"\r\n"))[0] == 250

    assert list(copies(rig, 1)) == [ALICE]
    assert [held.record.recipients for held in rig.held()] == [(BOB,)] * is_taken


def test_an_alias_is_taken_off_with_all_that_it_stands_for(trained_site, as_root):
    trained_site.configure(policy={"recipients": {"sales@example.org": HOLDS}})
    aliases = {"virtual_alias_maps": f"inline:{{ {{sales@example.org={BOB},{CAROL}}} }}"}

    with rigged(trained_site, lambda *args, **more: Postfix(*args, settings=aliases, **more)) as rig:
        rig.mta.send(MAIL, recipients=["sales@example.org", ALICE, BOB])

        assert sorted(copies(rig, 2)) == [ALICE, BOB]


@pytest.mark.parametrize(
    ("step", "delivered"),
    [
        ("from spamd.quarantine.spool import Holder as owner; name = 'hold'", {ALICE: 1, BOB: 2, CAROL: 1}),
        ("from spamd.milter import edits as owner; name = 'add_headers'", {ALICE: 1, BOB: 1}),
    ],
    ids=["once the copies are safe", "once they are taken off"],
)
def test_a_kill_in_the_middle_of_a_split_loses_nothing(trained_site, mta_kind, step, delivered):
    trained_site.configure(policy=wishes(ACCEPTS, TAGS, HOLDS))
    kill_after = "lambda *args, **more: (step(*args, **more), os.kill(os.getpid(), 9))"
    code = f"import os\n{step}\nstep = getattr(owner, name)\nsetattr(owner, name, {kill_after})"

    with rigged(trained_site, mta_kind, env=with_start_up_code(trained_site, code)) as rig:
        assert rig.mta.send(MAIL, recipients=EVERYONE).code == 250

        copies(rig, sum(delivered.values()))
        assert Counter(map(delivered_to, rig.mta.delivered())) == delivered
        assert [held.record.recipients for held in rig.held()] == [(CAROL,)]
        rig.await_fault("front_died")


def test_nobody_loses_a_message_when_processes_are_killed_at_random(trained_site, mta_kind):
    trained_site.configure(policy=wishes(ACCEPTS, TAGS, HOLDS))
    dice, count = random.Random(0), 120
    victims = ["front", "keeper", "scorer", "supervisor", "front", "keeper"]
    moments = dict(zip(sorted(dice.sample(range(count - 20), len(victims))), victims, strict=True))
    one_at_a_time = threading.Lock()

    def strike(number):
        if role := moments.get(number):
            with one_at_a_time:
                rig.kill(role)

    with rigged(trained_site, mta_kind) as rig:
        replies = send_many(rig.mta, [MAIL], count, 4, strike, recipients=EVERYONE, messages_a_session=2)
        everything = set(range(count))
        assert Counter(reply.code for reply in replies.values()) == {250: count}

        def numbers_for(recipient):
            held = (each.read() for each in rig.held() if recipient in each.record.recipients)
            return {*map(number_of, held), *map(number_of, rig.mta.delivered(recipient))}

        wait_until(lambda: numbers_for(BOB) == everything, "the tagged copies", 120)
        assert numbers_for(CAROL) == everything
        assert count_numbers(rig.mta.delivered(ALICE)) == Counter(everything)
        assert len(rig.held()) > count / 4
