"""A private Exim, with Debian's own ACL for the end of a message. It needs root.

Each session is a process of its own, as under inetd, so that a client can have any address. It has no
network, so it can ask no resolver, and reaches the daemon only by a unix socket.
"""

import smtplib
import subprocess
from pathlib import Path

from harness.debian import ARCHITECTURE, unpack
from harness.mta import DOMAIN, EVERYONE_ELSE, HELO, REMOTE_CLIENT, USERS, MailServer
from harness.network import connection_from, private_network
from harness.processes import LOOPBACK, free_port

HOST = f"mx.{DOMAIN}"
MAILBOX_USER = "mail"

CONFIG = """\
CONFDIR = {home}
{settings}
primary_hostname = {host}
exim_user = {user}
exim_group = {user}
deliver_drop_privilege = true
spool_directory = {home}/spool
log_file_path = {home}/spool/%slog
keep_environment = LD_LIBRARY_PATH : LD_PRELOAD : ^NSS_WRAPPER_
tls_advertise_hosts =
hostlist relay_from_hosts = {loopback}
acl_smtp_rcpt = acl_check_rcpt
acl_smtp_data = acl_check_data

begin acl
acl_check_rcpt:
  accept control = dkim_disable_verify
.include {debian}/acl/20_exim4-config_local_deny_exceptions
.include {debian}/acl/40_exim4-config_check_data

begin routers
users:
  driver = accept
  local_parts = {users}
  address_data = $local_part_data
  transport = maildir
others:
  driver = accept
  address_data = {everyone_else}
  transport = maildir

begin transports
maildir:
  driver = appendfile
  maildir_format
  directory = {mail_dir}/$address_data/Maildir
  return_path_add
  envelope_to_add
  headers_add = Delivered-To: $local_part@$domain

begin authenticators
plain:
  driver = plaintext
  public_name = PLAIN
  server_condition = true
  server_set_id = $auth2
"""


class Exim(MailServer):
    def __init__(self, folder: Path, settings: str, acl: str) -> None:
        """The main `settings` may name CONFDIR/spamd.acl, which holds `acl`."""
        super().__init__(folder, free_port())
        package = unpack("exim4-daemon-heavy", "libnss-wrapper")
        self.log_path = self.home / "spool/mainlog"
        self.config_path = self.home / "exim4.conf"
        self._argv: list[str | Path] = [
            package.root / "usr/sbin/exim4",
            "-C",
            self.config_path,
            "-odf",
            "-bs",
        ]
        # Exim will not start without Debian's account for it, even where its config names another.
        self._env = package.env | {
            "LD_PRELOAD": f"{package.root}/usr/lib/{ARCHITECTURE}/libnss_wrapper.so",
            "NSS_WRAPPER_PASSWD": f"{self.home}/passwd",
            "NSS_WRAPPER_GROUP": f"{self.home}/group",
            "NSS_WRAPPER_HOSTS": f"{self.home}/hosts",
        }
        for table, line in (("passwd", "Debian-exim:x:8:8::/:/bin/false"), ("group", "Debian-exim:x:8:")):
            (self.home / table).write_text(f"{Path('/etc', table).read_text()}{line}\n")
        (self.home / "hosts").write_text(f"{LOOPBACK} {HOST} localhost\n")
        (self.home / "spamd.acl").write_text(acl)
        self.config_path.write_text(
            CONFIG.format(
                settings=settings,
                home=self.home,
                host=HOST,
                loopback=LOOPBACK,
                user=MAILBOX_USER,
                users=" : ".join(USERS),
                everyone_else=EVERYONE_ELSE,
                mail_dir=self.mail_dir,
                debian=package.root / "etc/exim4/conf.d",
            )
        )
        self._make_maildirs(MAILBOX_USER)

    def start(self) -> None:
        """Nothing runs between sessions."""

    def connect(
        self, client: str | None = REMOTE_CLIENT, login: str | None = None, helo: str = HELO
    ) -> smtplib.SMTP:
        smtp = smtplib.SMTP(local_hostname=helo)
        smtp.sock, theirs = connection_from(client or LOOPBACK)
        smtp.sock.settimeout(120)
        with theirs, private_network():
            session = subprocess.Popen(
                self._argv, stdin=theirs.fileno(), stdout=theirs.fileno(), env=self._env
            )
        self._running.callback(session.wait)
        self._running.callback(session.kill)
        smtp.getreply()
        smtp.ehlo()
        if login:
            smtp.login(login, "any")
        return smtp

    def is_idle(self) -> bool:
        return not any(self.home.glob("spool/input/*-H"))

    def held(self) -> list[str]:
        return []

    def release_held(self, queue_id: str) -> None:
        raise LookupError(f"Exim has no milter that could have held {queue_id}")
