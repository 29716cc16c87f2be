"""Who owns a host name, by the Public Suffix List."""

from functools import cache, lru_cache
from pathlib import Path

from publicsuffixlist import PSLFILE

_LONGEST_HOST = 253


@cache
def _rules() -> frozenset[bytes]:
    # The library's own parser would add a tenth to the start-up of `check`.
    return frozenset(Path(PSLFILE).read_bytes().split(b"\n"))


@lru_cache(maxsize=4096)
def _registered(host: str) -> str:
    rules, labels = _rules(), host.encode().split(b".")
    for start in range(len(labels) - 1):
        suffix = b".".join(labels[start:])
        if b"!" + suffix in rules:
            return suffix.decode()
        if suffix in rules or b"*." + suffix.partition(b".")[2] in rules:
            return b".".join(labels[max(start - 1, 0) :]).decode()
    return b".".join(labels[-2:]).decode()


def registered_domain(host: str) -> str:
    """`mail.example.co.uk` gives `example.co.uk`."""
    return _registered(host[-_LONGEST_HOST:].lower().strip("."))
