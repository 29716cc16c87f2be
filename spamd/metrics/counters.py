"""What the daemon counts as it goes. These start from zero with it, as Prometheus expects of counters."""

import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from spamd.metrics.gauges import gauge, gauges_by
from spamd.policy.actions import Action
from spamd.sender.findings import Health

_LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)


class Counters:
    """Keeps plain numbers under one lock, which is cheaper for each message than prometheus_client's own."""

    def __init__(self, fault_causes: Iterable[str]) -> None:
        self._lock = threading.Lock()
        # A series that starts at zero lets Prometheus see its first increase.
        self._messages = Counter(dict.fromkeys(map(str, Action), 0))
        self._unfiltered = Counter(outgoing=0, released=0)
        self._faults = Counter(dict.fromkeys(fault_causes, 0))
        self._rules = Counter[str]()
        self._unscored = 0
        self._latencies = [0] * (len(_LATENCY_BOUNDS) + 1)
        self._seconds = 0.0

    def message(self, taken: str, scored: bool, seconds: float, rules: Iterable[str]) -> None:
        with self._lock:
            for name in rules:
                self._rules[name] += 1
            self._messages[taken] += 1
            self._unscored += not scored
            self._latencies[bisect_left(_LATENCY_BOUNDS, seconds)] += 1
            self._seconds += seconds

    def unfiltered(self, kind: str) -> None:
        with self._lock:
            self._unfiltered[kind] += 1

    def fault(self, cause: str) -> None:
        with self._lock:
            self._faults[cause] += 1

    def families(self) -> list[Metric]:
        with self._lock:
            bounds = [*map(str, _LATENCY_BOUNDS), "+Inf"]
            return [
                _by("action", "spamd_messages", "Filtered mail, by what was done with it.", self._messages),
                _by("kind", "spamd_unfiltered", "Mail that passed untouched.", self._unfiltered),
                _by("cause", "spamd_faults", "Faults, by cause.", self._faults),
                _by("rule", "spamd_rule_hits", "Mail that an admin's rule decided, by rule.", self._rules),
                CounterMetricFamily("spamd_unscored", "Mail delivered without a score.", self._unscored),
                HistogramMetricFamily(
                    "spamd_latency_seconds",
                    "Time from the end of a message to our answer.",
                    list(zip(bounds, accumulate(self._latencies), strict=True)),
                    self._seconds,
                ),
            ]


def dns_families(health: Health) -> list[Metric]:
    hits = {name: each.hits for name, each in health.lists.items()}
    in_use = {(name, each.state): each.state in ("ok", "untested") for name, each in health.lists.items()}
    return [
        gauge("dns_resolver_up", "Whether the resolver answers.", health.resolver_ok),
        _by("outcome", "spamd_dns_lookups", "DNS look-ups, by how they ended.", health.lookups),
        gauges_by(["list", "state"], "dns_list_up", "0 for a DNS list that is ignored.", in_use),
        _by("list", "spamd_dns_list_hits", "Listings, by DNS list.", hits),
    ]


def _by(label: str, name: str, meaning: str, counts: Mapping[str, int]) -> CounterMetricFamily:
    family = CounterMetricFamily(name, meaning, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
