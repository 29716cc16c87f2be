import itertools
import json
import math
import os
import socket
import sqlite3
import time
from contextlib import closing

import msgspec
import pytest

from harness import samples
from harness.processes import LOOPBACK, accepts, free_port
from spamd.admin.health.checks import examine
from spamd.admin.health.subject import Subject
from spamd.admin.machine import Machine
from spamd.config import load_config
from spamd.config.fields import DAY
from spamd.engine import unscored
from spamd.errors import SpamdError, UnavailableError
from spamd.learning.events import record_review
from spamd.mail.identity import identity
from spamd.metrics.decision_log import LoggedDecision, find_decision
from spamd.metrics.monitor import Monitor
from spamd.model import Model
from spamd.model.folder import ModelFolder
from spamd.policy.actions import Action
from spamd.store.database import database_path, writing
from spamd.store.events import Authority, LabelEvent, add_event
from spamd.store.runs import finish_run, start_run


class Story:
    """A monitor whose mail has chosen scores, ages and corrections."""

    def __init__(self, site):
        self.config, self.now = load_config(site.config_path), time.time()
        self.monitor = Monitor(self.config, lambda: self.now, ["spool"])
        self._serials = itertools.count()

    def mail(self, probability, action, count=1, days_ago=5, label=None, is_sorted=True, **fields):
        """`is_sorted` says that its recipient sorts their mail, as the last training run has found."""
        decision = msgspec.structs.replace(
            unscored("TEST"),
            verdict="ham" if action == "accept" else "spam",
            action=Action(action),
            probability=probability,
            log_odds=math.log(probability / (1 - probability)),
            **fields,
        )
        self.now -= days_ago * DAY
        for serial in itertools.islice(self._serials, count):
            raw = samples.message(f"Number {serial}", f"Private words {serial}")
            self.monitor.decided(
                LoggedDecision(f"{serial:x}", self.now, identity(raw), decision, action), 0.002
            )
            if label:
                record_review(self.config, raw, label)
            elif is_sorted:
                event = LabelEvent(identity(raw), decision.verdict, Authority.KEPT, "ann", "folder", 0, 0)
                with writing(self.config) as db:
                    add_event(db, event._replace(reason="vouched", standing="assumed"))
        self.now += days_ago * DAY
        return decision


def samples_of(monitor, name, **labels):
    found = (sample for family in monitor.collect() for sample in family.samples if sample.name == name)
    return [sample.value for sample in found if labels.items() <= sample.labels.items()]


@pytest.fixture
def story(site, monkeypatch):
    # Or a slow machine would reuse figures that a test has just changed.
    monkeypatch.setattr("spamd.metrics.monitor._CHEAP_SECONDS", float("inf"))
    return Story(site)


@pytest.fixture
def month(story):
    story.mail(0.01, "accept", 20)
    story.mail(0.7, "accept", 2)
    story.mail(0.01, "accept", 4, is_sorted=False)
    story.mail(0.2, "accept", 3, label="spam", days_ago=0)
    story.mail(0.95, "tag", 10, guarded=True)
    story.mail(0.95, "tag", label="ham")
    story.mail(0.9999, "quarantine", 5, label="spam")
    story.mail(0.9999, "quarantine", 6)
    story.mail(0.9999, "reject")
    story.mail(0.01, "accept", 2, days_ago=1)
    story.mail(0.01, "accept", 9, days_ago=31, label="spam")
    story.mail(0.9999, "tag", reasons=("GTUBE",))
    story.monitor.decided(LoggedDecision("ff", story.now, b"", unscored("NO_MODEL"), "accept"), 0.3)
    story.monitor.close()
    return story


def test_live_figures_by_hand_after_a_restart(month):
    monitor = Monitor(month.config)
    # 18 spams. λ=1 blocks 3 real messages and passes 3 spams; λ=9, 1 and 3; λ=999, none and 13.
    assert samples_of(monitor, "spamd_tcr", source="feedback") == [18 / 6, 18 / 12, 18 / 13]
    assert samples_of(monitor, "spamd_spam_recall") == pytest.approx([15 / 18, 15 / 18, 5 / 18])
    assert samples_of(monitor, "spamd_spam_precision") == pytest.approx([15 / 18, 15 / 16, 1])
    assert samples_of(monitor, "spamd_judged_messages", **{"lambda": "9"}) == [22, 1, 3, 15]
    assert samples_of(monitor, "spamd_feedback_messages") == [9, 32, 2, 4, 7, 2]
    assert samples_of(monitor, "spamd_score_messages", probability="0.9-0.99") == [11]
    assert samples_of(monitor, "spamd_guarded_ratio") == [10 / 54]


def test_counters(month):
    assert samples_of(month.monitor, "spamd_messages_total") == [41, 12, 11, 1]
    assert samples_of(month.monitor, "spamd_unscored_total") == [1]
    assert samples_of(month.monitor, "spamd_latency_seconds_bucket", le="0.0025") == [64]
    assert samples_of(month.monitor, "spamd_latency_seconds_count") == [65]
    assert samples_of(month.monitor, "spamd_faults_total", cause="spool") == [0]


def test_no_data_gives_no_sample_and_no_errors_only_a_bound(story):
    for name in ("tcr", "tcr_lower_bound", "spam_recall", "guarded_ratio", "model_age_seconds"):
        assert samples_of(story.monitor, f"spamd_{name}") == []
    assert not story.config.state_dir.exists()
    story.mail(0.0001, "accept", 100)
    story.mail(0.9999, "tag", 100)
    assert samples_of(story.monitor, "spamd_tcr") == []
    # A count of 0 is at most 3.69 at 97.5%.
    assert samples_of(story.monitor, "spamd_tcr_lower_bound")[0] == pytest.approx(100 / (2 * 3.69), rel=0.02)


def test_decisions_are_found_by_id_until_their_time_is_up(story):
    decision = story.mail(0.95, "tag", days_ago=44)
    story.monitor.flush()
    assert find_decision(story.config, "0").decision == decision
    story.now += 2 * DAY
    story.mail(0.5, "accept")
    story.monitor.flush()
    assert find_decision(story.config, "0") is None


def test_decisions_wait_for_a_locked_database(story):
    story.mail(0.5, "accept", label="ham")
    with closing(sqlite3.connect(database_path(story.config.state_dir), isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(SpamdError, match="locked"):
            story.monitor.flush()
    story.monitor.flush()
    assert find_decision(story.config, "0").taken == "accept"


def test_a_damaged_database_costs_only_its_own_figures(month):
    database_path(month.config.state_dir).write_bytes(b"not a database" * 100)
    assert samples_of(month.monitor, "spamd_state_readable") == [1, 0, 0, 1, 0]
    assert samples_of(month.monitor, "spamd_tcr") == []
    assert samples_of(month.monitor, "spamd_quarantine_bytes") == [0]


def test_a_model_that_misses_most_spam_cannot_look_good_by_users_who_never_sort(story, site):
    story.mail(0.01, "accept", 300, is_sorted=False)
    story.mail(0.01, "accept", 20)
    story.mail(0.01, "accept", 50, label="spam")
    story.mail(0.95, "tag", 5)
    story.mail(0.01, "accept", 9, days_ago=9, label="spam")
    story.mail(0.95, "tag", 100, is_sorted=False)
    story.monitor.flush()
    with writing(site.state_dir) as db:
        finish_run(db, start_run(db, story.now)._replace(finished=story.now, outcome="unchanged"))
    said = "The model has lately missed 50 of the 55 spams of users who sort their mail."
    assert said in site.ctl("status", check=False).stdout
    assert said in [each.text for each in examine(Subject(story.config, story.now, Machine(site.folder)))]


def test_the_listener_follows_the_config(story, site):
    with socket.create_server((LOOPBACK, site.metrics_port)), pytest.raises(UnavailableError):
        story.monitor.serve()
    story.monitor.serve()
    assert accepts(site.metrics_port)
    site.configure(metrics={"listen": f"{LOOPBACK}:{(port := free_port())}"})
    story.monitor.configure(load_config(site.config_path))
    assert (accepts(site.metrics_port), accepts(port)) == (False, True)
    story.monitor.close()
    assert not accepts(port)


def test_status_tells_the_same_story(month, site):
    month.mail(0.9999, "quarantine", 40, label="spam")
    month.mail(0.9999, "quarantine", label="ham")
    month.monitor.flush()
    with writing(site.state_dir) as db:
        run = start_run(db, month.now - 4 * DAY)
        finish_run(db, run._replace(finished=month.now, outcome="refused", gate="refused", reason="worse"))
    assert samples_of(month.monitor, "spamd_training_gate", result="refused") == [1]

    report = json.loads(site.ctl("status", "--json", check=False).stdout)
    tcr = [sample["value"] for sample in report["samples"] if sample["name"] == "spamd_tcr"]
    assert tcr == samples_of(month.monitor, "spamd_tcr") == [58 / 7, 58 / 21, 58 / 1012]
    done = site.ctl("status", check=False)
    assert done.returncode == os.EX_UNAVAILABLE  # No daemon answers.
    text = done.stdout
    for words in (
        "8.29",
        "2 of 24",
        "7 held and unreviewed",
        "daemon is down",
        "There is no model",
    ):
        assert words in text
    for words in ("cost more than having no filter", "worth 999 spams (TCR 0.06", "Training has not run for"):
        assert words in text


def test_status_shows_the_held_out_figures_or_names_a_damaged_model(trained_site):
    assert "Held-out mail of the active model" in trained_site.ctl("status", check=False).stdout
    array = next(trained_site.state_dir.glob("models/*/*.npy"))
    array.write_bytes(b"damaged")
    report = json.loads(trained_site.ctl("status", "--json", check=False).stdout)
    assert report["model"] is None
    assert array.name in "".join(report["attention"])


def test_a_new_model_on_old_labels_is_shown_as_stale_since_it_only_tags(trained_site):
    models = ModelFolder(trained_site.state_dir)
    model = models.load_active()
    manifest = msgspec.structs.replace(model.manifest, taught=model.manifest.created - 40 * DAY)
    models.activate(models.publish(Model(manifest, model.vocabulary, model.weights)))
    monitor = Monitor(load_config(trained_site.config_path))
    monitor.use_model(models.active())
    age, limit = (samples_of(monitor, f"spamd_model_{name}_seconds")[0] for name in ("age", "stale_after"))
    assert age > limit
    assert "is stale: its newest label" in trained_site.ctl("status", check=False).stdout


def test_an_admin_who_forgot_sudo_is_told_so_and_not_that_there_is_no_model(trained_site, as_root):
    text = trained_site.ctl("status", user="mail", check=False).stdout
    assert text.count("cannot be read") == 2
    assert "with sudo" in text
    done = trained_site.ctl("model", "list", user="mail", check=False)
    assert (done.returncode, done.stderr.endswith("; use sudo\n")) == (os.EX_NOPERM, True)
