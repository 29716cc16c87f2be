"""Each usual fault is made on a site that works, and must be named with its fix."""

import json
import os
import shutil
import signal
import time
from contextlib import suppress

import psutil
import pytest

from harness import CHECKOUT, samples
from harness.dns import LIST_TESTS, DnsServer, refusing_resolver
from harness.postfix import Postfix
from harness.processes import free_port, scratch_folder, wait_until
from harness.trial import SERVICE_USER, Trial
from spamd.admin.health import mail_path, senders
from spamd.admin.health.checks import examine, needs_attention, quick_findings
from spamd.admin.health.installation import check_schedule
from spamd.admin.health.storage import check_quarantine
from spamd.admin.health.subject import Subject
from spamd.admin.machine import Machine
from spamd.admin.setup.dovecot import Dovecot
from spamd.config import Config, load_config
from spamd.config.fields import DAY
from spamd.config.training import TrainingSection
from spamd.quarantine.layout import outbox_of
from spamd.quarantine.links import make_link
from spamd.sender.memory import read_saved
from spamd.store.database import writing
from spamd.web.app import create_app
from tests.web.conftest import Visitor


@pytest.fixture(scope="module")
def working(postfix_tools):
    with scratch_folder() as folder:
        trial = Trial(folder, Postfix(folder, chroot=True))
        trial.add_mail()
        trial.install()
        with trial.daemon() as daemon:
            yield trial, daemon


@pytest.fixture
def trial(working):
    trial, _ = working
    main_cf, config = (trial.mta.config_dir / "main.cf").read_text(), trial.site.config
    with trial.mta:
        yield trial
    (trial.mta.config_dir / "main.cf").write_text(main_cf)
    trial.site.config = config
    trial.site.configure()


def subject(site, days_later=0, machine=None, path=None, seconds=60):
    now = time.time() + days_later * DAY
    return Subject(load_config(site.config_path), now, machine or Machine(site.folder), path, None, seconds)


def faults(trial, days_later=0):
    path = trial.site.config_path
    findings = examine(subject(trial.site, days_later, Machine(trial.root, SERVICE_USER), path))
    return "\n".join(f"{finding.text} {finding.fix}" for finding in findings if finding.level == "fault")


def restart_with(trial, *settings):
    trial.mta.stop()
    trial.mta.run("postconf", "-e", *settings)
    trial.mta.start()


def test_a_working_site_has_no_fault_and_gets_no_mail(trial):
    done = trial.ctl("doctor")
    assert "takes mail and connects to the daemon" in done.stdout
    assert "The daemon scores a trial message" in done.stdout
    assert trial.mta.delivered() == []


def test_mta_not_wired(trial):
    restart_with(trial, "smtpd_milters=")
    done = trial.ctl("doctor", check=False)
    assert done.returncode == 69
    assert "smtpd_milters = { unix:spamd-milter/milter.sock, default_action=accept }" in done.stdout
    assert "without connecting to the daemon" in done.stdout
    site = subject(trial.site, machine=Machine(trial.root, SERVICE_USER))
    assert "mail passes unfiltered" in "".join(needs_attention(site))


def test_a_path_that_the_chroot_cannot_see(trial):
    restart_with(trial, f"smtpd_milters={trial.site.socket}")
    found = faults(trial)
    assert "{ unix:spamd-milter/milter.sock, default_action=accept }" in found
    assert "is deferring mail: 451" in found


def test_socket_permissions(trial):
    folder = trial.mta.queue_dir / "spamd-milter"
    folder.chmod(0o700)
    found = faults(trial)
    assert f"{folder} keeps it out" in found
    assert "without connecting to the daemon" in found
    trial.ctl("setup", "--apply")
    assert faults(trial) == ""


def test_a_daemon_that_is_not_there(trial):
    trial.site.configure(milter={"socket": f"unix:{trial.mta.queue_dir}/mistyped.sock"})
    assert "There is no socket at" in faults(trial)
    trial.site.configure(milter={"socket": f"inet:127.0.0.1:{free_port()}"})
    assert "The daemon is not running" in faults(trial)


def test_a_daemon_that_hangs(working):
    trial, daemon = working
    processes = [psutil.Process(daemon.pid), *psutil.Process(daemon.pid).children()]
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    findings = list(mail_path.check_daemon(site := subject(trial.site, seconds=0.2)))
    attention = needs_attention(site)
    for process in reversed(processes):
        process.send_signal(signal.SIGCONT)
    (finding,) = findings
    assert "does not answer" in finding.text and finding.text in attention[0]


def reload(trial, daemon, **config):
    log = trial.root.parent / "daemon.log"
    reloads = log.read_text().count("config reloaded")
    trial.site.configure(**config)
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: log.read_text().count("config reloaded") > reloads, "the reload")


def test_a_daemon_that_answers_but_cannot_score(working, trial):
    _, daemon = working
    reload(trial, daemon, milter={"deadline_seconds": 1})
    scorers = [child for child in psutil.Process(daemon.pid).children() if "scorer" in child.name()]
    assert scorers
    for process in scorers:
        process.suspend()
    try:
        finding = dict(quick_findings(subject(trial.site)))["scoring"]
        assert trial.mta.send(samples.message()).code == 250
    finally:
        for process in scorers:
            with suppress(psutil.NoSuchProcess):
                process.resume()
    assert (finding.level, "(SCORER_TIMEOUT), so mail passes unscored" in finding.text) == ("fault", True)
    reload(trial, daemon, **trial.site.usual)
    trial.mta.clear()
    said = "passed unscored (SCORER_TIMEOUT)"
    wait_until(lambda: said in "".join(needs_attention(subject(trial.site))), "the decision log")


def test_status_the_doctor_and_the_overview_name_the_same_troubles(working, trial):
    trial.site.configure(milter={"shadow": True})
    config = load_config(trial.site.config_path)
    wait_until(lambda: not read_saved(config).resolver_ok, "the daemon to test its resolver")
    attention = json.loads(trial.site.ctl("status", "--json").stdout)["attention"]
    with writing(config) as db:
        link = make_link(config, db, "admin", "root", time.time())
    page = Visitor(create_app(lambda: config), link).first
    assert len(page.all(".attention li")) == len(attention) and all(each in page.text for each in attention)
    assert "nothing needs attention" not in page.text
    assert all(words in "".join(attention) for words in ("shadow mode", "The resolver gives no answer"))
    findings = [f"{finding.text} {finding.fix}" for finding in examine(subject(trial.site))]
    assert [findings.count(each) for each in attention] == [1] * len(attention)


def test_without_systemd_no_advice_names_it(site, trained_state):
    shutil.copytree(trained_state, site.state_dir)
    (site.folder / "etc/systemd/system/timers.target.wants").mkdir(parents=True)
    (site.folder / "etc/systemd/system/timers.target.wants/spamd-train.timer").touch()
    site.configure(web={"url": "https://mail.example.org", "listen": f"127.0.0.1:{free_port()}"})
    findings = examine(subject(site, days_later=9))
    advice = " ".join(finding.fix for finding in findings)
    assert "supervisor start spamd-milter" in advice
    assert "supervisor run spamd-web" in advice
    assert "cron's log" in advice
    assert "ctl " not in advice.replace("spamdctl", "")


def test_an_mta_that_is_down(trial):
    trial.mta.stop()
    trial.site.configure(policy={"harshest_action": "quarantine"})
    found = faults(trial)
    assert f"Postfix on 127.0.0.1:{trial.mta.port} does not answer" in found
    assert "The listener for released mail" in found


def test_a_stale_model_and_training_that_has_stopped(trial):
    found = faults(trial, days_later=40)
    assert "is stale: its newest label is 40 days old" in found
    assert "Training has not run for 40 days" in found


def test_no_model_a_damaged_one_and_roots_files(trial, scratch):
    state = shutil.copytree(trial.site.state_dir / "models", scratch / "state/models").parent
    shutil.chown(state, SERVICE_USER)
    trial.site.configure(state_dir=state)
    assert f"chown -hR --from=root {SERVICE_USER} {state}" in faults(trial)
    next(state.glob("models/*/weights.npy")).write_bytes(b"")
    assert "damaged" in faults(trial)
    shutil.rmtree(state / "models")
    assert "model" not in faults(trial)
    assert "There is no model" in trial.ctl("doctor", check=False).stdout


def test_the_resolver_is_checked_and_a_refusing_list_is_named_without_its_key(site):
    key = "abcdefghij0123456789abcdef"
    refusal = f"{key}.multi.uribl.example A 127.0.0.1"
    server = DnsServer(site.folder, [*LIST_TESTS, refusal], {f"{key}.multi.uribl.example": "redirect"})
    paid = {"uribl": f"{key}.multi.uribl.example"}
    site.configure(dns={"resolvers": [server.address], "lists": ["spamcop", "uribl"], "paid_zones": paid})
    with server:
        shown = site.ctl("doctor", "--root", site.folder, check=False).stdout
    assert "ok       The DNS list spamcop answers" in shown
    assert "FAULT    The DNS list uribl refuses our queries" in shown
    assert "holds the key of a DNS list, and every user can read it" in shown
    assert key not in shown
    site.configure(dns={"resolvers": [refusing_resolver()]})
    (finding,) = senders.check_dns(subject(site))
    assert "The resolver gives no answer" in finding.text


def test_an_alias_table_that_cannot_be_read(trial):
    restart_with(trial, f"virtual_alias_maps=texthash:{trial.mta.config_dir}/missing")
    assert "An alias table cannot be read" in faults(trial)


def test_cron_not_running(site, scratch):
    (scratch / "etc/cron.d").mkdir(parents=True)
    assert next(check_schedule(subject(site))).level == "warning"
    shutil.copy(CHECKOUT / "conf/cron/spamd-train", scratch / "etc/cron.d")
    assert "cron is not running" in next(check_schedule(subject(site))).text
    os.makedirs(scratch / "proc/7")
    (scratch / "proc/7/comm").write_text("cron\n")
    assert next(check_schedule(subject(site))).level == "ok"


def test_copies_that_the_mta_does_not_take(site):
    config = load_config(site.config_path)
    outbox_of(config).mkdir(parents=True)
    (outbox_of(config) / "copy").touch()
    assert not [each for each in check_quarantine(subject(site)) if "waiting" in each.text]
    os.utime(outbox_of(config) / "copy", (0, 0))
    assert [each.level for each in check_quarantine(subject(site)) if "waiting" in each.text] == ["fault"]


def test_disk_full(trial):
    trial.site.configure(quarantine={"min_free_megabytes": shutil.disk_usage(trial.root).total})
    assert "is full" in faults(trial)


@pytest.mark.parametrize(
    ("postfix", "mail_users", "warnings"),
    [
        ("virtual_transport = lmtp:unix:private/dovecot-lmtp", ["mail"], []),
        ("mailbox_command = /usr/lib/dovecot/dovecot-lda", ["8"], []),
        ("smtpd_sasl_type = dovecot\nlmtp unix - - y - - lmtp", ["mail"], ["does not seem to deliver"]),
        ("mailbox_transport = lmtp:unix:private/dovecot", ["vmail"], ["Dovecot runs as mail"]),
    ],
)
def test_a_wired_dovecot_that_gets_no_mail_or_may_not_report(tmp_path, postfix, mail_users, warnings):
    (tmp_path / "etc/dovecot").mkdir(parents=True)
    (tmp_path / "etc/dovecot/dovecot.conf").write_text(
        "userdb {\n driver = static\n args = uid=mail gid=mail home=/srv/%n\n}\n"
        "!include_try spamd/dovecot.conf\n"
    )
    config = Config(training=TrainingSection(mail_users=tuple(mail_users)))
    findings = Dovecot(Machine(tmp_path)).findings(config, postfix)
    assert all(text in finding.text for text, finding in zip(warnings, findings, strict=True))
