"""spamdctl find."""

import json
import os
import time
from collections.abc import Iterator

import click
from msgspec import to_builtins

from spamd.admin.helpdesk import DONE, Found, FoundRecipient, find_mail
from spamd.admin.search_terms import EXACT_COPIES_ONLY, Network, link_domain_from, network_from
from spamd.cli.options import moment
from spamd.cli.running import current_config, say, warn
from spamd.config import Config
from spamd.config.entries import recipient_from
from spamd.engine.reasons import in_words
from spamd.logins.freezing import reports_for
from spamd.metrics.decision_log import LoggedDecision, Search, required_decision
from spamd.metrics.heartbeat import outages
from spamd.policy.preferences import name_from
from spamd.store.decisions import FAR_FUTURE
from spamd.text import printable

_WHOLE_LINE = 2000
_MOST_OUTAGES = 5


def _given(_context: click.Context, _option: click.Parameter, text: str | None) -> str:
    if text is not None and not text.strip(" <>"):
        raise click.BadParameter("it is empty")
    return text or ""


def _link_domain(_context: click.Context, _option: click.Parameter, text: str | None) -> str:
    domain = "" if text is None else link_domain_from(text)
    if text and domain != text:
        warn(f"Links are known by their registered domain, so this finds every link to {domain}.")
    return domain


def _network(_context: click.Context, _option: click.Parameter, text: str | None) -> Network | None:
    return None if text is None else network_from(text)


@click.command("find")
@click.option(
    "--from",
    "sender",
    metavar="ADDRESS",
    callback=_given,
    help="In From or the envelope; or a domain. For a login, also its counts of sent mail.",
)
@click.option(
    "--to",
    "recipient",
    metavar="ADDRESS",
    callback=_given,
    help="A user, at any of their addresses; or a domain.",
)
@click.option("--since", metavar="DATE", callback=moment, help="YYYY-MM-DD [HH:MM], today or yesterday.")
@click.option("--before", metavar="DATE", callback=moment, help="Up to this time.")
@click.option("--queue-id", metavar="ID", callback=_given, help="As in the mail server's log.")
@click.option("--message-id", metavar="ID", callback=_given, help="With or without its angle brackets.")
@click.option("--like", metavar="ID", callback=_given, help="Of the same campaign as this message.")
@click.option("--link", metavar="DOMAIN", callback=_link_domain, help="With a link to this domain.")
@click.option("--client", metavar="NETWORK", callback=_network, help="Sent from this address or network.")
@click.option(
    "--limit", type=click.IntRange(1, 1_000_000), default=100, show_default=True, help="At most so many."
)
@click.option("--json", "as_json", is_flag=True, help="One object a line.")
def command(
    sender: str,
    recipient: str,
    since: float | None,
    before: float | None,
    queue_id: str,
    message_id: str,
    like: str,
    link: str,
    client: Network | None,
    limit: int,
    as_json: bool,
) -> int:
    """Show what was done with mail, and why. The newest comes first."""
    config = current_config()
    logins = reports_for(config, sender) if sender else []
    for report in logins:
        # With --json, standard output has only messages.
        (warn if as_json else say)("\n  ".join((report.headline, *report.counts)))
    try:
        sender = sender and recipient_from(sender.strip().removeprefix("*."))
    except ValueError as error:
        if logins:
            return os.EX_OK
        raise click.BadParameter(str(error), param_hint="--from") from None
    recipient = recipient and name_from(recipient.strip().removeprefix("*."))
    until = FAR_FUTURE if before is None else before
    wanted = Search(sender, recipient, queue_id, message_id, since or 0, until, limit + 1, link, client)
    found = find_mail(config, wanted, campaign_of(config, like) if like else None)
    for mail in found[:limit]:
        if as_json:
            click.echo(json.dumps(to_builtins(mail)))
        else:
            click.echo("".join(f"{printable(line, _WHOLE_LINE)}\n" for line in _lines(mail)))
    if len(found) > limit:
        warn(f"These are the newest {limit:,}. For more, narrow the search or raise --limit.")
    elif not (found or logins or as_json):
        warn(
            f"Nothing found. The log covers {config.metrics.keep_decisions_days:g} days. Outgoing mail, "
            "and mail that the mail server refused by itself, are only in the mail server's log."
        )
        for host, began, ended in outages(config, wanted.since, until)[:_MOST_OUTAGES]:
            warn(
                f"The daemon on {host} was down or stalled from {_clock_time(began)} until "
                f"{_clock_time(ended) if ended else 'now'}. Mail of that time may be missing here."
            )
    return os.EX_OK


def campaign_of(config: Config, given: str) -> LoggedDecision:
    """Return the decision of this id, and say so if no other text can be compared with its message."""
    logged = required_decision(config, given)
    if not logged.particulars.fingerprint.sketch:
        warn(f"{EXACT_COPIES_ONLY} Try `spamdctl find` with --from, --link or --client.")
    return logged


def _clock_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def _lines(mail: Found) -> Iterator[str]:
    yield f"{mail.time:%Y-%m-%d %H:%M:%S}  id {mail.id}" + (
        f"  queue id {mail.queue_id}" if mail.queue_id else ""
    )
    if not mail.recipients:
        yield f"  {DONE[mail.action]}; its addresses are not recorded"
        return
    envelope = "" if mail.sender.lower() == mail.from_ else f", envelope <{mail.sender}>"
    yield f"  From        {mail.from_ or 'nobody'}{envelope}" + (
        f", client {mail.client}" if mail.client else ""
    )
    if mail.message_id:
        yield f"  Message-ID  {mail.message_id}"
    if mail.subject:
        yield f"  Subject     {mail.subject}"
    for each in mail.recipients:
        yield f"  To          {each.address}: {each.summary}"
        yield from (f"                {reason}" for reason in _why(each))


def _why(recipient: FoundRecipient) -> Iterator[str]:
    if recipient.log_odds is not None:
        limit = "" if recipient.required is None else f", where spam starts above {recipient.required:+.1f}"
        yield f"score {recipient.log_odds:+.1f}{limit}"
    if recipient.entry:
        yield f"list entry {recipient.entry}"
    yield from map(in_words, recipient.reasons)
