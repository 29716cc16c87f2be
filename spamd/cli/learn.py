"""spamdctl learn. It writes to the state if this account may, and otherwise asks the daemon."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Literal, get_args

import click

from spamd.cli.running import current_config, may_write, warn
from spamd.config import Config
from spamd.errors import DataError, NotPermittedError
from spamd.learning.reports import LabelReport, LabelResult
from spamd.learning.submission import Request, submit
from spamd.mail.mailboxes import StoredMessage, read_mail
from spamd.mail.mailboxes.roles import role_of
from spamd.store.database import writing
from spamd.store.events import Label
from spamd.text import printable
from spamd.users import SITE, user_name

# Up to this many messages are corrections, and are named one by one. More are training mail.
_A_HANDFUL = 10
_ID = re.compile(r"(?:[0-9a-f]{2}){6,}", re.IGNORECASE)


@click.command("learn")
@click.argument("label", type=click.Choice(get_args(Label), case_sensitive=False))
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False)
)
@click.option("--user", default=SITE, help="Whose label it is. Default: the admin's.")
@click.option("--attached", is_flag=True, help="Learn the messages that are attached.")
@click.option(
    "--source",
    type=click.Choice(("learn", "imap")),
    default="learn",
    help="Dovecot's scripts give imap.",
)
@click.option(
    "--moved-to",
    default="",
    metavar="MAILBOX",
    help="Mail moved to Trash or Junk is not learned as ham.",
)
def command(
    label: Label,
    paths: tuple[Path, ...],
    user: str,
    attached: bool,
    source: Literal["learn", "imap"],
    moved_to: str,
) -> int:
    """Label mail as ham or spam, or forget its label.

    The label holds at once for similar mail, and the next spamd-train learns it.
    PATH may also be - for standard input, or a message's id from `spamdctl find`.
    """
    if label == "ham" and {"Trash", "Junk"} & {
        role_of(level) for level in re.split("[/.]", moved_to) if level
    }:
        click.echo(f"Not learned: a move to {printable(moved_to, 200)} does not make mail real.")
        return os.EX_OK
    config = current_config()
    report = LabelReport(label, user_name(user), source, time.time())
    ids = [str(path) for path in paths if _ID.fullmatch(str(path).removeprefix("id=")) and not path.exists()]
    kind = None if label == "forget" else label
    mailboxes = [read_mail(path, warn, kind) for path in paths if str(path) not in ids]
    messages: Iterator[StoredMessage] = chain.from_iterable(mailboxes)
    if attached:
        messages = _unwrapped(messages)
    first = list(islice(messages, _A_HANDFUL + 1))
    if not (first or ids):
        raise DataError("found no message to learn from")
    is_bulk, messages = len(first) > _A_HANDFUL, chain(first, messages)
    if may_write(config.state_dir):
        results = _record(config, ids, messages, report._replace(manner="bulk") if is_bulk else report)
    elif ids:
        raise NotPermittedError(f"{ids[0]} is no file, and changing a label by its id needs sudo")
    else:
        results = (
            (each.source, submit(config, Request(label, len(each.raw), user, source, is_bulk), each.raw))
            for each in messages
        )
    counts = Counter[LabelResult]()
    for name, result in results:
        counts[result] += 1
        if not is_bulk:
            click.echo(f"{printable(name, 1000)}: {result.format(label=label)}")
    if is_bulk:
        for result, count in counts.most_common():
            click.echo(f"{count:,} {result.format(label=label)}")
    return os.EX_DATAERR if counts.keys() == {LabelResult.NOT_MAIL} else os.EX_OK


def _unwrapped(wrappers: Iterable[StoredMessage]) -> Iterator[StoredMessage]:
    from spamd.mail.unwrapping import attached_messages

    for wrapper in wrappers:
        try:
            for number, raw in enumerate(attached_messages(wrapper.raw), 1):
                yield wrapper._replace(source=f"{wrapper.source}, attachment {number}", raw=raw)
        except DataError as error:
            warn(f"{wrapper.source}: {error}")


def _record(
    config: Config, ids: Iterable[str], messages: Iterable[StoredMessage], report: LabelReport
) -> Iterator[tuple[str, LabelResult]]:
    # Dovecot starts this command for each message that is moved, and going by the socket needs no numpy.
    from spamd.learning.events import record_all
    from spamd.training.by_id import record_by_id

    with writing(config) as db:
        for label_id in ids:
            yield label_id, record_by_id(db, config, label_id.removeprefix("id=").lower(), report, warn)
        for name, _, result in record_all(db, config, ((each, report) for each in messages), report.acted):
            yield name, result
