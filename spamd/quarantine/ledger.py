"""Who has had which release and which digest.

It is kept in synced files beside the Maildir: out of reviewers' reach, and of use while the database is not.
A message's recipients are named by their place in its envelope.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from spamd.config import Config
from spamd.errors import DataError
from spamd.quarantine import layout
from spamd.quarantine.record import Record
from spamd.safeio import write_file

_T = TypeVar("_T")
_RELEASE = "release-"


class Delivered(msgspec.Struct):
    recipients: set[int] = msgspec.field(default_factory=set)
    taught: bool = False

    def reached_all(self, record: Record) -> bool:
        return len(self.recipients) == len(record.recipients)


class Announced(msgspec.Struct):
    last_round: float = 0
    told: dict[str, set[int]] = msgspec.field(default_factory=dict)  # By message id.
    # Addresses whose digest of the last round is still to be sent.
    owed: set[bytes] = msgspec.field(default_factory=set)


class Ledger:
    def __init__(self, config: Config) -> None:
        self._folder = layout.ledger_of(config)

    def delivered(self, message_id: str) -> Delivered:
        return _read(self._folder / f"{_RELEASE}{message_id}", Delivered)

    def note_delivered(self, message_id: str, delivered: Delivered) -> None:
        write_file(self._folder / f"{_RELEASE}{message_id}", msgspec.json.encode(delivered))

    def forget_releases(self, keep: Iterable[str], before: float) -> None:
        kept = {f"{_RELEASE}{message_id}" for message_id in keep}
        for path in self._folder.glob(f"{_RELEASE}*"):
            if path.name not in kept and path.stat().st_mtime < before:
                path.unlink()

    def announced(self) -> Announced:
        return _read(self._folder / "digest", Announced)

    def note_announced(self, announced: Announced) -> None:
        write_file(self._folder / "digest", msgspec.json.encode(announced))


def _read(path: Path, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return kind()
    except msgspec.DecodeError:
        raise DataError(f"{path} is damaged; delete it, at the risk of one repeated delivery") from None


@contextmanager
def locked_ledger(config: Config) -> Iterator[Ledger]:
    """Whatever sends, moves or deletes held mail takes its turn here."""
    layout.create(config)
    descriptor = os.open(layout.ledger_of(config), os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Ledger(config)
    finally:
        os.close(descriptor)
