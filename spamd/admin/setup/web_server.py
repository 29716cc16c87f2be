"""Makes the lines that put the page behind a web server, and checks that the page answers.

Setup only prints the lines. They pass the sub-path on as it is, and keep the page out of the server's
logs, since a link is a password.
"""

import http.client
from collections.abc import Iterator
from contextlib import closing
from urllib.parse import urlsplit

from spamd.admin.findings import Finding, fine, warning
from spamd.admin.machine import Machine
from spamd.config import Config
from spamd.config.sockets import host_and_port, is_loopback

# The web server shows this when spamd-web is down. The address may be a link, so no Referer must carry it.
_DOWN = (
    "<!DOCTYPE html><title>Spam filter</title><meta name='referrer' content='no-referrer'>"
    "<meta name='viewport' content='width=device-width'><h1>This page is not answering</h1>"
    "<p>No mail is lost. Try again in a few minutes. If you had just pressed Deliver, the message is either "
    "delivered or still held, and this page will then show which."
)


def web_server_lines(config: Config) -> dict[str, str]:
    """Return each web server's lines, under a title that says where they go."""
    host, prefix, listen = urlsplit(config.web.base).netloc, config.web.prefix, config.web.listen
    return {
        f"nginx: in the server block of {host}": _nginx(prefix, listen),
        f"Apache: after `a2enmod proxy_http`, in the VirtualHost of {host}": _apache(prefix, listen),
        f"Caddy: in the site block of {host}": _caddy(prefix, listen),
    }


def _nginx(prefix: str, listen: str) -> str:
    return f"""\
location ^~ {prefix}/ {{
    proxy_pass http://{listen};
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $remote_addr;
    access_log off;
    error_log /dev/null;
    error_page 502 504 = @spamd_down;
}}
location @spamd_down {{
    types {{ }}
    default_type text/html;
    access_log off;
    return 503 "{_DOWN}";
}}
"""


def _apache(prefix: str, listen: str) -> str:
    return f"""\
Define SPAMD_DOWN "{_DOWN}"
<Location {prefix or "/"}>
    ProxyPass http://{listen}{prefix or "/"} retry=0
    ProxyPreserveHost On
    ErrorDocument 502 "${{SPAMD_DOWN}}"
    ErrorDocument 503 "${{SPAMD_DOWN}}"
    ErrorDocument 504 "${{SPAMD_DOWN}}"
</Location>
# In place of this VirtualHost's CustomLog line:
CustomLog ${{APACHE_LOG_DIR}}/access.log combined "expr=%{{REQUEST_URI}} !~ m#^{prefix}(/|$)#"
"""


def _caddy(prefix: str, listen: str) -> str:
    """Caddy logs the address of a request that fails, unless the failure is handled."""
    paths = f"{prefix} {prefix}/*".strip()
    return f"""\
@spamd path {paths}
handle @spamd {{
    skip_log
    reverse_proxy {listen}
}}
handle_errors {{
    header @spamd Content-Type text/html
    respond @spamd "{_DOWN}" 503
}}
"""


def findings(config: Config, machine: Machine) -> Iterator[Finding]:
    settings = config.web
    if not settings.url:
        return
    if not is_loopback(host_and_port(settings.listen)[0]):
        yield warning(
            f"web.listen is {settings.listen}.", "Let only your web server reach it, or use 127.0.0.1."
        )
    if settings.base.startswith("http:") and not is_loopback(urlsplit(settings.base).hostname or ""):
        yield warning(
            "web.url is not https, so links can be read on their way.", "Give the site a certificate."
        )
    try:
        is_ours = _serves_our_page(settings.listen, settings.prefix)
    except (OSError, http.client.HTTPException):
        yield warning(
            f"spamd-web does not answer on {settings.listen}.",
            "systemctl enable --now spamd-web"
            if machine.has_systemd
            else f"Have your supervisor run spamd-web as {machine.user}.",
        )
        return
    if is_ours:
        yield fine(f"The web page answers on {settings.listen}.")
    else:
        yield warning(
            f"What answers on {settings.listen} is not spamd-web with this config.", "Restart spamd-web."
        )


def _serves_our_page(listen: str, prefix: str) -> bool:
    with closing(http.client.HTTPConnection(*host_and_port(listen), timeout=10)) as connection:
        connection.request("GET", f"{prefix}/")
        answer = connection.getresponse()
        return answer.status == 200 and f'action="{prefix}/ask"'.encode() in answer.read(1 << 16)
