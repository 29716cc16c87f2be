"""A mail host as an admin has it before spamd comes, and the world outside it."""

import http.client
import imaplib
import json
import re
import smtplib
import ssl
from contextlib import closing
from urllib.parse import urlsplit

import yaml

from harness import samples
from harness.containers import Container
from harness.manual import shown, shown_block
from harness.mta import HELO, SENDER, submit
from harness.processes import wait_until
from harness.site import merged

ALICE = "alice@example.org"
CONFIG = "/etc/spamd-milter/spamd.yaml"
_MAILBOX = """\
useradd --create-home alice
echo alice:secret | chpasswd
cp -r Maildir /home/alice/
chmod 700 /home/alice/Maildir
chown -R alice: /home/alice
"""
_POSTFIX_AND_DOVECOT = """\
printf 'sales@example.org alice\\nann@example.org alice\\n' > /etc/postfix/virtual
chmod 600 /etc/postfix/virtual
postconf -e mydestination=example.org myorigin=example.org mailbox_transport=lmtp:unix:private/dovecot \\
    virtual_alias_maps=texthash:/etc/postfix/virtual smtpd_peername_lookup=no
cat > /etc/dovecot/local.conf <<END
mail_location = maildir:~/Maildir
auth_username_format = %n
service lmtp {
  unix_listener /var/spool/postfix/private/dovecot {
    user = postfix
  }
}
END
systemctl enable --now postfix dovecot
"""
_RELAY = """\
postconf -e myhostname=mx2.example.org mydestination= relay_domains=example.org \\
    relayhost=[mail.example.org] smtp_host_lookup=native smtpd_peername_lookup=no
systemctl enable --now postfix
"""


class Host(Container):
    def take_mail(self):
        self.run(_MAILBOX + _POSTFIX_AND_DOVECOT)
        return self

    def relay_mail(self):
        self.run(_RELAY)
        return self

    def install(self):
        return self.run(shown("install", "apt-get install ./dist/"))

    def set_up(self, *options):
        self.install()
        self.run(" ".join([shown("install", "spamdctl setup --apply"), *options]))
        return self

    def configure(self, text):
        config = merged(yaml.safe_load(self.path(CONFIG).read_text()), yaml.safe_load(text))
        self.path(CONFIG).write_text(yaml.safe_dump(config))

    def hold_spam(self):
        # These machines have no resolver, and with the checks on would only tag.
        self.configure("dns: {checks: false}")
        self.configure(shown_block("quarantine", "policy:").text)
        self.run(shown("quarantine", "systemctl reload spamd-milter"))
        self.await_log("config reloaded")

    def await_log(self, text, unit="spamd-milter"):
        wait_until(lambda: text in self.output(f"journalctl --unit {unit}"), f"{text!r} in the log", 120)

    def send(self, subject, body=None, **envelope):
        """From outside. Without a body, what any spam filter must catch."""
        raw = samples.message(
            subject, body or shown_block("install", "XJS*").text, envelope.get("sender", SENDER)
        )
        with smtplib.SMTP(self.address, local_hostname=HELO, timeout=60) as smtp:
            smtp.ehlo()
            return submit(smtp, raw, **envelope)

    def fetch(self, mailbox, subject, user="alice"):
        """The headers of a message, once it has come."""
        query = f"doveadm fetch -u {user} hdr mailbox '{mailbox}' subject '{subject}'"
        return wait_until(lambda: self.run(query, check=False).stdout, f"{subject!r} in {mailbox}", 60)

    def arrives(self, mailbox, subject):
        assert self.send(subject).code == 250
        return self.fetch(mailbox, subject)

    def move(self, search, source, target, user="alice"):
        with imaplib.IMAP4_SSL(self.address, ssl_context=_ANY_CERTIFICATE, timeout=60) as imap:
            imap.login(user, "secret")
            imap.create(target)
            imap.select(source)
            assert imap.uid("MOVE", imap.uid("SEARCH", search)[1][0].split()[0].decode(), target)[0] == "OK"

    def rows(self, arguments):
        return [json.loads(line) for line in self.output(f"spamdctl {arguments} --json").splitlines()]

    def held(self):
        return {row["subject"]: row["id"] for row in self.rows("quarantine list")}

    def pid(self, unit):
        return int(self.output(f"systemctl show --value --property MainPID {unit}"))

    def servers_files(self):
        return self.output("find /etc/postfix /etc/dovecot -type f -printf '%m ' -exec md5sum {} \\; | sort")

    def serve_web_page(self):
        self.configure(shown_block("web", "web:\n  url").text)
        printed = self.output(shown("web", "sudo spamdctl setup --apply"))
        lines = shown_block("web", "location").text
        assert " ".join(lines.split()) in " ".join(printed.split())
        self.run("apt-get install nginx")
        self.path("/etc/nginx/sites-enabled/mail").write_text(
            f"server {{\nlisten 443 ssl;\ninclude snippets/snakeoil.conf;\n{lines}}}\n"
        )
        self.run("systemctl restart nginx")
        self.await_log("listening on", "spamd-web")

    def visit(self, link):
        """The status and the text of the page that a link leads to."""
        url, headers = urlsplit(link), {"Host": urlsplit(link).netloc}
        with closing(http.client.HTTPSConnection(self.address, context=_ANY_CERTIFICATE, timeout=60)) as web:
            for _ in range(3):
                web.request("GET", f"{url.path}?{url.query}", headers=headers)
                answer = web.getresponse()
                text = answer.read().decode()
                if not answer.getheader("Location"):
                    return answer.status, " ".join(re.sub("<[^>]*>", " ", text).split())
                url = urlsplit(answer.getheader("Location"))
                headers.setdefault("Cookie", answer.getheader("Set-Cookie", "").partition(";")[0])
        raise AssertionError(f"{link} leads to no page")


# Debian signs the machines' certificates itself.
_ANY_CERTIFICATE = ssl.create_default_context()
_ANY_CERTIFICATE.check_hostname, _ANY_CERTIFICATE.verify_mode = False, ssl.CERT_NONE
