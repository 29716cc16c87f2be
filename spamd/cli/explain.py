"""spamdctl explain."""

import re
from contextlib import suppress
from pathlib import Path

import click

from spamd.cli.check import recipient_option
from spamd.cli.running import current_config, warn
from spamd.config import Config
from spamd.engine import Decision, Engine, Envelope
from spamd.engine.explanation import Explanation, explain
from spamd.engine.reasons import REASONS
from spamd.errors import DataError, NoInputError
from spamd.mail.mailboxes import read_mail
from spamd.metrics.decision_log import find_decision
from spamd.policy.costs import threshold
from spamd.policy.rules import profile_for
from spamd.quarantine.maildir import Quarantine
from spamd.text import printable

_ID = re.compile(r"[0-9a-f]{8,}")


@click.command("explain")
@click.option(
    "--words", type=click.IntRange(0), default=12, show_default=True, help="How many to show on each side."
)
@recipient_option
@click.argument("target", metavar="PATH|ID")
def command(words: int, recipients: tuple[str, ...], target: str) -> None:
    """Show why mail gets its verdict: the words and signals for and against, the guard and the thresholds.

    An ID is the one in X-Spam-Status, the log or a rejection. Words are shown for an ID only if the
    message is in the quarantine, since no other mail's text is kept.
    """
    config = current_config()
    if _ID.fullmatch(target.lower()) and not Path(target).exists():
        _explain_id(config, target.lower(), words)
        return
    mail = read_mail(Path(target), warn)
    engine = Engine.from_state(config)
    count = 0
    for message in mail:
        click.secho("\n" * bool(count) + printable(message.source), bold=True)
        _explain_message(engine, message.raw, Envelope(recipients=recipients), words)
        count += 1
    if not count:
        raise DataError(f"no mail was found in {target}")


def _explain_id(config: Config, message_id: str, words: int) -> None:
    logged = find_decision(config, message_id)
    held = None
    with suppress(NoInputError):
        held = Quarantine(config).find(message_id)
    if not logged and not held:
        raise NoInputError(
            f"{message_id} is no file, and is neither in the decision log nor in the quarantine"
        )
    if logged:
        click.secho(f"When {message_id} arrived (action taken: {logged.taken})", bold=True)
        _print_decision(logged.decision)
        _print_reasons(logged.decision.reasons)
    if held:
        click.secho("\n" * bool(logged) + "As it would be scored now", bold=True)
        _explain_message(
            Engine.from_state(config), held.read(), Envelope(recipients=held.record.recipients), words
        )


def _explain_message(engine: Engine, raw: bytes, envelope: Envelope, words: int) -> None:
    reading = engine.read(raw)
    decision = engine.decide(reading, envelope)
    for name in ("from", "subject"):
        _print_row(name.title(), printable(reading.message.headers.text(name)))
    _print_decision(decision)
    for profile in dict.fromkeys(profile_for(engine.config, each) for each in envelope.recipients or ("",)):
        costs = engine.config.profiles.named(profile)
        limits = (
            f"{action} {'never' if cost == 'never' else f'above {threshold(cost):+.2f}'}"
            for action, cost in (
                ("tag", costs.tag),
                ("quarantine", costs.quarantine),
                ("reject", costs.reject),
            )
        )
        _print_row("Thresholds", f"{profile}: {', '.join(limits)}")
    if engine.model is None:
        _print_reasons(decision.reasons)
        return
    explanation = explain(engine.model, reading, engine.history(reading))
    _print_reasons(tuple(reason for reason in decision.reasons if reason not in dict(explanation.signals)))
    _print_evidence(explanation, words)


def _print_row(label: str, text: str) -> None:
    click.echo(f"  {label:12}{text}")


def _print_decision(decision: Decision) -> None:
    _print_row("Verdict", f"{decision.verdict} ({decision.action})")
    if decision.log_odds is None or decision.unguarded is None:
        return
    _print_row("Score", f"{decision.log_odds:+.2f}, probability of spam {decision.probability:.4f}")
    _print_row("Model", f"{decision.model}: Bayes {decision.bayes:+.2f}, logistic {decision.logistic:+.2f}")
    lowered = decision.unguarded - decision.log_odds >= 0.01
    _print_row(
        "Guard", f"lowered the score from {decision.unguarded:+.2f}" if lowered else "left the score alone"
    )


def _print_reasons(reasons: tuple[str, ...]) -> None:
    for reason in reasons:
        _print_row("Reason", f"{reason}: {REASONS[reason]}" if reason in REASONS else reason)


def _print_evidence(explanation: Explanation, words: int) -> None:
    for_spam = [word for word in explanation.words if word[1] > 0]
    against = [word for word in reversed(explanation.words) if word[1] < 0]
    for title, side in (("Words for spam", for_spam), ("Words against", against)):
        click.echo(f"\n{title}")
        for name, weight in side[:words]:
            click.echo(f"  {weight:+7.3f}  {printable(name, 90)}")
        if rest := side[words:]:
            click.echo(f"  {sum(weight for _, weight in rest):+7.3f}  ({len(rest)} more)")
    click.echo("\nSignals")
    for name, weight in explanation.signals:
        click.echo(f"  {weight:+7.3f}  {name}: {REASONS[name]}")
    click.echo(f"  {explanation.baseline:+7.3f}  (every message starts here)")
