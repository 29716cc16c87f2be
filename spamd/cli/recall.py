"""spamdctl recall."""

import os
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby

import click

from spamd.admin import recall
from spamd.admin.recall import Delivery, Recalled
from spamd.cli.find import campaign_of
from spamd.cli.running import current_config, warn
from spamd.metrics.decision_log import required_decision
from spamd.text import counted, printable

_NOT_FOUND = {
    True: "in no mailbox: deleted, forwarded, or still on its way",
    False: "no such user in Dovecot",
    None: "delivered",
}


@click.command("recall")
@click.argument("given", metavar="ID")
@click.option("--similar", is_flag=True, help="Include its campaign: similar messages with the same links.")
@click.option("--other-links", is_flag=True, help="With --similar, include those with other links too.")
@click.option("--except", "left_out", metavar="ID", multiple=True, help="Leave out this message.")
@click.option("--apply", is_flag=True, help="Move the copies to Junk, and learn them as spam.")
@click.option("--undo", is_flag=True, help="Move the copies back, and undo the labels.")
def command(
    given: str, similar: bool, other_links: bool, left_out: tuple[str, ...], apply: bool, undo: bool
) -> int:
    """Move delivered spam to users' Junk folders, through Dovecot.

    ID is a message's id or queue id. Without --apply, this only shows where the copies are and who has read
    them. The exit status is 69 if some could not be moved.
    """
    if apply and undo:
        raise click.UsageError("give either --apply or --undo")
    if left_out and undo:
        raise click.UsageError("--undo takes back a whole recall; then recall again with --except")
    if other_links and not similar:
        raise click.UsageError("--other-links goes with --similar")
    config = current_config()
    spared = [required_decision(config, each).id for each in left_out]
    spam = campaign_of(config, given) if similar and not undo else required_decision(config, given)
    line = f"spamdctl recall {spam.id}"
    options = (
        ["--similar"] * similar + ["--other-links"] * other_links + [f"--except {each}" for each in spared]
    )
    to_apply = " ".join([line, *options, "--apply"])
    mail, doubtful = ([], 0) if undo else recall.select(config, spam, similar, other_links, spared)
    if undo:
        summary = _undone(done := recall.undo(config, spam))
    elif apply:
        summary = _applied(done := recall.apply(config, spam, similar, mail), line, to_apply)
    else:
        summary = _shown(done := recall.show(config, spam, similar, mail), to_apply)
    for text in (*_listed(done.deliveries, undo), *summary):
        click.echo(printable(text, 2000))
    if doubtful:
        click.echo(
            f"Left out: {counted(doubtful, 'similar message')} with other links, as a phish's real "
            f"original has. To list them too: {' '.join([line, *options])} --other-links"
        )
    if len({each.logged.id for each in done.deliveries}) >= recall.MOST_MESSAGES:
        warn(f"These are the newest {recall.MOST_MESSAGES:,} messages. Older copies are not searched for.")
    faults = {each.user for each in done.deliveries if each.fault}
    if obstacle := recall.obstacle():
        warn(f"No mailbox was searched, and nothing can be moved: {obstacle}.")
    elif faults:
        remedy = "Run this command again as root" if os.geteuid() else "Mend that, and run this command again"
        warn(f"Dovecot failed for {counted(len(faults), 'user')}. {remedy}.")
    return os.EX_UNAVAILABLE if (apply or undo) and (obstacle or faults) else os.EX_OK


def _listed(deliveries: list[Delivery], undo: bool) -> Iterator[str]:
    width = max((len(each.user) for each in deliveries), default=0)
    for logged, own in groupby(deliveries, lambda each: each.logged):
        mail, time = logged.particulars, datetime.fromtimestamp(logged.time)
        subject = f"  Subject {mail.subject}" if mail.subject else ""
        yield f"{time:%Y-%m-%d %H:%M:%S}  id {logged.id}  From {mail.from_address or 'nobody'}{subject}"
        for each in own:
            places = [*(_places_after_undo(each) if undo else _places(each)), each.fault]
            yield from (f"  {each.user:<{width}}  {place}" for place in places if place)
    if deliveries:
        yield ""


def _places(delivery: Delivery) -> Iterator[str]:
    for stored in delivery.copies:
        if recall.role_of_mailbox(stored):
            fate = ": stays there"
        elif delivery.is_new:
            fate = ": new, not moved"
        else:
            fate = ": moved to Junk" if stored in delivery.moved else ""
        yield f"{stored.mailbox}, {'read' if stored.is_read else 'unread'}{fate}"
    if not (delivery.copies or delivery.fault):
        yield delivery.stopped or _NOT_FOUND[delivery.has_mailbox]


def _places_after_undo(delivery: Delivery) -> Iterator[str]:
    yield from (f"moved back to {stored.mailbox}" for stored in delivery.moved)
    if not (delivery.moved or delivery.fault):
        yield "not searched for" if delivery.has_mailbox is None else "no longer in Junk"


def _overview(deliveries: list[Delivery]) -> Iterator[str]:
    messages, users = {each.logged.id for each in deliveries}, {each.user for each in deliveries}
    yield f"{counted(len(messages), 'message')} for {counted(len(users), 'user')}."
    if readers := sorted({each.user for each in deliveries for copy in each.copies if copy.is_read}):
        yield f"Marked as read by {counted(len(readers), 'user')}: {', '.join(readers)}"


def _shown(done: Recalled, to_apply: str) -> Iterator[str]:
    yield from _overview(done.deliveries)
    copies = sum(not recall.role_of_mailbox(copy) for each in done.deliveries for copy in each.copies)
    if copies or not (recall.obstacle() or any(each.fault for each in done.deliveries)):
        yield f"Nothing has been changed. To move {counted(copies, 'copy')} to Junk, and learn this as spam:"
        yield f"  {to_apply}"


def _applied(done: Recalled, line: str, to_apply: str) -> Iterator[str]:
    yield from _overview(done.deliveries)
    moved = sum(len(each.moved) for each in done.deliveries)
    yield f"Moved {counted(moved, 'copy')} to Junk, and learned {counted(done.labels, 'message')} as spam."
    if not (done.labels or any(each.fault for each in done.deliveries)):
        yield "To catch later copies, add a rule, or give a copy to `spamdctl learn spam`."
    if new := {each.logged.id for each in done.deliveries if each.is_new}:
        yield f"Left alone: {counted(len(new))} that your last list lacked. To take all: {to_apply}"
    if moved or done.labels:
        yield f"To undo it: {line} --undo"


def _undone(done: Recalled) -> Iterator[str]:
    moved = sum(len(each.moved) for each in done.deliveries)
    yield f"Moved {counted(moved, 'copy')} back, and took back {counted(done.labels, 'label')}."
