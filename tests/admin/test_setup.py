import os
import pwd
import re
import shlex
import shutil
import subprocess

import pytest

from harness import samples
from harness.postfix import Postfix
from harness.sendmail import Sendmail
from harness.trial import SERVICE_USER, Trial
from spamd.config import load_config
from spamd.model.folder import ModelFolder
from spamd.sender.lists import OFFERS

pytestmark = pytest.mark.usefixtures("postfix_tools")


def snapshot(folder):
    return {
        path: (path.lstat().st_mode, path.lstat().st_uid, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def test_without_apply_it_previews_and_changes_nothing(scratch):
    trial = Trial(scratch, Postfix(scratch, chroot=True))
    trial.add_mail()
    before = snapshot(scratch)
    shown = trial.ctl("setup").stdout
    assert snapshot(scratch) == before
    assert f"{trial.root}/home/*/Maildir/.Junk (2 found)" in shown
    assert "newest 60 real messages and 30 spam" in shown
    assert "smtpd_milters = { unix:spamd-milter/milter.sock, default_action=accept }" in shown
    assert "harshest_action: quarantine" in shown
    assert "lists: []" in shown
    assert all(offer.terms in shown and offer.sees in shown for offer in OFFERS.values())


def test_dovecots_account_for_virtual_users_may_report(scratch):
    trial = Trial(scratch, Postfix(scratch))
    (trial.root / "etc/dovecot").mkdir()
    (trial.root / "etc/dovecot/dovecot.conf").write_text("mail_uid = 5000\n")
    trial.ctl("setup", "--apply")
    assert load_config(trial.site.config_path).training.mail_users == ("5000",)


def test_dns_lists_are_chosen_by_option_or_at_the_terminal(scratch):
    trial = Trial(scratch, Postfix(scratch))
    assert "lists: [psbl, spamcop]" in trial.ctl("setup", "--dns-lists", "PSBL, spamcop").stdout
    assert "choose from spamhaus" in trial.ctl("setup", "--dns-lists", "sorbs", check=False).stderr
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"sorbs\nsurbl dnswl\n")
    argv = trial.site.argv("spamdctl", "setup", "--apply", "--root", trial.root, "--user", SERVICE_USER)
    subprocess.run(argv, stdin=terminal, env=trial.mta.env, capture_output=True, check=True, timeout=120)
    for end in (keyboard, terminal):
        os.close(end)
    assert load_config(trial.site.config_path).dns.lists == ("surbl", "dnswl")
    assert "stays as it is" in trial.ctl("setup", "--dns-lists", "all", check=False).stderr


def test_the_daemon_may_read_an_alias_table_that_was_roots_alone(scratch):
    mta = Postfix(scratch, settings={"virtual_alias_maps": f"texthash:{scratch}/postfix/etc/virtual"})
    table = mta.config_dir / "virtual"
    table.write_text("sales@example.org alice@example.org\n")
    table.chmod(0o600)
    Trial(scratch, mta).ctl("setup", "--apply")
    readable = {
        user: subprocess.run(["test", "-r", table], user=user, group=user, extra_groups=[]).returncode == 0
        for user in (SERVICE_USER, "man")
    }
    assert readable == {SERVICE_USER: True, "man": False}


@pytest.mark.parametrize("kind", [Postfix, Sendmail])
def test_an_applied_site_tags_spam_passes_the_doctor_and_is_safe_to_repeat(scratch, kind):
    mta = Postfix(scratch, chroot=True) if kind is Postfix else Sendmail(scratch)
    trial = Trial(scratch, mta)
    trial.add_mail()
    trial.install()
    state = trial.site.state_dir
    assert ModelFolder(state).load_active().manifest.ham == 60
    assert {path.owner() for path in (state, *state.rglob("*"))} == {SERVICE_USER}

    before = snapshot(scratch)
    assert "None: all is in place." in trial.ctl("setup", "--apply").stdout
    assert snapshot(scratch) == before

    with mta:
        with trial.daemon():
            assert "Faults: 0." in trial.ctl("doctor", check=False).stdout
            assert mta.send(samples.gtube()).code == 250
            assert b"X-Spam-Flag: YES" in mta.delivered()[0]
        assert mta.send(samples.message()).code == 250
        assert len(mta.delivered()) == 2


def test_mailboxes_that_come_after_setup_are_learned_from(scratch):
    trial = Trial(scratch, Postfix(scratch))
    assert "none yet; each training run looks again" in trial.ctl("setup", "--apply").stdout
    trial.add_mail()
    trial.site.run("spamd-train")
    manifest = ModelFolder(trial.root / "var/lib/spamd-milter").load_active().manifest
    assert (manifest.ham, manifest.spam) == (60, 30)


def test_commands_run_with_sudo_leave_nothing_of_roots(scratch):
    trial = Trial(scratch, Postfix(scratch))
    trial.add_mail()
    trial.install()
    site, spam = trial.site, samples.write_folder(scratch / "spam", samples.spam(5, seed=9))
    site.ctl("learn", "spam", spam)
    site.run("spamd-train")
    for arguments in ("model rollback", "quarantine init", "quarantine expire", f"check {spam}"):
        site.ctl(*arguments.split())
    assert site.ctl("status", check=False).returncode == 69
    assert {path.owner() for path in site.state_dir.rglob("*")} == {SERVICE_USER}


def test_units_get_the_sites_paths_and_user(scratch):
    trial = Trial(scratch, Postfix(scratch))
    trial.ctl("setup", "--apply")
    units = trial.root / "etc/systemd/system"
    daemon = (units / "spamd-milter.service").read_text().splitlines()
    assert f"ExecStart={shlex.join(map(str, trial.site.argv('spamd-milter')))}" in daemon
    assert f"User={SERVICE_USER}" in daemon
    assert f"ReadWritePaths={trial.mta.queue_dir}/spamd-milter" in daemon
    assert f"ReadWritePaths={trial.root}/var/lib/spamd-milter" in (units / "spamd-train.service").read_text()
    assert (units / "spamd-train.timer").exists()
    assert not (trial.root / "etc/cron.d").exists()


def test_the_web_page_gets_its_unit_and_the_lines_for_its_server(scratch):
    trial = Trial(scratch, Postfix(scratch))
    assert "not a plain address" in trial.ctl("setup", "--web-url", "mail.example.org", check=False).stderr
    shown = trial.ctl("setup", "--apply", "--web-url", "https://Mail.example.org/spam/").stdout
    assert all(server in shown for server in ("nginx", "Apache", "Caddy"))
    assert load_config(trial.site.config_path).web.url == "https://mail.example.org/spam"
    unit = (trial.root / "etc/systemd/system/spamd-web.service").read_text().splitlines()
    assert f"ExecStart={shlex.join(map(str, trial.site.argv('spamd-web')))}" in unit
    assert f"ReadWritePaths={trial.root}/var/lib/spamd-milter" in unit


def test_cron_takes_the_timers_place_and_keeps_it(scratch):
    trial = Trial(scratch, Postfix(scratch))
    trial.ctl("setup", "--apply", "--cron")
    trial.ctl("setup", "--apply")
    assert f"--reuid={SERVICE_USER} " in (trial.root / "etc/cron.d/spamd-train").read_text()
    assert not (trial.root / "etc/systemd/system/spamd-train.timer").exists()


def test_beside_another_filter_a_site_starts_in_shadow_mode(scratch):
    mta = Postfix(scratch, ["unix:rspamd/milter.sock"], settings={"mynetworks": "127.0.0.1 192.0.2.0/24"})
    trial = Trial(scratch, mta)
    shown = trial.ctl("setup", "--apply").stdout
    config = load_config(trial.site.config_path)
    assert config.milter.shadow
    assert config.milter.trusted_networks == ("192.0.2.0/24",)
    assert config.policy.harshest_action == "tag"
    assert "rspamd, in Postfix's config" in shown
    assert "Not yet: a model needs 20 messages" in shown


def test_what_sudo_left_in_the_state_folder_is_given_to_the_daemon(scratch, trained_state):
    trial = Trial(scratch, Postfix(scratch))
    state = trial.root / "var/lib/spamd-milter"
    shutil.copytree(trained_state, state)
    trial.ctl("setup", "--apply")
    assert {path.stat().st_uid for path in (state, *state.rglob("*"))} == {pwd.getpwnam(SERVICE_USER).pw_uid}


@pytest.mark.parametrize(
    ("config", "arguments", "complaint"),
    [
        ("milter: {socket: 'unix:/run/elsewhere/milter.sock'}", [], "chrooted"),
        ("state_dir: .\nmilter: {socket: 'inet:8891'}", [], "a folder of its own"),
        (None, ["--ham", "/nowhere/*/Maildir"], "/nowhere/*/Maildir: no such mailbox"),
        (None, ["--user", "no-such-user"], "no user no-such-user"),
    ],
)
def test_a_plan_that_cannot_work_is_refused_before_any_change(scratch, config, arguments, complaint):
    trial = Trial(scratch, Postfix(scratch, chroot=True))
    if config:
        trial.site.config_path.write_text(config)
    before = snapshot(scratch)
    done = trial.ctl("setup", "--apply", *arguments, check=False)
    assert done.returncode >= 64
    assert complaint in done.stderr
    assert snapshot(scratch) == before


def test_a_new_site_gets_a_retention_time_and_an_old_one_keeps_its_own(scratch):
    trial = Trial(scratch, Postfix(scratch))
    assert "deleted after 60 days" in trial.ctl("setup", "--apply").stdout
    path = trial.site.config_path
    assert load_config(path).quarantine.keep_unreviewed_days == 60
    path.write_text(re.sub(r"  keep_unreviewed_days:.*\n", "", path.read_text()))
    assert "deleted after" not in trial.ctl("setup", "--apply").stdout
    assert load_config(path).quarantine.keep_unreviewed_days is None


def test_removal_without_a_terminal_shows_the_changes_and_names_the_held_mail(scratch):
    trial = Trial(scratch, mta := Postfix(scratch, chroot=True))
    trial.install()
    trial.site.configure(policy={"harshest_action": "quarantine"}, dns={"checks": False})
    with mta, trial.daemon():
        assert mta.send(samples.gtube()).code == 250
    before = snapshot(mta.config_dir)
    shown = trial.ctl("setup", "--remove").stdout
    assert all(words in shown for words in ("nobody has reviewed: 1.", "smtpd_milters", "Nothing has been"))
    assert snapshot(mta.config_dir) == before
    trial.ctl("setup", "--remove", "--apply")
    assert "spamd-milter" not in mta.run("postconf", "-n")


def test_without_a_mail_server_it_says_so(site):
    done = site.ctl("setup", "--root", site.folder, check=False)
    assert done.returncode == 69
    assert "neither Postfix" in done.stderr
