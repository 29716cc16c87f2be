import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest

from harness import samples
from spamd.errors import TemporaryError
from spamd.learning.outgoing import record_outgoing
from spamd.store.database import database_path, reading
from spamd.store.history import first_sent
from spamd.store.runs import last_run
from spamd.training import run as training_run
from spamd.training import window
from spamd.training.gate import Comparison, objection
from spamd.training.lock import training_lock
from tests.learning.learner import newsletter

NEW_HAM, NEW_SPAM = samples.ham(60, seed=1), samples.spam(60, seed=1)

KILLED_AT = """
import os, pydoc, signal, sys
from spamd.cli.train import main
owner, _, name = sys.argv.pop(1).rpartition(".")
setattr(pydoc.locate(owner), name, lambda *arguments: os.kill(os.getpid(), signal.SIGKILL))
main()
"""


def mixed_up(share):
    wrong = round(len(NEW_HAM) * share)
    return NEW_SPAM[:wrong] + NEW_HAM[wrong:], NEW_HAM[:wrong] + NEW_SPAM[wrong:]


def test_the_command_reports_its_errors_and_is_silent_with_nothing_new(site):
    lines = site.train(samples.ham(20), samples.spam(20)).stdout.splitlines()
    assert {"20 learned as ham", "20 learned as spam", "It is now active."} <= set(lines)
    assert [line.split()[0] for line in lines if line.count(" of 20") == 2] == ["1", "9", "999"]
    again = site.run("spamd-train")
    assert (again.stdout, again.stderr) == ("", "")


def test_more_good_mail_gives_a_new_active_model(learner):
    learner.train(samples.ham(20), samples.spam(20))
    run = learner.train(NEW_HAM, NEW_SPAM).run
    assert (run.outcome, run.gate, run.version) == ("activated", "passed", learner.models.active())
    assert learner.models.manifest(run.version).ham == 80


def test_sound_mail_of_another_age_is_neither_pending_review_nor_refused(learner, corpus):
    old, new = corpus("spamassassin") / "train", corpus("modern")
    learner.train(
        *([file.read_bytes() for file in sorted((old / kind).iterdir())[::10]] for kind in ("ham", "spam"))
    )
    summary = learner.train(new / "ham", new / "spam")
    assert (summary.run.outcome, summary.pending) == ("activated", [])


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_a_run_of_wrong_labels_is_pending_review(trained_learner, share):
    learner, before = trained_learner, trained_learner.models.active()
    summary = learner.train(*mixed_up(share))
    assert (summary.run.outcome, learner.models.active()) == ("set_aside", before)
    assert learner.counts() == (150, 150, 120)
    assert learner.train().run.outcome == "unchanged"


def test_known_folders_swapped_are_pending_review_and_swapping_back_mends_it(learner):
    ham, spam = learner.saved(samples.ham(30)), learner.saved(samples.spam(30))
    learner.train(ham, spam)
    done = learner.site.run("spamd-train", "--quiet", "--ham", spam, "--spam", ham, check=False)
    assert (done.returncode, done.stdout) == (os.EX_DATAERR, "")
    assert "60 labels (source train) are pending review" in done.stderr
    assert "spamdctl labels accept --run 2" in done.stderr
    assert learner.label(samples.ham(30)[0]) == "ham"
    assert learner.train(ham, spam).run.outcome == "unchanged"
    assert learner.counts() == (30, 30, 0)


def test_one_users_bad_batch_does_not_hold_up_the_others(trained_learner):
    learner = trained_learner
    learner.ctl("learn", "spam", "--user", "mallory", learner.saved(NEW_HAM[:30]))
    learner.ctl("learn", "spam", "--user", "bob", learner.saved(NEW_SPAM[:30]))
    summary = learner.train()
    assert summary.run.outcome == "activated"
    assert {label.event.user for label in summary.unshared} == {"mallory"}
    assert [learner.decide(raw).verdict for raw in NEW_HAM[30:] + NEW_SPAM[30:]] == ["ham"] * 30 + [
        "spam"
    ] * 30


def test_many_corrections_of_real_misses_are_not_suspect(trained_learner):
    dice = random.Random(0)
    words = "lorem ipsum dolor amet elit sed tempor labore magna aliqua enim minim veniam nostrud".split()
    for number in range(15):
        miss = samples.message("Oferta", " ".join(dice.choices(words, k=40)), f"x@{number}.example")
        trained_learner.learn("spam", miss, "--user", "alice")
    summary = trained_learner.train()
    assert (summary.run.outcome, summary.pending) == ("activated", [])


def test_the_gate_refuses_what_bad_labels_made_even_once_they_are_accepted(trained_learner):
    learner, before = trained_learner, trained_learner.models.active()
    learner.train(samples.spam(200, seed=1), samples.ham(200, seed=1))
    learner.ctl("labels", "accept")
    done = learner.site.run("spamd-train", "--quiet", check=False)
    refused = learner.models.versions()[-1]
    assert done.returncode == os.EX_DATAERR
    assert f"Model {refused} is kept but not activated: on older trusted mail" in done.stderr
    assert learner.models.active() == before != refused
    assert learner.train().run.outcome == "unchanged"
    assert f"The gate refused model {refused}" in learner.ctl("status")
    learner.ctl("model", "activate", "2")
    assert learner.models.active() == refused
    assert "The gate refused" not in learner.ctl("status")


def trials(count, is_spam, active, candidate):
    return [Comparison(is_spam, active, candidate)] * count


SOUND = trials(1000, False, -9, -9) + trials(1000, True, 9, 9)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (trials(2, False, -9, 9), None),
        (trials(40, False, -9, 3) + trials(30, False, 3, -9), None),
        (trials(20, True, 9, -9), None),
        (trials(900, True, 9, 5), None),
        (trials(100, True, 3, 1) + trials(20, False, 3, 1), None),
        (
            trials(12, False, -9, 3),
            "at λ=9, it blocks 12 of 1012 real messages where the active model blocks 0",
        ),
        (trials(50, True, 9, -9), "at λ=1, it passes 50 of 1050 spams where the active model passes 0"),
    ],
    ids=[
        "few",
        "within noise",
        "small",
        "more cautious",
        "a good trade",
        "more real mail blocked",
        "more spam passed",
    ],
)
def test_the_gate_objects_only_to_a_loss_beyond_noise(changes, expected):
    assert objection(SOUND + changes, SOUND) == (expected and f"on recent mail {expected}")


def test_new_labels_cannot_vouch_for_themselves():
    assert "older trusted" in objection(trials(9000, True, -9, 9), SOUND + trials(50, False, -9, 9))


def test_a_rollback_stands_until_the_admin_accepts_what_was_rolled_back(trained_learner):
    learner, first = trained_learner, trained_learner.models.active()
    learner.train(NEW_HAM, NEW_SPAM)
    assert learner.ctl("model", "rollback").startswith(f"Model {first} is active again")
    done = learner.site.run("spamd-train", "--quiet")
    assert "120 labels that only a rolled-back model had learned are pending review" in done.stderr
    assert learner.train(NEW_HAM, NEW_SPAM, days_later=10).run.outcome == "unchanged"
    rows = [json.loads(line) for line in learner.ctl("model", "list", "--json").splitlines()]
    assert [(row["active"], row["ham"]) for row in rows] == [(True, 150), (False, 210)]
    assert learner.models.manifest(learner.train([newsletter(1)]).run.version).ham == 151
    learner.ctl("labels", "accept")
    assert (learner.train().pending, learner.models.manifest(learner.models.active()).ham) == ([], 211)


def test_a_rollback_takes_back_a_share_too(trained_learner):
    learner, reported = trained_learner, [b"List-Id: <a.lists.example>\n" + newsletter(n) for n in range(5)]
    learner.ctl("learn", "spam", "--user", "alice", learner.saved(reported))
    learner.train()
    learner.ctl("labels", "share", "--user", "alice")
    shared = learner.train().run.version
    learner.ctl("model", "rollback")
    summary = learner.train([NEW_HAM[0]])
    assert (len(summary.pending), learner.models.manifest(summary.run.version).spam) == (5, 150)
    learner.ctl("model", "activate", shared)
    assert learner.models.manifest(learner.train([NEW_HAM[1]]).run.version).spam == 155


def test_activating_a_rolled_back_model_brings_its_labels_back(trained_learner):
    learner = trained_learner
    newer = learner.train(NEW_HAM, NEW_SPAM).run.version
    learner.ctl("model", "rollback")
    assert len(learner.train().pending) == 120
    learner.ctl("model", "activate", newer)
    assert learner.models.manifest(learner.train([newsletter(1)]).run.version).ham == 211
    assert learner.counts() == (211, 210, 0)


def test_a_rollback_during_a_run_stands_too(trained_learner, monkeypatch):
    learner, first = trained_learner, trained_learner.models.active()
    learner.train(NEW_HAM)
    monkeypatch.setattr(training_run, "gate", lambda *trials: learner.models.rollback() and None)
    assert "by hand" in learner.train(spam=NEW_SPAM).run.reason
    assert learner.models.active() == first


def test_a_damaged_model_is_named_and_replaced(trained_learner):
    learner, damaged = trained_learner, trained_learner.models.active()
    (learner.models.path / damaged / "manifest.json").write_text("{")
    assert learner.train().run.outcome == "activated"
    assert "is damaged" in learner.problems[0]
    assert "is damaged" in learner.ctl("model", "list")
    assert learner.ctl("model", "show").startswith(f"Model {learner.models.versions()[1]}, active")


def test_a_second_run_at_once_is_turned_away(trained_learner):
    with (
        training_lock(trained_learner.config),
        pytest.raises(TemporaryError, match="another training"),
    ):
        trained_learner.train(NEW_HAM)
    assert trained_learner.train(NEW_HAM).run.outcome == "activated"


@pytest.mark.parametrize(
    "step",
    [
        "spamd.store.events.add_event",
        "spamd.training.fitting.fit",
        "spamd.safeio.write_file",
        "spamd.model.folder.ModelFolder.activate",
        "spamd.store.runs.finish_run",
    ],
)
def test_a_kill_leaves_a_working_model_and_the_next_run_finishes_the_job(trained_learner, step):
    learner = trained_learner
    learner.site.configure(training={"ham": [learner.saved(NEW_HAM)]})
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, step, "--config", learner.site.config_path])
    assert killed.returncode == -signal.SIGKILL
    assert learner.decide(NEW_SPAM[0]).verdict == "spam"
    assert learner.train().run.outcome == "activated"
    assert learner.models.manifest(learner.models.active()).ham == 210
    assert not list(learner.models.path.glob(".*/"))


def test_labels_that_a_failed_run_took_in_are_still_screened(trained_learner, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(training_run, "resolve", lambda *arguments: 1 / 0)
        trained_learner.train(*mixed_up(1.0))
    with reading(trained_learner.site.state_dir) as db:
        assert last_run(db).outcome == "failed"
    assert trained_learner.train().run.outcome == "set_aside"


def test_years_of_runs_stay_bounded(learner):
    learner.site.configure(training={"window_messages": 100, "keep_models": 3})
    sizes = []
    for season in range(12):
        ham, spam = samples.ham(40, seed=season), samples.spam(40, seed=season)
        assert learner.train(ham, spam, days_later=100 * season).run.outcome == "activated"
        sizes.append(database_path(learner.site.state_dir).stat().st_size)
    assert learner.counts() == (50, 50, 0)
    assert len(learner.models.versions()) == 3
    assert sizes[-1] <= 1.15 * sizes[5]


def test_old_labels_age_out_down_to_a_floor_and_are_not_read_again(trained_learner, monkeypatch):
    monkeypatch.setattr(window, "KEPT_AT_ANY_AGE", 25)
    learner, ham = trained_learner, trained_learner.saved(NEW_HAM)
    learner.train(ham, days_later=1)
    learner.train(ham, days_later=700)
    learner.train(ham, [newsletter(1)], days_later=800)
    assert learner.counts() == (25, 25, 0)
    assert learner.train(ham, days_later=801).run.outcome == "unchanged"


def test_two_hundred_copies_of_one_spam_do_not_drown_the_rest(trained_learner):
    copies = [NEW_SPAM[0].replace(b"Message-ID: <", b"Message-ID: <%d." % number) for number in range(200)]
    assert trained_learner.train(spam=copies).run.outcome == "activated"
    verdicts = [trained_learner.decide(raw).verdict for raw in NEW_HAM[:15] + NEW_SPAM[1:16]]
    assert verdicts == ["ham"] * 15 + ["spam"] * 15


def test_one_mistake_that_many_users_correct_is_not_suspect(trained_learner):
    surest = max(NEW_SPAM, key=lambda raw: trained_learner.decide(raw).log_odds)
    for number in range(12):
        copy = surest.replace(b"Message-ID: <", b"Message-ID: <%d." % number)
        trained_learner.learn("ham", copy, "--user", f"user{number}")
    assert trained_learner.train().pending == []


def test_wrong_labels_are_shown_until_they_are_dealt_with(trained_learner):
    learner = trained_learner
    learner.ctl("learn", "ham", learner.saved(NEW_SPAM[:40]))
    assert learner.train(NEW_HAM).run.outcome == "activated"
    assert learner.train().run.outcome == "unchanged"
    assert "40 labels are pending review" in learner.ctl("status")
    assert learner.ctl("labels", "discard").startswith("Discarded 40 labels")
    assert "pending review" not in learner.ctl("status")
    assert learner.counts() == (210, 150, 0)


@pytest.mark.parametrize("loss", ["deleted", "damaged"])
@pytest.mark.parametrize("days_mail", [0, 25, 60])
def test_a_days_mail_never_replaces_the_model_of_a_lost_database(trained_learner, loss, days_mail):
    learner, good = trained_learner, trained_learner.models.active()
    database = database_path(learner.site.state_dir)
    if loss == "damaged":
        database.write_bytes(b"rubbish" * 1000)
        done = learner.site.run("spamd-train", check=False)
        assert (done.returncode, "spamdctl restore FILE" in done.stderr) == (os.EX_DATAERR, True)
    database.unlink()
    assert "its labels have been lost" in learner.ctl("status")
    for seed in (1, 2)[: 1 + (days_mail < 60)]:
        ham, spam = (learner.saved(mail(days_mail, seed=seed)) for mail in (samples.ham, samples.spam))
        done = learner.site.run("spamd-train", "--ham", ham, "--spam", spam, check=False)
        assert (done.returncode, "spamdctl restore FILE" in done.stderr) == (os.EX_DATAERR, True)
        assert learner.models.active() == good
    assert learner.train(samples.ham(150), samples.spam(150)).run.outcome == "activated"


def test_status_puts_the_errors_on_fresh_mail_before_the_held_out_ones(trained_learner):
    assert "Expect worse of fresh mail" in trained_learner.ctl("status")
    trained_learner.train(NEW_HAM, NEW_SPAM[:40] + [newsletter(number) for number in range(3)])
    fresh, _, held_out = trained_learner.ctl("status").partition("Held-out mail")
    assert "What to expect" in fresh
    assert " 3 of 43 " in fresh
    assert " of 193 " in held_out


def test_a_first_model_from_swapped_folders_can_be_put_right(learner):
    ham, spam = learner.saved(NEW_HAM), learner.saved(NEW_SPAM)
    learner.train(spam, ham)
    learner.train(ham, spam)
    learner.ctl("labels", "accept")
    assert learner.train().run.outcome == "activated"
    assert learner.decide(samples.spam(1)[0]).verdict == "spam"


def test_naming_forgotten_mail_again_does_not_bring_it_back_but_learn_does(learner):
    ham, spam = learner.saved(samples.ham(20)), learner.saved(samples.spam(20))
    learner.train(ham, spam)
    learner.learn("forget", samples.spam(20)[0])
    done = learner.site.run("spamd-train", "--spam", spam, check=False)
    assert done.returncode == os.EX_DATAERR
    assert learner.label(samples.spam(20)[0]) is None
    learner.ctl("learn", "spam", spam)
    assert learner.label(samples.spam(20)[0]) == "spam"


def test_a_discarded_batch_that_is_redone_is_screened_again(trained_learner):
    trained_learner.train(*mixed_up(1.0))
    trained_learner.ctl("labels", "discard")
    trained_learner.ctl("labels", "redo")
    assert trained_learner.train().run.outcome == "set_aside"


def test_a_clock_that_is_a_year_ahead_takes_no_label_and_no_history(learner, monkeypatch):
    monkeypatch.setattr("spamd.training.window.KEPT_AT_ANY_AGE", 0)
    learner.site.configure(training={"window_days": 100})
    record_outgoing(learner.config, [("", 7)], time.time())
    learner.train(samples.ham(20), samples.spam(20))
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 365 * 86400)
    summary = learner.train(samples.ham(20, seed=1), samples.spam(20, seed=1))
    with reading(learner.config) as db:
        assert (summary.aged_out, list(first_sent(db))) == (0, [7])
