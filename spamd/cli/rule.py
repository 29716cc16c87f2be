"""spamdctl rule."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from itertools import chain
from pathlib import Path

import click
import msgspec

from spamd.cli.running import current_config, json_option, say, warn
from spamd.errors import DataError, UsageError
from spamd.policy import admin_rules, rule_wording
from spamd.policy.actions import Action
from spamd.policy.admin_rules import NamedRule
from spamd.store.rules import Hits
from spamd.text import counted, printable

_TRIAL = "(these conditions)"


def _condition_options(command: Callable[..., None]) -> Callable[..., None]:
    for key, (metavar, meaning) in reversed(rule_wording.CONDITION_HELP.items()):
        command = click.option(f"--{key}", metavar=metavar, multiple=True, help=meaning)(command)
    return command


@click.group("rule")
def command() -> None:
    """Accept, tag, hold or reject mail, whatever its score.

    All of a rule's conditions must hold. An accept rule wins, and otherwise the harshest.
    TEXT matches anywhere, and ignores case, accents and look-alike letters. Any condition but --client may
    be a /pattern/ for RE2.
    """


@command.command()
@click.argument("name")
@click.option(
    "--action",
    type=click.Choice(list(map(str, Action)), case_sensitive=False),
    required=True,
    help=rule_wording.ACTION_HELP,
)
@_condition_options
@click.option("--until", metavar="DATE", help=rule_wording.UNTIL_HELP)
@click.option("--unless-allowed", is_flag=True, help="Spare mail from senders on an allow list.")
def add(
    name: str, action: str, until: str | None, unless_allowed: bool, **conditions: tuple[str, ...]
) -> None:
    """Add a rule, or replace the one of that name."""
    config, rule = current_config(), admin_rules.rule_from(action, conditions, until, unless_allowed)
    replaced = admin_rules.add_rule(config, name, rule)
    for line in (*rule_wording.after_adding(name, rule, replaced), *rule_wording.caveats(config, rule)):
        say(line)


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a rule. Mail that it has held stays held."""
    config = current_config()
    for line in rule_wording.after_removing(config, admin_rules.remove_rule(config, name)):
        say(line)


@command.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show each rule, and how many messages it has decided."""
    config = current_config()
    rules = admin_rules.list_rules(config)
    for each, hits in zip(rules, admin_rules.count_hits(config, rules), strict=True):
        if as_json:
            click.echo(json.dumps(_as_json(each, hits)))
        elif each.rule:
            say(f"{each.name}: {rule_wording.summary(config, each.rule, each.added, hits)}")
            say(rule_wording.as_options(each.rule), indent=2)
        else:
            say(f"{each.name}: {each.problem}")
    if not (rules or as_json):
        warn("No rules.")


def _as_json(named: NamedRule, hits: Hits) -> dict[str, object]:
    rule = named.rule
    return {
        "name": named.name,
        **({"action": rule.action, "until": None, **msgspec.to_builtins(rule)} if rule else {}),
        "source": "config" if named.added is None else "database",
        "added": named.added,
        "expired": bool(rule and rule.end <= time.time()),
        "problem": named.problem or None,
        "hits": hits.messages,
        "last_hit": hits.last,
    }


@command.command()
@_condition_options
@click.option(
    "--recipient",
    "recipients",
    multiple=True,
    metavar="ADDRESS",
    help="Default: from Delivered-To, or else To and Cc.",
)
@json_option
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=Path)
def test(
    recipients: tuple[str, ...], as_json: bool, paths: tuple[Path, ...], **conditions: tuple[str, ...]
) -> None:
    """Show which messages the rules would match.

    With conditions, try those in place of the site's rules.
    """
    from spamd.engine.trial import Trial
    from spamd.mail.mailboxes import read_mail

    config, is_trial = current_config(), any(conditions.values())
    if is_trial:
        named = [NamedRule(_TRIAL, admin_rules.rule_from("quarantine", conditions))]
    elif not (named := admin_rules.list_rules(config)):
        raise UsageError(
            "there are no rules yet; to try one first, give its conditions, as in --subject TEXT"
        )
    for each in named:
        if each.problem:
            warn(f"The rule {each.name} is {each.problem}")
    mailboxes, count, matched = [read_mail(path, warn) for path in paths], 0, 0
    with closing(Trial(config, [(each.name, each.rule) for each in named if each.rule])) as trial:
        for message in chain.from_iterable(mailboxes):
            subject, verdicts = trial.run(message.raw, recipients)
            count, matched = count + 1, matched + bool(verdicts)
            if as_json:
                matches = [
                    {
                        "recipient": to or None,
                        "action": each.action,
                        "rules": each.names,
                        "files_unread": each.is_guess,
                    }
                    for to, each in verdicts.items()
                ]
                click.echo(json.dumps({"source": message.source, "subject": subject, "matches": matches}))
                continue
            for verdict in dict.fromkeys(verdicts.values()):
                what = "matches" if is_trial else f"{verdict.action} by {', '.join(verdict.names)}"
                guess = " (not all of its files could be listed)" * verdict.is_guess
                say(f"{printable(message.source, 1000)}: {what}{guess}: {printable(subject, 80)}")
    if not count:
        raise DataError(f"no mail was found in {', '.join(map(str, paths))}")
    if not as_json:
        say(f"{matched:,} of {counted(count)} matched.")
