"""Our notes on held mail, in files: out of reviewers' reach, and of use while the database is not.

release-ID      who has had a message's release, and who has confirmed it; synced
unindexed/      a name for each message that the index has yet to hear of
size            the quarantine's bytes, for the cap
locks/

Where hosts share a database, reviews and locks are there, and a release-ID is one that it has yet to hear of.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import msgspec

from spamd.config import Config
from spamd.errors import DataError, TemporaryError
from spamd.quarantine import layout
from spamd.quarantine.layout import State
from spamd.quarantine.maildir import Record, file_name
from spamd.safeio import adopt, make_folder, write_file
from spamd.store import held, held_mail
from spamd.store.database import TIMEOUT_SECONDS, Database, reading, writing

_REVIEW = "release-"
# After this, a host that began a release and fell silent counts as gone.
_HANDOVER_SECONDS = 3600
_ROUND_SECONDS = 3600
_WRITING_SECONDS = 60


class Review(msgspec.Struct, omit_defaults=True):
    """Recipients are named by their place in the envelope."""

    delivered: set[int] = msgspec.field(default_factory=set, name="recipients")
    learned: bool = msgspec.field(default=False, name="taught")
    unlearned: set[str] = msgspec.field(default_factory=set)  # Users whose release is still to be learned.
    confirmed: set[int] = msgspec.field(default_factory=set)
    confirmed_by: set[str] = msgspec.field(default_factory=set)
    # The folder to which its recipients' own reviews have taken it.
    filed: State | None = None

    def reached_all(self, record: Record) -> bool:
        return record.places.keys() <= self.delivered

    def encoded(self) -> bytes:
        return msgspec.json.encode(self)


def decoded(review: bytes) -> Review:
    return msgspec.json.decode(review, type=Review)


def review_path(config: Config, message_id: str) -> Path:
    return layout.ledger_of(config) / f"{_REVIEW}{message_id}"


def review_on_disk(config: Config, message_id: str) -> Review | None:
    path = review_path(config, message_id)
    try:
        return decoded(path.read_bytes())
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise DataError(f"{path} is damaged; delete it, at the risk of one repeated delivery") from None


def review_of(config: Config, message_id: str) -> Review:
    own = review_on_disk(config, message_id)
    if config.database:
        with reading(config) as db:
            stored = held_mail.stored_reviews(db, [message_id])
        if stored:
            review = decoded(stored[message_id])
            if own and own.delivered - review.delivered:
                review.delivered |= own.delivered
                review.unlearned |= own.unlearned
                review.learned = not review.unlearned
            return review
    return own or Review()


def note_review(config: Config, message_id: str, review: Review) -> None:
    """Under the message's lock."""
    if not config.database:
        write_file(review_path(config, message_id), review.encoded())
        return
    with writing(config) as db, db.transaction():
        held_mail.put_review(db, message_id, review.encoded(), time.time())
        held_mail.end_handover(db, message_id)
    review_path(config, message_id).unlink(missing_ok=True)


@contextmanager
def handing_over(config: Config, message_id: str, review: Review) -> Iterator[None]:
    """Around a delivery and its entry in the review.

    A shared database may be gone by the time that the MTA has answered. So it is told beforehand, which keeps
    other hosts from sending too, and the outcome waits on our disk until it can be told that.
    """
    if not config.database:
        yield
        return
    with writing(config) as db:
        host, seconds = held_mail.other_handover(db, message_id) or ("", _HANDOVER_SECONDS)
        if seconds < _HANDOVER_SECONDS:
            raise TemporaryError(
                f"{host} began to release {message_id}, and has not said yet how that ended; "
                f"if it is gone, try again in {(_HANDOVER_SECONDS - seconds) / 60 + 1:.0f} minutes"
            )
        try:
            held_mail.begin_handover(db, message_id)
            yield
        finally:
            write_file(review_path(config, message_id), review.encoded())
            with suppress(TemporaryError):
                note_review(config, message_id, review)


def share_reviews(config: Config) -> None:
    """Tells the database of those that are on this host's disk."""
    for message_id, path in _review_files(config):
        with locked_message(config, message_id):
            if path.exists():
                note_review(config, message_id, review_of(config, message_id))


def _review_files(config: Config) -> Iterator[tuple[str, Path]]:
    for entry in layout.entries(layout.ledger_of(config)):
        if entry.name.startswith(_REVIEW):
            yield entry.name.removeprefix(_REVIEW), Path(entry.path)


def reviewed_ids(config: Config) -> Iterator[str]:
    yield from (message_id for message_id, _ in _review_files(config))
    if config.database:
        with reading(config) as db:
            yield from (message_id for message_id, _ in held_mail.all_reviews(db))


def forget_reviews(config: Config, db: Database, before: float) -> None:
    """Those of mail that has gone, if they were last changed before this time."""
    if config.database:
        held_mail.prune_reviews(db, before)
        return
    for message_id, path in _review_files(config):
        if path.stat().st_mtime < before and not held.files_of(db, message_id):
            path.unlink()


def _created(folder: Path, name: str) -> int:
    """Opened, and made if it is missing."""
    path, flags = f"{folder}/{name}", os.O_RDWR | os.O_NOFOLLOW
    with suppress(FileNotFoundError):
        return os.open(path, flags)
    try:
        descriptor = os.open(path, flags | os.O_CREAT, 0o600)
    except FileNotFoundError:
        make_folder(folder)
        descriptor = os.open(path, flags | os.O_CREAT, 0o600)
    try:
        adopt(descriptor, folder)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


@contextmanager
def _exclusive(folder: Path, name: str) -> Iterator[int]:
    descriptor = _created(folder, name)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def locked(config: Config, job: str) -> AbstractContextManager[object]:
    """Against this host's other processes."""
    return _exclusive(layout.below(layout.ledger_of(config), "locks"), job)


@contextmanager
def _locked_everywhere(config: Config, lock: str, job: str, seconds: float) -> Iterator[None]:
    with locked(config, lock):
        if not config.database:
            yield
            return
        with writing(config) as db, db.locked(job, seconds):
            yield


def locked_digests(config: Config) -> AbstractContextManager[None]:
    return _locked_everywhere(config, "digests", "the digests", _ROUND_SECONDS)


def locked_message(config: Config, message_id: str) -> AbstractContextManager[None]:
    """Whatever sends, moves or deletes a message takes its turn here. Messages share 256 files."""
    return _locked_everywhere(config, message_id[-2:], f"message {message_id}", TIMEOUT_SECONDS)


def _notes_of(config: Config) -> Path:
    return layout.below(layout.ledger_of(config), "unindexed")


def note_unindexed(config: Config, record: Record, state: State, size: int) -> None:
    """Not synced: a scan finds what a power cut makes us forget."""
    notes, name = _notes_of(config), f"{state}.{file_name(record, size)}"
    try:
        # Only the name matters, and a new inode for it can cost as much as writing the message.
        os.link(f"{layout.ledger_of(config)}/size", f"{notes}/{name}", follow_symlinks=False)
    except OSError:
        os.close(_created(notes, name))


def may_be_coming(path: Path) -> bool:
    """Whether a noted message is so new that it may not have been written yet."""
    arrived = path.name.partition(".")[0]
    return arrived.isdecimal() and abs(time.time() - int(arrived)) <= _WRITING_SECONDS


def drop_note(config: Config, record: Record, state: State, size: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(f"{_notes_of(config)}/{state}.{file_name(record, size)}")


def unindexed(config: Config) -> Iterator[tuple[os.DirEntry[str], str, Path]]:
    """Each note, its message's id, and where that was written."""
    for note in layout.entries(_notes_of(config)):
        state, _, name = note.name.partition(".")
        with suppress(ValueError, IndexError):
            yield note, name.split(".")[1], layout.below(layout.folder_of(config, State(state)), "new") / name


@contextmanager
def counting(config: Config) -> Iterator[tuple[int | None, Callable[[int], object]]]:
    """The quarantine's size if it is known, and a way to set it, for one process at a time."""
    with _exclusive(layout.ledger_of(config), "size") as descriptor:
        text = os.pread(descriptor, 20, 0)
        yield int(text) if text.isdigit() else None, lambda size: os.pwrite(descriptor, b"%020d" % size, 0)
