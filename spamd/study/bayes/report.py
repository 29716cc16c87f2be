"""The report of the naive Bayes study."""

from collections.abc import Iterator, Sequence

from spamd.evaluation.report import (
    TCR_AXIS,
    TCR_AXIS_NOTE,
    Axis,
    Chart,
    Headline,
    Report,
    Row,
    Table,
    TableColumn,
    columns,
)
from spamd.policy.costs import COSTS
from spamd.study.bayes.corpus import BARE, BOTH, LEMMATIZER, STOP_LIST, Corpus
from spamd.study.bayes.experiment import (
    ENSEMBLE,
    FIXED_PHRASES,
    PICKED_RULES,
    BayesExperiment,
    best_for_each_cost,
    loss,
)

# The best number of attributes and its TCR, as Androutsopoulos and others published them for PU1.
PUBLISHED_BEST = {
    1: {BARE: (50, 4.90), STOP_LIST: (50, 4.95), LEMMATIZER: (100, 4.29), BOTH: (100, 4.53)},
    9: {BARE: (100, 2.20), STOP_LIST: (150, 2.28), LEMMATIZER: (100, 2.83), BOTH: (100, 2.56)},
    999: {BARE: (700, 0.15), STOP_LIST: (700, 0.15), LEMMATIZER: (50, 0.11), BOTH: (600, 0.11)},
}
PUBLISHED_KEYWORD_RULES = {1: 2.01, 9: 1.40, 999: 0.04}
FILTER = columns.text("filter", "filter")


def bayes_report(corpus: Corpus, experiment: BayesExperiment) -> Report:
    spam = int(corpus.is_spam.sum())
    ham = len(corpus.examples) - spam
    folds = len(set(corpus.folds.tolist()))
    winners = best_for_each_cost(experiment.best)
    ensemble = [row for row in experiment.others if row["filter"] == ENSEMBLE]
    rows = sorted([*experiment.best, *experiment.others], key=lambda row: row["lambda"])
    return Report(
        "Cost-sensitive naive Bayes",
        "The method of Androutsopoulos, Koutsias, Chandrinos and Spyropoulos (2000), "
        f"on {corpus.description}: {ham:,} real messages and {spam:,} spams in {folds} folds.",
        {"ham": ham, "spam": spam, "folds": folds, "best_bayes": winners, "ensemble": ensemble},
        [
            Headline(
                f"Best naive Bayes TCR at λ={winner['lambda']}",
                columns.shown_tcr(winner),
                f"our ensemble: {columns.shown_tcr(ours)}",
            )
            for winner, ours in zip(winners, ensemble, strict=True)
        ],
        [*_findings(winners), *corpus.notes],
        {
            "Beside the published results": [_beside_published(rows, experiment.sweep), _errors(rows)],
            "Number of attributes": [_sweep_chart(experiment, cost) for cost in COSTS],
            "Amount of training mail": [_learning_chart(experiment), _learning_table(experiment)],
        },
    )


def _findings(winners: list[Row]) -> Iterator[str]:
    for winner in winners:
        verdict = " Even so, having no filter would be cheaper." if loss(winner) > winner["spam"] else ""
        yield (
            f"At λ={winner['lambda']}, naive Bayes does best with {winner['attributes']} attributes "
            f"(variant: {winner['filter']}).{verdict}"
        )
    yield "The best n is picked on the test folds, as in the publication, which flatters naive Bayes."


def _beside_published(rows: list[Row], sweep: Sequence[Row]) -> Table:
    return Table(
        "results",
        "TCR and the number of attributes (n)",
        [
            columns.COST,
            FILTER,
            columns.number("published n", "published_attributes", columns.count),
            columns.number("published TCR", "published_tcr", columns.decimals(2)),
            columns.number("our TCR at that n", "tcr_at_published_attributes"),
            columns.number("our best n", "attributes", columns.count),
            TableColumn("our best TCR", columns.shown_tcr),
            columns.interval("tcr"),
        ],
        [{**row, **_published(row, sweep)} for row in rows],
        "A TCR under 1 is worse than having no filter. The first rows are naive Bayes: bare, with a stop "
        "list, with a lemmatizer, with both. Picked keywords are words found only in each fold's training "
        "spam. The published figures are for PU1, and their keywords were a fixed list.",
        stressed=lambda row: row["filter"] == ENSEMBLE,
    )


def _published(row: Row, sweep: Sequence[Row]) -> Row:
    attributes, tcr = PUBLISHED_BEST[row["lambda"]].get(row["filter"], (None, None))
    if row["filter"] in (PICKED_RULES, FIXED_PHRASES):
        tcr = PUBLISHED_KEYWORD_RULES[row["lambda"]]
    ours = {(found["lambda"], found["filter"], found["attributes"]): found["tcr"] for found in sweep}
    return {
        "published_attributes": attributes,
        "published_tcr": tcr,
        "tcr_at_published_attributes": ours.get((row["lambda"], row["filter"], attributes)),
    }


def _errors(rows: list[Row]) -> Table:
    return Table(
        "errors",
        "The errors behind our best",
        [
            columns.COST,
            FILTER,
            *columns.ERRORS,
            columns.number("weighted accuracy", "weighted_accuracy", columns.percent),
        ],
        rows,
        stressed=lambda row: row["filter"] == ENSEMBLE,
    )


def _sweep_chart(experiment: BayesExperiment, cost: float) -> Chart:
    return Chart(
        f"sweep_{cost}",
        f"TCR at λ={cost}",
        Axis("attributes", "attributes kept"),
        TCR_AXIS,
        [row for row in experiment.sweep if row["lambda"] == cost],
        lambda row: row["filter"],
        TCR_AXIS_NOTE,
    )


def _learning_chart(experiment: BayesExperiment) -> Chart:
    return Chart(
        "learning_curve",
        "Learning curve",
        Axis("share", "share of the training mail", "percent"),
        TCR_AXIS,
        experiment.learning_curve,
        columns.cost_name,
        f"With the best variant and n for each λ. {TCR_AXIS_NOTE}",
    )


def _learning_table(experiment: BayesExperiment) -> Table:
    by_share: dict[float, dict[str, float | None]] = {}
    for row in experiment.learning_curve:
        by_share.setdefault(row["share"], {"share": row["share"]})[f"tcr_{row['lambda']}"] = row["tcr"]
    return Table(
        "tcr_by_share",
        "TCR by share of the training mail",
        [
            TableColumn("share", lambda row: f"{row['share']:.0%}"),
            *(columns.number(f"λ={cost}", f"tcr_{cost}") for cost in COSTS),
        ],
        list(by_share.values()),
        "A dash means no errors.",
    )
