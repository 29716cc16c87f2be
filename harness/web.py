"""spamd-web as a child process, and Debian's web servers in front of it."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from harness.debian import unpack
from harness.processes import LOOPBACK, Server, output_of, running, wait_for_server
from harness.site import Site

_APACHE_MODULES = ("mpm_event", "authz_core", "proxy", "proxy_http")


class WebPage(Server):
    process: subprocess.Popen[bytes]

    def __init__(self, site: Site, env: Mapping[str, str] | None = None) -> None:
        super().__init__(site.folder / "web.log")
        self.site = site
        self.argv = [sys.executable, "-m", "spamd.cli.web", "--config", str(site.config_path)]
        self._env = {**os.environ, **(env or {})}

    def start(self) -> None:
        self.process = self._running.enter_context(running(self.argv, self.log_path, self._env))
        wait_for_server(self.process, self.site.web_port, self.log_path)

    def link(self, *whose: str) -> str:
        return self.site.ctl("web", "link", *whose).stdout.strip()


class WebServer(Server):
    """With these lines in its one site, which otherwise logs every request."""

    def __init__(
        self, kind: Literal["nginx", "Apache", "Caddy"], folder: Path, port: int, lines: str
    ) -> None:
        folder.mkdir(0o755)
        super().__init__(folder / "server.log")
        self._kind, self._folder, self._port, self._lines = kind, folder, port, lines

    def start(self) -> None:
        package, configure = {
            "nginx": ("nginx", self._nginx),
            "Apache": ("apache2-bin", self._apache),
            "Caddy": ("caddy", self._caddy),
        }[self._kind]
        unpacked, folder = unpack(package), str(self._folder)
        argv, text = configure(unpacked.root, self._folder / "config")
        (self._folder / "config").write_text(text)
        homes = dict.fromkeys(("APACHE_LOG_DIR", "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), folder)
        process = self._running.enter_context(running(argv, self.log_path, unpacked.env | homes))
        wait_for_server(process, self._port, self.log_path)

    def all_logs(self) -> str:
        return "".join(path.read_text(errors="replace") for path in self._folder.glob("*.log"))

    def _nginx(self, root: Path, config: Path) -> tuple[list[str | Path], str]:
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = " ".join(f"{kind}_temp_path {self._folder}/{kind};" for kind in kinds)
        return [root / "usr/sbin/nginx", "-e", "stderr", "-c", config], (
            f"daemon off; pid {self._folder}/pid; error_log {self._folder}/error.log; events {{}}\n"
            f"http {{ {temporary} access_log {self._folder}/access.log;\n{self._nginx_site()}}}\n"
        )

    def _nginx_site(self) -> str:
        return f"server {{ listen {LOOPBACK}:{self._port};\n{self._lines}}}\n"

    def _apache(self, root: Path, config: Path) -> tuple[list[str | Path], str]:
        modules = root / "usr/lib/apache2/modules"
        return [root / "usr/sbin/apache2", "-DFOREGROUND", "-f", config], (
            "".join(f"LoadModule {name}_module {modules}/mod_{name}.so\n" for name in _APACHE_MODULES)
            + f"ServerRoot {self._folder}\nServerName localhost\nPidFile pid\nErrorLog error.log\n"
            f"User nobody\nGroup nogroup\nListen {LOOPBACK}:{self._port}\nDocumentRoot {self._folder}\n"
            'LogFormat "%h \\"%r\\" %>s \\"%{Referer}i\\"" combined\nCustomLog other-hosts.log combined\n'
            f"<VirtualHost *>\n{self._lines}</VirtualHost>\n"
        )

    def _caddy(self, root: Path, config: Path) -> tuple[list[str | Path], str]:
        return [root / "usr/bin/caddy", "run", "--adapter", "caddyfile", "--config", config], (
            "{\nadmin off\nauto_https off\n}\n"
            f"http://{LOOPBACK}:{self._port} {{\nbind {LOOPBACK}\nlog\n{self._lines}}}\n"
        )


class Balancer(WebServer):
    """nginx with https, in front of several hosts. Each request goes to the first of them that is running."""

    def __init__(self, folder: Path, port: int, lines: str, hosts: Sequence[str]) -> None:
        """`lines` are those of the first host."""
        super().__init__("nginx", folder, port, lines.replace(f"//{hosts[0]};", "//hosts;"))
        self._hosts = hosts

    def _nginx_site(self) -> str:
        pem = self._folder / "server.pem"
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        output_of(["openssl", "req", "-x509", *key, "-subj", f"/CN={LOOPBACK}", "-keyout", pem, "-out", pem])
        first, *spares = self._hosts
        return (
            f"upstream hosts {{ server {first}; {' '.join(f'server {each} backup;' for each in spares)} }}\n"
            f"server {{ listen {LOOPBACK}:{self._port} ssl;\n"
            f"ssl_certificate {pem}; ssl_certificate_key {pem};\n{self._lines}}}\n"
        )
