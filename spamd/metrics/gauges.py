"""The stored figures as Prometheus gauges. Where a figure is undefined there is no sample."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client.core import GaugeMetricFamily

from spamd.metrics.figures import SOURCES, Figures, Storage, Training
from spamd.metrics.live import Live
from spamd.policy.costs import Confusion
from spamd.store.runs import GATE_RESULTS, OUTCOMES

Gauges = Iterator[GaugeMetricFamily]


def gauge(name: str, meaning: str, value: float | None) -> GaugeMetricFamily:
    return gauges_by((), name, meaning, {(): value})


def gauges_by(
    labels: Sequence[str], name: str, meaning: str, values: Mapping[Any, float | None]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"spamd_{name}", meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric([str(part) for part in (key if isinstance(key, tuple) else [key])], value)
    return family


def stored_gauges(figures: Figures, now: float, for_site: bool = True) -> Gauges:
    """Yield this host's gauges, and with `for_site` those of the whole site, which only one host gives."""
    readable = {source: source not in figures.problems for source in SOURCES}
    yield gauges_by(["part"], "state_readable", "Whether this part of the state can be read.", readable)
    if figures.manifest:
        yield gauge("model_age_seconds", "Time since the model was trained.", now - figures.manifest.created)
    if figures.quarantine:
        yield from _disk(figures.quarantine)
    if not for_site:
        return
    yield from _costs(figures.confusions())
    yield gauges_by(
        ["id"],
        "reported_campaign_users",
        "Users who have reported one campaign within a day, by the id to recall it with.",
        dict(figures.campaigns),
    )
    if figures.live:
        yield from _live(figures.live)
    if figures.quarantine:
        yield from _quarantine(figures.quarantine)
    if figures.training:
        yield from _training(figures.training)
    if figures.logins is not None:
        states = Counter(each.state.replace(" ", "_") for each in figures.logins)
        counts = {state: states[state] for state in ("unusual", "spamming", "frozen", "frozen_by_hand")}
        yield gauges_by(
            ["state"], "logins", "Logins that are frozen, or raised an alert in the last day.", counts
        )


def _costs(sources: dict[str, dict[int, Confusion]]) -> Gauges:
    rows = {(cost, source): row for source, by_cost in sources.items() for cost, row in by_cost.items()}
    labels = ("lambda", "source")
    yield gauges_by(
        labels,
        "tcr",
        "Total cost ratio; below 1, no filter would be cheaper. No sample without spam or without errors.",
        {key: row.tcr(key[0]) for key, row in rows.items()},
    )
    yield gauges_by(
        labels,
        "tcr_lower_bound",
        "The total cost ratio is at least this, with 95% confidence.",
        {key: row.tcr_floor(key[0]) for key, row in rows.items() if row.spam},
    )
    yield gauges_by(
        labels,
        "spam_recall",
        "Share of the spam that was blocked.",
        {key: row.recall for key, row in rows.items()},
    )
    yield gauges_by(
        labels,
        "spam_precision",
        "Share of the blocked mail that was spam.",
        {key: row.precision for key, row in rows.items()},
    )
    yield gauges_by(
        (*labels, "outcome"),
        "judged_messages",
        "The counts behind the total cost ratio.",
        {(*key, outcome): count for key, row in rows.items() for outcome, count in _outcomes(row).items()},
    )


def _outcomes(row: Confusion) -> dict[str, int]:
    return {
        "ham_passed": row.ham - row.blocked_ham,
        "ham_blocked": row.blocked_ham,
        "spam_passed": row.passed_spam,
        "spam_blocked": row.spam - row.passed_spam,
    }


def _live(live: Live) -> Gauges:
    yield gauges_by(
        ["standing"], "feedback_messages", "The window's mail, by what is known of it.", live.standings
    )
    yield gauges_by(["probability"], "score_messages", "The window's mail, by its spam score.", live.bands)
    yield gauge(
        "guarded_ratio",
        "Share of the window's scored mail whose action the guard softened.",
        live.guarded_share,
    )


def _quarantine(storage: Storage) -> Gauges:
    yield gauges_by(
        ["state"],
        "quarantine_messages",
        "Mail in the quarantine; held is the backlog.",
        storage.usage.messages,
    )
    yield gauge("quarantine_bytes", "Size of the quarantine.", storage.usage.size)
    yield gauge("quarantine_limit_bytes", "The quarantine's cap.", storage.limit)


def _disk(storage: Storage) -> Gauges:
    yield gauge(
        "waiting_copies", "Copies of split mail that the MTA has yet to take.", storage.usage.waiting_copies
    )
    yield gauge("quarantine_free_bytes", "Free space on the quarantine's disk.", storage.free)
    yield gauge("quarantine_min_free_bytes", "The free-space floor.", storage.min_free)


def _training(training: Training) -> Gauges:
    last = training.last
    yield gauge("training_timestamp_seconds", "When the last training run started.", last.started)
    yield gauge(
        "training_duration_seconds",
        "How long the last training run took.",
        None if last.finished is None else last.finished - last.started,
    )
    outcomes = {outcome: outcome == last.outcome for outcome in OUTCOMES}
    yield gauges_by(["outcome"], "training_outcome", "1 for how the last training run ended.", outcomes)
    results = {result: result == training.gate for result in GATE_RESULTS}
    yield gauges_by(["result"], "training_gate", "1 for what the gate said of the last candidate.", results)
    yield gauge("labels_set_aside", "Labels that wait for the admin's decision.", training.pending)
    unshared = sum(row.events for row in training.unshared)
    yield gauge("labels_unshared", "Users' labels that the shared model does not learn.", unshared)
