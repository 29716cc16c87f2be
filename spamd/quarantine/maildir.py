"""Finds, reads, writes and moves the files of held mail, while a mail client may be doing the same.

Each is the original message behind header lines with its envelope and decision, which so survive whatever a
client does to its name or folder. Values are percent-encoded, so any bytes come back as they were and none
can start a line of their own. Reading stops at our last line, so a sender's imitation is only text.
"""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from errno import ELOOP
from pathlib import Path
from string import punctuation
from typing import BinaryIO, NamedTuple
from urllib.parse import quote, unquote

from spamd.config import Config
from spamd.errors import NoInputError
from spamd.mail.headers import Headers, read_headers
from spamd.quarantine import layout
from spamd.quarantine.layout import State
from spamd.safeio import replacing, sync_folder

_HEADER_BYTES = 1 << 16
_PREFIX = "X-Spamd-Held-"
_PLAIN = punctuation.replace("%", "")
_NEEDS_QUOTING = re.compile("[^!-$&-~]").search
_LONGEST_LINE = 65536
_LINE = re.compile(rf"{_PREFIX}([\w-]+): ?([!-~]*)\r?\n".encode())


class Record(NamedTuple):
    id: str
    time: float
    action: str
    sender: str
    recipients: tuple[str, ...]
    outside: tuple[str, ...] = ()
    log_odds: float | None = None
    model: str | None = None
    reasons: tuple[str, ...] = ()
    client: str = ""
    queue_id: str = ""
    helo: str = ""
    client_name: str = ""
    results: str = ""  # Our Authentication-Results header.
    unannounced: tuple[str, ...] = ()  # Recipients who want no digest of it.

    @property
    def places(self) -> dict[int, str]:
        """The recipients by their number in the envelope. One who was deleted has left an empty place."""
        return {place: recipient for place, recipient in enumerate(self.recipients) if recipient}

    def without(self, places: Collection[int]) -> "Record":
        left = tuple("" if place in places else name for place, name in enumerate(self.recipients))
        kept = set(left).__contains__
        return self._replace(
            recipients=left,
            outside=tuple(filter(kept, self.outside)),
            unannounced=tuple(filter(kept, self.unannounced)),
        )


def is_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{1,64}", text) is not None


def encode_record(record: Record) -> bytes:
    fields = [
        ("Id", record.id),
        ("Time", repr(float(record.time))),
        ("Action", record.action),
        ("From", record.sender),
        *(("To", recipient) for recipient in record.recipients),
        *(("Outside", recipient) for recipient in record.outside),
        ("Score", "" if record.log_odds is None else repr(float(record.log_odds))),
        ("Model", record.model or ""),
        ("Reasons", ",".join(record.reasons)),
        ("Client", record.client),
        ("Queue-Id", record.queue_id),
        ("Helo", record.helo),
        ("Client-Name", record.client_name),
        ("Results", record.results),
        *(("Unannounced", recipient) for recipient in record.unannounced),
        ("End", record.id),
    ]
    return "".join([f"{_PREFIX}{name}: {_quoted(value)}\r\n" for name, value in fields]).encode()


def _quoted(value: str) -> str:
    return quote(value, _PLAIN, errors="surrogateescape") if _NEEDS_QUOTING(value) else value


def read_record(file: BinaryIO) -> Record:
    """Leaves the file at the start of the original. Raises ValueError if we did not write it."""
    fields: defaultdict[str, list[str]] = defaultdict(list)
    while "End" not in fields:
        line = _LINE.fullmatch(file.readline(_LONGEST_LINE))
        if line is None:
            raise ValueError("it has no quarantine envelope")
        fields[line[1].decode()].append(unquote(line[2].decode(), errors="surrogateescape"))
    first = defaultdict(str, {name: values[0] for name, values in fields.items()})
    if not is_id(first["Id"]):
        raise ValueError("its quarantine envelope has no id")
    return Record(
        id=first["Id"],
        time=float(first["Time"]),
        action=first["Action"],
        sender=first["From"],
        recipients=tuple(fields["To"]),
        outside=tuple(fields["Outside"]),
        log_odds=float(first["Score"]) if first["Score"] else None,
        model=first["Model"] or None,
        reasons=tuple(filter(None, first["Reasons"].split(","))),
        client=first["Client"],
        queue_id=first["Queue-Id"],
        helo=first["Helo"],
        client_name=first["Client-Name"],
        results=first["Results"],
        unannounced=tuple(fields["Unannounced"]),
    )


def file_name(record: Record, size: int) -> str:
    return f"{int(record.time)}.{record.id}.spamd,S={size}"


def stored_size(record: Record, original: BinaryIO) -> int:
    """From the file's present position."""
    return len(encode_record(record)) + _bytes_left(original)


def _bytes_left(file: BinaryIO) -> int:
    start = file.tell()
    size = file.seek(0, os.SEEK_END) - start
    file.seek(start)
    return size


def first_state(record: Record) -> State:
    return State.rejected if record.action == "reject" else State.held


def _open_unfollowed(path: str | Path) -> BinaryIO:
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", _HEADER_BYTES)


class HeldMessage(NamedTuple):
    record: Record
    state: State
    path: Path
    changed: float
    size: int
    fetch: Callable[[], BinaryIO] | None = None  # Gives the original, where it is in the database instead.

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """The file, at the start of the original message."""
        with self.fetch() if self.fetch else _open_unfollowed(self.path) as file:
            if not self.fetch:
                read_record(file)
            yield file

    def read(self) -> bytes:
        with self.opened() as file:
            return file.read()

    def headers(self) -> Headers:
        with self.opened() as file:
            return read_headers(file.read(_HEADER_BYTES))[0]


def held_message(state: State, path: Path) -> HeldMessage | None:
    """None for a file that has just moved, or that a reviewer brought in from elsewhere."""
    try:
        with _open_unfollowed(path) as file:
            record, status = read_record(file), os.fstat(file.fileno())
    except (FileNotFoundError, ValueError):
        return None
    except OSError as error:
        if error.errno == ELOOP:
            return None
        raise
    return HeldMessage(record, state, path, status.st_ctime, status.st_size)


def foremost(copies: Iterable[HeldMessage]) -> HeldMessage:
    """Some clients move a message by copying it and flagging the first as deleted."""
    return max(
        copies, key=lambda copy: (not layout.is_deleted(copy.path.name), list(State).index(copy.state))
    )


class Quarantine:
    """The Maildir alone. What it finds it finds by a scan, and so without the database."""

    def __init__(self, config: Config) -> None:
        layout.check_format(config)
        self._config = config

    def messages(self) -> list[HeldMessage]:
        """One for each id, oldest first."""
        by_id = defaultdict(list)
        for copy in self._scan():
            by_id[copy.record.id].append(copy)
        return sorted(map(foremost, by_id.values()), key=lambda message: message.record.time)

    def copies(self, message_id: str) -> list[HeldMessage]:
        """All the files of one message: at least one."""
        message_id = message_id.strip().lower()
        if copies := [copy for copy in self._scan(message_id) if copy.record.id == message_id]:
            return copies
        raise NoInputError(f"no message with id {message_id} in {layout.root_of(self._config)}")

    def find(self, message_id: str) -> HeldMessage:
        return foremost(self.copies(message_id))

    def write(self, record: Record, original: BinaryIO, state: State) -> Path:
        """Whole and synced, from the file's present position."""
        folder, envelope = layout.folder_of(self._config, state), encode_record(record)
        new, drafts = layout.below(folder, "new"), layout.below(folder, "tmp")
        path = new / file_name(record, len(envelope) + _bytes_left(original))
        with replacing(path, layout.file_mode(self._config), drafts) as file:
            if self._config.quarantine.group:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), -1, new.stat().st_gid)
            file.write(envelope)
            shutil.copyfileobj(original, file)
        return path

    def move(self, message: HeldMessage, state: State) -> HeldMessage:
        if message.state is state:
            return message
        target = layout.folder_of(self._config, state) / "new" / file_name(message.record, message.size)
        message.path.rename(target)
        sync_folder(target.parent)
        return message._replace(state=state, path=target, changed=target.stat().st_ctime)

    def rewrite(self, message: HeldMessage, record: Record) -> HeldMessage:
        """Under another envelope. The old file is the caller's to remove, if its name differs."""
        with message.opened() as original:
            path = self.write(record, original, message.state)
        return message._replace(record=record, path=path, size=path.stat().st_size)

    def remove(self, message: HeldMessage) -> None:
        message.path.unlink(missing_ok=True)

    def _scan(self, wanted: str | None = None) -> Iterator[HeldMessage]:
        for folder in layout.mail_folders(self._config):
            for entry in layout.mail_files(self._config, folder):
                # A file that still has the name that we gave it needs no opening to be ruled out.
                if wanted is not None and ".spamd,S=" in entry.name and wanted not in entry.name:
                    continue
                if message := held_message(layout.state_in(folder), Path(entry.path)):
                    yield message
