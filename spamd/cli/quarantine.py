"""spamdctl quarantine. What learns or reads mail is imported on use, so that `list` starts fast."""

import json
import os
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

import click
import msgspec

from spamd.cli.options import moment
from spamd.cli.running import current_config, current_config_path, json_option, warn
from spamd.config import Config, load_config
from spamd.config.entries import recipient_from
from spamd.errors import NoInputError, UsageError
from spamd.quarantine import expiry, layout
from spamd.quarantine.digest import send_digests
from spamd.quarantine.index import Entry, Index, Selection, usage
from spamd.quarantine.ingest import StoppedError
from spamd.quarantine.owners import indexes_of, is_user, owner_named
from spamd.quarantine.reinject import Reply
from spamd.quarantine.states import MESSAGE_STATES, State
from spamd.recipients import Directory
from spamd.store.clock import TRUST_ADVICE, clock_warning, trust_clock
from spamd.store.database import reading
from spamd.text import printable

_WHOLE_LINE = 100_000


def _address(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    try:
        return None if text is None else recipient_from(text.strip())
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _recipient(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    is_login = text is not None and text.strip() and not set(text) & set("@.")
    return text if is_login else _address(context, option, text)


def _tidied(recipient: str) -> str:
    """Return the usual form of a recipient, or the text itself, since an envelope may hold any address."""
    with suppress(ValueError):
        return recipient_from(recipient.strip())
    return recipient


def _config() -> Config:
    """Return the config. The disk's reserve is freed first, since fetching the lists writes to the disk."""
    expiry.free_reserve_if_full(load_config(current_config_path()))
    return current_config()


def _say(line: str) -> None:
    click.echo(printable(line, _WHOLE_LINE))


@click.group("quarantine")
def command() -> None:
    """Review, release and expire held mail."""


@command.command("list")
@click.option(
    "--recipient",
    metavar="ADDRESS",
    callback=_recipient,
    help="For this user, address or domain.",
)
@click.option("--sender", metavar="ADDRESS", callback=_address, help="From this address or domain.")
@click.option("--search", metavar="WORDS", default="", help="All of these in the sender, From or Subject.")
@click.option("--since", metavar="DATE", callback=moment, help="YYYY-MM-DD [HH:MM], today or yesterday.")
@click.option("--before", metavar="DATE", callback=moment, help="Held before this.")
@click.option("--min-score", type=float, metavar="SCORE", help="At least this score.")
@click.option("--max-score", type=float, metavar="SCORE", help="At most this score.")
@click.option(
    "--state",
    type=click.Choice([*map(str, MESSAGE_STATES), "all"], case_sensitive=False),
    default="held",
    show_default=True,
    help="Which part of the quarantine.",
)
@json_option
def list_(
    recipient: str | None,
    sender: str | None,
    search: str,
    since: float | None,
    before: float | None,
    min_score: float | None,
    max_score: float | None,
    state: str,
    as_json: bool,
) -> None:
    """List held mail, oldest first."""
    config = _config()
    selection = Selection(
        MESSAGE_STATES if state == "all" else [State(state)],
        owner_named(config, recipient) if recipient else None,
        sender,
        since,
        before,
        min_score,
        max_score,
        search=search.encode(errors="replace").decode(),
        by_staff=True,
    )
    entries = Index(config).entries(selection, all_recipients=True)
    if as_json:
        sys.stdout.writelines(json.dumps(msgspec.to_builtins(entry)) + "\n" for entry in entries)
    else:
        _print_table(entries)


def _print_table(entries: Iterable[Entry]) -> None:
    rows = [("ID", "TIME", "STATE", "SCORE", "TO", "FROM", "SUBJECT")] + [
        (
            entry.id,
            f"{entry.time:%Y-%m-%d %H:%M}",
            State.releasing if State.releasing in entry.states.values() else entry.state,
            "-" if entry.log_odds is None else f"{entry.log_odds:.1f}",
            printable(",".join(entry.recipients), 30),
            printable(entry.sender or entry.from_, 30),
            printable(entry.subject, 60),
        )
        for entry in entries
    ]
    if len(rows) == 1:
        click.echo("No such mail in the quarantine.")
        return
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@command.command()
@click.argument("message_id", metavar="ID")
@click.option("--raw", is_flag=True, help="Print the original message.")
def show(message_id: str, raw: bool) -> None:
    """Show a message's envelope, score and text."""
    from spamd.quarantine.display import body_lines

    config = _config()
    message = Index(config).message(message_id)
    if raw and not sys.stdout.isatty():
        with message.opened() as original:
            shutil.copyfileobj(original, sys.stdout.buffer)
        return
    if raw:
        lines = message.read().decode(errors="replace").splitlines()
    else:
        lines = [*_heading(Index(config).entry(message.record.id)), "", *body_lines(message)]
    for line in lines:
        _say(line)


def _heading(entry: Entry) -> list[str]:
    scored = entry.log_odds is not None
    fields = {
        "Id": entry.id,
        "State": entry.state,
        "Time": f"{entry.time:%Y-%m-%d %H:%M:%S %z}",
        "Client": entry.client,
        "Queue id": entry.queue_id,
        "Sender": entry.sender or "<>",
        "Recipients": ", ".join(
            name if state == entry.state else f"{name} ({state})" for name, state in entry.states.items()
        ),
        "Score": f"{entry.log_odds:.2f} (probability {entry.probability:.6f})" if scored else "",
        "Model": entry.model,
        "Reasons": ", ".join(entry.reasons),
        "From": entry.from_,
        "Subject": entry.subject,
    }
    return [f"{name + ':':<12}{value}" for name, value in fields.items() if value]


_IDS = click.argument("message_ids", metavar="ID...", nargs=-1, required=True)
_ONLY = click.option(
    "--recipient",
    "only",
    metavar="ADDRESS",
    multiple=True,
    help="Only for this user or address.",
)


def _reviews(
    config: Config, message_ids: Iterable[str], only: tuple[str, ...]
) -> Iterator[tuple[str, str | None]]:
    """Yield each id with each owner. All are checked before the first is yielded."""
    records = [Index(config).message(message_id).record for message_id in message_ids]
    owners = {owner_named(config, _tidied(address)): address for address in only}
    with closing(Directory(config)) as directory:
        for record in records:
            if strangers := [
                typed
                for owner, typed in owners.items()
                if not indexes_of(directory, record, owner, by_staff=True)
            ]:
                raise UsageError(
                    f"{record.id} was not sent to {', '.join(strangers)}; "
                    f"its recipients are {', '.join(record.by_index.values())}"
                )
    for message_id in dict.fromkeys(record.id for record in records):
        for owner in list[str | None](owners) or [None]:
            yield message_id, owner


@command.command()
@_IDS
@_ONLY
@click.option("--again", is_flag=True, help="Send it even if it may have been delivered.")
def release(message_ids: tuple[str, ...], only: tuple[str, ...], again: bool) -> int:
    """Deliver mail to its recipients, once, and learn it as real."""
    from spamd.quarantine import review

    config, refusals, is_in_doubt = _config(), list[Reply](), False
    for name, owner in _reviews(config, message_ids, only):
        outcome = review.release(config, name, owner, again, by_staff=True)
        if outcome.delivered:
            _say(f"{name}: released to {', '.join(outcome.delivered)}")
        if outcome.earlier:
            _say(f"{name}: already released to {', '.join(outcome.earlier)}; not sent again")
        for recipient, reply in outcome.refused.items():
            warn(f"{name}: kept, as the MTA refused it for {printable(recipient)}: {reply}")
        if outcome.in_doubt:
            is_in_doubt = True
            warn(
                f"{name}: may have been delivered to {', '.join(outcome.in_doubt)}, as the MTA's answer was "
                "lost. If the MTA's log shows no such delivery, run this command with --again."
            )
        if outcome.warning:
            warn(f"{name}: {outcome.warning}")
        if outcome.unfinished:
            warn(f"{name}: not learned yet; the daemon will try again: {outcome.unfinished}")
        refusals += outcome.refused.values()
    return os.EX_PROTOCOL if is_in_doubt else _status(refusals)


def _status(refusals: list[Reply]) -> int:
    if any(reply.permanent for reply in refusals):
        return os.EX_UNAVAILABLE
    return os.EX_TEMPFAIL if refusals else os.EX_OK


@command.command()
@_IDS
@_ONLY
def confirm(message_ids: tuple[str, ...], only: tuple[str, ...]) -> None:
    """Learn held mail as spam."""
    from spamd.quarantine import review

    config = _config()
    for name, owner in _reviews(config, message_ids, only):
        review.confirm(
            config, name, owner, for_all_readers=owner is not None and not is_user(owner), by_staff=True
        )
        _say(f"{name}: confirmed as spam" + (f" for {owner.strip('<>')}" if owner else ""))


@command.command()
@_IDS
@_ONLY
def delete(message_ids: tuple[str, ...], only: tuple[str, ...]) -> None:
    """Delete mail for good, and learn nothing from it."""
    from spamd.quarantine import review

    config = _config()
    for name, owner in _reviews(config, message_ids, only):
        with suppress(NoInputError):  # Two of the names were of one recipient.
            deleted, shared = review.delete(config, name, owner)
            if deleted or not shared:
                _say(f"{name}: deleted" + (f" for {', '.join(deleted)}" if owner else ""))
            if shared:
                _say(f"{name}: kept for {', '.join(shared)}, whose mail others get too")


@command.command()
@click.option(
    "--unreviewed-older-than",
    "days",
    type=click.FloatRange(min=0),
    metavar="DAYS",
    help="Delete it even if no digest has listed it.",
)
@click.option("--dry-run", is_flag=True, help="Only count what would be deleted.")
@click.option("--trust-clock", "is_trusted", is_flag=True, help="Go on although the clock has jumped.")
def expire(days: float | None, dry_run: bool, is_trusted: bool) -> None:
    """Delete mail that is past its retention time. The daemon does this daily."""
    config = _config()
    if exists := layout.exists(config):
        if is_trusted:
            trust_clock(config)
        with reading(config) as db:
            if text := clock_warning(config, db):
                warn(f"{text} {TRUST_ADVICE}")
    expired = expiry.expire(config, time.time(), days, dry_run) if exists else Counter[State]()
    click.echo(f"{'Would delete' if dry_run else 'Deleted'} {expired.total()}: {_by_state(expired)}.")


def _by_state(counts: dict[State, int]) -> str:
    return ", ".join(f"{counts[state]} {state}" for state in MESSAGE_STATES)


@command.command()
def digest() -> int:
    """Send the digests now. The daemon does this daily."""
    config, stopping, refusals, told = _config(), threading.Event(), list[Reply](), False
    # The digest that is on its way must be noted first, or its reader would get it again.
    handlers = {
        each: signal.signal(each, lambda *_: stopping.set()) for each in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        with suppress(StoppedError):
            exists = layout.exists(config)
            for recipient, count, refusal in (
                send_digests(config, time.time(), False, stopping.is_set) if exists else ()
            ):
                if refusal:
                    refusals.append(refusal)
                    warn(f"{printable(recipient)}: the MTA refused the digest: {refusal}")
                else:
                    told = True
                    _say(f"{recipient}: told of {count}")
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
    if stopping.is_set():
        warn("Stopped. The next round tells the rest.")
        return os.EX_TEMPFAIL
    if not (told or refusals):
        click.echo("Nothing new to tell anyone.")
    return _status(refusals)


@command.command()
def reindex() -> None:
    """Rebuild the list of held mail from its files."""
    config = _config()
    if layout.exists(config):
        Index(config).rebuild()
    click.echo(f"Indexed {_by_state(usage(config).messages)}.")


@command.command()
def init() -> None:
    """Create the folders, and open them to quarantine.group."""
    config = _config()
    layout.prepare(config)
    readers = f"the group {config.quarantine.group}" if config.quarantine.group else "its owner alone"
    click.echo(f"{layout.root_of(config)} is ready, and open to {readers}.")
