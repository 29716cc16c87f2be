import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import samples
from harness.mta import delivered_to
from spamd.config.fields import DAY
from spamd.errors import TemporaryError, UsageError
from spamd.mail.identity import identity
from spamd.quarantine import layout
from spamd.quarantine.expiry import expire
from spamd.quarantine.layout import State
from spamd.quarantine.ledger import Ledger
from spamd.quarantine.maildir import Quarantine
from spamd.quarantine.review import confirm, release
from spamd.quarantine.upkeep import Upkeep
from spamd.store.database import database_path, reading
from spamd.store.messages import labelled_messages

BOTH = ("alice@example.org", "bob@example.org")


def is_learned_as_spam(config, message_id):
    key = identity(Quarantine(config).find(message_id).read())
    with reading(config.state_dir) as db:
        return {row.identity: bool(row.is_spam) for row, _ in labelled_messages(db) if row.trusted}.get(key)


def state_of(config, message_id):
    return Quarantine(config).find(message_id).state


def drag_to_released(config, message_id):
    path = Quarantine(config).find(message_id).path
    path.rename(layout.folder_of(config, State.released) / f"cur/{message_id}.imap:2,S")


def test_releases_at_once_deliver_once_and_teach(config, hold, mta):
    raw = samples.message(body=".\n..dots\nFrom me\nété\n")
    message_id = hold(raw)
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: release(config, message_id), range(4)))
    (copy,) = mta.delivered()
    assert copy.startswith(b"Return-Path: <eve@example.net>")
    assert copy.endswith(raw)
    assert sorted(len(outcome.earlier) for outcome in outcomes) == [0, 1, 1, 1]
    assert (state_of(config, message_id), is_learned_as_spam(config, message_id)) == ("released", False)


def test_verdict_headers_that_came_with_it_do_not_tag_a_release(config, hold, mta):
    raw = samples.message(body="X-Spam-Flag: YES is only text here")
    release(config, hold(b"x-spam-FLAG : YES\r\nX-Spam-Status: Yes,\n\tscore=9\r\n" + raw))
    (copy,) = mta.delivered()
    assert copy.endswith(raw)
    assert (copy.lower().count(b"x-spam"), b"score=9" in copy) == (1, False)


def test_one_recipient_and_then_the_rest(config, hold, mta):
    message_id = hold(recipients=BOTH, sender="")
    with pytest.raises(UsageError, match=r"not sent to mallory@example\.com"):
        release(config, message_id, ["mallory@example.com"])
    release(config, message_id, ["Bob@Example.org"])
    assert (list(map(delivered_to, mta.delivered())), state_of(config, message_id)) == ([BOTH[1]], "held")
    release(config, message_id)
    assert sorted(map(delivered_to, mta.delivered())) == list(BOTH)
    assert state_of(config, message_id) == "released"


def test_it_is_kept_while_the_mta_is_down(config, hold, mta):
    message_id = hold()
    mta.stop()
    with pytest.raises(TemporaryError, match=r"quarantine\.smtp"):
        release(config, message_id)
    assert (state_of(config, message_id), is_learned_as_spam(config, message_id)) == ("held", None)
    mta.start()
    release(config, message_id)
    assert len(mta.delivered()) == 1


def test_a_crash_after_the_hand_over_repeats_the_delivery(config, hold, mta, monkeypatch):
    def crash(*_):
        raise SystemExit

    message_id = hold()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Ledger, "note_delivered", crash)
        release(config, message_id)
    release(config, message_id)
    assert len(mta.delivered()) == 2


def test_a_damaged_database_delays_the_lesson_and_not_the_mail(config, hold, mta):
    message_id = hold()
    database_path(config.state_dir).write_bytes(b"not a database" * 100)
    assert "damaged" in release(config, message_id).untaught
    database_path(config.state_dir).unlink()
    assert Upkeep(config).run() == []
    assert (len(mta.delivered()), is_learned_as_spam(config, message_id)) == (1, False)


def test_the_latest_review_is_the_label(config, hold, mta):
    message_id = hold()
    release(config, message_id)
    confirm(config, [message_id])
    assert (state_of(config, message_id), is_learned_as_spam(config, message_id)) == ("confirmed", True)
    release(config, message_id)
    assert (len(mta.delivered()), is_learned_as_spam(config, message_id)) == (1, False)


def test_a_move_to_the_released_folder_is_a_release_that_waits_for_the_mta(configure, hold, mta):
    config, now = configure(digest=False), [time.time()]
    message_id, upkeep = hold(), Upkeep(config, lambda: now[0])
    assert upkeep.run() == []
    mta.stop()
    drag_to_released(config, message_id)
    assert [event.fault for event in upkeep.run()] == ["upkeep"]
    assert expire(config, now[0] + 1000 * DAY, unreviewed_days=0) == []
    mta.start()
    now[0] += 31
    assert [event.text for event in upkeep.run()] == [f"quarantine: id={message_id} released to=<{BOTH[0]}>"]
    assert Upkeep(config).run() == []
    assert (len(mta.delivered()), is_learned_as_spam(config, message_id)) == (1, False)


def test_a_move_that_the_mta_refuses_for_good_comes_back(configure, hold, mta):
    config = configure(digest=False)
    message_id = hold(recipients=("gone@example.org", BOTH[0]))
    drag_to_released(config, message_id)
    assert "to=<gone@example.org> refused: 554" in "".join(event.text for event in Upkeep(config).run())
    assert (list(map(delivered_to, mta.delivered())), state_of(config, message_id)) == ([BOTH[0]], "held")


def test_each_kind_of_mail_is_kept_for_its_own_time(config, configure, hold):
    now = time.time()
    long_ago = now - 400 * DAY
    held, confirmed = hold(time=long_ago), hold(time=long_ago)
    old_rejected, rejected = hold(action="reject", time=now - 31 * DAY), hold(action="reject", time=now - DAY)
    confirm(config, [confirmed])
    draft = layout.root_of(config) / "tmp/.draft-1"
    draft.touch()

    def expired(config, days_on):
        return {message.record.id for message in expire(config, now + days_on * DAY)}

    assert len(expire(config, now + 99 * DAY, dry_run=True)) == 3
    assert (expired(config, 0), draft.exists()) == ({old_rejected}, True)
    assert (expired(config, 31), draft.exists()) == ({rejected, confirmed}, False)
    assert expired(configure(keep_unreviewed_days=401), 0) == set()
    assert expired(configure(keep_unreviewed_days=399), 0) == {held}
    assert Quarantine(config).copies() == []
