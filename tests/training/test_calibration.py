"""The formula's numbers, fitted on made-up votes."""

import numpy as np

from spamd.model import shipped_model
from spamd.model.formula import conclude
from spamd.model.members import VOTES, View
from spamd.training.fit.calibration import HeldOut, fit_formula


def view(headers, text):
    on_text = {"bayes_text", "bayes_opening", "logistic_body"}
    on_headers = {name for name, vote in VOTES.items() if vote.term == "HEADERS"}
    return View({name: text * (name in on_text) + headers * (name in on_headers) for name in VOTES}, 50, 0)


def fitted_where_headers_part_the_classes():
    dice = np.random.default_rng(0)
    mail = [
        HeldOut(view(dice.normal(5 * sign, 0.5), dice.normal(sign, 1)), {}, sign > 0, 1)
        for sign in (-1, 1) * 2000
    ]
    return fit_formula(mail, shipped_model().manifest.formula)


def test_the_text_is_weighed_by_its_worth_though_headers_alone_part_the_classes():
    # Two unit normals whose means are 2 apart give log odds of twice the value.
    score = conclude(fitted_where_headers_part_the_classes(), [view(0, 2)], {})
    assert 3.6 < score.tested < 4.4


def test_a_partial_reading_gives_the_usual_spam_no_more_than_it_needs():
    padded = conclude(fitted_where_headers_part_the_classes(), [view(5, -8)], {})
    assert (padded.reading, round(padded.unguarded)) == ("headers", 9)
