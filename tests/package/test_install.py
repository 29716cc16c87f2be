"""The life of an installation, by the manual, on a clean Debian 12 under systemd."""

from harness import samples
from harness.manual import shown, shown_block
from harness.processes import wait_until
from tests.package.hosts import CONFIG

OWN_SIEVE = """\
echo 'require ["fileinto", "mailbox"]; if header :is "subject" "invoice" { fileinto :create "Bills"; }' \\
    > /etc/dovecot/site.sieve
printf 'plugin {\\n  sieve_before = /etc/dovecot/site.sieve\\n}\\n' >> /etc/dovecot/local.conf
"""
RESOLVER = """\
apt-get install unbound
cat > /etc/unbound/unbound.conf <<END
server:
    module-config: iterator
    local-zone: "." static
    local-data: ". NS ns.invalid."
    local-data: ". SOA ns.invalid. admin.invalid. 1 3600 600 86400 300"
    local-data: 'example.net TXT "v=spf1 ip4:192.0.2.1 -all"'
END
systemctl restart unbound
"""
NEXT_PACKAGE = """\
dpkg-deb --raw-extract dist/*.deb /tmp/next
sed -i '/^Version:/s/$/.1/' /tmp/next/DEBIAN/control
mkdir /tmp/dist
dpkg-deb -Znone --build /tmp/next /tmp/dist
cd /tmp
"""
COMPLETION = """\
. /usr/share/bash-completion/completions/spamdctl
COMP_WORDS=(spamdctl quar) COMP_CWORD=1
_spamdctl_completion spamdctl
echo "${COMPREPLY[*]}"
"""
WITH_PIP = "tar -C /root -xf checkout.tar\nexport PIP_NO_INDEX=1 PIP_FIND_LINKS=/mnt/libraries\n"
LEFTOVERS = "find /etc /opt /usr /var/lib /var/spool -name '*spamd*' -not -path '/var/lib/dpkg/*'"


def test_install_set_up_upgrade_remove_and_purge(host):
    host.run(OWN_SIEVE + RESOLVER)
    before = host.servers_files()

    host.install()
    assert not host.succeeds("command -v gcc cc pip pip3 /opt/spamd-milter/bin/pip")
    assert not host.succeeds("systemctl is-active spamd-milter spamd-web spamd-train.timer")
    assert host.output("stat -c %U /var/lib/spamd-milter") == "spamd-milter"
    assert "@" in host.output("dpkg-query --showformat '${Maintainer}' --show spamd-milter")
    assert "spamdctl quarantine release" in host.output("zcat /usr/share/man/man8/spamdctl.8.gz")
    assert host.output(COMPLETION) == "quarantine"
    assert host.output("systemd-analyze verify --man=no /lib/systemd/system/spamd-* 2>&1") == ""
    assert "make deb REPORTS=1" in host.run("spamdctl eval --html /tmp/report.html", check=False).stderr
    host.run(f"spamdctl --config {CONFIG}.example model list")
    assert "Nothing has been changed" in host.output(shown("install", "spamdctl setup"))
    assert host.servers_files() == before

    host.run(shown("install", "spamdctl setup --apply"))
    assert "Faults: 0. Warnings: 0." in host.output(shown("install", "spamdctl doctor"))
    headers = host.arrives("INBOX", "tagged")
    assert "X-Spam-Flag: YES" in headers
    assert "spf=pass" in headers
    host.run(shown("dovecot", "spamdctl setup --apply --dovecot"))
    assert "None: all is in place" in host.output("spamdctl setup --apply")
    host.arrives("Junk", "filed")
    host.arrives("Bills", "invoice")
    host.move("NOT BODY GTUBE", "Junk", "Roskakori")
    host.move("NOT BODY GTUBE", "Junk", "INBOX")
    assert [(row["user"], row["ham"]) for row in host.rows("labels list --source imap")] == [("alice", 1)]
    assert "alice" in host.output("spamdctl user show sales@example.org")

    wired, daemon = (host.servers_files(), host.rows("model list")), host.pid("spamd-milter")
    host.run(NEXT_PACKAGE + shown_block("install", "apt-get install ./dist/").text)
    assert host.output("dpkg-query --showformat '${Version}' --show spamd-milter").endswith(".1")
    assert host.pid("spamd-milter") not in (0, daemon)
    assert (host.servers_files(), host.rows("model list")) == wired
    host.arrives("Junk", "upgraded")

    host.run(shown("install", "apt-get remove spamd-milter"))
    assert host.servers_files() == before
    assert not host.succeeds("pgrep -u spamd-milter || ls /opt/spamd-milter")
    assert "X-Spam" not in host.arrives("INBOX", "removed")
    assert host.path(CONFIG).exists()

    host.run(shown("install", "apt-get purge spamd-milter"))
    assert host.output(LEFTOVERS) == ""
    assert not host.succeeds("getent passwd spamd-milter")
    host.arrives("INBOX", "purged")


def test_the_units_train_restart_and_come_up_at_boot(host):
    host.install()
    assert "Faults: 0." in host.output(shown_block("README", "sudo spamdctl setup").text)
    assert host.output("find /etc/systemd -type f -name '*spamd*'") == ""
    status = host.path(f"/proc/{host.pid('spamd-milter')}/status").read_text()
    assert all(line in status for line in ("CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"))
    assert host.output(f"ls /proc/{host.pid('spamd-milter')}/root/home") == ""

    # The timer makes up for a night that it has missed, and the run reads a private Maildir.
    samples.write_maildir(host.path("/home/alice/Maildir/.Junk"), samples.spam(5, seed=1))
    host.run("mkdir /etc/systemd/system/spamd-train.timer.d")
    host.path("/etc/systemd/system/spamd-train.timer.d/now.conf").write_text(
        "[Timer]\nRandomizedDelaySec=0\n"
    )
    host.run("touch -d '2 days ago' /var/lib/systemd/timers/stamp-spamd-train.timer")
    host.stop()
    host.start()
    host.await_log("40 real messages and 35 spam", "spamd-train")
    host.await_log("model 0002-")
    assert "model=0002-" in host.arrives("INBOX", "rebooted")

    config, daemon = host.path(CONFIG).read_text(), host.pid("spamd-milter")
    host.path(CONFIG).write_text(f"{config}policy: {{}}\n")
    assert not host.succeeds("systemctl reload spamd-milter")
    assert "given twice" in host.run("spamdctl doctor", check=False).stderr
    assert host.pid("spamd-milter") == daemon
    host.path(CONFIG).write_text(config)

    for signal in ("KILL", "STOP"):
        daemon = host.pid("spamd-milter")
        host.run(f"kill -{signal} {daemon}")
        wait_until(lambda before=daemon: host.pid("spamd-milter") not in (0, before), "a new daemon", 180)
        host.run("systemctl start spamd-milter")
        assert "X-Spam-Flag: YES" in host.arrives("INBOX", f"after {signal}")
    host.await_log("Watchdog timeout")

    host.run("systemctl stop spamd-milter")
    assert "X-Spam" not in host.arrives("INBOX", "unfiltered")
    host.run(shown("install", "spamdctl setup --remove") + " --apply")
    assert not host.succeeds("systemctl is-enabled spamd-milter spamd-train.timer")
    assert not host.succeeds("systemctl is-active spamd-milter spamd-train.timer")


def test_the_package_takes_over_the_first_release_and_purge_keeps_held_mail(host):
    host.run(
        "apt-get install python3-venv libmilter1.0.1\n"
        "python3 -m venv /opt/spamd-milter\n"
        "/opt/spamd-milter/bin/pip install --no-index first-release/*.whl\n"
        "ln -s /opt/spamd-milter/bin/spamd* /usr/local/bin/\n"
        "spamdctl setup --apply"
    )
    host.run(RESOLVER)
    host.configure("policy: {harshest_action: quarantine}")
    host.run("systemctl restart spamd-milter")
    assert [host.send(subject).code for subject in ("wanted", "kept")] == [250, 250]
    before = (
        host.servers_files(),
        host.path(CONFIG).read_text(),
        host.output("spamdctl model list").count("*"),
    )

    assert "moved to /opt/spamd-milter.pip" in host.install().stdout
    assert (host.servers_files(), host.path(CONFIG).read_text(), 1) == before
    assert host.output("dpkg --verify spamd-milter") == ""
    assert not host.path("/opt/spamd-milter/bin/pip").exists()
    host.send("under the old unit")
    assert "The units are not those" in host.run("spamdctl doctor", check=False).stdout
    assert "A first model" not in host.output("spamdctl setup --apply")
    assert "Faults: 0." in host.output("spamdctl doctor")
    host.run("cmp /{etc,lib}/systemd/system/spamd-milter.service")
    assert host.held().keys() == {"wanted", "kept", "under the old unit"}
    host.run(f"spamdctl quarantine release {host.held()['wanted']}")
    host.fetch("INBOX", "wanted")

    # Even where the milter was made mandatory.
    host.run("postconf -e smtpd_milters=unix:spamd-milter/milter.sock; postfix reload")
    host.run("apt-get remove spamd-milter")
    host.arrives("INBOX", "removed")
    assert host.output("find /etc/systemd /usr/local/bin -name '*spamd*'") == ""
    host.run("apt-get purge spamd-milter")
    assert host.succeeds("grep -rq 'Subject: kept' /var/lib/spamd-milter")


def test_pip_installs_upgrades_and_is_removed(host):
    def with_pip(block):
        host.run(WITH_PIP + block.text.replace("/path/to/checkout", "/root/checkout"))

    before = host.servers_files()
    with_pip(shown_block("install", "apt-get install python3-venv"))
    host.run("apt-get install cron; spamdctl setup --apply --cron")
    assert "Training is scheduled by cron" in host.output("spamdctl doctor")
    daemon = host.pid("spamd-milter")
    with_pip(shown_block("install", "/opt/spamd-milter/bin/pip install --upgrade"))
    assert host.pid("spamd-milter") not in (0, daemon)
    assert "X-Spam-Flag: YES" in host.arrives("INBOX", "upgraded")
    host.run("spamdctl setup --remove --apply\n" + shown("install", "rm -r /opt/spamd-milter"))
    assert host.servers_files() == before
    assert host.output("find /etc/systemd /etc/cron.d /usr/local/bin /opt -name '*spamd*'") == ""
    host.arrives("INBOX", "removed")
