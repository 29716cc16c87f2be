"""spamdctl study. What needs the `reports` extra is imported once it is known to be there."""

from pathlib import Path

import click

from spamd.cli.reporting import (
    labelled_mail,
    mail_options,
    output_options,
    require_libraries,
    show_report,
    showing_progress,
)
from spamd.study.bayes.corpus import Corpus, MailWords, read_pu1, stored_corpus
from spamd.study.bayes.experiment import run_experiment
from spamd.study.bayes.report import bayes_report
from spamd.study.logistic.dataset import signals_dataset
from spamd.study.logistic.from_csv import read_dataset
from spamd.study.logistic.sheet import DecimalMark


@click.group("study")
def command() -> None:
    """Carry out two published methods on labelled mail. Changes nothing."""


@command.command()
@mail_options
@click.option(
    "--pu1", type=click.Path(path_type=Path), metavar="FOLDER", help="The PU1 corpus, with its own ten folds."
)
@click.option("--language", default="en", metavar="CODE", help="The lemmatizer's language. Default: en.")
@output_options
def bayes(
    ham: tuple[Path, ...],
    spam: tuple[Path, ...],
    pu1: Path | None,
    language: str,
    in_json: bool,
    page: Path | None,
) -> None:
    """Cost-sensitive naive Bayes, beside keyword rules and our ensemble.

    Uses the stored labels unless you give --pu1, or --ham and --spam.
    """
    if pu1 and (ham or spam):
        raise click.UsageError("give either --pu1, or --ham and --spam")
    corpus = read_pu1(pu1) if pu1 else _mail_corpus(ham, spam, language)
    with showing_progress("Training and testing") as progress:
        experiment = run_experiment(corpus, progress)
    show_report(bayes_report(corpus, experiment), in_json, page)


def _mail_corpus(ham: tuple[Path, ...], spam: tuple[Path, ...], language: str) -> Corpus:
    if not (ham and spam):
        return stored_corpus(labelled_mail(ham, spam))
    require_libraries("simplemma")
    from spamd.study.bayes.language import preparations

    variants, words = preparations(language.lower()), MailWords()
    return words.corpus(labelled_mail(ham, spam, words.add), variants)


@command.command()
@mail_options
@click.option(
    "--csv", "table", type=click.Path(path_type=Path), metavar="FILE", help="A table, one row a message."
)
@click.option(
    "--label", default="spam", metavar="NAME", help="The table's column for the class. Default: spam."
)
@click.option(
    "--decimal-mark", type=click.Choice([".", ","]), help="Needed only if the table leaves it in doubt."
)
@click.option(
    "--predictor", multiple=True, metavar="NAME", help="Use only these predictors. May be repeated."
)
@output_options
def logistic(
    ham: tuple[Path, ...],
    spam: tuple[Path, ...],
    table: Path | None,
    label: str,
    decimal_mark: DecimalMark | None,
    predictor: tuple[str, ...],
    in_json: bool,
    page: Path | None,
) -> None:
    """Logistic regression on named signals, beside the published model.

    Uses the stored labels unless you give --csv, or --ham and --spam.
    """
    if table and (ham or spam):
        raise click.UsageError("give either --csv, or --ham and --spam")
    require_libraries("statsmodels")
    from spamd.study.logistic.report import logistic_report

    if table:
        data, notes = read_dataset(table, label, predictor, decimal_mark)
    else:
        data, notes = signals_dataset(labelled_mail(ham, spam), predictor)
    with showing_progress("Fitting models"):
        report = logistic_report(data, notes)
    show_report(report, in_json, page)
