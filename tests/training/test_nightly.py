import json
import os
import random
import signal
import subprocess
import sys

import pytest

from harness import samples
from spamd.errors import TemporaryError
from spamd.store.database import database_path, reading
from spamd.store.runs import last_run
from spamd.training import trainer, window
from spamd.training.gate import Trial, objection
from spamd.training.lock import training_lock
from tests.learning import newsletter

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
    learner.night(samples.ham(20), samples.spam(20))
    run = learner.night(NEW_HAM, NEW_SPAM).run
    assert (run.outcome, run.gate, run.version) == ("activated", "passed", learner.models.active())
    assert learner.models.manifest(run.version).ham == 80


def test_sound_mail_of_another_age_is_neither_set_aside_nor_refused(learner, corpus):
    old, new = corpus("spamassassin") / "train", corpus("modern")
    learner.night(
        *([file.read_bytes() for file in sorted((old / kind).iterdir())[::10]] for kind in ("ham", "spam"))
    )
    night = learner.night(new / "ham", new / "spam")
    assert (night.run.outcome, night.set_aside) == ("activated", [])


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_a_night_of_wrong_labels_is_set_aside(trained_learner, share):
    learner, before = trained_learner, trained_learner.models.active()
    night = learner.night(*mixed_up(share))
    assert (night.run.outcome, learner.models.active()) == ("set_aside", before)
    assert learner.counts() == (150, 150, 0, 120)
    assert learner.night().run.outcome == "unchanged"


def test_known_folders_swapped_are_set_aside_and_swapping_back_mends_it(learner):
    ham, spam = learner.saved(samples.ham(30)), learner.saved(samples.spam(30))
    learner.night(ham, spam)
    done = learner.site.run("spamd-train", "--quiet", "--ham", spam, "--spam", ham, check=False)
    assert (done.returncode, done.stdout) == (os.EX_DATAERR, "")
    assert "Set aside 60 labels (source train)" in done.stderr
    assert "spamdctl labels accept --night 2" in done.stderr
    assert learner.label(samples.ham(30)[0]) == "ham"
    assert learner.night(ham, spam).run.outcome == "unchanged"
    assert learner.counts() == (30, 30, 0, 0)


def test_one_users_bad_batch_does_not_hold_up_the_others(trained_learner):
    learner = trained_learner
    learner.ctl("learn", "spam", "--user", "mallory", learner.saved(NEW_HAM[:30]))
    learner.ctl("learn", "spam", "--user", "bob", learner.saved(NEW_SPAM[:30]))
    night = learner.night()
    assert night.run.outcome == "activated"
    assert ["user mallory" in suspect.describe() for suspect in night.set_aside] == [True]
    assert learner.counts() == (150, 180, 0, 30)


def test_many_corrections_of_real_misses_are_not_suspect(trained_learner):
    dice = random.Random(0)
    words = "lorem ipsum dolor amet elit sed tempor labore magna aliqua enim minim veniam nostrud".split()
    for number in range(15):
        miss = samples.message("Oferta", " ".join(dice.choices(words, k=40)), f"x@{number}.example")
        trained_learner.learn("spam", miss, "--user", "alice")
    night = trained_learner.night()
    assert (night.run.outcome, night.set_aside) == ("activated", [])


def test_the_gate_refuses_what_bad_labels_made_even_once_they_are_accepted(trained_learner):
    learner, before = trained_learner, trained_learner.models.active()
    learner.night(samples.spam(200, seed=1), samples.ham(200, seed=1))
    learner.ctl("labels", "accept")
    done = learner.site.run("spamd-train", "--quiet", check=False)
    refused = learner.models.versions()[-1]
    assert done.returncode == os.EX_DATAERR
    assert f"Model {refused} is kept but not activated: on older trusted mail" in done.stderr
    assert learner.models.active() == before != refused
    assert learner.night().run.outcome == "unchanged"
    assert f"The gate refused model {refused}" in learner.ctl("status")
    learner.ctl("model", "activate", "2")
    assert learner.models.active() == refused
    assert "The gate refused" not in learner.ctl("status")


def trials(count, is_spam, active, candidate):
    return [Trial(is_spam, active, candidate)] * count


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
    learner.night(NEW_HAM, NEW_SPAM)
    assert learner.ctl("model", "rollback").startswith(f"Model {first} is active again")
    assert learner.night(NEW_HAM, NEW_SPAM, days_later=10).run.outcome == "unchanged"
    rows = [json.loads(line) for line in learner.ctl("model", "list", "--json").splitlines()]
    assert [(row["active"], row["ham"]) for row in rows] == [(True, 150), (False, 210)]
    done = learner.site.run("spamd-train", "--quiet", "--ham", learner.saved([newsletter(1)]))
    assert "Set aside 120 labels that only a rolled-back model had learned" in done.stderr
    assert learner.models.manifest(learner.models.active()).ham == 151
    learner.ctl("labels", "accept")
    night = learner.night()
    assert (night.rolled_back, learner.models.manifest(learner.models.active()).ham) == (0, 211)


def test_a_rollback_during_a_run_stands_too(trained_learner, monkeypatch):
    learner, first = trained_learner, trained_learner.models.active()
    learner.night(NEW_HAM)
    monkeypatch.setattr(trainer, "objection", lambda *trials: learner.models.rollback() and None)
    assert "by hand" in learner.night(spam=NEW_SPAM).run.reason
    assert learner.models.active() == first


def test_a_damaged_model_is_named_and_replaced(trained_learner):
    learner, damaged = trained_learner, trained_learner.models.active()
    (learner.models.path / damaged / "manifest.json").write_text("{")
    assert learner.night().run.outcome == "activated"
    assert "is damaged" in learner.problems[0]
    assert "is damaged" in learner.ctl("model", "list")
    assert learner.ctl("model", "show").startswith(f"Model {learner.models.versions()[1]}, active")


def test_a_second_run_at_once_is_turned_away(trained_learner):
    with (
        training_lock(trained_learner.site.state_dir),
        pytest.raises(TemporaryError, match="another training"),
    ):
        trained_learner.night(NEW_HAM)
    assert trained_learner.night(NEW_HAM).run.outcome == "activated"


@pytest.mark.parametrize(
    "step",
    [
        "spamd.store.lessons.add_first_lesson",
        "spamd.training.trainer.fit",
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
    assert learner.night().run.outcome == "activated"
    assert learner.models.manifest(learner.models.active()).ham == 210
    assert not list(learner.models.path.glob(".*/"))


def test_lessons_that_a_failed_run_took_in_are_still_screened(trained_learner, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(trainer, "fit", lambda *arguments: 1 / 0)
        trained_learner.night(*mixed_up(1.0))
    with reading(trained_learner.site.state_dir) as db:
        assert last_run(db).outcome == "failed"
    assert trained_learner.night().run.outcome == "set_aside"


def test_years_of_nights_stay_bounded(learner):
    learner.site.configure(training={"window_messages": 100, "keep_models": 3})
    sizes = []
    for season in range(12):
        ham, spam = samples.ham(40, seed=season), samples.spam(40, seed=season)
        assert learner.night(ham, spam, days_later=100 * season).run.outcome == "activated"
        sizes.append(database_path(learner.site.state_dir).stat().st_size)
    assert learner.counts() == (50, 50, 0, 0)
    assert len(learner.models.versions()) == 3
    assert sizes[-1] <= 1.15 * sizes[5]


def test_old_labels_age_out_down_to_a_floor_and_are_not_read_again(trained_learner, monkeypatch):
    monkeypatch.setattr(window, "KEPT_AT_ANY_AGE", 25)
    learner, ham = trained_learner, trained_learner.saved(NEW_HAM)
    learner.night(ham, days_later=1)
    learner.night(ham, days_later=700)
    learner.night(ham, [newsletter(1)], days_later=800)
    assert learner.counts() == (25, 25, 0, 0)
    assert learner.night(ham, days_later=801).run.outcome == "unchanged"


def test_two_hundred_copies_of_one_spam_do_not_drown_the_rest(trained_learner):
    copies = [NEW_SPAM[0].replace(b"Message-ID: <", b"Message-ID: <%d." % number) for number in range(200)]
    assert trained_learner.night(spam=copies).run.outcome == "activated"
    verdicts = [trained_learner.decide(raw).verdict for raw in NEW_HAM[:15] + NEW_SPAM[1:16]]
    assert verdicts == ["ham"] * 15 + ["spam"] * 15


def test_one_mistake_that_many_users_correct_is_not_suspect(trained_learner):
    surest = max(NEW_SPAM, key=lambda raw: trained_learner.decide(raw).log_odds)
    for number in range(12):
        copy = surest.replace(b"Message-ID: <", b"Message-ID: <%d." % number)
        trained_learner.learn("ham", copy, "--user", f"user{number}")
    assert trained_learner.night().set_aside == []


def test_wrong_corrections_of_many_kinds_are_set_aside_and_shown_until_they_are_dealt_with(trained_learner):
    learner = trained_learner
    for raw in NEW_SPAM[:30]:
        learner.learn("ham", raw, "--user", "mallory")
    assert learner.night(NEW_HAM).run.outcome == "activated"
    assert learner.night().run.outcome == "unchanged"
    assert "30 labels are set aside" in learner.ctl("status")
    assert learner.ctl("labels", "discard").startswith("Discarded 30 lessons")
    assert "set aside" not in learner.ctl("status")
    assert learner.counts() == (210, 150, 0, 0)


def test_a_first_model_from_swapped_folders_can_be_put_right(learner):
    ham, spam = learner.saved(NEW_HAM), learner.saved(NEW_SPAM)
    learner.night(spam, ham)
    learner.night(ham, spam)
    learner.ctl("labels", "accept")
    assert learner.night().run.outcome == "activated"
    assert learner.decide(samples.spam(1)[0]).verdict == "spam"


def test_naming_forgotten_mail_again_says_why_it_is_not_learned(learner):
    ham, spam = learner.saved(samples.ham(20)), learner.saved(samples.spam(20))
    learner.night(ham, spam)
    learner.learn("forget", samples.spam(20)[0])
    done = learner.site.run("spamd-train", "--spam", spam, check=False)
    assert done.returncode == os.EX_DATAERR
    assert "since corrected, forgotten or undone: 1." in done.stdout
    learner.ctl("learn", "spam", spam)
    assert "since corrected" not in learner.site.run("spamd-train", "--spam", spam).stdout


def test_a_discarded_batch_that_is_redone_is_screened_again(trained_learner):
    trained_learner.night(*mixed_up(1.0))
    trained_learner.ctl("labels", "discard")
    trained_learner.ctl("labels", "redo")
    assert trained_learner.night().run.outcome == "set_aside"
