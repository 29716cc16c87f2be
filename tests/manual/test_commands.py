"""The how-to pages' commands, typed into a shell as they stand there, with private servers behind them."""

import gzip
import json
import os
import random
import re
import subprocess
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
import yaml

from harness import samples
from harness.commands import COMMANDS
from harness.daemon import Daemon
from harness.manual import shown, shown_block
from harness.mta import delivered_to
from harness.postfix import Postfix
from harness.processes import wait_until
from harness.rig import Rig, headers_of
from harness.web import WebPage
from tests.learning.learner import newsletter

ANN, BOB = "ann@example.org", "bob@example.org"


class Shell:
    """At home in the site's folder. The site is this user's own, so sudo has nothing to do."""

    def __init__(self, site, env=os.environ):
        self._folder = site.folder
        self._env = {**env, "PATH": f"{COMMANDS}:{env['PATH']}", "HOME": str(site.folder)}
        self._env["SPAMD_CONFIG"] = str(site.config_path)

    def __call__(self, command, filled_in=None, status=0):
        for placeholder, value in (filled_in or {}).items():
            assert placeholder in command
            command = command.replace(placeholder, str(value))
        argv = ["bash", "-ec", f'sudo() {{ "$@"; }}\n{command}']
        done = subprocess.run(argv, cwd=self._folder, env=self._env, input="", capture_output=True, text=True)
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout


@pytest.fixture
def sh(site):
    return Shell(site)


@pytest.fixture
def maildir(site):
    samples.write_maildir(site.folder / "Maildir/.Junk", samples.spam(30))
    return samples.write_maildir(site.folder / "Maildir", samples.ham(30))


def configure(site, block):
    site.configure(**yaml.safe_load(block.text))


def rows(learner, *arguments):
    return [json.loads(line) for line in learner.ctl(*arguments, "--json").splitlines()]


def test_a_first_model_and_a_correction(learner, sh, maildir):
    assert "30 real messages and 30 spam" in sh(shown("training", "spamd-train --ham"))
    assert sh(shown("training", "spamd-train")) == ""
    (learner.folder / "message.eml").write_bytes(newsletter(1))
    sh(shown("training", "spamdctl learn spam"))
    assert learner.decide(newsletter(2)).verdict == "spam"
    assert "on 30 real messages" in sh(shown("training", "spamdctl status"), status=os.EX_UNAVAILABLE)


def test_a_users_labels_are_listed_undone_and_shared(trained_learner, sh):
    learner = trained_learner
    learner.learn("ham", newsletter(1), "--user", "mallory")
    assert "mallory" in sh(shown("training", "spamdctl labels list"))
    sh(shown("training", "spamdctl labels undo"))
    assert learner.label(newsletter(1)) is None
    sh(shown("training", "spamdctl labels redo"))
    assert learner.label(newsletter(1)) == "ham"

    learner.learn("spam", b"List-Id: <a.lists.example>\n" + samples.ham(1, seed=5)[0], "--user", "alice")
    assert "alice" in {label.event.user for label in learner.train().unshared}
    sh(shown("training", "spamdctl labels share"))
    assert "alice" not in {label.event.user for label in learner.train().unshared}


def test_mixed_up_folders_are_discarded_or_accepted(trained_learner, sh):
    learner = trained_learner
    learner.train(samples.spam(30, seed=1), samples.ham(30, seed=1))
    assert learner.counts() == (150, 150, 60)
    sh(shown("training", "spamdctl labels discard"))
    assert learner.counts() == (150, 150, 0)
    learner.train(samples.spam(30, seed=2), samples.ham(30, seed=2))
    sh(shown("training", "spamdctl labels accept"))
    assert learner.counts() == (180, 180, 0)


def test_models_are_listed_rolled_back_and_activated(trained_learner, sh):
    models = trained_learner.models
    trained_learner.train(samples.ham(20, seed=1), samples.spam(20, seed=1))
    first, second = models.versions()
    assert all(version in sh(shown("training", "spamdctl model list")) for version in (first, second))
    assert first in sh(shown("training", "spamdctl model show"), {"[VERSION]": first})
    sh(shown("training", "spamdctl model rollback"))
    assert models.active() == first
    sh(shown("training", "spamdctl model activate"), {"VERSION": 2})
    assert models.active() == second


def test_profiles_and_lists(trained_learner, sh):
    learner = trained_learner

    def action(sender, recipient, body="Shall we meet in the library on Monday?"):
        return learner.decide(samples.message(body=body, sender=sender), recipient).action

    configure(learner.site, shown_block("profiles", "profile: average"))
    assert action("a@example.net", BOB, samples.GTUBE) == "reject"
    sh(shown("profiles", "spamdctl user profile"))
    assert f"{ANN}, profile cautious" in learner.ctl("user", "show", ANN)

    sh(shown("profiles", "spamdctl allow add"))
    assert (
        learner.decide(b"From: billing@example.com\n" + without_from(samples.spam(1)[0])).action == "accept"
    )
    sh(shown("profiles", "spamdctl block add --user @"))
    assert action("a@shop.top", ANN) == "tag"
    sh(shown("profiles", "spamdctl block add --user bob"))
    assert [action("a@news.example.net", each) for each in (ANN, BOB)] == ["accept", "reject"]
    assert {"*.top", "@news.example.net"} <= set(sh(shown("profiles", "spamdctl block list")).split())
    sh(shown("profiles", "spamdctl block remove"))
    assert action("a@news.example.net", BOB) == "accept"
    (learner.folder / "pests.txt").write_text("# Shops\nnews.example.net\n")
    sh(shown("profiles", "spamdctl block add --file"))
    assert action("a@news.example.net", BOB) == "reject"


def without_from(raw):
    return re.sub(rb"(?m)^From: .*\n", b"", raw)


def test_links_are_made_and_revoked(site, sh):
    site.configure(milter={"local_domains": ["example.org"]})
    links = {
        "user": sh(shown("web", "sudo spamdctl web link ann@")),
        "admin": sh(shown("web", "sudo spamdctl web link --admin")),
        "pat": sh(shown("web", "sudo spamdctl web link --helpdesk")),
        "dana": sh(shown("web", "sudo spamdctl web link --admin --domain")),
    }

    def working():
        return {whose for whose, link in links.items() if opens(link)}

    with WebPage(site):
        assert working() == {"user", "admin", "pat", "dana"}
        sh(shown("web", "sudo spamdctl web revoke --admin"))
        assert working() == {"user", "admin", "pat"}
        sh(shown("web", "sudo spamdctl web revoke ann@"))
        assert working() == {"admin", "pat"}
        sh(shown("web", "sudo spamdctl web revoke --helpdesk"))
        assert working() == {"admin"}
        sh(shown("web", "sudo spamdctl web revoke --all"))
        assert working() == set()


def opens(link):
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    try:
        browser.open(link.strip(), timeout=60).close()
    except HTTPError as refusal:
        refusal.close()
        return False
    return True


def test_a_backup_is_restored(trained_learner, sh):
    here = {"/var/backups": trained_learner.folder}
    trained_learner.ctl("allow", "add", "before.example")
    sh(shown("backup", "spamdctl backup"), here)
    trained_learner.ctl("allow", "add", "after.example")
    sh(shown("backup", "spamdctl restore /"), here)
    assert [row["entry"] for row in rows(trained_learner, "allow", "list")] == ["@before.example"]


def test_evaluation(learner, sh, maildir):
    assert "30 real" in sh(shown("evaluation", "spamdctl eval --ham"))
    misfiled = samples.spam(1, seed=7)[0]
    learner.train([*samples.ham(40), misfiled], samples.spam(40))
    assert "41 real" in sh(shown("evaluation", "spamdctl eval"))
    sh(shown("evaluation", "spamdctl eval --html"))
    assert "<figure" in (learner.folder / "report.html").read_text()
    (suspect,) = json.loads(sh(shown("evaluation", "spamdctl eval --json")))["mislabelled"]
    sh(shown("evaluation", "spamdctl learn spam"), {"ID-OR-PATH": suspect["id"]})
    assert learner.label(misfiled) == "spam"


def test_studies(site, sh, maildir):
    mail = {"--ham PATH": "--ham Maildir", "--spam PATH": "--spam Maildir/.Junk"}
    assert "picked keywords" in sh(shown("study", "spamdctl study bayes --ham"), mail)
    assert "purposeful" in sh(shown("study", "spamdctl study logistic --ham"), mail)

    header, *lines = shown_block("study", "spam,winner").text.splitlines()
    others = ["1,no,0,2", "0,yes,1,3", "1,yes,0,0", "0,no,3,2"]
    (site.folder / "mail.csv").write_text("\n".join([header, *lines * 20, *others * 6]))
    assert "winner" in sh(shown("study", "spamdctl study logistic --csv"), {"FILE": "mail.csv"})

    for variant in ("bare", "stop", "lemm", "lemm_stop"):
        for number in range(80):
            kind, words = ("spmsg", range(20, 40)) if number >= 40 else ("legit", range(40, 60))
            text = " ".join(map(str, random.Random(number).choices([*words, *range(100, 300)], k=80)))
            path = site.folder / f"pu1/{variant}/part{number % 10 + 1}/{kind}{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"Subject: {number}\n\n{text}\n")
    assert "PU1" in sh(shown("study", "spamdctl study bayes --pu1"), {"FOLDER": "pu1"})


@pytest.fixture
def rig(trained_site, as_root):
    """With the aliases of the page on recipients."""
    site = trained_site
    aliases = f"inline:{{ sales@example.org={BOB}, {{team@example.org = {BOB}, carol@example.org}} }}"
    site.configure(
        milter={"socket_access": "everyone"}, quarantine={"min_free_megabytes": 0, "digest": False}
    )
    configure(site, shown_block("quarantine", "policy:"))
    mta = Postfix(
        site.folder, [site.socket], settings={"virtual_alias_maps": aliases}, release_port=site.release_port
    )
    site.configure(policy={"mta_config": mta.config_dir / "main.cf"})
    with mta, Daemon(site, mta.env) as daemon:
        yield Rig(site, daemon, mta)


def test_held_mail_is_reviewed(rig, learner):
    sh = Shell(rig.site, rig.mta.env)
    for subject in ("Wanted", "Unwanted", "Unknown"):
        rig.mta.send(samples.message(subject, samples.GTUBE), recipients=[ANN, BOB])

    def states():
        return {
            row["subject"]: row["states"] for row in rows(learner, "quarantine", "list", "--state", "all")
        }

    ids = {row["subject"]: {"ID": row["id"]} for row in rows(learner, "quarantine", "list")}
    assert "Unwanted" in sh(shown("quarantine", "spamdctl quarantine list"))
    assert samples.GTUBE in sh(shown("quarantine", "spamdctl quarantine show"), ids["Wanted"])
    assert "GTUBE" in sh(shown("quarantine", "spamdctl explain"), ids["Wanted"])
    sh(shown("quarantine", "spamdctl quarantine release"), ids["Wanted"])
    assert [delivered_to(copy) for copy in rig.mta.delivered()] == [ANN]
    sh(shown("quarantine", "spamdctl quarantine confirm"), ids["Unwanted"])
    sh(shown("quarantine", "spamdctl quarantine delete"), ids["Unknown"])
    assert "0 " in sh(shown("quarantine", "spamdctl quarantine expire"))
    assert states() == {
        "Wanted": {ANN: "released", BOB: "held"},
        "Unwanted": {ANN: "confirmed", BOB: "confirmed"},
    }


def test_the_hold_queue_of_postfix(rig):
    sh = Shell(rig.site, rig.mta.env)
    rig.reload(quarantine={"use_hold_queue": True})
    wanted, unwanted = (rig.mta.send(samples.message(each, samples.GTUBE)).queue_id for each in ("Yes", "No"))
    rig.mta.wait_idle()
    assert f"{wanted}!" in sh(shown("quarantine", "postqueue -p"))
    assert "Subject: Yes" in sh(shown("quarantine", "postcat"), {"QUEUE_ID": wanted})
    sh(shown("quarantine", "postsuper -H"), {"QUEUE_ID": wanted})
    sh(shown("quarantine", "postsuper -d"), {"QUEUE_ID": unwanted})
    assert [headers_of(copy)["Subject"] for copy in wait_until(rig.mta.delivered, "the release")] == ["Yes"]
    assert rig.mta.held() == []


def test_a_user_is_shown_searched_exported_and_erased(rig):
    sh, example = Shell(rig.site, rig.mta.env), shown_block("recipients", "$ spamdctl user show")
    assert sh(example.commands[0]) == example.text.partition("\n")[2]
    sh(f"spamdctl block add --user {BOB} mail.example.net")
    raw = samples.message(sender="news@mail.example.net")
    wait_until(
        lambda: rig.mta.send(raw, recipients=["sales@example.org"]) and rig.held(), "the block to hold"
    )
    found = wait_until(
        lambda: "OWN_LIST" in (text := sh(shown("recipients", "spamdctl find --from"))) and text, "the log"
    )
    assert "To          sales@example.org: held" in found
    sh(shown("recipients", "spamdctl user export"))
    assert len(json.loads((rig.site.folder / "bob.json").read_text())["held"]) == 1
    sh(shown("recipients", "spamdctl user erase"))
    assert rig.held() == []


def test_loading_a_newer_ranking(sh, site):
    origins = ["https://www.example.com", *(f"https://firm{number}.example" for number in range(10_000))]
    (site.folder / "current.csv.gz").write_bytes(gzip.compress("\n".join(origins).encode()))
    assert "Loaded 10,001 domains" in sh(shown("senders", "sudo spamdctl domains load"))
    assert "example.com: widely used" in sh(shown("senders", "sudo spamdctl domains show"))
