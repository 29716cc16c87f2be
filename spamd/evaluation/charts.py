"""The six charts of an evaluation."""

from collections.abc import Sequence

import numpy as np

from spamd.evaluation.measures import histogram, reliability, roc
from spamd.evaluation.report import TCR_AXIS, TCR_AXIS_NOTE, Axis, Chart, columns
from spamd.evaluation.scoring import Tested
from spamd.policy.costs import COSTS
from spamd.policy.ranking import auc

CHARTED_COSTS = (1, 2, 4, 9, 19, 49, 99, 199, 499, 999)
MOST_PERIODS = 10
FEWEST_SPAMS_A_PERIOD = 20
# Dates that lie closer than this tell when files were copied, not when mail came.
SHORTEST_DATED_SPAN = 3600


def charts(tested: Tested, arrivals: Sequence[float], curve: Sequence[tuple[int, Tested]]) -> list[Chart]:
    """Return the charts. `curve` has the scores on one test set after each amount of training mail."""
    return [
        Chart(
            "roc",
            "ROC",
            Axis("ham_blocked", "real mail blocked", "log percent"),
            Axis("spam_caught", "spam caught", "percent"),
            [
                {"model": name, **point}
                for name, scores in tested.by_model().items()
                for point in roc(scores, tested.is_spam)
            ],
            lambda row: row["model"],
            "What every threshold would give. Up and to the left is better.",
            style="lines",
        ),
        Chart(
            "calibration",
            "Calibration",
            Axis("predicted", "probability given", "percent"),
            Axis("observed", "share that was spam", "percent"),
            reliability(tested.log_odds, tested.is_spam),
            lambda row: "ensemble, with 95% intervals",
            "On the dotted line, the probabilities are true.",
            style="intervals",
            has_diagonal=True,
        ),
        Chart(
            "histogram",
            "Scores",
            Axis("score", "score (log odds of spam)"),
            Axis("messages", "messages", "log"),
            histogram(tested.log_odds, tested.is_spam),
            lambda row: "spam" if row["label"] == "spam" else "real mail",
            "The thresholds for λ = 1, 9 and 999 lie at 0, 2.2 and 6.9.",
            style="bars",
        ),
        Chart(
            "tcr_by_lambda",
            "TCR against λ",
            Axis("lambda", "λ: a blocked real message, in passed spams", "log"),
            TCR_AXIS,
            [tested.at_cost(cost) for cost in CHARTED_COSTS],
            lambda row: "ensemble, with 95% intervals",
            TCR_AXIS_NOTE,
            style="intervals",
        ),
        _time_chart(tested, arrivals),
        Chart(
            "learning_curve",
            "Learning curve",
            Axis("trained_on", "messages trained on", "log"),
            TCR_AXIS,
            [
                {"trained_on": size, "auc": auc(tested.log_odds, tested.is_spam), **tested.at_cost(cost)}
                for cost in COSTS
                for size, tested in curve
            ],
            columns.cost_name,
            "One test set throughout. While a line still rises, more mail will help.",
        ),
    ]


def _time_chart(tested: Tested, arrivals: Sequence[float]) -> Chart:
    """Give each period as much spam as the next, so that their TCRs can be compared."""
    spam = np.flatnonzero(tested.is_spam)
    stretches = np.array_split(spam, min(max(len(spam) // FEWEST_SPAMS_A_PERIOD, 1), MOST_PERIODS))
    ends = [*(int(stretch[-1]) + 1 for stretch in stretches[:-1]), len(tested.is_spam)]
    times = np.array(arrivals)[tested.indices]
    dated = times[-1] - times[0] >= SHORTEST_DATED_SPAN
    return Chart(
        "tcr_over_time",
        "TCR over time",
        Axis("time", "arrival (UTC)", "time") if dated else Axis("tested_so_far", "messages tested"),
        TCR_AXIS,
        [
            {
                "time": float(np.median(times[start:end])),
                "tested_so_far": end,
                **tested.at_cost(cost, slice(start, end)),
            }
            for cost in COSTS
            for start, end in zip([0, *ends], ends, strict=False)
        ],
        columns.cost_name,
        "Each point is a period with the same amount of spam.",
    )
