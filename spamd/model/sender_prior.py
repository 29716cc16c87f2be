"""A probability from the sender's evidence alone, for a site that has no model of words.

It is a logistic regression with no intercept: with no evidence the odds are even, and an unknown counts
neither way. docs/learning.md gives the reasoning behind the weights that no table could teach.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import exp, inf

from msgspec import Struct

from spamd.features.record import Features
from spamd.sender.evidence import SIGNALS, Evidence

PROGRAM = "attach_executable"

# From `python -m bench.day_one fit`.
FITTED = {
    "spf_pass": 0.0,
    "spf_fail": 3.63,
    "spf_soft": 1.6,
    "spf_none": 0.0,
    "spf_broken": 1.06,
    "dkim_pass": 0.0,
    "dkim_aligned": -0.48,
    "dkim_fail": 1.83,
    "dkim_none": 0.5,
    "rdns_confirmed": -0.72,
    "rdns_none": 2.45,
    "rdns_generic": 2.09,
    "helo_bad": 1.13,
    "sender_domain_missing": 3.59,
    "spamhaus_sbl": 4.01,
    "spamhaus_css": 2.98,
    "spamhaus_xbl": 4.0,
    "spamhaus_pbl": 4.06,
    "spamhaus_dbl": 4.48,
    "spamcop": 3.84,
    "psbl": 4.57,
    "mailspike_bad": 3.04,
    "mailspike_good": -1.35,
    "surbl": 4.39,
    "uribl": 4.42,
    "dnswl_known": -0.31,
    "dnswl_trusted": -3.22,
}
REASONED = {
    "dmarc_fail": 0.5,
    "dmarc_enforced": 4.0,
    "own_domain_forged": 4.0,
    "own_domain_unproven": 0.5,
    "arc_fail": 0.5,
    "arc_trusted": -1.0,
    "spamhaus_abused": 1.0,
    "uribl_grey": 1.0,
    "zone_client": 4.0,
    "zone_domain": 4.0,
    "zone_good": -2.0,
    PROGRAM: 4.0,
}

_COMMON = ("spf_none", "dkim_none", "tls_none")
# No labels can make a failure speak for a message, or a pass against it. What is common in real mail cannot
# tag it, even if a site has labelled nothing but spam; what anyone can add counts for nothing.
RANGES = {
    **dict.fromkeys(("spf_pass", "dkim_aligned", "dmarc_pass", "rdns_confirmed"), (-inf, 0.0)),
    **dict.fromkeys(
        ("arc_trusted", "mailspike_good", "dnswl_known", "dnswl_trusted", "zone_good"), (-inf, 0.0)
    ),
    **dict.fromkeys(_COMMON, (0.0, 0.5)),
    # Short of a tag, even with the DMARC failure that follows from it.
    "spf_soft": (0.0, 1.6),
    **dict.fromkeys(("tls", "dkim_pass", "arc_pass", "forwarded"), (0.0, 0.0)),
}
_BROKEN_BY_FORWARDING = ("spf_fail", "spf_soft", "dkim_fail", "dmarc_fail", "dmarc_enforced")
# One label moves a weight by at most the inverse of this.
_STRENGTH = 3.0
_MOST_ROUNDS = 2000
_SETTLED = 1e-4

# A message's signals, whether it is spam, and what its label counts for.
Labelled = tuple[Iterable[str], bool, float]


class Prior(Struct, frozen=True):
    weights: dict[str, float]
    bias: float = 0.0

    def contributions(self, signals: Iterable[str]) -> dict[str, float]:
        return {name: self.weights[name] for name in counted(signals) if self.weights.get(name)}

    def log_odds(self, signals: Iterable[str]) -> float:
        return self.bias + sum(self.contributions(signals).values())


STARTING = Prior(FITTED | REASONED)


def signals_of(evidence: Evidence, features: Features) -> tuple[str, ...]:
    has_program = features.signal(PROGRAM)
    return (*evidence.signals, PROGRAM) if has_program else evidence.signals


def floor(signals: Iterable[str]) -> str | None:
    """The reason, if there is one, to tag a stranger's message whatever its words say."""
    present = set(signals)
    return next((name.upper() for name in ("own_domain_forged", PROGRAM) if name in present), None)


def adapted(examples: Iterable[Labelled]) -> Prior:
    """The starting weights, moved by a site's labels."""
    return fit(examples, STARTING.weights, _STRENGTH)


def fit(examples: Iterable[Labelled], start: Mapping[str, float], strength: float) -> Prior:
    """The likeliest weights, each pulled towards its start by a normal prior of precision `strength`."""
    kinds: dict[tuple[tuple[str, ...], bool], float] = defaultdict(float)
    for signals, is_spam, weight in examples:
        kinds[tuple(sorted(counted(signals))), is_spam] += weight
    names = [name for name in (*SIGNALS, PROGRAM) if any(name in signals for signals, _ in kinds)]
    rows = {name: [kind for kind in kinds if name in kind[0]] for name in names}
    weights = dict(start)
    scores = {kind: sum(weights.get(name, 0.0) for name in kind[0]) for kind in kinds}
    # Newton's method on one weight at a time, which makes the ranges easy to keep.
    for _ in range(_MOST_ROUNDS):
        largest = 0.0
        for name in names:
            now = weights.get(name, 0.0)
            slope, curve = strength * (now - start.get(name, 0.0)), strength
            for kind in rows[name]:
                probability = 1 / (1 + exp(-scores[kind]))
                slope += kinds[kind] * (probability - kind[1])
                curve += kinds[kind] * probability * (1 - probability)
            least, most = RANGES.get(name, (0.0, inf))
            weights[name] = min(max(now - slope / max(curve, abs(slope)), least), most)
            for kind in rows[name]:
                scores[kind] += weights[name] - now
            largest = max(largest, abs(weights[name] - now))
        if largest < _SETTLED:
            break
    return Prior(weights)


def counted(signals: Iterable[str]) -> list[str]:
    names = list(signals)
    ignored: tuple[str, ...] = _BROKEN_BY_FORWARDING if "forwarded" in names else ()
    if "spf_soft" in names:
        ignored += ("spf_fail",)
    # A small sender may have set up its domain, and have no say in its host's name.
    if "dmarc_pass" in names:
        ignored += ("rdns_generic", "rdns_none")
    # A good host name makes up for these, so without the DNS they would speak against ordinary mail.
    if not any(name.startswith("rdns_") for name in names):
        ignored += _COMMON
    return [name for name in names if name not in ignored]
