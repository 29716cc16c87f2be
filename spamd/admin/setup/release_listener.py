"""The lines that give an MTA the listener of `quarantine.smtp`.

It scans as port 25 does, but has none of its access restrictions, which the mail has passed already. It
rewrites no header, and lets us pose as the real client.
"""

from collections.abc import Mapping

from spamd.config import Config
from spamd.config.sockets import host_and_port

POSTFIX_OPTIONS = {
    "syslog_name": "postfix/spamd-release",
    "smtpd_authorized_xclient_hosts": "127.0.0.0/8,[::1]/128",
    "local_header_rewrite_clients": "",
    "smtpd_tls_security_level": "none",
    "smtpd_client_restrictions": "",
    "smtpd_helo_restrictions": "",
    "smtpd_sender_restrictions": "",
    "smtpd_relay_restrictions": "permit_mynetworks,reject_unauth_destination",
    "smtpd_recipient_restrictions": "",
    "smtpd_data_restrictions": "",
    "smtpd_end_of_data_restrictions": "",
    "mynetworks": "127.0.0.0/8,[::1]/128",
}
# The listener needs whichever of these the smtpd of port 25 overrides in master.cf.
SCANNING_OPTIONS = (
    "content_filter",
    "smtpd_milters",
    "smtpd_milter_maps",
    "receive_override_options",
    "cleanup_service_name",
)


def postfix_service(config: Config, inherited: Mapping[str, str] | None = None, chroot: bool = True) -> str:
    """Return the lines for master.cf. To find the milters, it must be chrooted as the smtpd of port 25 is."""
    options = (f"{name}={value}" for name, value in {**POSTFIX_OPTIONS, **(inherited or {})}.items())
    lines = "".join(f"  -o {{ {option} }}\n" if " " in option else f"  -o {option}\n" for option in options)
    return f"{config.quarantine.smtp} inet n - {'y' if chroot else 'n'} - - smtpd\n{lines}"


def sendmail_option(config: Config) -> str:
    """Return the line for sendmail.mc."""
    host, port = host_and_port(config.quarantine.smtp)
    family = "inet6" if ":" in host else "inet"
    return f"DAEMON_OPTIONS(`Family={family}, Name=spamd-release, Addr={host}, Port={port}')dnl\n"
