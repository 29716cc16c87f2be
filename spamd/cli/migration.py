"""spamdctl import and compare."""

import json
import time
from collections import Counter, defaultdict
from pathlib import Path

import click
from msgspec.structs import replace

from spamd.cli.options import moment
from spamd.cli.running import current_config, current_config_path, json_option, say, warn
from spamd.config.fields import DAY
from spamd.config.loader import config_file
from spamd.errors import ConfigError, DataError, NoInputError, UsageError, explain
from spamd.mail.mailboxes.discovery import training_mailboxes
from spamd.migration import relays, rspamd, spamassassin
from spamd.migration.comparison import Comparison, Copy, compare
from spamd.migration.plan import Line, Plan
from spamd.policy.preferences import scopes_of
from spamd.policy.rule_wording import as_options
from spamd.text import printable
from spamd.users import SITE

_READERS = {"spamassassin": spamassassin.read, "rspamd": rspamd.read}
_MOST_SHOWN = 10
# By whether it is spam to the old filter, and to us.
_ROWS = {
    (False, False): "Both passed it",
    (True, True): "Both called it spam",
    (False, True): "Only spamd called it spam",
    (True, False): "Only the old filter did",
}
_UNSEEN = {
    "unfiltered": "Copies that spamd did not see in shadow mode, such as older mail: {:,}.",
    "unscored": "Copies that spamd delivered unscored: {:,}.",
    "wrapped": "Copies that SpamAssassin had wrapped in a report before spamd saw them: {:,}. "
    "Set `report_safe 0` in its local.cf.",
    "unreadable": "Files and folders that could not be read: {:,}.",
}


@click.command("import")
@click.argument("source", type=click.Choice(list(_READERS), case_sensitive=False))
@click.argument("path", type=Path)
@click.option(
    "--user",
    metavar="ADDRESS",
    help="Fill this user's lists. Default: for user_prefs, the owner of its home.",
)
@click.option("--apply", is_flag=True, help="Make the changes. Without it, they are only shown.")
def import_(source: str, path: Path, user: str | None, apply: bool) -> None:
    """Import another filter's lists, relays and simple rules.

    PATH is the config folder, or one file: local.cf, user_prefs or multimap.conf. Each line that is left out
    is named. A second run adds nothing.
    """
    if not path.exists():
        raise NoInputError(f"{path}: no such file or folder")
    if user is None and source == "spamassassin" and spamassassin.is_user_prefs(path.absolute()):
        user = spamassassin.owner_of(path.absolute()) or ""
    if user is not None and not user.strip():
        raise UsageError(f"say with --user whose lists {path} is for")
    config = current_config()
    plan = Plan(config, user or SITE)
    _READERS[source](path, plan)
    _show_plan(plan, scopes_of(config, plan.user)[0] or "the site")
    if not (plan.entries or plan.rules or plan.relays):
        say("There is nothing to add.")
    elif not apply:
        say("Nothing was changed. To add them, run this again with --apply.")
    else:
        plan.apply()
        if plan.entries or plan.rules:
            say("The entries and rules were added, and are in force within seconds.")
        if plan.relays:
            _write_relays(plan)


def _show_plan(plan: Plan, whose: str) -> None:
    by_reason = defaultdict[str, list[Line]](list)
    for line, why in sorted(plan.left_out.items()):
        by_reason[why].append(line)
    sections = {
        f"Left out ({why})": [f"{line}: {printable(line.text, 80)}".removesuffix(": ") for line in lines]
        for why, lines in by_reason.items()
    }
    for kind in ("allow", "block"):
        entries = [entry for entry, its in plan.entries.items() if its == kind]
        sections[f"To add to the {kind} list of {whose}"] = entries
    sections["Rules to add"] = [f"{name} {as_options(rule)}" for name, rule in plan.rules.items()]
    sections["To add to dns.relays in the config, as hosts whose Received headers are believed"] = plan.relays
    for title, lines in sections.items():
        if lines:
            say(f"{title}:")
            say("\n".join(lines), indent=2)
            say()
    say(
        f"New list entries: {len(plan.entries):,}. New rules: {len(plan.rules):,}. New relays: "
        f"{len(plan.relays):,}. There already: {len(plan.present):,}. Left out: {len(plan.left_out):,}."
    )


def _write_relays(plan: Plan) -> None:
    try:
        if not (path := config_file(current_config_path())):
            raise ConfigError("there is no config file")
        relays.write_relays(path, plan.config, plan.relays)
    except (ConfigError, OSError) as error:
        raise ConfigError(f"the relays were not added ({explain(error)}); put them in dns.relays") from None
    say(f"The relays were added to {path}. Run `systemctl reload spamd-milter` to use them.")


@click.command("compare")
@click.option(
    "--since", metavar="DATE", callback=moment, help="Default: as far back as the decision log goes."
)
@click.option(
    "--inbox", multiple=True, type=Path, metavar="PATH", help="An inbox. Default: those that training reads."
)
@click.option(
    "--junk", multiple=True, type=Path, metavar="PATH", help="A Junk folder that goes with --inbox."
)
@json_option
def compare_(since: float | None, inbox: tuple[Path, ...], junk: tuple[Path, ...], as_json: bool) -> None:
    """Show where spamd and your old filter disagree.

    In shadow mode, it reads both filters' headers in users' mailboxes, and shows who was right.
    """
    config = current_config()
    if not (inbox or junk):
        root = config.training.find_mailboxes_under or Path("/")
        inbox, junk, _ = training_mailboxes(replace(config.training, find_mailboxes_under=root))
    if not (inbox or junk):
        raise NoInputError("no Maildir or mbox was found; name them with --inbox and --junk")
    since = time.time() - config.metrics.keep_decisions_days * DAY if since is None else since
    result = compare(config, inbox, junk, since, warn)
    if not result.copies:
        advice = "Wait for mail" if config.milter.shadow else "Set `milter.shadow: true`, and wait for mail"
        problem = f"there is nothing to compare in {', '.join(map(str, (*inbox, *junk)))}. {advice}, "
        problem += "or name other mailboxes with --inbox and --junk."
        raise DataError("\n".join([problem, *_uncompared(result)]))
    if as_json:
        click.echo("\n".join(json.dumps(_as_json(each)) for each in result.copies))
    else:
        _report(result)


def _as_json(copy: Copy) -> dict[str, object]:
    return {
        "id": copy.id,
        "user": copy.user or None,
        "source": copy.source,
        "folder": copy.place,
        "from": copy.sender,
        "subject": copy.subject,
        "spamd": "spam" if copy.spam_to_us else "ham",
        "old": "spam" if copy.spam_to_old else "ham",
        "label": copy.label,
        "label_reason": copy.label_reason or None,
    }


def _report(result: Comparison) -> None:
    copies = result.copies
    counts = Counter((each.spam_to_old, each.spam_to_us, each.label) for each in copies)
    disputed = [each for each in copies if each.spam_to_old != each.spam_to_us]
    for spam_to_us in (True, False):
        if listed := [each for each in disputed if each.spam_to_us == spam_to_us]:
            say(f"{_ROWS[not spam_to_us, spam_to_us]}:")
            _list(listed)
    say(f"{'':27}{'copies':>8}{'real':>8}{'spam':>8}{'not judged':>12}")
    for row, title in _ROWS.items():
        real, spam, unknown = (counts[*row, label] for label in ("ham", "spam", None))
        say(f"{title:27}{real + spam + unknown:8,}{real:8,}{spam:8,}{unknown:12,}")
    ours = counts[False, True, "spam"] + counts[True, False, "ham"]
    theirs = counts[False, True, "ham"] + counts[True, False, "spam"]
    say(
        f"\nThe filters disagree on {len(disputed):,} of {len(copies):,} copies. "
        f"spamd was right on {ours:,}, the old filter on {theirs:,}, "
        f"and nobody has judged {len(disputed) - ours - theirs:,}."
    )
    if len(disputed) > ours + theirs:
        say(
            "Users never see spamd's verdicts, so its mistakes are among the copies that are not judged.\n"
            "Read those, label each with `spamdctl learn ham ID` or `learn spam ID`, and compare again."
        )
    say("\nWhat this cannot see:")
    say("\n".join(_unseen(result)), indent=2)


def _list(disputed: list[Copy]) -> None:
    """Those that nobody has judged come first, since the admin has to."""
    for each in sorted(disputed, key=lambda each: bool(each.label))[:_MOST_SHOWN]:
        winner = "spamd" if each.spam_to_us == (each.label == "spam") else "the old filter"
        outcome = f"{each.label_reason}, so {winner} was right" if each.label else "nobody has judged it"
        say(f"{printable(each.sender, 50)}: {printable(each.subject, 60)} ({outcome})", indent=2)
        say(printable(f"id {each.id}, in {each.source}", 1000), indent=4)
    if len(disputed) > _MOST_SHOWN:
        say(f"and {len(disputed) - _MOST_SHOWN:,} more, which --json lists", indent=2)
    say()


def _uncompared(result: Comparison) -> list[str]:
    lines = [_UNSEEN[kind].format(count) for kind, count in result.unseen.items()]
    if result.gone:
        lines.append(
            f"Messages that spamd scored, but that are in no mailbox: {result.gone.total():,}, of which "
            f"{result.gone[True]:,} were spam to spamd. They were deleted, fetched or forwarded, or the old "
            "filter rejected or held them."
        )
    return lines


def _unseen(result: Comparison) -> list[str]:
    lines = _uncompared(result)
    if unmarked := sum(not each.old_mark for each in result.copies):
        lines.append(
            f"Copies with no mark of the old filter, which count as passed: {unmarked:,}. "
            + (
                "That is all of them: check that it runs, and adds a header to spam."
                if unmarked == len(result.copies)
                else "rspamd and Amavis may mark only spam."
            )
        )
    return [
        *lines,
        "Mail that the old filter rejected before spamd saw it. Its own log has that.",
        "Whether a person moved a message, or a rule in their mail client did.",
    ]
