"""The report of the logistic study: its findings, and the tables on each predictor by itself."""

from collections.abc import Iterator, Sequence
from typing import Any

from spamd.evaluation.report import Headline, Report, Row, Table, TableColumn, columns
from spamd.study.logistic import published
from spamd.study.logistic.comparison import AS_PUBLISHED, score_models
from spamd.study.logistic.crosstabs import crosstab
from spamd.study.logistic.dataset import Dataset, Term, term_name
from spamd.study.logistic.experiment import LogisticExperiment, run_experiment
from spamd.study.logistic.fitting import likelihood_ratio
from spamd.study.logistic.model_tables import comparison_section, selection_section


def logistic_report(data: Dataset, notes: Sequence[str] = ()) -> Report:
    experiment = run_experiment(data)
    scored = score_models(experiment)
    rows = {model.row["model"]: model.row for model in scored}
    best = min(experiment.models, key=lambda name: rows[name]["aic"])
    ham = data.messages - data.spam
    headlines = [
        Headline("Best model", best, f"the lowest AIC, {rows[best]['aic']:,.1f}"),
        Headline(
            "Its AUC", f"{rows[best]['auc']:.4f}", f"leave-one-out {rows[best]['leave_one_out_auc']:.4f}"
        ),
    ]
    if AS_PUBLISHED in rows:
        headlines.append(
            Headline("The published model's AUC", f"{rows[AS_PUBLISHED]['auc']:.4f}", "on these messages")
        )
    return Report(
        "Logistic regression on named signals",
        f"The method of Englesson (2016), on {ham:,} real messages and {data.spam:,} spams.",
        {
            "ham": ham,
            "spam": data.spam,
            "best_model": best,
            "missing_signals": published.missing_signals(data),
        },
        headlines,
        [*_findings(experiment, rows[best]), *notes],
        {
            "Predictors": [
                _two_by_two(experiment),
                *(_refusals(experiment, pairs=each) for each in (False, True)),
            ],
            "Models": comparison_section(experiment, scored, best),
            "How the models were chosen": selection_section(experiment),
        },
    )


def _findings(experiment: LogisticExperiment, best: Row) -> Iterator[str]:
    if left_out := [term[0] for term in experiment.refusals if len(term) == 1]:
        yield (
            f"Left out of some or all fits: {', '.join(left_out)}. A table says why. "
            "One that separates the classes can be a strong sign, but it has no odds ratio."
        )
    if not best["terms"]:
        yield "No predictor that can be fitted says anything about the class."
    yield (
        f"On its author's own mail, the published model had AUC {published.AUC}, "
        f"leave-one-out AUC {published.LEAVE_ONE_OUT_AUC} and AIC {published.AIC}."
    )
    if not published.available_terms(experiment.data):
        yield "The published model is not scored here: the data has none of its terms."
    elif missing := published.missing_signals(experiment.data):
        yield f"The published model is scored with {', '.join(missing)} as no, since the data lacks it."


def _two_by_two(experiment: LogisticExperiment) -> Table:
    return Table(
        "predictors",
        "Each predictor against the class",
        [
            columns.text("predictor", "predictor"),
            TableColumn("real no/yes", lambda row: f"{row['ham_no']}/{row['ham_yes']}"),
            TableColumn("spam no/yes", lambda row: f"{row['spam_no']}/{row['spam_yes']}"),
            columns.number("odds ratio", "odds_ratio"),
            columns.interval("odds_ratio"),
            columns.number("Fisher p", "fisher_p", columns.p_value),
            columns.number("LR p", "likelihood_ratio_p", columns.p_value),
        ],
        [_predictor_row(experiment, (name,)) for name in experiment.data.predictors],
        "Any value but 0 counts as yes here. "
        "The likelihood-ratio (LR) test is of the predictor fitted alone.",
    )


def _predictor_row(experiment: LogisticExperiment, term: Term) -> dict[str, Any]:
    table, alone = crosstab(experiment.data, term), experiment.alone.get(term)
    return {
        "predictor": term_name(term),
        **table._asdict(),
        **dict(zip(("odds_ratio", "odds_ratio_low", "odds_ratio_high"), table.odds_ratio(), strict=True)),
        "fisher_p": table.fisher_p(),
        "likelihood_ratio_p": likelihood_ratio(alone, experiment.empty).p if alone else None,
    }


def _refusals(experiment: LogisticExperiment, *, pairs: bool) -> Table:
    return Table(
        "interactions_left_out" if pairs else "left_out",
        "Interactions left out of the fits" if pairs else "Predictors left out of the fits",
        [columns.text("term", "term"), columns.text("because", "cause")],
        [
            {"term": term_name(term), "cause": cause}
            for term, cause in experiment.refusals.items()
            if (len(term) > 1) == pairs
        ],
        detail=pairs,
    )
