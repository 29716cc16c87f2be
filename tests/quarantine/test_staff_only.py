"""What a rule or the site's block list holds: who is told, and who may see it."""

import time

import pytest

from spamd.errors import NoInputError
from spamd.quarantine import personal, review
from spamd.quarantine.index import Index
from spamd.store import digests, held
from spamd.store.database import writing

ALICE, BOB = "alice@example.org", "bob@example.org"
pytestmark = pytest.mark.usefixtures("each_back_end")


def test_no_door_of_a_user_opens_on_it(config, hold, listed):
    both = hold(recipients=(ALICE, "bob+x@example.org", BOB), staff_only=(ALICE, "bob+x@example.org"))
    refused = hold(action="reject", staff_only=(ALICE,))
    for owner in (ALICE, f"<{ALICE}>"):
        assert listed(owner) == listed(owner, "rejected") == listed(owner, search="offer") == []
        for door in (review.release, review.confirm, review.undo_confirmation):
            for message_id in (both, refused):
                with pytest.raises(NoInputError):
                    door(config, message_id, owner)
    assert list(personal.export_user(config, ALICE)) == []
    assert Index(config).entry(both, BOB).recipients == [BOB]
    assert listed(ALICE, by_staff=True) == listed() == [both]

    assert personal.erase_user(config, ALICE) == 2
    assert Index(config).message(both).record.staff_only == ("bob+x@example.org",)


def test_only_the_postmaster_is_told_and_it_is_kept_until_then(config, hold, listed):
    ruled, blocked, scored = hold(staff_only=(ALICE,)), hold(for_postmaster=(ALICE,)), hold()
    assert set(listed(ALICE)) == {blocked, scored}
    with writing(config) as db:
        mine, theirs = (digests.news_for(db, each, time.time()) for each in (digests.POSTMASTER, ALICE))
        assert {row.id for row in digests.least_certain(db, mine, 9)} == {ruled, blocked}
        assert [row.id for row in digests.least_certain(db, theirs, 9)] == [scored]
        digests.set_frequency(db, ALICE, "never")
        assert digests.all_told_at(db, ruled) is None
        digests.note_told(db, mine, [mine.user], 5)
        assert (digests.all_told_at(db, ruled), digests.count_news(db, mine)[0]) == (5, 0)
        assert held.count_matching(db, held.Selection(owner=ALICE)) == 2
