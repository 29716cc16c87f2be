"""Postfix, as setup and the doctor see it."""

import re
from collections.abc import Iterator
from ipaddress import ip_network
from pathlib import Path

from spamd.admin.findings import Finding
from spamd.admin.machine import read_text
from spamd.admin.setup.changes import Change, folder_of, original_of, reload_if_running
from spamd.admin.setup.postfix import findings, wiring
from spamd.admin.setup.postfix.editor import PostfixEditor
from spamd.admin.setup.postfix.milters import Listeners, OurMilter, socket_in_queue
from spamd.config import Config
from spamd.config.sockets import parse_socket
from spamd.mta.postconf import list_entries
from spamd.sender.hops import Network


class Postfix:
    name = "Postfix"

    def __init__(self, main_cf: Path) -> None:
        self.config_path = self.running_config = main_cf
        self._conf = PostfixEditor(main_cf.parent)

    def settings(self) -> str:
        return self._conf.run("-n") + self._conf.run("-M")

    def own_networks(self) -> list[str]:
        # Left to its default, the list is a guess from the interfaces, which may take in strangers.
        explicit = self._conf.get("mynetworks") if self._conf.run("-n", "mynetworks").strip() else ""
        return [str(network) for network in _networks_in(list_entries(explicit)) if not network.is_loopback]

    def smtp_address(self, config: Config) -> tuple[str, int] | None:
        listeners = Listeners(self._conf, config)
        for listener in listeners.behind_proxy or listeners.public:
            host = listener.host or next(iter(list_entries(self._conf.get("inet_interfaces"))), "all")
            if host in ("all", "loopback-only", "0.0.0.0"):
                host = "::1" if self._conf.get("inet_protocols") == "ipv6" else "127.0.0.1"
            return host.strip("[]"), listener.port or 25
        return None

    def best_socket(self) -> Path:
        return socket_in_queue(self._conf)

    def socket_folder(self, config: Config, user: str) -> Iterator[Change]:
        """The folder is setgid, so the socket gets Postfix's group, and the daemon need not be in that."""
        folder = self.best_socket().parent
        if Path(parse_socket(config.milter.socket).path).parent == folder:
            yield from folder_of(user, folder, 0o2750, self._conf.group())

    def wiring(self, config: Config) -> Iterator[Change]:
        return wiring.additions(self._conf, config)

    def ordering(self, config: Config) -> Iterator[Change]:
        """A release poses as the mail's first client, so no signer takes it for ours, whatever the order."""
        yield from ()

    def release_listener(self, config: Config) -> Iterator[Change]:
        return wiring.release_listener(self._conf, config)

    def unwiring(self, config: Config) -> Iterator[Change]:
        return wiring.removal(self._conf, config)

    def leftovers(self) -> list[Path]:
        files = (self.config_path, self._conf.folder / "master.cf")
        return [self.best_socket().parent, *map(original_of, files)]

    def reload(self) -> Iterator[Change]:
        postfix = ("postfix", "-c", str(self._conf.folder))
        yield reload_if_running(self.name, (*postfix, "status"), (*postfix, "reload"))

    def exemption(self, client: str, config: Config) -> str | None:
        listeners = Listeners(self._conf, config)
        mapped = listeners.mapped_milters(client, listeners.inbound[0])
        return "smtpd_milter_maps" if mapped and not OurMilter(self._conf, config).is_in(mapped) else None

    def findings(self, config: Config) -> Iterator[Finding]:
        return findings.find(self._conf, config)


def _networks_in(entries: list[str]) -> Iterator[Network]:
    """Yield the networks that such a list is sure to match. Postfix goes by the first entry that matches."""
    excluded: list[Network] = []
    for entry in entries:
        pattern = entry.lstrip("!")
        is_exclusion = (len(entry) - len(pattern)) % 2
        try:
            network = ip_network(re.sub(r"[][]", "", pattern), strict=False)
        except ValueError:
            # A table, a file or a host name may exclude any later address.
            if is_exclusion or (pattern.startswith("/") and "!" in read_text(Path(pattern))):
                return
            continue
        if is_exclusion:
            excluded.append(network)
        elif "::ffff:" not in pattern:
            yield from _without(network, excluded)


def _without(network: Network, holes: list[Network]) -> Iterator[Network]:
    holes = [hole for hole in holes if hole.version == network.version and hole.overlaps(network)]
    if not holes:
        yield network
    elif all(hole.prefixlen > network.prefixlen for hole in holes):
        for half in network.subnets():
            yield from _without(half, holes)
