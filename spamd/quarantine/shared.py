"""Held mail on a site of several hosts. It is kept in the database; a host's Maildir is the way there.

A file is deleted once the database has committed its message. Should a crash come between the two, the
message is found to be there already.
"""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from io import BytesIO
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

from spamd.config import Config
from spamd.errors import DataError
from spamd.quarantine import layout, ledger
from spamd.quarantine.indexing import Indexer, StoppedError, batches, rows_of
from spamd.quarantine.layout import State
from spamd.quarantine.maildir import (
    HeldMessage,
    Quarantine,
    Record,
    encode_record,
    file_name,
    held_message,
    read_record,
    stored_size,
)
from spamd.recipients import Directory
from spamd.safeio import make_folder
from spamd.store import held, held_mail
from spamd.store.copy import refresh_copy
from spamd.store.database import Database, reading, writing
from spamd.store.directory import table_facts
from spamd.store.held_mail import PART_BYTES, StoredMail

# Other hosts wait for their turn to write meanwhile.
_MESSAGES_A_COMMIT = 200
_BYTES_A_COMMIT = 16 << 20


def quarantine_of(config: Config) -> Quarantine:
    return SharedQuarantine(config) if config.database else Quarantine(config)


class SharedQuarantine(Quarantine):
    def move(self, message: HeldMessage, state: State) -> HeldMessage:
        return message if message.state is state else self._change(message, message.record, state)

    def rewrite(self, message: HeldMessage, record: Record) -> HeldMessage:
        return self._change(message, record, message.state)

    def remove(self, message: HeldMessage) -> None:
        with writing(self._config) as db:
            held_mail.delete_mail(db, message.record.id, _relative(self._config, message.path))

    def _change(self, message: HeldMessage, record: Record, state: State) -> HeldMessage:
        with writing(self._config) as db:
            if (before := held_mail.stored_mail(db, record.id)) is None:
                raise FileNotFoundError(record.id)
            envelope = encode_record(record)
            size = before.size - len(before.envelope) + len(envelope)
            path = layout.folder_of(self._config, state) / "new" / file_name(record, size)
            after = StoredMail(record.id, _relative(self._config, path), time.time(), size, envelope)
            held_mail.change_mail(db, after)
        return _message_of(self._config, after)


class SharedIndexer(Indexer):
    """There is no mail client to keep up with, so a message is indexed when it comes and when it changes."""

    refusal: DataError | None = None  # Why a message has had to stay on the disk.

    def is_built(self) -> bool:
        return True

    def catch_up(self, thorough: bool = False) -> bool:
        self.take_in(self._config, None if thorough else 1)
        self._drop_stale_notes()
        with closing(Directory(self._config)) as directory:
            is_behind = directory.facts() != table_facts(self.db)
        if is_behind:  # Or we would give everyone's mail to its former owners, or on a new host to nobody.
            refresh_copy(self._config, self.db)
        is_whole = self._resolve_addresses(thorough)
        self.publish_size()
        return is_whole

    def rebuild(self) -> None:
        with self.db.transaction():
            held.clear_index(self.db)
        for ids in batches(held_mail.unindexed_ids(self.db), 20):
            self.refresh(dict.fromkeys(ids, ()), may_drop=False)
        self.catch_up(thorough=True)

    def add_released(self) -> None:
        pass

    def copies(self, message_id: str, also: Iterable[Path] = ()) -> list[HeldMessage]:
        mail = held_mail.stored_mail(self.db, message_id)
        return [_message_of(self._config, mail)] if mail else []

    def refresh(self, messages: Mapping[str, Collection[Path]], may_drop: bool) -> set[str]:
        """What is deleted leaves the index in the same transaction."""
        return super().refresh(messages, may_drop=False)

    def take_in(self, source: Config, most_commits: int | None = None) -> int:
        """Moves the mail of a state folder into the database. Gives how many messages were new there."""
        Indexer(source, self.db).take_over_digests()
        added = 0
        for files in islice(batches(_files_of(source), _MESSAGES_A_COMMIT), most_commits):
            while files:
                if self._stopping():
                    raise StoppedError
                with ledger.locked(source, "sharing"):
                    copies, size = list[HeldMessage](), 0
                    while files and size < _BYTES_A_COMMIT:
                        if copy := held_message(*files.pop(0)):
                            copies.append(copy)
                            size += copy.size
                    try:
                        added += self._add(source, copies)
                    except (DataError, OSError):
                        # One must not keep the others back. Holding takes a file away if its job fails.
                        for copy in copies:
                            try:
                                added += self._add(source, [copy]) if copy.path.exists() else 0
                            except (DataError, OSError) as error:
                                self.refusal = DataError(f"{copy.path} stays on this host: {error}")
        return added

    def _add(self, source: Config, copies: list[HeldMessage]) -> int:
        if not copies:
            return 0
        db, first = self.db, {copy.record.id: copy for copy in reversed(copies)}
        noted = {each: review for each in first if (review := ledger.review_on_disk(source, each))}
        indexed = {each: rows_of(source, [copy], ledger.Review()) for each, copy in first.items()}
        with db.transaction():
            known, stored = held_mail.known_ids(db, first), held_mail.stored_reviews(db, first)
            new = {each: copy for each, copy in reversed(first.items()) if each not in known}
            # With the message, or another host could release it to those who have had it.
            brought = {each: review for each, review in noted.items() if each in new and each not in stored}
            held_mail.add_reviews(
                db, {each: review.encoded() for each, review in brought.items()}, time.time()
            )
            for each, review in (brought | {each: ledger.decoded(stored[each]) for each in stored}).items():
                indexed[each] = rows_of(source, [first[each]], review)
            held_mail.add_mail(db, [_stored(source, copy) for copy in new.values()], _parts(new.values()))
            held.add_messages(db, [indexed[each] for each in new])
        for each in brought:
            ledger.review_path(source, each).unlink(missing_ok=True)
        for copy in copies:
            copy.path.unlink(missing_ok=True)
            ledger.drop_note(source, copy.record, copy.state, copy.size)
        return len(new)

    def _drop_stale_notes(self) -> None:
        for note, _, path in ledger.unindexed(self._config):
            if not (ledger.may_be_coming(path) or path.exists()):
                with suppress(FileNotFoundError):
                    os.unlink(note)


def _files_of(source: Config) -> Iterator[tuple[State, Path]]:
    """Where a mail client has left several files of one message, the foremost comes first."""
    states = {folder: layout.state_in(folder) for folder in layout.mail_folders(source)}
    deleted = []
    for folder in sorted(states, key=lambda folder: list(State).index(states[folder]), reverse=True):
        for entry in layout.mail_files(source, folder):
            if layout.is_deleted(entry.name):
                deleted.append((states[folder], Path(entry.path)))
            else:
                yield states[folder], Path(entry.path)
    yield from deleted


def _relative(config: Config, path: Path) -> bytes:
    return os.fsencode(path)[len(os.fsencode(layout.root_of(config))) + 1 :]


def _stored(source: Config, copy: HeldMessage) -> StoredMail:
    with copy.opened() as original:
        size = stored_size(copy.record, original)
    return StoredMail(
        copy.record.id, _relative(source, copy.path), copy.changed, size, encode_record(copy.record)
    )


def _parts(copies: Iterable[HeldMessage]) -> Iterator[tuple[str, int, bytes]]:
    for copy in copies:
        with copy.opened() as original:
            for number, part in enumerate(iter(partial(original.read, PART_BYTES), b"")):
                yield copy.record.id, number, part


def _message_of(config: Config, mail: StoredMail) -> HeldMessage:
    path, record = os.fsdecode(mail.path), read_record(BytesIO(mail.envelope))
    fetch = partial(_fetch, config, mail)
    return HeldMessage(
        record, layout.state_in(path), layout.root_of(config) / path, mail.changed, mail.size, fetch
    )


def _fetch(config: Config, mail: StoredMail) -> BinaryIO:
    file = SpooledTemporaryFile(PART_BYTES)  # noqa: SIM115
    with reading(config) as db:
        for part in held_mail.content_of(db, mail):
            file.write(part)
    file.seek(0)
    return cast(BinaryIO, file)


def write_out(db: Database, target: Config) -> None:
    """All held mail and its reviews, as a single host would have them in this empty state folder."""
    layout.create(target)
    for mail in held_mail.all_mail(db):
        path = layout.folder_of(target, layout.state_in(os.fsdecode(mail.path)))
        path = path.joinpath(*Path(os.fsdecode(mail.path)).parts[-2:])
        make_folder(path.parent)
        with path.open("wb") as file:
            file.write(mail.envelope)
            file.writelines(held_mail.content_of(db, mail))
    for message_id, review in held_mail.all_reviews(db):
        ledger.review_path(target, message_id).write_bytes(review)
