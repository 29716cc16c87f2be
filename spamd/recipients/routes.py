"""The smart hosts through which the MTA sends mail for other sites."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from spamd.config import Config
from spamd.errors import UnavailableError
from spamd.mta.postconf import Postconf, list_entries
from spamd.recipients.refresh import mta_config

_BY_SENDER = ("sender_dependent_relayhost_maps", "sender_dependent_default_transport_maps")
_NEXT_HOP = re.compile(r"\[([^]]*)\]|[^\s,:]+")


def may_be_smart_host(config: Config, next_hop: str) -> bool:
    """Return whether the MTA may route outside recipients to this next hop, or True if that is unknown."""
    if (path := mta_config(config)) is None:
        return False
    with suppress(OSError, UnavailableError):
        hosts = _smart_hosts(path, path.stat().st_mtime_ns)
        return hosts is None or _host_of(next_hop) in hosts
    return True


@lru_cache(maxsize=1)
def _smart_hosts(path: Path, _changed: int) -> set[str] | None:
    """Return the smart hosts as of this change to the config, or None if they depend on the sender."""
    if path.name != "main.cf":
        named = re.findall(r"(?m)^DS(?:\w+:(?!\d))?(\S+)", path.read_text(errors="replace"))
        return set(map(_host_of, named))
    setting = Postconf(path.parent).values("relayhost", "default_transport", *_BY_SENDER)
    if any(setting[name] for name in _BY_SENDER):
        return None
    next_hops = f"{setting['relayhost']} {setting['default_transport'].partition(':')[2]}"
    return set(map(_host_of, list_entries(next_hops)))


def _host_of(next_hop: str) -> str:
    """Return the first host, without brackets or port."""
    found = _NEXT_HOP.search(next_hop.lower())
    return (found[1] or found[0]).rstrip(".") if found else ""
