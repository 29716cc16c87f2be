"""Who owns a host name."""

from functools import cache, lru_cache

from publicsuffixlist import PublicSuffixList

_LONGEST_HOST = 253


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList(accept_encoded_idn=False)


@lru_cache(maxsize=4096)
def _registered(host: str) -> str:
    # With two labels there is nothing to look up, and the list need not be loaded.
    return host if host.count(".") < 2 else _suffixes().privatesuffix(host) or host


def registered_domain(host: str) -> str:
    """`mail.example.co.uk` gives `example.co.uk`."""
    return _registered(host[-_LONGEST_HOST:].lower().strip("."))
