"""A path in, its messages out: a message file, a folder of them, a Maildir or an mbox.

Only a path that cannot be opened is an error. Below it, what cannot be read or is not mail is reported by
name and passed over, and a file that a mail client has just moved is passed over in silence.
"""

import io
import os
import stat
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC
from pathlib import Path
from typing import BinaryIO, NamedTuple

from spamd.errors import DataError, NoInputError
from spamd.mail.headers import Headers, read_headers
from spamd.mail.mailboxes.files import messages_in
from spamd.mail.mailboxes.folders import MailFile, Walk, Warn, describe, maildir_flags, named_folders
from spamd.mail.mailboxes.roles import MailClass, gmail_misfit
from spamd.mail.unwrapping import without_own_tag, without_report

STANDARD_INPUT = Path("-")


class StoredMessage(NamedTuple):
    source: str  # The path, and after a colon the message's number if the file holds several.
    raw: bytes
    filed: float  # When the file was written,
    changed: float  # and when it was last moved or flagged.
    from_line: str = ""  # The rest of an mbox's From line.
    unread: bool | None = None  # Known only in a Maildir.
    arrived: float | None = None  # Known only of mail that we held ourselves.
    as_stored: bytes = b""  # With the report of SpamAssassin or the tag that `raw` is without.


def read_mail(
    path: Path, report: Warn, kind: MailClass | None = None, apart: Iterable[Path] = ()
) -> Iterator[StoredMessage]:
    """Return the messages under a path, but for mailboxes that are in `apart` or not of that kind."""
    require_readable(path)
    if is_stream(path):
        return read_stream(path, report, kind)
    return (
        message
        for folder in named_folders(path, Walk(report, kind, apart=set(map(os.path.realpath, apart))))
        for file in folder.files
        for message in _read_or_report(file, report)
    )


def require_readable(path: Path) -> None:
    try:
        if not is_stream(path):
            os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        raise NoInputError(describe(str(path), error)) from error


def is_stream(path: Path) -> bool:
    return path == STANDARD_INPUT or stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFIFO, stat.S_IFCHR)


def read_stream(path: Path, report: Warn, kind: MailClass | None = None) -> Iterator[StoredMessage]:
    content = sys.stdin.buffer.read() if path == STANDARD_INPUT else path.read_bytes()
    now = time.time()
    try:
        blank = StoredMessage(str(path), b"", now, now)
        yield from _numbered(io.BytesIO(content), blank, Walk(report, kind), single=False, surely_mail=True)
    except DataError as error:
        report(describe(str(path), error))


def read_file(file: MailFile) -> Iterator[StoredMessage]:
    """Yield a file's messages. Raise OSError, or DataError for what is not mail."""
    with open(file.opener(file.name, file.folder), "rb") as opened:
        status = os.fstat(opened.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise DataError("not mail: it is not a regular file")
        unread = "S" not in maildir_flags(file.name) if file.in_maildir else None
        blank = StoredMessage(file.path, b"", status.st_mtime, status.st_ctime, unread=unread)
        single = file.in_maildir or file.path.lower().endswith(".eml")
        # An mbox has no bytes once its user has fetched all their mail.
        if single or status.st_size:
            yield from _numbered(opened, blank, file.walk, single, surely_mail=single or not file.name)


def _read_or_report(file: MailFile, report: Warn) -> Iterator[StoredMessage]:
    try:
        yield from read_file(file)
    except FileNotFoundError:
        return
    except (OSError, DataError) as error:
        report(describe(file.path, error))


def _numbered(
    file: BinaryIO, blank: StoredMessage, walk: Walk, single: bool, surely_mail: bool
) -> Iterator[StoredMessage]:
    entries = messages_in(file, single=single, surely_mail=surely_mail)
    current, number = next(entries, None), 1
    left_out: Counter[str] = Counter()
    while current:
        (raw, from_line), following = current, next(entries, None)
        if walk.kind and from_line and (why := gmail_misfit(raw, blank.source, walk.kind)):
            left_out[why] += 1
        else:
            source = f"{blank.source}:{number}" if following or number > 1 else blank.source
            yield blank._replace(
                source=source, raw=without_own_tag(without_report(raw)), from_line=from_line, as_stored=raw
            )
        current, number = following, number + 1
    if left_out:
        counts = ", ".join(f"{count:,} {why}" for why, count in left_out.items())
        walk.leave_out(blank.source, f"{counts} in Gmail")


def arrival_time(message: StoredMessage, headers: Headers | None = None) -> float:
    """Return the time in Received, the From line or the file. A sender's Date can say anything."""
    if message.arrived is not None:
        return message.arrived
    headers = headers or read_headers(message.raw)[0]
    received, delivered = headers.get("received").rpartition(";")[2], message.from_line.partition(" ")[2]
    return min(parse_time(received) or parse_time(delivered) or message.filed, message.changed)


def parse_time(text: str) -> float | None:
    from email.utils import parsedate_to_datetime  # On use, so that `check` starts fast.

    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError, IndexError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
