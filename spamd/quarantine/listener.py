"""The lines that give an MTA the listener of `quarantine.smtp`.

It runs no milter, so released mail is neither caught again nor DKIM-signed, and it rewrites no header.
"""

from spamd.config import Config
from spamd.config.endpoints import host_and_port

POSTFIX_OPTIONS = {
    "syslog_name": "postfix/spamd-release",
    "smtpd_milters": "",
    "content_filter": "",
    "receive_override_options": "no_milters,no_header_body_checks",
    "local_header_rewrite_clients": "",
    "smtpd_tls_security_level": "none",
    "smtpd_client_restrictions": "permit_mynetworks,reject",
    "smtpd_helo_restrictions": "",
    "smtpd_sender_restrictions": "",
    "smtpd_relay_restrictions": "permit_mynetworks,reject",
    "smtpd_recipient_restrictions": "",
    "mynetworks": "127.0.0.0/8,[::1]/128",
}


def postfix_service(config: Config) -> str:
    """For master.cf."""
    options = "".join(f"  -o {name}={value}\n" for name, value in POSTFIX_OPTIONS.items())
    return f"{config.quarantine.smtp} inet n - y - - smtpd\n{options}"


def sendmail_option(config: Config) -> str:
    """For sendmail.mc."""
    host, port = host_and_port(config.quarantine.smtp)
    family = "inet6" if ":" in host else "inet"
    options = f"Family={family}, Name=spamd-release, Addr={host}, Port={port}, InputMailFilters="
    return f"DAEMON_OPTIONS(`{options}')dnl\n"
