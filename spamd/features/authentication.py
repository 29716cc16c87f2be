"""SPF, DKIM and DMARC results, from an Authentication-Results header that the site has said it trusts."""

import re
from collections.abc import Sequence

from spamd.mail.headers import Headers

# A sender chooses what stands in comments and quoted strings.
_ASIDE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|\((?:[^()\\]++|\\.|\([^()]*+\))*+\)?')
_RESULT = re.compile(r"\s*+(spf|dkim|dmarc)\s*+=\s*+(pass|fail|softfail)\b")
_CHECKED_DOMAIN = re.compile(r"\bheader\.from\s*+=\s*+(?:[^\s@]*+@)?+(\S++)")


def _is_about(statement: str, from_domain: str) -> bool:
    """Of a From with several addresses, the verifier may have checked another than the one that we read."""
    checked = _CHECKED_DOMAIN.search(statement)
    return not checked or f".{from_domain}".endswith(f".{checked[1]}")


def trusted_results(headers: Headers, trusted_ids: Sequence[str], from_domain: str) -> frozenset[str]:
    """Such as `spf_pass` and `dmarc_fail`."""
    results = set()
    for value in headers.all("authentication-results") if trusted_ids else ():
        server, *statements = _ASIDE.sub(" ", value.lower()).split(";")
        if any(server.split()[:1] == [trusted.lower()] for trusted in trusted_ids):
            for found in filter(None, map(_RESULT.match, statements)):
                if found.groups() != ("dmarc", "pass") or _is_about(found.string, from_domain):
                    results.add(f"{found[1]}_{found[2].removeprefix('soft')}")
    return frozenset(results)
