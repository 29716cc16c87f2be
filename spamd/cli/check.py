"""spamdctl check."""

import gc
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import click
import msgspec

from spamd.cli.running import current_config, json_option, warn
from spamd.engine import Decision, Engine, Envelope
from spamd.errors import DataError
from spamd.mail.mailboxes import StoredMessage, read_mail
from spamd.text import printable

_BATCH_BYTES = 2 * 1024 * 1024
_BATCH_MESSAGES = 64

recipient_option = click.option(
    "--recipient",
    "recipients",
    multiple=True,
    metavar="ADDRESS",
    help="Apply this recipient's profile, lists and corrections.",
)


def _as_json(source: str, decision: Decision) -> bytes:
    row: dict[str, object] = {
        "source": source.encode(errors="replace").decode(),
        "verdict": decision.verdict,
        "action": decision.action,
        "probability": decision.probability,
        "log_odds": decision.log_odds,
        "model": decision.model,
        "reasons": decision.reasons,
    }
    if len(decision.outcomes) > 1:
        row["recipients"] = {each.recipient: each.action for each in decision.outcomes}
    return msgspec.json.encode(row) + b"\n"


def _as_text(source: str, decision: Decision) -> bytes:
    figures = (
        "" if decision.log_odds is None else f"p={decision.probability:.4f} score={decision.log_odds:+.1f}"
    )
    line = f"{decision.verdict:8} {decision.action:10} {figures:20} {printable(source, 1000)}"
    return f"{line}  {','.join(decision.reasons)}\n".encode()


def _print(lines: bytes) -> None:
    try:
        sys.stdout.buffer.write(lines)
        sys.stdout.flush()
    except BrokenPipeError:
        # Left to click, this would end in status 1, which here means spam. Nor can Python flush at exit.
        os._exit(os.EX_IOERR)


def _batches(messages: Iterable[StoredMessage]) -> Iterator[list[StoredMessage]]:
    batch, size = [], 0
    for message in messages:
        batch.append(message)
        size += len(message.raw)
        if size >= _BATCH_BYTES or len(batch) == _BATCH_MESSAGES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@click.command("check")
@json_option
@recipient_option
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=Path)
def command(as_json: bool, recipients: tuple[str, ...], paths: tuple[Path, ...]) -> int:
    """Score mail, and change nothing.

    A PATH is a message file, a folder, a Maildir, an mbox, or - for standard input.
    For a single message, the exit status is 0 for real mail and 1 for spam.
    """
    config = current_config()
    mailboxes = [read_mail(path, warn) for path in paths]
    engine = Engine.from_state(config)
    if engine.model is None:
        warn(
            f"There is no model in {config.state_dir} yet, so the shipped weights score this mail. "
            "To train one, run spamd-train --ham PATH --spam PATH."
        )
    render, envelope = _as_json if as_json else _as_text, Envelope(recipients=recipients)
    gc.freeze()  # The model stays to the end, so no collection needs to look at it.
    count, verdict = 0, ""
    for batch in _batches(chain.from_iterable(mailboxes)):
        decisions = engine.decide_all([message.raw for message in batch], envelope)
        _print(b"".join(map(render, (message.source for message in batch), decisions)))
        count, verdict = count + len(batch), decisions[-1].verdict
    if not count and not all(path.is_dir() for path in paths):
        raise DataError(f"no mail was found in {', '.join(map(str, paths))}")
    return int(count == 1 and verdict == "spam")
