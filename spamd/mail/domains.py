"""Host names: their one spelling, and who owns them by the Public Suffix List."""

import re
import unicodedata
from collections import defaultdict
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path

from publicsuffixlist import PSLFILE, PublicSuffixList

from spamd.mail.memo import Memo

_LONGEST_HOST = 253
_LONGEST_UNICODE_HOST = 64  # Punycode takes quadratic time.
_PUNYCODE = "xn--"
_RULE = re.compile(r"\n([^/\s]\S*)")


def ascii_host(host: str) -> str:
    """Spell it in lower case and punycode: `Bücher.example.` gives `xn--bcher-kva.example`."""
    host = host[-_LONGEST_HOST:].lower()
    if host.isascii():
        return host.strip(".")
    host = unicodedata.normalize("NFKC", host).lower().replace("。", ".")
    # Browsers drop soft hyphens and the like.
    host = "".join([letter for letter in host if unicodedata.category(letter) != "Cf"])
    return ".".join(map(_ascii_label, host[-_LONGEST_UNICODE_HOST:].strip(".").split(".")))


@lru_cache(maxsize=256)
def _ascii_label(label: str) -> str:
    return label if label.isascii() else _PUNYCODE + label.encode("punycode").decode()


def unicode_host(host: str) -> str:
    """Spell it as a reader is shown it. A label that is not valid punycode stays as it is."""
    return ".".join(map(_unicode_label, host.split("."))) if _PUNYCODE in host else host


def _unicode_label(label: str) -> str:
    try:
        text = label[len(_PUNYCODE) :].encode().decode("punycode") if label.startswith(_PUNYCODE) else label
    except UnicodeError:
        return label
    # Punycode can spell control characters, and halves of surrogate pairs.
    return text if text.isprintable() else label


@cache
def _sections() -> tuple[list[str], list[str]]:
    """Return the rules of the registries, and those of firms that hand out names under their own."""
    public, _, private = Path(PSLFILE).read_text("utf-8").partition("// ===BEGIN PRIVATE DOMAINS===")
    return _RULE.findall(public), _RULE.findall(private)


@cache
def _rules_by_ending() -> dict[str, list[str]]:
    rules = defaultdict(list)
    for rule in chain(*_sections()):
        rules[rule[rule.rfind(".") + 1 :]].append(rule)
    return rules


@cache
def _private_rules() -> frozenset[str]:
    return frozenset(_sections()[1])


@cache
def _suffix_list(ending: str, in_punycode: bool) -> PublicSuffixList:
    # One top-level domain at a time: the whole list would add a fifth to the start-up of `check`.
    rules = _rules_by_ending().get(ending, [])
    return PublicSuffixList(rules, accept_encoded_idn=in_punycode and not "".join(rules).isascii())


def _registered(written: str) -> str:
    host = ascii_host(written)
    ending = _unicode_label(host.rpartition(".")[2])
    suffixes = _suffix_list(ending if ending in _rules_by_ending() else "", _PUNYCODE in host)
    return suffixes.privatesuffix(host) or host


_domains = Memo(_registered, size=4096, longest=_LONGEST_HOST)


def registered_domain(host: str) -> str:
    """Return `example.co.uk` for `mail.example.co.uk`, spelled as by `ascii_host`. A suffix stays."""
    return _domains[host]


def bare_name(domain: str) -> str:
    """Return a registered domain without its suffix and hyphens: `my-shop.co.uk` gives `myshop`."""
    return domain.partition(".")[0].replace("-", "")


def is_rented(domain: str) -> bool:
    """Tell whether a registered domain lies under a firm's own, as `ann.github.io` does."""
    suffix = domain.partition(".")[2]
    rules = _private_rules()
    return suffix in rules or f"*.{suffix.partition('.')[2]}" in rules


def is_top_level(ending: str) -> bool:
    return ending in _rules_by_ending()
