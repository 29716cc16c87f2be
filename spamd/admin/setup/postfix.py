"""Postfix: where its smtpd can reach us, and our place among its milters."""

import grp
import os
import pwd
import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_network
from itertools import takewhile
from pathlib import Path

from spamd.admin.findings import Finding, fault, warning
from spamd.admin.machine import account, obstacle, read_text
from spamd.admin.setup.changes import (
    Change,
    addition_to,
    command,
    folder_of,
    keep_original,
    original_of,
)
from spamd.admin.setup.postfix_editor import PostfixEditor, override_text
from spamd.admin.setup.release_listener import POSTFIX_OPTIONS, SCANNING_OPTIONS, postfix_service
from spamd.config import Config
from spamd.config.sockets import SocketAddress, host_and_port, parse_socket
from spamd.errors import ConfigError
from spamd.mta.postconf import Parameter, Service, list_entries
from spamd.mta.programs import succeeds
from spamd.sender.hops import Network

SOCKET_FOLDER = "spamd-milter"
_SUBMISSION_PORTS = (465, 587)
_PROTOCOL = "6"
# Only ever keys for a table look-up: what it says of these, it says of mail from anywhere.
_OUTSIDE_CLIENTS = ("203.0.113.77", "2001:db8:ffff::77")
# Where main.cf sets one of these, the release listener must not inherit it.
_NOT_FOR_RELEASES = ("smtpd_proxy_filter", "smtpd_upstream_proxy_protocol")
_USES_SMTPD_MILTERS = re.compile(r"\$[{(]?smtpd_milters\b[})]?")


class Postfix:
    name = "Postfix"

    def __init__(self, main_cf: Path) -> None:
        self.config_path = self.running_config = main_cf
        self._conf = PostfixEditor(main_cf.parent)
        self._queue = self._conf.queue
        self._services = self._conf.services()

    def settings(self) -> str:
        return self._conf.run("-n") + self._conf.run("-M")

    def own_networks(self) -> list[str]:
        # Left to its default, the list is a guess from the interfaces, which may take in strangers.
        explicit = self._conf.get("mynetworks") if self._conf.run("-n", "mynetworks").strip() else ""
        return [str(network) for network in _networks_in(list_entries(explicit)) if not network.is_loopback]

    def smtp_address(self, config: Config) -> tuple[str, int] | None:
        for listener in self._after_proxy(parse_socket(config.milter.socket)) or self._inbound_listeners():
            host = listener.host or next(iter(list_entries(self._conf.get("inet_interfaces"))), "all")
            if host in ("all", "loopback-only", "0.0.0.0"):
                host = "::1" if self._conf.get("inet_protocols") == "ipv6" else "127.0.0.1"
            return host.strip("[]"), listener.port or 25
        return None

    def best_socket(self) -> Path:
        """Under the queue folder, which a chrooted smtpd sees too."""
        return self._queue / SOCKET_FOLDER / "milter.sock"

    def socket_folder(self, config: Config, user: str) -> Iterator[Change]:
        """Setgid: the socket gets Postfix's group, and the daemon need not be in it."""
        if Path(parse_socket(config.milter.socket).path).parent == self.best_socket().parent:
            yield from folder_of(user, self.best_socket().parent, 0o2750, self._group())

    def wiring(self, config: Config) -> Iterator[Change]:
        ours = parse_socket(config.milter.socket)
        for service in self._inbound(ours):
            self._require_that_milters_see_mail(ours, service)
        wanted = self._wanted_milters(ours)
        for parameter, entries in wanted.items():
            if parameter.service is None:
                yield from self._keep_local_mail_as_it_is(entries[:-1])
            yield self._conf.change(parameter, entries, "filter last, and pass mail if spamd is down")
        for service in self._reinjection_listeners(config):
            parameter = self._conf.in_force("smtpd_milters", service)
            if parameter in wanted or self._names_us(self._conf.entries("smtpd_milters", service), ours):
                why = "mail that comes back from the content filter is not filtered again"
                yield self._conf.change(
                    Parameter("smtpd_milters", service), self._others(parameter, ours), why
                )

    def ordering(self, config: Config) -> Iterator[Change]:
        """A release poses as the mail's first client, so no signer takes it for ours, whatever the order."""
        yield from ()

    def release_listener(self, config: Config) -> Iterator[Change]:
        ours, listener = parse_socket(config.milter.socket), self._release_listener(config)
        if listener and not self._is_our_listener(listener):
            return
        inbound = self._inbound(ours)[0]
        present = self._conf.overrides(listener) if listener else {}
        options = {name: value for name, value in present.items() if name not in SCANNING_OPTIONS}
        options |= POSTFIX_OPTIONS | {name: "" for name in _NOT_FOR_RELEASES if self._conf.get(name)}
        if re.search(r"(?m)^smtpd_client_\w+_rate_limit\b", self._conf.run("-n")):
            # A release poses as the mail's first client, and would count against that client's limits.
            options["smtpd_client_event_limit_exceptions"] = "static:all"
        options |= {
            name: value for name, value in self._conf.overrides(inbound).items() if name in SCANNING_OPTIONS
        }
        if milters := self._wanted_milters(ours).get(Parameter("smtpd_milters", inbound)):
            options["smtpd_milters"] = override_text(milters)
        chroot = self._conf.is_chrooted(inbound)
        master_cf = self._conf.folder / "master.cf"
        why = "a listener for released mail and digests"
        addition = addition_to(master_cf, postfix_service(config, options, chroot), why)
        if listener is None:
            yield addition
        elif (present, self._conf.is_chrooted(listener)) != (options, chroot):

            def replace() -> None:
                keep_original(master_cf)
                self._conf.run("-MX", f"{listener.name}/inet")
                addition.make()

            yield Change(
                f"Replace in {master_cf}: {why}, which scans as port 25 does", addition.lines, replace
            )

    def unwiring(self, config: Config) -> Iterator[Change]:
        ours = parse_socket(config.milter.socket)
        now, before = self._conf.written(), self._conf.written_before_setup()
        self._require_that_maps_pass_mail(ours, now)
        listeners = [s for s in self._listeners() if self._is_our_listener(s)]
        parameters = [
            Parameter(name, service)
            for service in (None, *(s for s in self._services if s not in listeners))
            for name in ("smtpd_milters", "non_smtpd_milters")
        ]
        shared = self._others(Parameter("smtpd_milters"), ours)
        was_wired = self._names_us(list_entries(self._conf.get("smtpd_milters")), ours)
        for parameter in (parameter for parameter in parameters if parameter.key in now):
            names_us = self._names_us(list_entries(self._conf.get(*parameter)), ours)
            entries, original = self._others(parameter, ours), before.get(parameter.key)
            if parameter.key != "smtpd_milters" and _USES_SMTPD_MILTERS.search(now[parameter.key]):
                # It loses us with that list, unless it names us itself.
                written = list_entries(now[parameter.key])
                names_us = self._names_us(written, ours)
                entries = [entry for entry in written if not self._is_meant_for(entry, ours)]
            inherited = self._others(Parameter(parameter.name), ours) if parameter.service else []
            # Setup keeps us off a content filter's way back by giving that listener a list of its own.
            is_way_back = was_wired and parameter.service and parameter.service.is_on_loopback
            if original is None and (names_us or is_way_back) and _same(entries, inherited):
                yield self._conf.deletion(parameter)
            elif names_us:
                yield self._conf.change(parameter, entries, "the other milters alone")
            elif was_wired and original not in (None, now[parameter.key]):
                was = list_entries(original or "")
                if _same(_spelled_out(was, shared), entries):
                    yield self._conf.change(parameter, was, "as before setup")
        for listener in listeners:
            argv = ("postconf", "-c", str(self._conf.folder), "-MX", f"{listener.name}/inet")
            yield command("Take out the listener for released mail", *argv)

    def leftovers(self) -> list[Path]:
        return [
            self.best_socket().parent,
            *map(original_of, (self.config_path, self._conf.folder / "master.cf")),
        ]

    def reload(self) -> Iterator[Change]:
        postfix = ("postfix", "-c", str(self._conf.folder))
        reload = command("Reload Postfix, if it is running", *postfix, "reload")
        yield reload._replace(make=lambda: succeeds(*postfix, "status") and reload.make())

    def exemption(self, client: str, config: Config) -> str | None:
        ours = parse_socket(config.milter.socket)
        mapped = self._mapped_milters(client, self._inbound(ours)[0])
        return "smtpd_milter_maps" if mapped and not self._names_us(mapped, ours) else None

    def findings(self, config: Config) -> Iterator[Finding]:
        yield from self._socket_access(config)
        yield from self._unseen_submission()
        yield from self._clients_with_other_milters(parse_socket(config.milter.socket))
        if (listener := self._release_listener(config)) and not self._is_our_listener(listener):
            yield from self._borrowed_listener(config, listener)

    def _unseen_submission(self) -> Iterator[Finding]:
        for service in self._submission():
            if "no_milters" in self._conf.entries("receive_override_options", service):
                fix = "Take no_milters out of its receive_override_options."
            elif self._conf.entries("smtpd_proxy_filter", service):
                fix = "Use content_filter in place of its smtpd_proxy_filter."
            else:
                continue
            yield warning(
                f"No milter gets the mail of {service.name}, so a hijacked login goes unnoticed.", fix
            )

    def _clients_with_other_milters(self, ours: SocketAddress) -> Iterator[Finding]:
        """DISABLE is meant, but a list that was written before spamd came only lacks it."""
        inbound = self._inbound(ours)[0]
        for table in self._conf.entries("smtpd_milter_maps", inbound):
            text = _source_of(table)
            for clients, result in re.findall(r"(?m)^(!?[\[\da-fA-F][\[\]\da-fA-F.:/]*)[ \t]+(.+)", text):
                if result.strip().upper() != "DISABLE" and not self._names_us(list_entries(result), ours):
                    yield warning(
                        f"Mail from {clients} is not filtered: {table} gives it other milters.",
                        f"Unless you mean that, add {self._entry(ours, inbound)} to its line.",
                    )

    def _borrowed_listener(self, config: Config, listener: Service) -> Iterator[Finding]:
        """`quarantine.smtp` names an smtpd of the site's own, which set-up leaves alone."""
        fix = "Set quarantine.smtp to a free port, and `spamdctl setup --apply` adds a listener there."
        inbound = self._inbound(parse_socket(config.milter.socket))[0]
        for name in ("content_filter", "smtpd_milters"):
            if self._conf.entries(name, inbound) and not self._conf.entries(name, listener):
                yield fault(f"Released mail is not scanned: {listener.name} has no {name}.", fix)
        for name in ("smtpd_data_restrictions", "smtpd_end_of_data_restrictions"):
            rules = takewhile(lambda rule: not rule.startswith("permit"), self._conf.entries(name, listener))
            if set(rules) - {"reject_unauth_pipelining"}:
                yield warning(f"{name} may refuse a release or a digest on {listener.name}.", fix)

    def _socket_access(self, config: Config) -> Iterator[Finding]:
        path, owner = Path(parse_socket(config.milter.socket).path), self._owner()
        if path.is_socket() and (blocking := obstacle(owner, path, os.W_OK)):
            yield fault(
                f"Postfix's user {owner.pw_name} cannot connect to {path}: {blocking} keeps it out.",
                f"Give the socket's folder the group {self._group()} and mode 2750, let all enter the "
                "folders above it, and restart spamd-milter. `spamdctl setup --apply` mends its own folder.",
            )

    def _owner(self) -> pwd.struct_passwd:
        name = self._conf.get("mail_owner")
        if (owner := account(name)) is None:
            raise ConfigError(f"{self.config_path}: this machine has no user {name}, which is mail_owner")
        return owner

    def _group(self) -> str:
        return grp.getgrgid(self._owner().pw_gid).gr_name

    def _listeners(self) -> list[Service]:
        return [s for s in self._services if s.kind == "inet" and s.program in ("smtpd", "postscreen")]

    def _submission(self) -> list[Service]:
        """Their mail shows who the users' correspondents are, and whether a login is hijacked."""
        return [
            service
            for service in self._listeners()
            if service.port in _SUBMISSION_PORTS
            or self._conf.overrides(service).get("smtpd_sasl_auth_enable", "").lower() == "yes"
        ]

    def _inbound_listeners(self) -> list[Service]:
        """Those on port 25; behind a proxy or a port mapping, the first."""
        listeners = [service for service in self._listeners() if service.port not in _SUBMISSION_PORTS]
        return [service for service in listeners if service.port == 25] or listeners[:1]

    def _inbound(self, ours: SocketAddress) -> list[Service]:
        """The smtpd services that are to show us the mail from outside."""
        return self._after_proxy(ours) or self._front()

    def _front(self) -> list[Service]:
        behind_postscreen = [s for s in self._services if s.kind == "pass" and s.program == "smtpd"]
        front = [s for s in self._inbound_listeners() if s.program == "smtpd"] + behind_postscreen
        if not front:
            raise ConfigError(
                f"{self._conf.folder}/master.cf has no smtpd service that takes mail from outside"
            )
        return front

    def _after_proxy(self, ours: SocketAddress) -> list[Service]:
        """Behind a before-queue filter, the smtpd that takes its mail back, if the admin has put us there."""
        front = self._front()
        if not all(self._conf.entries("smtpd_proxy_filter", service) for service in front):
            return []
        return [
            service
            for service in self._inner_listeners(front)
            if self._names_us(list_entries(self._conf.overrides(service).get("smtpd_milters", "")), ours)
        ]

    def _inner_listeners(self, inbound: list[Service]) -> list[Service]:
        return [
            service
            for service in self._listeners()
            if service.is_on_loopback and service.port not in _SUBMISSION_PORTS
            if service not in (*inbound, *self._inbound_listeners()) and not self._is_our_listener(service)
        ]

    def _reinjection_listeners(self, config: Config) -> list[Service]:
        """Where a content filter hands mail back, and milters run. A FILTER rule may send mail to it too."""
        inbound = self._inbound(parse_socket(config.milter.socket))
        has_filter = any(self._conf.entries("content_filter", service) for service in inbound)
        marks = {"content_filter", "receive_override_options"} if has_filter else {"content_filter"}
        return [
            service
            for service in self._inner_listeners(inbound)
            if marks & self._conf.overrides(service).keys()
            if not self._conf.entries("content_filter", service)
            if "no_milters" not in self._conf.entries("receive_override_options", service)
        ]

    def _release_listener(self, config: Config) -> Service | None:
        _, port = host_and_port(config.quarantine.smtp)
        return next((s for s in self._services if s.kind == "inet" and s.port == port), None)

    def _is_our_listener(self, service: Service) -> bool:
        return self._conf.overrides(service).get("syslog_name") == POSTFIX_OPTIONS["syslog_name"]

    def _require_that_milters_see_mail(self, ours: SocketAddress, service: Service) -> None:
        entry = self._entry(ours, service)
        if proxy := self._conf.entries("smtpd_proxy_filter", service):
            target = re.sub(r"^(?:inet:)?\[?(.*?)\]?:(\w+)$", r"[\1]:\2", proxy[0])
            raise ConfigError(
                f"Postfix's service {service.name} has an smtpd_proxy_filter, under which no milter gets the "
                "message, so nothing would be filtered. Either:\n"
                f"- run that filter after the queue: set `content_filter = smtp:{target}` in place of "
                "smtpd_proxy_filter; or\n"
                "- in master.cf, give the smtpd that takes mail back from that filter "
                f"`-o smtpd_milters={override_text([entry])}`, and no `no_milters`.\n"
                "Then run `spamdctl setup --apply`."
            )
        if "no_milters" in self._conf.entries("receive_override_options", service):
            raise ConfigError(
                f"Postfix's service {service.name} runs no milter: "
                "take no_milters out of its receive_override_options"
            )
        for client in _OUTSIDE_CLIENTS:
            if (mapped := self._mapped_milters(client, service)) and not self._works(mapped, ours, service):
                raise ConfigError(
                    f"smtpd_milter_maps overrides smtpd_milters, and gives mail from outside, such as from "
                    f"{client}, `{', '.join(mapped)}`: that line of the table needs {entry} last"
                )

    def _require_that_maps_pass_mail(self, ours: SocketAddress, written: dict[str, str]) -> None:
        """Those tables are the admin's, so we edit none."""
        for service in (None, *self._services):
            if (parameter := Parameter("smtpd_milter_maps", service)).key not in written:
                continue
            for table in list_entries(self._conf.get(*parameter)):
                for entry in list_entries(re.sub("#.*", "", _source_of(table))):
                    if self._is_meant_for(entry, ours) and not self._is_sound(entry):
                        raise ConfigError(
                            f"{table} names {entry}, which stops mail once spamd is gone: take it out first"
                        )

    def _mapped_milters(self, client: str, service: Service) -> list[str]:
        tables = self._conf.entries("smtpd_milter_maps", service)
        return list_entries(self._conf.look_up(client, tables) or "")

    def _wanted_milters(self, ours: SocketAddress) -> dict[Parameter, list[str]]:
        """Each list that incoming or submitted mail passes and that lacks us, as it should be."""
        # Of the services that share a list, the one with the least sight of / counts.
        services = sorted(self._inbound(ours) + self._submission(), key=self._conf.is_chrooted)
        lists = {self._conf.in_force("smtpd_milters", service): service for service in services}
        return {
            parameter: [*self._others(parameter, ours), self._entry(ours, service)]
            for parameter, service in lists.items()
            if not self._works(list_entries(self._conf.get(*parameter)), ours, service)
            if not all(self._mapped_milters(client, service) for client in _OUTSIDE_CLIENTS)
        }

    def _others(self, parameter: Parameter, ours: SocketAddress) -> list[str]:
        """As the admin wrote them, unless we are hidden in a $parameter."""
        entries = list_entries(self._conf.get(*parameter))
        if not self._names_us(entries, ours):
            entries = list_entries(self._conf.get(*parameter, expand=False))
        return [entry for entry in entries if not self._is_meant_for(entry, ours)]

    def _entry(self, ours: SocketAddress, service: Service) -> str:
        # Old DKIM guides lower the protocol for all milters.
        protocol = "" if self._conf.get("milter_protocol") == _PROTOCOL else f", protocol={_PROTOCOL}"
        return f"{{ {self._address(ours, service)}, default_action=accept{protocol} }}"

    def _names_us(self, entries: list[str], ours: SocketAddress) -> bool:
        return any(self._is_meant_for(entry, ours) for entry in entries)

    def _works(self, entries: list[str], ours: SocketAddress, service: Service) -> bool:
        return any(self._reaches(entry, ours, service) and self._is_sound(entry) for entry in entries)

    def _address(self, ours: SocketAddress, service: Service) -> str:
        path = Path(ours.path)
        if ours.path and path.is_relative_to(self._queue):
            return f"unix:{path.relative_to(self._queue)}"
        if ours.path and self._conf.is_chrooted(service):
            raise ConfigError(
                f"Postfix's smtpd is chrooted in {self._queue} and cannot see {path}: "
                f"set milter.socket to unix:{self.best_socket()} in spamd's config"
            )
        return ours.for_postfix

    def _reaches(self, entry: str, ours: SocketAddress, service: Service) -> bool:
        theirs = _socket_of(entry)
        if theirs is None or not (ours.path and theirs.path):
            return theirs is not None and theirs.port == ours.port
        path = theirs.path.lstrip("/") if self._conf.is_chrooted(service) else theirs.path
        return os.path.realpath(self._queue / path) == os.path.realpath(ours.path)

    def _is_meant_for(self, entry: str, ours: SocketAddress) -> bool:
        """Whether an entry names us, though it may not work."""
        theirs = _socket_of(entry)
        if theirs is None or not theirs.path:
            return theirs is not None and theirs.port == ours.port
        return SOCKET_FOLDER in Path(theirs.path).parts or str(self._queue / theirs.path) == ours.path

    def _is_sound(self, entry: str) -> bool:
        own = dict(re.findall(r"(\w+)\s*=\s*(\w+)", entry))
        wanted = {"default_action": "accept", "protocol": _PROTOCOL}
        return all((own.get(name) or self._conf.get(f"milter_{name}")) == wanted[name] for name in wanted)

    def _keep_local_mail_as_it_is(self, others: list[str]) -> Iterator[Change]:
        """DKIM guides set `non_smtpd_milters = $smtpd_milters`, which would now take us in too."""
        entries = list_entries(self._conf.get("non_smtpd_milters", expand=False))
        if any(map(_USES_SMTPD_MILTERS.fullmatch, entries)):
            why = "mail from local programs keeps its present milters"
            yield self._conf.change(Parameter("non_smtpd_milters"), _spelled_out(entries, others), why)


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


def _spelled_out(entries: list[str], smtpd_milters: list[str]) -> list[str]:
    return [
        milter
        for entry in entries
        for milter in (smtpd_milters if _USES_SMTPD_MILTERS.fullmatch(entry) else [entry])
    ]


def _same(entries: list[str], others: list[str]) -> bool:
    return override_text(entries) == override_text(others)


def _source_of(table: str) -> str:
    """With continued lines joined."""
    source = Path(table.rpartition(":")[2])
    return re.sub(r"\n[ \t]+", " ", read_text(source)) if source.is_absolute() else ""


def _socket_of(entry: str) -> SocketAddress | None:
    with suppress(ValueError, IndexError):
        return parse_socket(entry.strip("{}").replace(",", " ").split()[0])
    return None
