"""Authentication-Results headers (RFC 8601), read and written. Any text can be read, in linear time."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spamd.config import Config
from spamd.mail.domains import ascii_host
from spamd.mail.headers import Headers

# The properties that name the domain which a method checked, the best first.
_DOMAIN_PROPERTIES = {
    "spf": ("smtp.mailfrom", "smtp.helo"),
    "dkim": ("header.d", "header.i"),
    "dmarc": ("header.from",),
    "arc": (),
    "iprev": ("policy.ptr",),
}
_TOKEN = re.compile(r'"((?:[^"\\]++|\\.)*+)"?|([(;=])|([^\s"(;=]++)', re.DOTALL)
_IN_COMMENT = re.compile(r"\\.|[()]", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_PAIR = re.compile(r"([a-z0-9-]++)(?: ?/ ?\d++| ?\. ?([a-z0-9-]++))?+ ?= ?([^ ]++)")
_NOT_IN_A_VALUE = re.compile(r"[\s;=]")
_PLAIN = re.compile(r"[a-z0-9_.-]{1,253}", re.IGNORECASE | re.ASCII)


class Result(NamedTuple):
    method: str
    result: str
    domain: str = ""
    # What the domain asks for mail that fails DMARC; for `iprev`, the address whose name was looked up.
    policy: str = ""


def _statements(value: str) -> Iterator[str]:
    """Yield the text between semicolons, without comments. Quoted text loses what could pose as syntax."""
    words: list[str] = []
    position = 0
    while token := _TOKEN.search(value, position):
        quoted, mark, bare = token.groups()
        if mark == ";":
            yield "".join(words).strip().lower()
            words = []
        elif mark != "(":
            if token.start() > position or value[position - 1 : position] == ")":
                words.append(" ")
            words.append(mark or bare or _NOT_IN_A_VALUE.sub("?", _ESCAPE.sub(r"\1", quoted)) or "?")
        position = _comment_end(value, token.start()) if mark == "(" else token.end()
    yield "".join(words).strip().lower()


def _comment_end(value: str, start: int) -> int:
    depth = 0
    for mark in _IN_COMMENT.finditer(value, start):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if not depth:
            return mark.end()
    return len(value)


def authserv_id(value: str) -> str:
    return ascii_host(next(_statements(value)).partition(" ")[0])


def results_in(value: str) -> list[Result]:
    results = []
    for statement in list(_statements(value))[1:]:
        first = _PAIR.match(statement)
        if first and not first[2] and first[1] in _DOMAIN_PROPERTIES:
            pairs = _PAIR.findall(statement, first.end())
            properties = {f"{kind}.{name}": text for kind, name, text in reversed(pairs)}
            named = next(filter(None, map(properties.get, _DOMAIN_PROPERTIES[first[1]])), "")
            domain = ascii_host(named.rpartition("@")[2].rstrip(">"))
            results.append(Result(first[1], first[3], domain, properties.get(f"policy.{first[1]}", "")))
    return results


def _is_trusted(server: str, config: Config) -> bool:
    return server in map(ascii_host, config.trusted_authserv_ids)


def trusted_results(headers: Headers, config: Config) -> list[Result]:
    values = headers.all("authentication-results") if config.trusted_authserv_ids else ()
    return [
        result for value in values if _is_trusted(authserv_id(value), config) for result in results_in(value)
    ]


def is_forged(value: str, server_name: str, config: Config) -> bool:
    """Tell whether an incoming header claims to be ours, and no trusted milter accounts for it."""
    server = authserv_id(value)
    return bool(server) and server == ascii_host(server_name) and not _is_trusted(server, config)


def header_value(server_name: str, results: Iterable[Result], spf_identity: str = "mailfrom") -> str | None:
    """Return our header, or None if it would be empty. A domain that is not a plain name is left out."""
    statements = []
    for method, result, domain, policy in results:
        words = [f"{method}={result}"]
        if _PLAIN.fullmatch(domain) and _DOMAIN_PROPERTIES[method]:
            name = f"smtp.{spf_identity}" if method == "spf" else _DOMAIN_PROPERTIES[method][0]
            words.append(f"{name}={domain}")
        if policy:
            words.append(f'policy.{method}="{policy}"' if ":" in policy else f"policy.{method}={policy}")
        statements.append(" ".join(words))
    server = ascii_host(server_name)
    return ";\n\t".join([server, *statements]) if statements and _PLAIN.fullmatch(server) else None


def tags_in(text: str) -> dict[str, str]:
    """Return the tags of a list such as `v=DMARC1; p=none`, in lower case."""
    pairs = (tag.partition("=") for tag in reversed(text.lower().split(";")))
    return {name.strip(): value.strip() for name, _, value in pairs}
