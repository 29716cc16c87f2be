"""The how-to pages that change a whole machine."""

import smtplib

from harness.manual import shown, shown_block
from harness.processes import wait_until
from tests.package.hosts import ALICE

REVIEWERS = """\
passdb {
  driver = passwd-file
  args = /etc/dovecot/reviewers
}
userdb {
  driver = passwd-file
  args = /etc/dovecot/reviewers
}
"""
SENDMAIL = """\
useradd --create-home alice
apt-get install sendmail
sed -i 's/Port=smtp, Addr=127.0.0.1/Port=smtp/' /etc/mail/sendmail.mc
sed -i "/^MAILER_DEFINITIONS/i FEATURE(\\`accept_unresolvable_domains')dnl\\nFEATURE(\\`nocanonify')dnl" \\
    /etc/mail/sendmail.mc
sed -i '/^Connect:192.0.2/d' /etc/mail/access
echo example.org >> /etc/mail/local-host-names
sendmailconfig --no-reload </dev/null
systemctl restart sendmail
"""
# There is no network to fetch signatures from, so ClamAV gets one of ours: the word INFECTED.
SIGNATURE = "install -d /var/lib/clamav; echo 'Test.Word:0:*:494e464543544544' > /var/lib/clamav/test.ndb"
NO_FRESHCLAM = """\
cd /etc/systemd/system
mkdir clamav-daemon.{service,socket}.d
printf '[Unit]\\nConditionPathExistsGlob=\\n' | tee clamav-daemon.{service,socket}.d/any.conf
"""
FROM_INSIDE = """\
python3 - <<'END'
import smtplib
with smtplib.SMTP("127.0.0.1") as smtp:
    text = "From: bob@example.org\\r\\nSubject: our own\\r\\n\\r\\nHello"
    smtp.sendmail("bob@example.org", "alice@example.org", text)
with smtplib.SMTP("127.0.0.1", 9725) as smtp:
    smtp.docmd("XCLIENT ADDR=192.0.2.1")
    smtp.ehlo()
    print(*{(smtp.mail("eve@example.net")[0], smtp.rset())[0] for _ in range(61)})
END
"""


def test_postfix_and_dovecot_wired_by_hand(host):
    host.set_up("--leave-mta")
    host.run("rm -r /var/spool/postfix/spamd-milter\n" + shown("postfix", "install -d"))
    host.configure(shown_block("postfix", "milter:").text)
    milters = shown_block("postfix", "smtpd_milters").text.replace("unix:opendkim/opendkim.sock,", "")
    host.run("cat >> /etc/postfix/main.cf", input=milters)
    host.run("cat >> /etc/postfix/master.cf", input=shown_block("quarantine", "127.0.0.1:9725").text)
    host.run("systemctl restart spamd-milter; postfix reload")
    host.run(shown_block("dovecot", "install -d /etc/dovecot/spamd").text)
    assert "Faults: 0." in host.output("spamdctl doctor")
    assert "None: all is in place" in host.output("spamdctl setup --apply")
    host.arrives("Junk", "filed")
    host.move("ALL", "INBOX", "Junk")
    assert "alice" in host.output(shown("dovecot", "spamdctl labels list --source imap"))


def test_sendmail(boot):
    host = boot("mail")
    host.run(SENDMAIL)
    before = host.path("/etc/mail/sendmail.mc").read_text()
    host.set_up()
    assert shown_block("sendmail", "INPUT_MAIL_FILTER").text in host.path("/etc/mail/sendmail.mc").read_text()
    assert "Faults: 0." in host.output("spamdctl doctor")
    assert "mail server" not in host.output("runuser -u spamd-milter -- spamdctl status")
    host.hold_spam()
    assert host.send("wanted").code == 250
    host.run(f"spamdctl quarantine release {host.held()['wanted']}")
    wait_until(lambda: host.succeeds("grep -q 'Subject: wanted' /var/mail/alice"), "the release")
    host.run("apt-get remove spamd-milter")
    assert host.path("/etc/mail/sendmail.mc").read_text() == before
    assert host.send("removed").code == 250
    wait_until(lambda: host.succeeds("grep -q 'Subject: removed' /var/mail/alice"), "mail to flow")


def test_the_web_page_behind_nginx_and_the_helpdesks_sudo(host):
    host.set_up().hold_spam()
    host.send("Held for the page")
    host.serve_web_page()
    host.run(shown("web", "sudo systemctl reload spamd-milter"))
    host.await_log("config reloaded", "spamd-web")
    link = host.output(shown("web", "sudo spamdctl web link ann@"))
    assert "Held for the page" in host.visit(link)[1]
    assert "/spam/" not in host.output("cat /var/log/nginx/*.log")
    host.run("spamdctl quarantine digest")
    host.fetch("INBOX", "held")

    host.run("groupadd helpdesk; useradd --groups helpdesk pat")
    host.run("cat > /etc/sudoers.d/helpdesk", input=shown_block("web", "%helpdesk").text)
    as_pat = "runuser -u pat -- sudo --non-interactive spamdctl web link"
    status, overview = host.visit(host.output(f"{as_pat} --helpdesk"))
    assert status == 200 and "config names the daemon" in overview
    assert not host.succeeds(f"{as_pat} --admin")


def test_review_in_a_mail_client(host):
    host.set_up().hold_spam()
    host.send("before the group")
    host.configure("quarantine: {group: spam-review}")
    host.run(shown_block("quarantine", "useradd --system").text)
    account = shown_block("quarantine", "review:HASH").text.replace(
        "HASH", host.output("doveadm pw -p secret")
    )
    host.path("/etc/dovecot/reviewers").write_text(account)
    host.run("cat >> /etc/dovecot/local.conf; systemctl restart dovecot", input=REVIEWERS)
    host.send("after the group")
    for subject in ("before the group", "after the group"):
        host.move(f'SUBJECT "{subject}"', "INBOX", "Released", user="review")
        host.fetch("INBOX", subject)
    assert "fault=" not in host.output("journalctl --unit spamd-milter")


def test_a_nightly_backup_is_restored_on_a_new_machine(host, boot):
    host.set_up().hold_spam()
    host.send("kept")
    host.run("spamdctl allow add friend@example.net")
    host.run(shown_block("backup", "15 5 ").text.partition(" root ")[2])
    new = boot("mx2").take_mail()
    new.install()
    for path in ("/var/backups/spamd.tar.gz", "/etc/spamd-milter/spamd.yaml"):
        new.path(path).write_bytes(host.path(path).read_bytes())
    new.run(shown("backup", "spamdctl setup --apply"))
    new.run(shown("backup", "spamdctl restore /"))
    assert "Faults: 0." in new.output(shown("backup", "spamdctl doctor"))
    assert "friend@example.net" in new.output("spamdctl allow list")
    new.run(f"spamdctl quarantine release {new.held()['kept']}")
    new.fetch("INBOX", "kept")


def test_a_whole_stack_without_rspamd(host):
    host.install()
    host.run(f"{SIGNATURE}\n{NO_FRESHCLAM}")
    host.run(shown_block("without-rspamd", "apt-get install opendkim").text)
    wait_until(
        lambda: host.succeeds("ss -ltn | grep -q :7357 && test -S /run/clamav/clamd.ctl"), "ClamAV", 120
    )
    host.run(shown_block("without-rspamd", "postconf -e 'smtpd_milters").text)
    host.arrives("Junk", "filed")
    assert host.send("virus", "INFECTED").code == 550
    assert host.send("forged", "Hello", sender="bob@example.org").code == 250
    assert "DKIM-Signature" not in host.fetch("*", "forged")
    with smtplib.SMTP(host.address, local_hostname="mail.example.net") as smtp:
        smtp.ehlo()
        assert {(smtp.mail(ALICE)[0], smtp.rset())[0] for _ in range(61)} == {250, 450}
    # Releases pose as their first client, and must not share its limit.
    assert host.output(FROM_INSIDE) == "250"
    assert "d=example.org" in host.fetch("*", "our own")
