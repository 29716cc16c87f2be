"""The tables of an evaluation."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import get_args

from scipy.special import expit

from spamd.config.policy import ProfileName, Profiles
from spamd.evaluation.advice import WITHHELD_COST, ProfileResult, action_costs
from spamd.evaluation.measures import measures, reliability
from spamd.evaluation.report import Row, Table, TableColumn, columns
from spamd.evaluation.scoring import ENSEMBLE, Tested
from spamd.policy.costs import COSTS, threshold
from spamd.policy.ranking import auc
from spamd.text import printable
from spamd.training.fit.examples import Example

SUSPECT_ODDS = 9
SUSPECTS_SHOWN = 15
PROFILE = columns.text("profile", "profile")


def outcomes_table(results: Sequence[ProfileResult], chosen: str) -> Table:
    return Table(
        "outcomes",
        "What each profile would have done",
        [
            PROFILE,
            columns.PASSED_SPAM,
            columns.number("spam withheld", "withheld_spam", columns.count),
            columns.number("real tagged", "tagged_ham", columns.count),
            columns.number("real withheld", "withheld_ham", columns.count),
            columns.number("cost of errors", "cost", columns.count),
        ],
        [result._asdict() for result in results],
        "Withheld means quarantined or rejected.",
        stressed=lambda row: row["profile"] == chosen,
    )


def profiles_table(tested: Tested, profiles: Profiles, chosen: str) -> Table:
    return Table(
        "profiles",
        "Each profile's actions, with 95% intervals",
        [
            TableColumn("profile", lambda row: f"{row['profile']}\n{row['action']}", numeric=False),
            columns.COST,
            TableColumn("real blocked", lambda row: f"{row['blocked_ham']:,}\nof {row['ham']:,}"),
            TableColumn("spam passed", lambda row: f"{row['passed_spam']:,}\nof {row['spam']:,}"),
            columns.with_interval("spam recall", "recall", columns.percent),
            columns.with_interval("spam precision", "precision", columns.percent),
            columns.with_interval("weighted accuracy", "weighted_accuracy", columns.percent),
            columns.TCR_WITH_INTERVAL,
        ],
        [
            {"profile": name, "action": action, **tested.at_cost(cost)}
            for name in get_args(ProfileName)
            for action, cost in action_costs(profiles.named(name)).items()
        ],
        "Blocked means this action or a harsher one. TCR is how many times cheaper the filter is than none, "
        "if a blocked real message costs λ passed spams.",
        stressed=lambda row: row["profile"] == chosen,
    )


def members_table(tested: Tested) -> Table:
    def at_cost(cost: float) -> TableColumn:
        def show(row: Row) -> str:
            found = row[f"lambda_{cost}"]
            return f"{columns.shown_tcr(found)}\n{found['blocked_ham']:,} real, {found['passed_spam']:,} spam"

        return TableColumn(f"TCR at λ={cost}", show)

    models = tested.by_model() | {"ensemble, no guard": tested.unguarded}
    return Table(
        "members",
        "The ensemble beside its members",
        [
            columns.text("model", "model"),
            TableColumn("(1−AUC)%", lambda row: f"{100 * (1 - row['auc']):.4f}"),
            *map(at_cost, COSTS),
        ],
        [
            {
                "model": name,
                "auc": auc(scores, tested.is_spam),
                **{f"lambda_{cost}": measures(scores, tested.is_spam, cost) for cost in COSTS},
            }
            for name, scores in models.items()
        ],
        "Under each TCR are its errors. "
        "Each member is calibrated by itself on the training mail, and has no guard.",
        stressed=lambda row: row["model"] == ENSEMBLE,
    )


def reliability_table(tested: Tested) -> Table:
    return Table(
        "reliability",
        "Reliability table",
        [
            TableColumn("probability", lambda row: f"{row['from']:g}–{row['to']:g}", numeric=False),
            columns.number("messages", "messages", columns.count),
            columns.number("mean probability", "predicted", columns.percent),
            columns.with_interval("share that was spam", "observed", columns.percent),
        ],
        reliability(tested.log_odds, tested.is_spam),
        detail=True,
    )


def mislabelled_table(tested: Tested, mail: Sequence[Example], subjects: Mapping[str, str]) -> Table:
    """List the messages that a model which never saw them puts firmly in the other class, the firmest first.

    Real mail that the test withheld is among them whatever a later model says: it decides the recommendation.
    """
    withheld = ~tested.is_spam & (tested.log_odds > threshold(WITHHELD_COST))
    scores = {
        **tested.out_of_fold,
        **dict(zip(tested.indices[withheld], tested.log_odds[withheld], strict=True)),
    }
    suspects = [
        (log_odds, mail[index])
        for index, log_odds in scores.items()
        if abs(log_odds) > threshold(SUSPECT_ODDS) and (log_odds > 0) != mail[index].is_spam
    ]
    more = (
        f" These are the first {SUSPECTS_SHOWN}; --json lists all." if len(suspects) > SUSPECTS_SHOWN else ""
    )
    return Table(
        "mislabelled",
        "Likely mislabelled",
        [
            columns.text("labelled", "label"),
            columns.number("score", "log_odds", columns.decimals(1)),
            TableColumn("arrived", lambda row: f"{datetime.fromtimestamp(row['arrived'], UTC):%Y-%m-%d}"),
            TableColumn("message", _message_cell, numeric=False),
        ],
        [
            {
                "id": item.id or None,
                "source": item.source,
                "subject": subjects.get(item.source),
                "arrived": item.arrived,
                "label": "spam" if item.is_spam else "ham",
                "log_odds": log_odds,
                "probability": float(expit(log_odds)),
            }
            for log_odds, item in sorted(suspects, key=lambda suspect: -abs(suspect[0]))
        ],
        "Either the label is wrong or the filter is. "
        "Look at the message. If the label is wrong, move the message to the right folder, or run "
        f"`spamdctl learn ham` or `spamdctl learn spam` with its path or id.{more}",
        limit=SUSPECTS_SHOWN,
    )


def _message_cell(row: Row) -> str:
    lines = (
        printable(row["subject"] or "", 80),
        printable(row["source"], 1000),
        row["id"] and f"id {row['id']}",
    )
    return "\n".join(filter(None, lines))
