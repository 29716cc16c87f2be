"""spamdctl setup."""

import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click

from spamd.admin.machine import Machine
from spamd.admin.setup.changes import Change
from spamd.admin.setup.dovecot import Dovecot
from spamd.admin.setup.gateways import find_gateways
from spamd.admin.setup.plan import Choices, Survey, has_model, mta_changes, own_changes, removal, survey
from spamd.admin.setup.preview import preview
from spamd.admin.setup.services import Services
from spamd.admin.setup.spamc_clients import MANUAL, find_spamc_client
from spamd.admin.setup.web_server import web_server_lines
from spamd.cli.error_table import held_out_figures
from spamd.cli.options import root_option, user_option
from spamd.cli.running import current_config_path, say, warn
from spamd.config import Config, config_file, load_config
from spamd.config.loader import SYSTEM_CONFIG
from spamd.config.web import url_from
from spamd.errors import DataError, NotPermittedError, SpamdError, TemporaryError, UsageError
from spamd.mail.mailboxes.discovery import Mailboxes, matches, training_mailboxes
from spamd.quarantine.index import usage
from spamd.quarantine.spool import waiting_copies
from spamd.quarantine.states import State
from spamd.sender.lists import OFFERS

_PATTERN = click.Path(path_type=Path, readable=False)
_INDENT = 6


def _list_names(text: str) -> list[str]:
    names = list(dict.fromkeys(re.findall(r"[^\s,;]+", text.lower())))
    if names in (["all"], ["none"]):
        return list(OFFERS) if names == ["all"] else []
    if unknown := [name for name in names if name not in OFFERS]:
        raise click.BadParameter(
            f"there is no list {unknown[0]!r}; choose from {', '.join(OFFERS)}, all or none"
        )
    return names


@click.command("setup")
@click.option("--apply", is_flag=True, help="Make the changes. Without this they are only shown.")
@click.option(
    "--ham", multiple=True, type=_PATTERN, help="Real mail, in place of what is found; * is any user."
)
@click.option("--spam", multiple=True, type=_PATTERN, help="Spam, in place of what is found; * is any user.")
@click.option(
    "--dns-lists",
    type=_list_names,
    metavar="NAMES",
    help="The DNS lists to ask, with commas between, or all or none. Without this, a terminal is asked.",
)
@click.option(
    "--web-url",
    type=url_from,
    metavar="URL",
    help="Where users will reach the web page, if they are to have one.",
)
@click.option(
    "--dovecot/--no-dovecot",
    default=None,
    help="Have Dovecot file spam into Junk and report users' moves. Without this, a terminal is asked.",
)
@click.option("--cron", is_flag=True, help="Train from cron, not from a systemd timer.")
@click.option("--leave-mta", is_flag=True, help="Only print the mail server's lines, even with --apply.")
@click.option(
    "--remove",
    is_flag=True,
    help="Take out what setup put in, but for the config, the state and their user. "
    "Without --apply the changes are shown, and a terminal is asked whether to make them.",
)
@user_option
@root_option
def command(
    apply: bool,
    ham: Sequence[Path],
    spam: Sequence[Path],
    dns_lists: list[str] | None,
    web_url: str | None,
    dovecot: bool | None,
    cron: bool,
    leave_mta: bool,
    remove: bool,
    user: str,
    root: Path,
) -> None:
    """Connect the filter to your mail server and mailboxes.

    A new site only tags spam, or runs in shadow mode if another filter is found. An existing config is never
    changed, and the command is safe to repeat.
    """
    machine = Machine(root, user)
    if remove:
        if ham or spam or web_url or cron or leave_mta or dns_lists is not None or dovecot is not None:
            raise UsageError("--remove takes out everything, and goes only with --apply, --user and --root")
        _remove(machine, apply)
        return
    choices = Choices(Mailboxes(_absolute(ham), _absolute(spam)), dns_lists or (), web_url)
    site = survey(machine, _config_path(machine), choices)
    state = site.config.state_dir
    if os.geteuid() != 0 and (apply or (state.exists() and not os.access(state, os.R_OK))):
        raise NotPermittedError("setup needs root to change a site or look at its state: run it with sudo")
    services = Services(machine, site.config, site.config_path, cron)
    for_the_mta = mta_changes(site)
    _show_survey(site)
    _show_gateway(site)
    _show_dns_lists(site)
    if dns_lists is None and apply and site.new_config and sys.stdin.isatty():
        chosen = click.prompt("  Lists whose terms you meet", default="none", value_proc=_list_names)
        site = survey(machine, site.config_path, choices._replace(dns_lists=chosen))
    _show_retention(site)
    for_dovecot = _offer_dovecot(site, dovecot, ask=apply and sys.stdin.isatty())
    train = not has_model(site.config) and _show_preview(site.config)
    changes = [*own_changes(site, services, train), *([] if leave_mta else for_the_mta), *for_dovecot]
    _go_through("Changes" if apply else "Changes that --apply would make", changes, apply)
    if site.mta is None:
        _show_spamc_client(site)
    elif leave_mta:
        _go_through(f"Left for you to change in {site.mta.name}", for_the_mta, apply=False)
    _show_web_page(site)
    say("\nNext")
    if changes and not apply:
        say("Nothing has been changed. To go ahead, run the same command as root with --apply.", 2)
    if not machine.has_systemd:
        for program in ("spamd-milter", "spamd-web") if site.config.web.url else ("spamd-milter",):
            line = services.command_line(program)
            say(f"There is no systemd here: have your supervisor run `{line}` as {user}.", 2)
    say("`spamdctl doctor` checks the whole path, and `spamdctl status` shows how the filter is doing.", 2)
    say(_way_further(site), 2)


def _remove(machine: Machine, apply: bool) -> None:
    if os.geteuid() != 0:
        raise NotPermittedError("setup needs root to change a site: run it with sudo")
    path = _config_path(machine)
    config = load_config(path) if path.exists() else Config(state_dir=machine.at(Config().state_dir))
    changes = list(removal(machine, config))
    if waiting := sum(1 for _ in waiting_copies(config)):
        raise TemporaryError(
            f"{waiting:,} accepted messages still wait for the listener, so nothing was removed: "
            "`spamdctl doctor` says why"
        )
    _show_held_mail(config)
    if not changes:
        say("Nothing of setup's is left to take out.")
    else:
        if not apply:
            _go_through("Changes that --remove would make", changes, apply=False)
            if not sys.stdin.isatty():
                say("\nNothing has been changed. To go ahead, run the same command with --apply.")
                return
            click.confirm("\nMake them?", abort=True)
        _go_through("Changes", changes, apply=True)
        if not machine.has_systemd:
            say("\nThere is no systemd here: have your supervisor stop spamd-milter and spamd-web.")
    if path.exists():
        say(f"\nKept: {path}, the models and held mail in {config.state_dir}, and the user {machine.user}.")


def _show_held_mail(config: Config) -> None:
    """A quarantine that cannot be read must not stop the removal."""
    try:
        held = usage(config).messages[State.held]
    except (SpamdError, OSError) as error:
        say(f"The quarantine cannot be read, and may hold mail: {error}")
        return
    if held:
        say(
            f"Held messages that nobody has reviewed: {held:,}. They are kept, but cannot be released once "
            "the listener is gone.\n`spamdctl quarantine list` shows them."
        )


def _offer_dovecot(site: Survey, wanted: bool | None, ask: bool) -> list[Change]:
    dovecot = Dovecot(site.machine)
    obstacle = dovecot.obstacle()
    if wanted and obstacle:
        raise UsageError(f"setup cannot wire Dovecot: {obstacle}")
    if wanted is False or not dovecot.config_path.exists():
        return []
    say("\nDovecot")
    if obstacle:
        say(f"Setup leaves it alone: {obstacle}.", 2)
        return []
    say("Once wired, it files tagged mail into Junk, and users' moves correct the filter.", 2)
    if wanted or dovecot.is_wired or (ask and click.confirm("  Wire it?")):
        return dovecot.wiring(site.config_path)
    say("To wire it, give --dovecot.", 2)
    return []


def _config_path(machine: Machine) -> Path:
    given = current_config_path()
    in_force = config_file(given) if given or machine.is_live else None
    return (in_force or machine.at(SYSTEM_CONFIG)).absolute()


def _absolute(patterns: Sequence[Path]) -> tuple[Path, ...]:
    return tuple(Path(os.path.abspath(os.path.expanduser(pattern))) for pattern in patterns)


def _show_survey(site: Survey) -> None:
    training = training_mailboxes(site.config.training)
    none = "none yet; each training run looks again" if site.config.training.find_mailboxes_under else "none"
    say("Found")
    server = site.mta or find_spamc_client(site.machine)
    say(f"Mail server   {f'{server.name}, {server.config_path}' if server else 'none on this machine'}", 2)
    say(f"Other filter  {site.other_filter or 'none'}", 2)
    say(f"Config        {'none yet' if site.new_config else f'{site.config_path}, which stays as it is'}", 2)
    for kind, patterns in (
        ("Real mail", training.ham),
        ("Spam", training.spam),
        ("Sent mail", training.sent),
    ):
        for place in [f"{pattern} ({len(matches([pattern])):,} found)" for pattern in patterns] or [none]:
            say(f"{kind:14}{place}", 2)
    if os.geteuid() != 0:
        say("Only root sees every mailbox: run this with sudo.", 2)


def _show_spamc_client(site: Survey) -> None:
    say("\nLeft for you")
    if (client := find_spamc_client(site.machine)) and (where := site.config.spamc.address()):
        say(client.advice(where, site.config.milter.shadow), 2)
    else:
        say(f"The lines for Exim's ACL, procmail and maildrop are in {MANUAL}.", 2)


def _show_gateway(site: Survey) -> None:
    if site.config.dns.checks and (found := find_gateways(site.config)):
        say("\nGateway")
        say(found.description, 2)
        say(f"If it is yours, add this under `dns` in {site.config_path}, so that its clients are judged:", 2)
        say(found.config_line, _INDENT)


def _show_retention(site: Survey) -> None:
    if site.new_config and site.mta:
        days = site.config.quarantine.keep_unreviewed_days
        say("\nQuarantine")
        say(f"Once you turn it on, held mail that nobody reviews is deleted after {days:g} days.", 2)
        say("To choose another time, or null for never, edit quarantine.keep_unreviewed_days.", 2)


def _show_dns_lists(site: Survey) -> None:
    asked = site.config.dns.lists
    say("\nDNS lists")
    say(
        "They catch spam from the first minute. None is asked unless you choose it: each has terms of use,", 2
    )
    say(
        "and learns something of your mail. Most refuse public resolvers, so run your own, such as unbound.",
        2,
    )
    for name, offer in OFFERS.items():
        say(f"[{'x' if name in asked else ' '}] {name}: {offer.title}, {offer.url}", 2)
        say(f"Terms: {offer.terms}\nSees: {offer.sees}.", _INDENT)
    if site.new_config:
        say("Choose with --dns-lists, as in `--dns-lists spamcop,psbl`, or later in the config.", 2)
    else:
        say(f"Choose in {site.config_path}, as in `dns: {{lists: [spamcop, psbl]}}`.", 2)


def _show_preview(config: Config) -> bool:
    """Whether there is enough mail for a model."""
    say("\nA first model")
    try:
        manifest = preview(config, time.time(), warn)
    except DataError as error:
        say(f"Not yet: {error}.", 2)
        say("Name other mailboxes with --ham and --spam. Until then, the shipped weights score mail.", 2)
        return False
    say(f"Tried on the newest {manifest.ham:,} real messages and {manifest.spam:,} spam.", 2)
    say("\n".join(held_out_figures(manifest)), 2)
    cost = config.profiles.named(config.profile).tag
    for row in manifest.holdout:
        if row.cost == cost and row.ham and row.spam:
            say(
                f"The {config.profile} profile would tag {row.spam - row.passed_spam:,} of the spam that "
                f"users have sorted, and {row.blocked_ham:,} of their real mail.",
                2,
            )
    return True


def _show_web_page(site: Survey) -> None:
    say("\nWeb page")
    if not site.config.web.url:
        how = "give --web-url" if site.new_config else "set web.url and run setup again"
        say(f"For a page where users get their held mail back, {how} (docs/how-to/web.md).", 2)
        return
    say("Paste the lines for your web server, and reload it. Setup does not change it.", 2)
    for title, lines in web_server_lines(site.config).items():
        say(title, 2)
        say(lines, _INDENT)


def _go_through(title: str, changes: Sequence[Change], apply: bool) -> None:
    say(f"\n{title}")
    if not changes:
        say("None: all is in place.", 2)
    for number, change in enumerate(changes, start=1):
        say(f"{number:3}. {change.summary}")
        if change.lines:
            say(change.lines, _INDENT)
        if apply:
            change.make()


def _way_further(site: Survey) -> str:
    config, reload = site.config, f"in {site.config_path}, then {site.machine.reload}"
    if config.milter.shadow:
        return (
            "The site is in shadow mode: it takes no action, and writes only X-Spamd-Milter-* headers.\n"
            "`spamdctl import` copies the other filter's lists, and `spamdctl compare` compares the two.\n"
            f"To take over, turn the other filter off, and set `shadow: false` {reload}."
        )
    if site.mta is None:
        return (
            f"Spam is tagged, and none is held: that needs a milter.\n{MANUAL} says how Exim can refuse spam."
        )
    if config.policy.harshest_action == "tag":
        return (
            "The site is in tag-only mode: all mail is delivered, and spam has `X-Spam-Flag: YES`.\n"
            "When `spamdctl status` and `spamdctl eval` satisfy you, let it quarantine:\n"
            f"set `harshest_action: quarantine` {reload}."
        )
    return f"The site acts on spam as the {config.profile} profile says."
