"""The ways that Postfix can lead mail past a milter, or through it twice, each tried on a running site."""

import json
import os

import pytest

from harness import samples
from harness.postfix import Postfix
from harness.processes import free_port, scratch_folder
from harness.trial import SERVICE_USER, Trial
from spamd.admin.health.mail_path import check_mta, check_wiring
from spamd.admin.health.subject import Subject
from spamd.admin.machine import Machine
from spamd.admin.setup.plan import Choices, mta_changes, survey
from spamd.config import load_config
from spamd.errors import ConfigError

OURS = "{ unix:spamd-milter/milter.sock, default_action=accept }"
OURS_IN_MASTER = "{unix:spamd-milter/milter.sock,default_action=accept}"
FIRST_RELEASE_OPTIONS = (
    "-o syslog_name=postfix/spamd-release -o smtpd_milters= -o content_filter= "
    "-o receive_override_options=no_milters,no_header_body_checks -o smtpd_timeout=77s"
)


@pytest.fixture(scope="module")
def installed(postfix_tools):
    with scratch_folder() as folder:
        trial = Trial(folder, Postfix(folder, chroot=True))
        trial.install()
        trial.site.configure(policy={"harshest_action": "quarantine"}, quarantine={"digest": False})
        trial.site.configure(dns={"checks": False})
        with trial.daemon():
            yield trial


@pytest.fixture
def trial(installed):
    mta = installed.mta
    saved = {name: (mta.config_dir / name).read_text() for name in ("main.cf", "master.cf")}
    config = installed.site.config
    yield installed
    mta.stop()
    for name, text in saved.items():
        (mta.config_dir / name).write_text(text)
    for path in mta.mail_dir.glob("*/Maildir/new/*"):
        path.unlink()
    installed.site.config = config
    installed.site.configure()


def add_scanner(trial, options=""):
    """A second smtpd stands for a filter and the way back from it. Its Received header shows that it ran."""
    port = free_port()
    with (trial.mta.config_dir / "master.cf").open("a") as master:
        master.write(
            "smtp unix - - n - - smtp\n"
            f"127.0.0.1:{port} inet n - y - - smtpd -o myhostname=scanner.example.org "
            f"-o content_filter= -o smtpd_proxy_filter= {options}\n"
        )
    return port


def set_up(trial):
    trial.mta.backdate_config()
    changes = mta_changes(survey(Machine(trial.root, SERVICE_USER), trial.site.config_path, Choices()))
    for change in changes:
        change.make()
        trial.mta.backdate_config()
    return len(changes)


def complaints(trial):
    """What the doctor says against the mail server, restarted with its present config."""
    trial.mta.stop()
    trial.mta.start()
    site = Subject(load_config(trial.site.config_path), 0, Machine(trial.root))
    findings = [*check_wiring(site), *check_mta(site)]
    return "\n".join(f"{finding.text} {finding.fix}" for finding in findings if finding.level != "ok")


def held_and_released(trial):
    assert trial.mta.send(samples.gtube() + os.urandom(8).hex().encode()).code == 250
    assert trial.mta.delivered() == []
    (held,) = map(json.loads, trial.site.ctl("quarantine", "list", "--json").stdout.splitlines())
    trial.site.ctl("quarantine", "release", held["id"])
    (copy,) = trial.mta.delivered()
    return copy


@pytest.mark.parametrize("where", ["main.cf", "master.cf"])
def test_a_release_passes_the_content_filter_and_is_not_held_again(trial, where):
    mta, listener = trial.mta, trial.site.config["quarantine"]["smtp"]
    scanner = f"content_filter=smtp:[127.0.0.1]:{add_scanner(trial)}"
    mta.run(
        "postconf",
        *(["-e", scanner] if where == "main.cf" else ["-P", f"127.0.0.1:{mta.port}/inet/{scanner}"]),
    )
    mta.run("postconf", "-M", f"{listener}/inet={listener} inet n - y - - smtpd {FIRST_RELEASE_OPTIONS}")
    found = complaints(trial)
    assert "may skip your virus scanner" in found
    assert "mail that comes back from the content filter is not filtered again" in found

    assert (set_up(trial), set_up(trial)) == (2, 0)
    assert complaints(trial) == ""
    assert mta.run("postconf", "-Ph", f"{listener}/inet/smtpd_timeout").strip() == "77s"
    assert b"by scanner.example.org" in held_and_released(trial)


def test_data_restrictions_cannot_refuse_a_release_on_our_listener_and_are_named_on_another(trial):
    refusal = "check_sender_access inline:{sender@example.net=REJECT}"
    trial.mta.run("postconf", "-e", f"smtpd_data_restrictions={refusal}")
    trial.mta.run("postconf", "-P", f"127.0.0.1:{trial.mta.port}/inet/smtpd_data_restrictions=")
    assert complaints(trial) == ""
    assert held_and_released(trial)
    trial.site.configure(quarantine={"smtp": f"127.0.0.1:{trial.mta.release_port}"})
    assert "smtpd_data_restrictions may refuse a release" in complaints(trial)


@pytest.mark.parametrize("way", ["after the queue", "behind the proxy"])
def test_under_a_proxy_filter_both_say_so_and_their_ways_work(trial, way):
    mta, port = trial.mta, add_scanner(trial, "-o smtpd_milters=")
    mta.run("postconf", "-e", f"smtpd_proxy_filter=127.0.0.1:{port}")
    assert "smtpd_proxy_filter, under which no milter gets the message" in complaints(trial)
    mta.send(samples.gtube())
    assert b"X-Spam" not in mta.delivered()[0]
    mta.clear()
    with pytest.raises(ConfigError) as refusal:
        set_up(trial)

    if way == "after the queue":
        advice = f"content_filter = smtp:[127.0.0.1]:{port}"
        mta.run("postconf", "-e", advice, "smtpd_proxy_filter=")
    else:
        advice = f"smtpd_milters={OURS_IN_MASTER}"
        mta.run("postconf", "-P", f"127.0.0.1:{port}/inet/{advice}")
    assert advice in str(refusal.value)
    set_up(trial)
    assert complaints(trial) == ""
    assert held_and_released(trial)


@pytest.mark.parametrize(
    ("table", "milters", "complaint", "filtered"),
    [
        ("127.0.0.0/8 DISABLE", OURS, "", True),
        (f"0.0.0.0/0 {OURS}\n::/0 {OURS}", "", "", True),
        ("0.0.0.0/0 DISABLE", OURS, f"line of the table needs {OURS} last", False),
        ("192.0.2.0/24\n {unix:av.sock,default_action=accept}", OURS, "192.0.2.0/24 is not filtered", False),
    ],
)
def test_the_doctor_follows_milter_maps(trial, table, milters, complaint, filtered):
    mta = trial.mta
    (mta.config_dir / "by-client").write_text(f"{table}\n")
    mta.run(
        "postconf", "-e", f"smtpd_milter_maps=cidr:{mta.config_dir}/by-client", f"smtpd_milters={milters}"
    )
    found = complaints(trial)
    assert complaint in found if complaint else found == ""
    mta.send(samples.message())
    assert (b"X-Spam-Status" in mta.delivered()[0]) == filtered


def test_milters_that_are_switched_off_are_named(trial):
    trial.mta.run("postconf", "-e", "receive_override_options=no_milters")
    with pytest.raises(ConfigError, match="take no_milters out"):
        set_up(trial)
