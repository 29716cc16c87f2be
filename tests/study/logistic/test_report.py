import json

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import logit

from spamd.evaluation.report.page import as_page
from spamd.study.logistic.dataset import make_dataset
from spamd.study.logistic.from_csv import read_dataset
from spamd.study.logistic.report import logistic_report


def test_openintro_agrees_with_a_direct_fit(corpus):
    path = corpus("openintro-email.csv")
    wanted = ["to_multiple", "winner", "format", "re_subj", "dollar", "exclaim_subj", "sent_email", "viagra"]
    report = json.loads(logistic_report(*read_dataset(path, wanted=wanted)).as_json())
    models = {row["model"]: row for row in report["models"]}
    table = pd.read_csv(path)
    direct = logit(
        "spam ~ I(dollar > 0) + winner + re_subj + to_multiple + format + exclaim_subj", table
    ).fit(disp=0)

    assert (report["summary"]["ham"], report["summary"]["spam"]) == (3554, 367)
    assert [row["term"] for row in report["left_out"]] == ["prior_corr", "viagra"]
    assert models["all predictors"]["aic"] == pytest.approx(direct.aic)
    winner = next(row for row in report["coefficients"] if row["term"] == "winner")
    interval = np.exp(direct.conf_int().loc["winner[T.yes]"])
    assert [winner["odds_ratio_low"], winner["odds_ratio_high"]] == pytest.approx(list(interval), rel=1e-3)
    assert models["backward"]["terms"] == models["stepwise"]["terms"]
    assert "exclaim_subj" not in models["backward"]["terms"]
    assert models["published, as printed"]["auc"] < 0.6 < 0.75 < models["backward"]["auc"]
    assert report["summary"]["missing_signals"] == ["sender_spam"]


def test_data_with_nothing_to_fit_still_gives_a_report():
    is_spam = np.arange(40) < 20
    report = logistic_report(make_dataset({"perfect": is_spam, "constant": np.ones(40)}, is_spam))
    found = json.loads(report.as_json())
    assert {row["term"] for row in found["left_out"]} == {"perfect", "constant"}
    assert {row["auc"] for row in found["models"]} == {0.5}
    assert "separation" in as_page(report)
