import json
import os
import shlex
import subprocess
import sys

import pytest

from harness import samples

WITHOUT_THE_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "statsmodels", "simplemma", "pandas"]))
from spamd.cli.ctl import main
main()
"""


@pytest.fixture
def mail(site):
    ham = samples.write_folder(site.folder / "ham", samples.ham(60))
    return "--ham", ham, "--spam", samples.write_folder(site.folder / "spam", samples.spam(60))


def study(site, *arguments):
    return json.loads(site.ctl("study", *arguments, "--json").stdout)


def test_pu1_gives_the_published_picture_and_our_ensemble_beats_it(site, corpus):
    report = study(site, "bayes", "--pu1", corpus("pu1"))
    results = {(row["lambda"], row["filter"]): row for row in report["results"]}
    for variant in ("bare", "stop list", "lemmatizer", "both"):
        assert 4 <= results[1, variant]["tcr_at_published_attributes"] <= 8.5
        assert 2 <= results[9, variant]["tcr_at_published_attributes"] <= 4.5
        assert results[999, variant]["tcr"] < 1
    assert (results[1, "bare"]["published_attributes"], results[1, "bare"]["published_tcr"]) == (50, 4.90)
    assert results[1, "bare"]["tcr_at_published_attributes"] == pytest.approx(481 / 75)
    assert 1 < results[1, "picked keywords"]["tcr"] < results[1, "bare"]["tcr"]
    for cost, least in ((1, 25), (9, 8), (999, 1.5)):
        assert results[cost, "our ensemble"]["tcr"] >= least


def test_bayes_on_mailboxes_runs_every_variant_and_changes_nothing(site, mail):
    report = study(site, "bayes", *mail, "--html", site.folder / "page.html")
    at_one = {row["filter"]: row for row in report["results"] if row["lambda"] == 1}
    assert list(at_one) == [
        "bare",
        "stop list",
        "lemmatizer",
        "both",
        "picked keywords",
        "fixed phrases",
        "our ensemble",
    ]
    assert at_one["both"]["recall"] > 0.9
    assert at_one["both"]["precision"] > 0.9
    assert [row["attributes"] for row in report["sweep_9"]] == [*range(50, 701, 50)] * 4
    assert [row["share"] for row in report["tcr_by_share"]] == [tenths / 10 for tenths in range(1, 11)]
    assert (site.folder / "page.html").read_text("utf-8").count("<figure") == 4
    assert not site.state_dir.exists()


def test_bayes_on_stored_labels_says_what_it_cannot_do(trained_site):
    report = study(trained_site, "bayes")
    assert [row["filter"] for row in report["results"][:3]] == ["bare", "picked keywords", "our ensemble"]
    assert report["results"][0]["recall"] > 0.9
    assert "never text" in report["findings"][-1]


def test_logistic_reads_the_named_signals_from_mail(site):
    def mailbox(name, winners, others):
        bodies = ["You are a winner"] * winners + ["See you at noon"] * others
        messages = [samples.message(f"{name} {number}", body) for number, body in enumerate(bodies)]
        return f"--{name}", samples.write_folder(site.folder / name, messages)

    report = study(site, "logistic", *mailbox("ham", 5, 25), *mailbox("spam", 20, 10))
    assert len(report["predictors"]) == 12
    winner = next(row for row in report["best_model"] if row["term"] == "winner")
    assert winner["odds_ratio"] == pytest.approx((20 / 10) / (5 / 25))


def test_logistic_on_stored_labels_prints_its_tables(trained_site):
    output = trained_site.ctl("study", "logistic").stdout
    assert "on 150 real messages and 150 spams" in output
    assert "published, as printed" in output


def test_logistic_reads_a_spreadsheets_csv(site):
    rows = ["Gewinn;Junk", *["WAHR;1"] * 20, *["FALSCH;1"] * 10, *["WAHR;0"] * 5, *["FALSCH;0"] * 25]
    (site.folder / "mail.csv").write_text("\r\n".join(rows), "utf-8-sig")
    report = study(site, "logistic", "--csv", site.folder / "mail.csv", "--label", "junk")
    assert report["predictors"][0]["odds_ratio"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("bayes --pu1 .", os.EX_NOINPUT, "bare/part1"),
        ("bayes --pu1 . --ham .", os.EX_USAGE, "either --pu1"),
        ("logistic --csv x --spam .", os.EX_USAGE, "either --csv"),
    ],
)
def test_a_mistake_is_named(site, arguments, status, message):
    done = site.ctl("study", *arguments.split(), check=False, cwd=site.folder)
    assert done.returncode == status
    assert message in done.stderr


@pytest.mark.parametrize(
    ("arguments", "library"),
    [
        ("eval --html page.html", "matplotlib"),
        ("study bayes", "simplemma"),
        ("study logistic", "statsmodels"),
    ],
)
def test_without_the_extra_it_says_what_to_install(site, mail, arguments, library):
    command = [
        sys.executable,
        "-c",
        WITHOUT_THE_EXTRA,
        "--config",
        site.config_path,
        *arguments.split(),
        *mail,
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=site.folder)
    assert done.returncode == os.EX_UNAVAILABLE
    assert f"this needs {library}" in done.stderr
    assert f"{shlex.quote(sys.executable)} -m pip install '.[reports]'" in done.stderr
