"""spamdctl eval"""

from pathlib import Path

import click

from spamd.cli.reporting import labelled_mail, mail_options, output_options, show_report, showing_progress
from spamd.cli.running import current_config
from spamd.evaluation.advice import TAGGED_COST
from spamd.evaluation.evaluate import evaluate
from spamd.evaluation.plan import FOLDS, Method, plan_cross_validation, plan_replay, suitable_method
from spamd.mail.headers import read_headers
from spamd.mail.mailboxes import StoredMessage

LONGEST_SUBJECT = 200


@click.command("eval")
@mail_options
@click.option(
    "--method",
    type=click.Choice([method.value for method in Method]),
    help="Default: replay, if there is enough mail and both classes arrived over the same time.",
)
@click.option(
    "--warm-up",
    type=click.IntRange(1),
    metavar="N",
    help="Replay: first train on the earliest N messages. Default: a fifth of them.",
)
@click.option(
    "--retrain-every",
    type=click.IntRange(1),
    metavar="N",
    help="Replay: train again after every N messages. Default: a tenth of them.",
)
@click.option(
    "--folds", type=click.IntRange(2, 100), metavar="N", help=f"Cross-validate in N folds. Default: {FOLDS}."
)
@click.option(
    "--tag-cost",
    type=click.IntRange(1, 1_000_000),
    default=TAGGED_COST,
    metavar="N",
    help=f"For the recommendation: a tagged real message costs N passed spams. Default: {TAGGED_COST}.",
)
@output_options
def command(
    ham: tuple[Path, ...],
    spam: tuple[Path, ...],
    method: str | None,
    warm_up: int | None,
    retrain_every: int | None,
    folds: int | None,
    tag_cost: int,
    in_json: bool,
    page: Path | None,
) -> None:
    """Test the filter on your own mail, and recommend a profile.

    Uses the stored labels unless you give --ham and --spam. Changes nothing.
    """
    asked = {method, (warm_up or retrain_every) and Method.REPLAY, folds and Method.CROSS_VALIDATE} - {None}
    if len(asked) > 1:
        raise click.UsageError(
            "--warm-up and --retrain-every go with a replay, and --folds with cross-validation"
        )
    subjects: dict[str, str] = {}

    def note_subject(message: StoredMessage) -> None:
        subjects[message.source] = read_headers(message.raw)[0].text("subject")[:LONGEST_SUBJECT]

    examples = labelled_mail(ham, spam, note_subject)
    if Method.REPLAY in (asked or {suitable_method(examples)}):
        plan = plan_replay(examples, warm_up, retrain_every)
    else:
        plan = plan_cross_validation(examples, folds)
    with showing_progress("Training and testing") as progress:
        report = evaluate(examples, plan, current_config(), subjects, tag_cost, progress)
    show_report(report, in_json, page)
