"""The report's tables and charts on the models."""

from collections.abc import Sequence
from typing import Any

from spamd.evaluation.measures import measures, roc
from spamd.evaluation.report import Axis, Chart, Table, TableColumn, columns
from spamd.policy.costs import COSTS
from spamd.study.logistic import published
from spamd.study.logistic.comparison import AS_PUBLISHED, ComparedModel, coefficient_rows
from spamd.study.logistic.dataset import term_name
from spamd.study.logistic.experiment import FULL, INTERACTIONS, PURPOSEFUL, LogisticExperiment
from spamd.study.logistic.fitting import likelihood_ratio


def _coefficient(value: float) -> str:
    return f"{value:.4f}" if abs(value) >= 0.001 else f"{value:.1e}"


MODEL = columns.text("model", "model")
AIC = columns.number("AIC", "aic", columns.decimals(1))
COEFFICIENT_COLUMNS = (
    columns.text("term", "term"),
    columns.number("coefficient", "coefficient", _coefficient),
    columns.number("standard error", "standard_error", _coefficient),
    columns.number("Wald p", "wald_p", columns.p_value),
    columns.number("odds ratio", "odds_ratio"),
    columns.interval("odds_ratio"),
)


def comparison_section(
    experiment: LogisticExperiment, scored: Sequence[ComparedModel], best: str
) -> list[Table | Chart]:
    featured = [model for model in scored if model.row["model"] in (best, PURPOSEFUL, AS_PUBLISHED)]
    return [
        _comparison(scored, best),
        _roc_chart(experiment, featured),
        _subsets_chart(experiment),
        _tests(experiment),
        Table(
            "best_model",
            f"Odds ratios: {best}",
            COEFFICIENT_COLUMNS,
            coefficient_rows(best, experiment.models[best].fit),
            "Wald intervals. A ratio is for yes against no, or for one more of a count.",
        ),
        _verdicts(experiment, featured),
    ]


def selection_section(experiment: LogisticExperiment) -> list[Table]:
    models = experiment.models.items()
    return [
        Table(
            "terms",
            "Terms of each model",
            [MODEL, columns.names("terms", "terms")],
            [{"model": name, "terms": list(map(term_name, fit.terms))} for name, (fit, _) in models],
        ),
        Table(
            "steps",
            "Each step of selection",
            [
                MODEL,
                columns.text("term", "term"),
                columns.text("was", "action"),
                columns.text("by test", "test"),
                columns.number("p", "p", columns.p_value),
            ],
            [
                {"model": name, **step._asdict(), "term": term_name(step.term)}
                for name, (_, steps) in models
                for step in steps
            ],
            detail=True,
        ),
        Table(
            "best_subsets",
            "Best subset of each size",
            [
                columns.number("size", "size", columns.count),
                columns.number("score χ²", "score", columns.decimals(1)),
                AIC,
                columns.names("terms", "terms"),
            ],
            _subset_rows(experiment),
            detail=True,
        ),
        Table(
            "coefficients",
            "Odds ratios of every model",
            [MODEL, *COEFFICIENT_COLUMNS],
            [row for name, (fit, _) in models for row in coefficient_rows(name, fit)],
            detail=True,
        ),
    ]


def _comparison(scored: Sequence[ComparedModel], best: str) -> Table:
    return Table(
        "models",
        "Measures of fit",
        [
            MODEL,
            TableColumn("terms", lambda row: str(len(row["terms"]))),
            AIC,
            columns.number("C–S R²", "cox_snell_r2", columns.decimals(3)),
            columns.number("Nagelkerke R²", "nagelkerke_r2", columns.decimals(3)),
            columns.number("H–L p", "hosmer_lemeshow_p", columns.p_value),
            columns.number("AUC", "auc", columns.decimals(4)),
            columns.number("left-out AUC", "leave_one_out_auc", columns.decimals(4)),
        ],
        [model.row for model in scored],
        "C–S is Cox–Snell. A small Hosmer–Lemeshow (H–L) p means that the probabilities are off. "
        "The leave-one-out AUC refits the coefficients and keeps the terms; it reads low where many "
        "messages tie, since each tie then breaks against the one left out.",
        stressed=lambda row: row["model"] == best,
    )


def _tests(experiment: LogisticExperiment) -> Table:
    fits = {name: selection.fit for name, selection in experiment.models.items()}
    nested = [(name, "intercept only") for name in fits] + [(INTERACTIONS, PURPOSEFUL)]
    nested += [(FULL, name) for name, fit in fits.items() if set(fit.terms) < set(fits[FULL].terms)]
    rows = []
    for larger, smaller in nested:
        test = likelihood_ratio(fits[larger], fits.get(smaller, experiment.empty))
        rows.append({"model": larger, "against": smaller, **test._asdict()})
    return Table(
        "likelihood_ratio_tests",
        "Likelihood-ratio tests",
        [
            MODEL,
            columns.text("against", "against"),
            columns.number("χ²", "statistic", columns.decimals(2)),
            columns.number("df", "df", columns.count),
            columns.number("p", "p", columns.p_value),
        ],
        rows,
        "A small p means that the larger model fits better than chance would explain.",
    )


def _verdicts(experiment: LogisticExperiment, scored: Sequence[ComparedModel]) -> Table:
    is_spam = experiment.data.labels
    return Table(
        "verdicts",
        "As a filter, on left-out messages",
        [MODEL, columns.COST, *columns.ERRORS, columns.TCR],
        [
            {"model": model.row["model"], **measures(model.left_out, is_spam, cost)}
            for model in scored
            for cost in sorted([*COSTS, published.JUNK_COST])
        ],
        f"λ={published.JUNK_COST} is the author's rule: junk a message at a probability of 95%.",
    )


def _roc_chart(experiment: LogisticExperiment, scored: Sequence[ComparedModel]) -> Chart:
    is_spam = experiment.data.labels
    return Chart(
        "roc",
        "ROC",
        Axis("ham_blocked", "real mail blocked", "percent"),
        Axis("spam_caught", "spam caught", "percent"),
        [{"model": model.row["model"], **point} for model in scored for point in roc(model.fitted, is_spam)],
        lambda row: row["model"],
        "The dotted line is guessing.",
        style="lines",
        has_diagonal=True,
    )


def _subsets_chart(experiment: LogisticExperiment) -> Chart:
    return Chart(
        "aic_by_size",
        "AIC against the number of predictors",
        Axis("size", "predictors"),
        Axis("aic", "AIC"),
        [{"size": row["size"], "aic": row["aic"]} for row in _subset_rows(experiment)],
        lambda row: "best subset of each size",
        "Lower is better. Where the curve flattens, more predictors stop paying.",
    )


def _subset_rows(experiment: LogisticExperiment) -> list[dict[str, Any]]:
    return [
        {"size": len(fit.terms), "score": score, "aic": fit.aic, "terms": list(map(term_name, fit.terms))}
        for score, fit in experiment.subsets
    ]
