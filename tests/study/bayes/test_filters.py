import math

import numpy as np
import pytest

from spamd.errors import UsageError
from spamd.study.bayes.corpus import WordTable
from spamd.study.bayes.filters import (
    ATTRIBUTE_COUNTS,
    has_spam_phrase,
    mutual_information,
    picked_rules_block,
    sweep,
)
from spamd.study.bayes.language import STOP_WORDS, preparations


def test_mutual_information_of_a_perfect_a_useless_and_a_partial_word():
    information = mutual_information(np.array([0.0, 5, 0]), np.array([10.0, 5, 5]), ham=10, spam=10)
    partial = 0.25 * math.log(2) + 0.25 * math.log(2 / 3) + 0.5 * math.log(4 / 3)
    assert information == pytest.approx([math.log(2), 0, partial])


def test_absent_words_count_repeats_do_not_and_unseen_words_are_ignored():
    words = WordTable(text.split() for text in ("cash cash", "cash lunch", "lunch", "cash new")).matrix()
    log_odds = sweep(words[:3], np.array([True, True, False]), words[3:])
    prior, has_cash, lacks_lunch = 2 / 1, (3 / 4) / (1 / 3), (2 / 4) / (1 / 3)
    assert log_odds[0] == pytest.approx([math.log(prior * has_cash * lacks_lunch)] * len(ATTRIBUTE_COUNTS))


def test_only_the_most_informative_attributes_are_used():
    strong, weak = [f"strong{number}" for number in range(50)], ["weak"]
    words = WordTable([weak + strong, strong, [], [], [], weak]).matrix()
    without, with_weak = sweep(words[:4], np.array([True, True, False, False]), words[4:])
    assert with_weak[0] == without[0]
    assert with_weak[1] > without[1]


def test_picked_rules_take_words_that_are_common_in_spam_and_in_no_real_mail():
    train = [["pills", "offer"]] * 3 + [["offer", "rare"]] + [["offer", "lunch"]]
    words = WordTable([*train, ["pills"], ["offer"], ["rare"]]).matrix()
    blocked = picked_rules_block(words[:5], np.array([True] * 4 + [False]), words[5:])
    assert blocked.tolist() == [True, False, False]


def test_fixed_phrases_match_whole_words():
    assert has_spam_phrase(["please", "act", "now"])
    assert not has_spam_phrase(["contact", "nowhere", "specialist"])


@pytest.mark.parametrize(
    ("variant", "attributes"),
    [("bare", [5, 1]), ("stop list", [3, 1]), ("lemmatizer", [4, 1]), ("both", [2, 1])],
)
def test_the_stop_list_drops_words_and_the_lemmatizer_joins_them(variant, attributes):
    table = WordTable([["the", "mice", "were", "earning", "earns"], ["mouse"]])
    words = table.rewritten(preparations("en")[variant]).toarray()
    assert words.sum(axis=1).tolist() == attributes
    assert words[0] @ words[1] == (variant in ("lemmatizer", "both"))


def test_the_stop_list_has_a_hundred_words():
    assert len(STOP_WORDS) == 100


def test_an_unknown_language_is_named():
    with pytest.raises(UsageError, match="no language `klingon`"):
        preparations("klingon")
