"""Finds, reads, moves and deletes held mail, while a mail client may be doing the same."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from spamd.config import Config
from spamd.errors import NoInputError
from spamd.mail.headers import Headers, read_headers
from spamd.quarantine import layout
from spamd.quarantine.layout import State
from spamd.quarantine.record import Record, read_record
from spamd.safeio import sync_folder

_HEADER_BYTES = 1 << 16


def _open_unfollowed(path: str | Path) -> BinaryIO:
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


class HeldMessage(NamedTuple):
    record: Record
    state: State
    path: Path
    changed: float
    size: int

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """The file, at the start of the original message."""
        with _open_unfollowed(self.path) as file:
            read_record(file)
            yield file

    def read(self) -> bytes:
        with self.opened() as file:
            return file.read()

    def headers(self) -> Headers:
        with self.opened() as file:
            return read_headers(file.read(_HEADER_BYTES))[0]


def held_message(state: State, path: str) -> HeldMessage | None:
    """None for a file that has just moved, or that a reviewer brought in from elsewhere."""
    try:
        with _open_unfollowed(path) as file:
            record, status = read_record(file), os.fstat(file.fileno())
    except (FileNotFoundError, ValueError):
        return None
    return HeldMessage(record, state, Path(path), status.st_ctime, status.st_size)


def _precedence(message: HeldMessage) -> tuple[bool, int]:
    return not layout.is_deleted(message.path.name), list(State).index(message.state)


def one_of_each(copies: Iterable[HeldMessage]) -> dict[str, HeldMessage]:
    """Some clients move a message by copying it and flagging the first as deleted."""
    return {message.record.id: message for message in sorted(copies, key=_precedence)}


class Quarantine:
    def __init__(self, config: Config) -> None:
        layout.check_format(config)
        self._config = config

    def copies(self, only: State | None = None) -> list[HeldMessage]:
        """One for each file."""
        found = (held_message(state, entry.path) for state, entry in layout.mail_files(self._config, only))
        return [message for message in found if message]

    def messages(self) -> list[HeldMessage]:
        """One for each id, oldest first."""
        return sorted(one_of_each(self.copies()).values(), key=lambda message: message.record.time)

    def find(self, message_id: str) -> HeldMessage:
        return self.find_all([message_id])[0]

    def find_all(self, message_ids: Iterable[str]) -> list[HeldMessage]:
        wanted = dict.fromkeys(message_id.strip().lower() for message_id in message_ids)
        found = one_of_each(
            message
            for state, entry in layout.mail_files(self._config)
            # A file that still has the name that we gave it needs no opening to be ruled out.
            if ".spamd,S=" not in entry.name or entry.name.split(".")[1] in wanted
            if (message := held_message(state, entry.path))
        )
        if missing := [message_id for message_id in wanted if message_id not in found]:
            raise NoInputError(f"no message with id {', '.join(missing)} in {layout.root_of(self._config)}")
        return [found[message_id] for message_id in wanted]

    def move(self, message: HeldMessage, state: State) -> HeldMessage:
        if message.state is state:
            return message
        target = (
            layout.folder_of(self._config, state) / "new" / layout.file_name(message.record, message.size)
        )
        message.path.rename(target)
        sync_folder(target.parent)
        return message._replace(state=state, path=target, changed=target.stat().st_ctime)
