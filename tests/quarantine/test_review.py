import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import samples
from harness.mta import delivered_to
from spamd.cluster.sharing import Sharing
from spamd.config.fields import DAY
from spamd.errors import DataError, NoInputError, TemporaryError
from spamd.quarantine import layout, receipts, review
from spamd.quarantine.digest import frequency_of, send_digests, set_frequency
from spamd.quarantine.expiry import expire
from spamd.quarantine.hazards import hazards
from spamd.quarantine.index import Index
from spamd.quarantine.maildir import Quarantine
from spamd.quarantine.owners import address_owner
from spamd.quarantine.personal import erase_user, export_user
from spamd.quarantine.review import confirm, delete, release, undo_confirmation
from spamd.quarantine.states import State
from spamd.quarantine.upkeep import Upkeep
from spamd.store.database import database_path, reading

ALICE, BOB = BOTH = ("alice@example.org", "bob@example.org")
SALES = "sales@example.org"
ADMIN = ""


def for_training(config):
    return [each.kind for each in Index(config).for_training(())]


def state_of(config, message_id):
    state = Index(config).entry(message_id).state
    assert config.database or Quarantine(config).find(message_id).state == state
    return state


def drag_to_released(config, message_id):
    path = Quarantine(config).find(message_id).path
    path.rename(layout.folder_of(config, State.released) / f"cur/{message_id}.imap:2,S")


def test_releases_at_once_deliver_once_and_are_learned(each_back_end, config, hold, mta, learned):
    raw = samples.message(body=".\n..dots\nFrom me\nété\n")
    message_id = hold(raw)
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: release(config, message_id), range(4)))
    (copy,) = mta.delivered()
    assert copy.startswith(b"Return-Path: <eve@example.net>")
    assert copy.endswith(raw)
    assert sorted(len(outcome.earlier) for outcome in outcomes) == [0, 1, 1, 1]
    assert (state_of(config, message_id), set(learned)) == ("released", {("ham", ADMIN, ALICE)})


def test_verdict_headers_that_came_with_it_do_not_tag_a_release(config, hold, mta):
    raw = samples.message(body="X-Spam-Flag: YES is only text here")
    release(config, hold(b"x-spam-FLAG : YES\r\nX-Spam-Status: Yes,\n\tscore=9\r\n" + raw))
    (copy,) = mta.delivered()
    assert copy.endswith(raw)
    assert (copy.lower().count(b"x-spam"), b"score=9" in copy) == (1, False)


def test_one_recipient_and_then_the_rest(each_back_end, config, hold, mta):
    message_id = hold(recipients=BOTH, sender="")
    release(config, message_id, BOB)
    assert (list(map(delivered_to, mta.delivered())), state_of(config, message_id)) == ([BOTH[1]], "held")
    release(config, message_id)
    assert sorted(map(delivered_to, mta.delivered())) == list(BOTH)
    assert state_of(config, message_id) == "released"


def test_it_is_kept_while_the_mta_is_down(each_back_end, config, hold, mta, learned):
    message_id = hold()
    mta.stop()
    with pytest.raises(TemporaryError, match=r"quarantine\.smtp"):
        release(config, message_id)
    assert (state_of(config, message_id), learned) == ("held", [])
    mta.start()
    release(config, message_id)
    assert len(mta.delivered()) == 1


@pytest.mark.parametrize("fault", ["crash", "lost reply"])
def test_a_release_with_no_known_end_is_repeated_only_on_demand(
    each_back_end, config, hold, mta, listed, lose_last_reply, monkeypatch, fault
):
    def crash(*arguments, send=review.send):
        send(*arguments)
        raise SystemExit

    message_id = hold(recipients=BOTH)
    if fault == "crash":
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(review, "send", crash)
            release(config, message_id, ALICE)
    else:
        with lose_last_reply():
            assert release(config, message_id, ALICE)[:4] == ([], [], {}, [ALICE])
    assert Index(config).entry(message_id).states == {ALICE: "releasing", BOB: "held"}
    if not config.database:
        database_path(config.state_dir).unlink()
    assert release(config, message_id)[:4] == ([BOB], [], {}, [ALICE])
    assert (Upkeep(config).release(), listed(ALICE), len(mta.delivered(ALICE))) == ([], [message_id], 1)
    assert release(config, message_id, again=True)[:4] == ([ALICE], [BOB], {}, [])
    assert (state_of(config, message_id), len(mta.delivered())) == ("released", 3)


def test_a_damaged_receipt_counts_as_a_possible_delivery_only_once_the_database_is_lost(config, hold, mta):
    first, second = hold(recipients=BOTH), hold(recipients=BOTH)
    for message_id in (first, second):
        release(config, message_id, ALICE)
        receipts.path_of(config, message_id).write_bytes(b"{")
    assert release(config, first)[:2] == ([BOB], [ALICE])
    database_path(config.state_dir).unlink()
    assert release(config, second).in_doubt == list(BOTH)


def test_a_label_that_cannot_be_recorded_does_not_hold_up_the_mail(config, hold, mta, learned, monkeypatch):
    def busy(*_, **__):
        raise TemporaryError("the database is locked")

    message_id = hold()
    with monkeypatch.context() as patch:
        patch.setattr(review, "record_review", busy)
        assert "locked" in release(config, message_id, ALICE).unfinished
    database_path(config.state_dir).write_bytes(b"not a database" * 100)
    with pytest.raises(DataError, match="damaged"):
        release(config, message_id)
    database_path(config.state_dir).unlink()
    assert Upkeep(config).release() + Upkeep(config).release() == []
    assert (len(mta.delivered()), learned, for_training(config)) == (1, [("ham", ALICE)], [])


def test_a_message_with_nearly_too_many_hops_is_released(config, hold, mta):
    hops = b"".join(b"Received: from hop%d.example.net by relay.example.net\n" % hop for hop in range(48))
    assert release(config, hold(hops + samples.message())).delivered == [ALICE]
    (copy,) = mta.delivered()
    assert (copy.count(b"\nReceived: from hop"), copy.count(b"\nX-Received: from hop")) == (15, 33)


def test_each_change_of_mind_is_learned(each_back_end, config, hold, mta, learned):
    message_id = hold()
    release(config, message_id)
    confirm(config, message_id)
    assert (state_of(config, message_id), for_training(config)) == ("confirmed", ["confirmed"])
    release(config, message_id)
    assert (len(mta.delivered()), [label for label, *_ in learned]) == (1, ["ham", "spam", "ham"])


def test_one_recipients_confirmation_is_that_ones_alone_and_can_be_undone(
    each_back_end, config, hold, listed, learned
):
    message_id = hold(recipients=BOTH)
    confirm(config, message_id, ALICE)
    assert (listed(ALICE), listed(ALICE, "confirmed"), listed(BOB)) == ([], [message_id], [message_id])
    confirm(config, message_id, BOB)
    assert (state_of(config, message_id), for_training(config)) == ("confirmed", [])
    assert undo_confirmation(config, message_id, ALICE)
    assert not undo_confirmation(config, message_id, ALICE)
    assert (listed(), listed(ALICE), listed(BOB)) == ([message_id], [message_id], [])
    assert learned == [("spam", ALICE), ("spam", BOB), ("forget", ALICE)]


def test_only_the_admin_can_undo_what_the_admin_confirmed(each_back_end, config, hold, learned):
    message_id = hold()
    confirm(config, message_id, ALICE)
    assert not undo_confirmation(config, message_id)
    confirm(config, message_id)
    undo_confirmation(config, message_id, ALICE)
    assert (state_of(config, message_id), for_training(config)) == ("confirmed", ["confirmed"])
    assert undo_confirmation(config, message_id)
    assert (state_of(config, message_id), learned[-1]) == ("held", ("forget", ADMIN))


def test_no_owner_of_a_shared_address_can_take_its_mail_from_another(
    each_back_end, config, hold, aliases, listed, mta, learned
):
    aliases({SALES: BOTH})
    message_id = hold(recipients=(SALES,))
    confirm(config, message_id, ALICE)
    confirm(config, message_id, address_owner(SALES))
    assert delete(config, message_id, ALICE) == ([], [SALES])
    assert erase_user(config, "carol@example.org") == 0
    assert not expire(config, time.time() + 1000 * DAY)
    assert (listed(ALICE), listed(BOB)) == ([], [message_id])
    assert release(config, message_id, BOB).delivered == [SALES]
    assert release(config, message_id, ALICE).earlier == [SALES]
    assert (len(mta.delivered()), learned[-2:]) == (1, [("ham", BOB), ("ham", ALICE)])


def test_a_shared_address_has_confirmed_when_all_its_owners_have(each_back_end, config, hold, aliases):
    aliases({SALES: BOTH})
    message_id = hold(recipients=(SALES,))
    for user in BOTH:
        assert state_of(config, message_id) == "held"
        confirm(config, message_id, user)
    assert state_of(config, message_id) == "confirmed"


@pytest.mark.parametrize("action", [release, confirm, undo_confirmation, delete])
def test_anothers_mail_is_as_if_it_were_not_there(config, hold, listed, action):
    message_id = hold()
    with pytest.raises(NoInputError, match="no message with id"):
        action(config, message_id, BOB)
    assert listed(ALICE) == [message_id]


def test_a_deletion_for_one_leaves_the_others_as_they_were(each_back_end, config, hold, listed, mta):
    raw = samples.message(to="list@example.net")
    message_id = hold(raw, recipients=(ALICE, BOB, "carol@example.org"))
    release(config, message_id, BOB)
    assert delete(config, message_id, ALICE).deleted == [ALICE]
    assert (listed(ALICE), Index(config).message(message_id).read()) == ([], raw)
    assert release(config, message_id)[:2] == (["carol@example.org"], [BOB])
    delete(config, message_id)
    Sharing().flush(config)
    assert (Quarantine(config).messages(), listed(state="released")) == ([], [])


def test_after_erasure_nothing_names_the_user_and_others_keep_their_mail(config, hold, aliases, listed, mta):
    aliases({SALES: BOTH, "alice.smith@example.org": (ALICE,)})
    raw = samples.message(to="list@example.net")
    own = hold(raw, recipients=("Alice.Smith+x@example.org",))
    both, shared = hold(raw, recipients=BOTH, unannounced=(ALICE,)), hold(raw, recipients=(SALES,))
    list(send_digests(config, time.time()))
    set_frequency(config, ALICE, "weekly")
    confirm(config, shared, ALICE)
    exported = list(export_user(config, ALICE))
    assert [(entry.id, text) for entry, text in exported] == [(own, raw), (both, raw), (shared, raw)]
    assert exported[1][0].recipients == [ALICE]

    assert erase_user(config, ALICE) == 2
    assert (listed(BOB), listed(), frequency_of(config, ALICE)) == ([both, shared], [both, shared], "daily")
    files = [path for path in config.state_dir.glob("quarantine*/**/*") if path.is_file()]
    assert not [path for path in files if b"alice" in path.read_bytes().lower()]
    with reading(config.state_dir) as db:
        ours = """SELECT name FROM sqlite_master
                  WHERE type = 'table' AND (name LIKE 'held%%' OR name LIKE 'digest%%')"""
        rows = str([db.execute(f"SELECT * FROM {table}").fetchall() for (table,) in db.execute(ours)])
    assert ("bob" in rows, "alice" in rows.lower()) == (True, False)


PROGRAM = b'Content-Type: application/octet-stream; name="invoice.pdf.exe"\n\nMZ'


@pytest.mark.parametrize(
    ("raw", "reasons", "expected"),
    [
        (samples.message(sender="eve@example.net"), (), (False, False)),
        (PROGRAM, (), (True, False)),
        (samples.message(sender="boss@Example.org"), (), (False, True)),
        (samples.message(sender="boss@example.org"), ("DMARC_PASS",), (False, False)),
        (samples.message(sender="boss@example.com"), ("OWN_DOMAIN_FORGED",), (False, True)),
    ],
)
def test_what_only_the_admin_should_release(config, hold, raw, reasons, expected):
    assert hazards(config, Index(config).message(hold(raw, reasons=reasons))) == expected


def test_a_move_to_the_released_folder_is_a_release_that_waits_for_the_mta(configure, hold, mta, learned):
    config, now = configure(digest=False), [time.time()]
    message_id, upkeep = hold(), Upkeep(config, lambda: now[0])
    assert upkeep.release() == []
    mta.stop()
    drag_to_released(config, message_id)
    assert [event.fault for event in upkeep.release()] == ["upkeep"]
    assert expire(config, now[0] + 1000 * DAY, unreviewed_days=0) == {}
    mta.start()
    now[0] += 31
    assert [event.text for event in upkeep.release()] == [
        f"quarantine: id={message_id} released to=<{BOTH[0]}>"
    ]
    assert Upkeep(config).release() == []
    assert (len(mta.delivered()), learned) == (1, [("ham", ADMIN, ALICE)])


def test_a_move_out_of_confirmed_takes_the_confirmation_back(config, hold, listed):
    confirm(config, message_id := hold())
    Quarantine(config).find(message_id).path.rename(layout.root_of(config) / "cur/back:2,S")
    assert (listed(ALICE), for_training(config)) == ([message_id], ["held"])
    database_path(config.state_dir).unlink()
    assert listed(ALICE) == [message_id]


def test_a_move_that_the_mta_refuses_for_good_comes_back(configure, hold, mta):
    config = configure(digest=False)
    message_id = hold(recipients=("gone@example.org", BOTH[0]))
    drag_to_released(config, message_id)
    assert "to=<gone@example.org> refused: 554" in "".join(event.text for event in Upkeep(config).release())
    assert (list(map(delivered_to, mta.delivered())), state_of(config, message_id)) == ([BOTH[0]], "held")


def test_each_kind_of_mail_is_kept_for_its_own_time(configure, hold):
    config, now = configure(digest=False), time.time()
    long_ago = now - 400 * DAY
    held, confirmed = hold(time=long_ago), hold(time=long_ago)
    old_rejected, rejected = hold(action="reject", time=now - 31 * DAY), hold(action="reject", time=now - DAY)
    confirm(config, confirmed)
    draft = layout.root_of(config) / "tmp/.draft-1"
    draft.touch()

    def expired(config, days_on):
        before = {message.record.id for message in Quarantine(config).messages()}
        expire(config, now + days_on * DAY)
        return before - {message.record.id for message in Quarantine(config).messages()}

    assert expire(config, now + 99 * DAY, dry_run=True) == {"rejected": 2, "confirmed": 1}
    assert (expired(config, 0), draft.exists()) == ({old_rejected}, True)
    assert (expired(config, 31), draft.exists()) == ({rejected, confirmed}, False)
    assert expired(configure(keep_unreviewed_days=401), 0) == set()
    assert expired(configure(keep_unreviewed_days=399), 0) == {held}
    assert Quarantine(config).messages() == []
