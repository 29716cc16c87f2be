import math

import numpy as np
import pytest
from msgspec.structs import replace

from spamd.features.tokens import Region
from spamd.model.guard import guarded, guarded_part
from spamd.model.manifest import Guard
from spamd.model.members import View

GUARD = Guard(trust=1.0, field_familiarity=0.8, known_headers=40)
TAG, HOLD = math.log(9), math.log(999)


def view(text=2.0, tokens=(), **changes):
    sizes = [({Region.HEADER: 100} | dict(tokens)).get(region, 0) for region in Region]
    return View({"bayes_words": text, "bayes_pairs": text}, 0.9, 90, 200, sizes)._replace(**changes)


def test_familiar_spam_and_all_real_mail_are_left_alone():
    assert guarded(GUARD, view(), 9.0) == (9.0, None)
    assert guarded(replace(GUARD, trust=0.5), view(field_familiarity=0.1, known_headers=0), -9.0) == (
        -9.0,
        None,
    )


def test_unknown_headers_lower_a_score_only_under_the_guard_of_an_older_model():
    flooded = view(tokens={Region.HEADER: 2000})
    assert guarded(replace(GUARD, plain_doubt=1.0), flooded, 8.0) == (8.0, None)
    log_odds, reason = guarded(replace(GUARD, familiarity=0.6), flooded, 8.0)
    assert (0 < log_odds < TAG, reason) == (True, "GUARD_UNFAMILIAR")


@pytest.mark.parametrize(
    "guard",
    [replace(GUARD, plain_doubt=1.0), replace(GUARD, unseen_fields=frozenset({Region.DKIM_SIGNATURE}))],
)
def test_strange_core_fields_count_against_the_whole_only_in_mail_of_a_new_kind(guard):
    strange = view(field_familiarity=0.4, tokens={Region.DKIM_SIGNATURE: 9})
    assert guarded(GUARD, strange, 8.0) == (8.0, None)
    log_odds, reason = guarded(guard, strange, 8.0)
    assert (0 < log_odds < TAG, reason) == (True, "GUARD_UNFAMILIAR")


def test_a_partial_regression_only_tags_and_is_always_doubted_for_strange_core_fields():
    assert TAG < guarded_part(GUARD, view(), 4.0) < guarded_part(GUARD, view(), 99.0) < 3
    assert guarded_part(GUARD, view(field_familiarity=0.4), 4.0) < TAG


def test_next_to_no_evidence_is_no_reason_to_tag():
    log_odds, reason = guarded(GUARD, view(known_headers=10), 8.0)
    assert (log_odds < TAG, reason) == (True, "GUARD_UNFAMILIAR")


def test_little_mail_shrinks_every_score():
    assert guarded(replace(GUARD, trust=0.5), view(), 8.0) == (4.0, "GUARD_LITTLE_MAIL")


def test_a_kind_without_real_mail_needs_more_evidence_and_more_still_if_it_is_brief():
    guard = replace(GUARD, plain_doubt=1.0)
    assert guarded(guard, view(tokens={Region.STRUCTURE: 30}), 3.0) == (3.0, None)
    log_odds, reason = guarded(guard, view(), 3.0)
    assert (log_odds < TAG, reason) == (True, "GUARD_NEW_KIND")
    assert guarded(guard, view(known_pairs=5), 5.0)[0] < TAG < guarded(guard, view(), 5.0)[0]


@pytest.mark.parametrize("changes", [{}, {"text": -1}, {"field_familiarity": 0.7}, {"known_headers": 39}])
def test_scores_keep_their_order(changes):
    guard = replace(GUARD, plain_doubt=1.0)
    assert (
        np.diff([guarded(guard, view(**changes), each)[0] for each in np.linspace(-1, 30, 400)]) > 0
    ).all()


@pytest.mark.parametrize(
    ("name", "most"), [("field_familiarity", 1), ("known_headers", 99), ("known_pairs", 500)]
)
def test_knowing_more_of_a_message_never_lowers_its_score(name, most):
    guard = replace(GUARD, plain_doubt=1.0)
    scores = [guarded(guard, view(**{name: each}), 6.0)[0] for each in np.linspace(0, most, 99)]
    assert scores == sorted(scores)
    assert scores[0] < scores[-1]


def test_bulk_mail_is_not_held_by_a_model_that_has_seen_no_real_bulk_mail():
    guard = replace(GUARD, unseen_fields=frozenset({Region.LIST_UNSUBSCRIBE}))
    log_odds, reason = guarded(guard, view(tokens={Region.LIST_UNSUBSCRIBE: 3}), 30.0)
    assert (TAG < log_odds < HOLD, reason) == (True, "GUARD_NEW_KIND")


def test_innocent_text_is_never_certain_spam():
    log_odds, reason = guarded(GUARD, view(text=-1), 500.0)
    assert (TAG < log_odds < HOLD, reason) == (True, "GUARD_INNOCENT_TEXT")
