"""spamdctl explain."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

import click

from spamd.admin.explanation import by_explanation
from spamd.admin.helpdesk import FoundRecipient, as_recipient, trace
from spamd.cli.check import recipient_option
from spamd.cli.running import current_config, warn
from spamd.config import Config
from spamd.engine import Decision, Engine, Envelope
from spamd.engine.decision import Outcome
from spamd.engine.explanation import NEGLIGIBLE, terms_of_decision, word_weights
from spamd.engine.reasons import SIGNAL_REASONS, in_words
from spamd.errors import DataError, NoInputError
from spamd.mail.mailboxes import read_mail
from spamd.policy.costs import threshold
from spamd.quarantine.index import Index
from spamd.sender.evidence import UNKNOWN
from spamd.text import printable

_ID = re.compile(r"(?:id=)?[0-9A-Za-z][0-9A-Za-z-]{5,}")


@click.command("explain")
@click.option(
    "--words", type=click.IntRange(0), default=12, show_default=True, help="How many to show on each side."
)
@recipient_option
@click.argument("target", metavar="PATH|ID")
def command(words: int, recipients: tuple[str, ...], target: str) -> None:
    """Show why a message got its verdict.

    ID is the one in X-Spam-Status or the log, or the MTA's queue id. With an ID, the message's words are
    shown only if it is in the quarantine.
    """
    config = current_config()
    if _ID.fullmatch(target) and not Path(target).exists():
        _explain_id(config, target, words)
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


def _explain_id(config: Config, given: str, words: int) -> None:
    if (found := trace(config, given)) is None:
        raise NoInputError(f"{given} is no file, and is neither in the decision log nor in the quarantine")
    mail, logged, entry = found
    click.secho(f"When {given} arrived (action taken: {mail.action})", bold=True)
    _print_explanations(mail.recipients, found.decision)
    if logged:
        _print_decision(logged.decision)
        _print_terms(logged.decision)
    if entry:
        click.secho("\nAs it would be scored now", bold=True)
        held, evidence = Index(config).message(entry.id), logged.decision.evidence if logged else UNKNOWN
        envelope = Envelope(held.record.sender, held.record.recipients, held.record.client, evidence)
        _explain_message(Engine.from_state(config), held.read(), envelope, words)


def _print_explanations(recipients: Iterable[FoundRecipient], decision: Decision | None) -> None:
    for text, alike in by_explanation(recipients, decision).items():
        if names := ", ".join(each.address for each in alike):
            _print_row("For", printable(names, 500))
        click.echo(
            textwrap.fill(
                printable(text, 2000),
                100,
                initial_indent="    ",
                subsequent_indent="    ",
                break_on_hyphens=False,
                break_long_words=False,
            )
        )


def _explain_message(engine: Engine, raw: bytes, envelope: Envelope, words: int) -> None:
    parsed = engine.read(raw)
    decision = engine.decide(parsed, envelope)
    for name in ("from", "subject"):
        _print_row(name.title(), printable(parsed.headers.text(name)))
    common = Outcome("", decision.action, decision.log_odds, decision.required, decision.reasons)
    outcomes = decision.outcomes or [common]
    _print_explanations((as_recipient(each, decision.signals, False) for each in outcomes), decision)
    _print_decision(decision)
    lookups = engine.lookups
    users = ((to, owner) for to in envelope.recipients or ("",) for owner in lookups.owners(to))
    for profile in dict.fromkeys(lookups.rulebook.profile(*user) for user in users):
        costs = engine.config.profiles.named(profile).in_use()
        limits = (
            f"{action} above {threshold(costs[action]):+.2f}" if action in costs else f"{action} never"
            for action in ("tag", "quarantine", "reject")
        )
        _print_row("Thresholds", f"{profile}: {', '.join(limits)}")
    _print_terms(decision)
    recalled = lookups.of(parsed, envelope)
    _print_words(word_weights(engine.scorer, recalled.parsed, recalled.history, recalled.evidence), words)


def _print_row(label: str, text: str) -> None:
    click.echo(f"  {label:12}{text}")


def _print_decision(decision: Decision) -> None:
    is_mixed = any(outcome.action is not decision.action for outcome in decision.outcomes)
    _print_row("Verdict", f"{decision.verdict} ({decision.action}){', the mildest outcome' * is_mixed}")
    if decision.log_odds is not None:
        _print_row("Score", f"{decision.log_odds:+.2f}, probability of spam {decision.probability:.4f}")
        _print_row("Tagged", f"above {decision.required:+.2f}")
    if decision.bayes is not None:
        _print_row(
            "Model", f"{decision.model}: Bayes {decision.bayes:+.2f}, logistic {decision.logistic:+.2f}"
        )
    if decision.shared_log_odds not in (None, decision.log_odds):
        _print_row("Adjusted", f"from the shared score of {decision.shared_log_odds:+.2f}")
    seen = decision.evidence
    if seen.client:
        greeting = f", greeting as {seen.helo}" if seen.helo else ""
        _print_row(
            "Client", printable(f"{seen.client} ({seen.client_name or 'no confirmed name'}){greeting}")
        )
    if seen.signers:
        _print_row("Signed by", printable(", ".join(seen.signers)))
    for reason in decision.reasons:
        # Older decisions hold their signals among the reasons, without weights.
        if reason not in decision.signals:
            _print_row("Noted" if reason in SIGNAL_REASONS else "Reason", in_words(reason))
    for outcome in decision.outcomes if len(decision.outcomes) > 1 else ():
        why = f" ({', '.join(outcome.reasons)})" if outcome.reasons else ""
        _print_row("Recipient", printable(f"{outcome.recipient}: {outcome.action}{why}", 500))


def _print_terms(decision: Decision) -> None:
    terms = terms_of_decision(decision)
    weighty = [term for term in terms if abs(term.log_odds) > NEGLIGIBLE or not term.code]
    sections = {
        "What made the score": weighty,
        "Signals that made no difference": [term for term in terms if term not in weighty],
    }
    for title, section in sections.items():
        if section:
            click.echo(f"\n{title}")
        for sentence, log_odds, code in section:
            click.echo(f"  {log_odds:+7.3f}  {code}{': ' * bool(code)}{sentence}")


def _print_words(weights: list[tuple[str, float]], most: int) -> None:
    for_spam = [word for word in weights if word[1] > 0]
    against = [word for word in reversed(weights) if word[1] < 0]
    for title, side in (("Words for spam", for_spam), ("Words against", against)):
        if side:
            click.echo(f"\n{title}")
        for name, weight in side[:most]:
            click.echo(f"  {weight:+7.3f}  {printable(name, 90)}")
        if rest := side[most:]:
            click.echo(f"  {sum(weight for _, weight in rest):+7.3f}  ({len(rest)} more)")
