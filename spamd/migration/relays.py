"""Adds the hosts whose Received headers the old filter believed to `dns.relays`, in the config file."""

import json
import os
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

import yaml
from msgspec.structs import replace

from spamd import safeio
from spamd.config import Config
from spamd.config.checking import config_from
from spamd.errors import ConfigError
from spamd.migration.plan import Line, Plan

Network = IPv4Network | IPv6Network


def add_relays(plan: Plan, networks: Iterable[tuple[Line, Network, bool]]) -> None:
    """Each network comes with whether it is an exception. The first one that holds a host decides."""
    known, excepted = plan.config.dns.relay_networks(), list[Network]()
    for line, network, is_exception in networks:
        if is_exception:
            excepted.append(network)
        elif network.is_loopback or not network.prefixlen:
            plan.left_out[line] = "loopback needs no entry" if network.prefixlen else "it trusts every host"
        else:
            pieces = [network]
            for hole in excepted:
                pieces = [rest for piece in pieces for rest in _without(piece, hole)]
            for piece in sorted(pieces):
                if not all(_without(piece, each) for each in known):
                    plan.present.add(piece)
                elif (
                    text := str(piece.network_address if piece.num_addresses == 1 else piece)
                ) not in plan.relays:
                    plan.relays.append(text)


def _without(network: Network, hole: Network) -> list[Network]:
    if not network.overlaps(hole):
        return [network]
    return list(network.address_exclude(hole)) if hole.prefixlen > network.prefixlen else []  # type: ignore[arg-type]


def write_relays(path: Path, config: Config, relays: list[str]) -> None:
    """Leave the rest of the file as it is. Raise ConfigError if its layout does not allow that."""
    path, everyone = path.resolve(), (*config.dns.relays, *relays)
    content = _with_relays(path.read_text(encoding="utf-8-sig", errors="replace"), list(everyone)).encode()
    if config_from(content, path) != replace(config, dns=replace(config.dns, relays=everyone)):
        raise ConfigError(f"{path} could not be edited")
    status = path.stat()
    with safeio.replacing(path, status.st_mode & 0o777) as file:
        os.fchown(file.fileno(), status.st_uid, status.st_gid)
        file.write(content)


def _with_relays(text: str, relays: list[str]) -> str:
    listed = json.dumps(relays)
    if not (dns := _entry(yaml.compose(text), "dns")):
        return f"{text.rstrip()}\n\ndns:\n  relays: {listed}\n".lstrip()
    key, section = dns
    if old := _entry(section, "relays"):
        # A list of lines ends with its last item, and the comments after that are the next key's.
        last = old[1].value[-1] if isinstance(old[1], yaml.SequenceNode) and not old[1].flow_style else old[1]
        return f"{text[: old[0].start_mark.index]}relays: {listed}{text[last.end_mark.index :]}"
    if not (isinstance(section, yaml.MappingNode) and section.value):
        return f"{text[: key.start_mark.index]}dns:\n  relays: {listed}{text[section.end_mark.index :]}"
    first = section.value[0][0].start_mark
    gap = ", " if section.flow_style else "\n" + " " * first.column
    return f"{text[: first.index]}relays: {listed}{gap}{text[first.index :]}"


def _entry(node: yaml.Node | None, name: str) -> tuple[yaml.Node, yaml.Node] | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((pair for pair in pairs if pair[0].value == name), None)
