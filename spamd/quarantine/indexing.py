"""Keeps the index true to the Maildir and the ledger, in bounded memory.

A message's rows are always made anew from its files, under the database's lock, so any process may do it at
any time. What we hold ourselves is announced in the ledger. What a mail client does shows in a folder's time
of change, and is found by comparing the folder's names with the index.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.errors import DataError
from spamd.mail.addresses import authors
from spamd.quarantine import layout, ledger
from spamd.quarantine.layout import State
from spamd.quarantine.maildir import HeldMessage, foremost, held_message
from spamd.quarantine.parties import parties_of
from spamd.recipients import Directory
from spamd.recipients.addresses import domain_of
from spamd.store import digests, held
from spamd.store.database import Database
from spamd.users import user_name

SMALL = 2000  # So many files or addresses can be gone through while somebody waits.
_MESSAGES_A_COMMIT = 100
_NAMES_A_QUERY = 500
_MOST_AUTHORS = 5
_LAST_RANK = 1e9

Item = TypeVar("Item")


class StoppedError(Exception):
    """The daemon is stopping. What was indexed stays."""


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    items = iter(items)
    while batch := list(islice(items, size)):
        yield batch


class Indexer:
    def __init__(self, config: Config, db: Database, stopping: Callable[[], bool] = bool) -> None:
        self.db = db
        self._config = config
        self._root = layout.root_of(config)
        self._stopping = stopping

    def is_built(self) -> bool:
        return bool(held.folder_stamps(self.db))

    def catch_up(self, thorough: bool = False) -> bool:
        """Whether the index is now whole. Large folders are compared only if `thorough`."""
        self.take_over_digests()
        self._take_notes()
        is_whole = self._compare_folders(thorough)
        is_whole &= self._resolve_addresses(thorough)
        if self.is_built():
            self.publish_size()
        return is_whole

    def rebuild(self) -> None:
        with self.db.transaction():
            held.clear_index(self.db)
        self.catch_up(thorough=True)

    def add_released(self) -> None:
        for folder in layout.mail_folders(self._config):
            if layout.state_in(folder) is State.released:
                self._add_new_files(folder)

    def copies(self, message_id: str, also: Iterable[Path] = ()) -> list[HeldMessage]:
        """Those of its known files that are still there, or where an IMAP server usually moves them."""
        paths = {self._root / os.fsdecode(b"/".join(name)) for name in held.files_of(self.db, message_id)}
        found = {}
        for path in paths.union(also):
            copy = self._read(path)
            for flags in () if copy else ("", "S"):
                copy = copy or self._read(
                    path.parent.parent / "cur" / f"{path.name.partition(':')[0]}:2,{flags}"
                )
            if copy and copy.record.id == message_id:
                found[copy.path] = copy
        return list(found.values())

    def refresh(self, messages: Mapping[str, Collection[Path]], may_drop: bool) -> set[str]:
        """Indexes these ids, which may have files at these paths too. Returns those that have none."""
        missing = set()
        if self._stopping():
            raise StoppedError
        with self.db.transaction():
            for message_id, paths in messages.items():
                try:
                    if copies := self.copies(message_id, paths):
                        held.put_message(self.db, rows_of(self._config, copies))
                        continue
                except FileNotFoundError:
                    pass  # It has moved this instant.
                missing.add(message_id)
                if may_drop:
                    held.drop_message(self.db, message_id)
        return missing

    def publish_size(self) -> None:
        # Not under the lock, which holding takes: no mail may wait for the database.
        _, indexed = held.totals(self.db)
        with ledger.counting(self._config) as (size, set_size):
            coming = sum(layout.size_in_name(note.name) or 0 for note, _, _ in ledger.unindexed(self._config))
            if (total := coming + indexed) != size:
                set_size(total)

    def _read(self, path: Path) -> HeldMessage | None:
        return held_message(layout.state_in(path.parts[-3]), path)

    def _take_notes(self) -> None:
        for notes in batches(ledger.unindexed(self._config), _MESSAGES_A_COMMIT):
            missing = self.refresh({message_id: [path] for _, message_id, path in notes}, may_drop=False)
            for note, message_id, path in notes:
                if message_id not in missing or not ledger.may_be_coming(path):
                    with suppress(FileNotFoundError):
                        os.unlink(note)

    def _compare_folders(self, thorough: bool) -> bool:
        known = {os.fsdecode(folder): stamp for folder, stamp in held.folder_stamps(self.db).items()}
        present = layout.mail_folders(self._config)
        stamps = {folder: layout.folder_stamp(self._config, folder) for folder in (*present, *known)}
        changed = [folder for folder, stamp in stamps.items() if stamp is None or stamp != known.get(folder)]
        compared = [folder for folder in changed if thorough or self._is_small(folder)]
        counts = {folder: self._add_new_files(folder) if folder in present else 0 for folder in compared}
        # A file that has left one folder may be in another, so nothing is dropped until all were compared.
        is_whole = len(compared) == len(changed)
        settled = {
            os.fsencode(folder): stamps[folder] or ""
            for folder, count in counts.items()
            if self._follow_lost_files(folder, count, is_whole)
            and (stamps[folder] or "") != known.get(folder)
        }
        if settled and (known or is_whole):
            with self.db.transaction():
                held.set_folder_stamps(self.db, settled)
        return is_whole

    def _is_small(self, folder: str) -> bool:
        beyond = islice(layout.mail_files(self._config, folder), SMALL, None)
        return held.count_files(self.db, os.fsencode(folder), SMALL + 1) <= SMALL and not next(beyond, None)

    def _add_new_files(self, folder: str) -> int:
        """How many files of ours it has."""
        count = 0
        names = (os.fsencode(entry.name) for entry in layout.mail_files(self._config, folder))
        for batch in batches(names, _NAMES_A_QUERY):
            known = held.known_names(self.db, os.fsencode(folder), batch)
            count += len(known)
            for new in batches((name for name in batch if name not in known), _MESSAGES_A_COMMIT):
                paths = defaultdict(list)
                for name in new:
                    if copy := self._read(self._root / folder / os.fsdecode(name)):
                        paths[copy.record.id].append(copy.path)
                        count += 1
                if paths:
                    self.refresh(paths, may_drop=False)
        return count

    def _follow_lost_files(self, folder: str, count: int, may_drop: bool) -> bool:
        """Whether the index now has none that the folder lacks."""
        key, prefix, is_settled = os.fsencode(folder), os.fsencode(self._root / folder) + b"/", True
        if held.count_files(self.db, key, count + 1) == count:
            return True
        lost = (name for name in held.names_in(self.db, key) if not os.path.lexists(prefix + name))
        for names in batches(lost, _MESSAGES_A_COMMIT):
            ids = filter(None, (held.id_of_file(self.db, (key, name)) for name in names))
            is_settled &= not self.refresh(dict.fromkeys(ids, ()), may_drop) or may_drop
        return is_settled

    def _resolve_addresses(self, thorough: bool) -> bool:
        with closing(Directory(self._config)) as directory:
            stamp = self._stamp_of(directory)

            def resolve(addresses: list[str]) -> None:
                answers = [
                    (each, parties_of(directory, each), directory.is_shared(each)) for each in addresses
                ]
                # A directory that has just lost its database knows no aliases, and its stamp shows that.
                answered = self._stamp_of(directory)
                with self.db.transaction():
                    for address, parties, shared in answers:
                        held.set_parties(
                            self.db, address, parties, shared, stamp if answered == stamp else "?"
                        )

            while addresses := held.stale_addresses(self.db, None, _NAMES_A_QUERY):
                resolve(addresses)
            done = 0
            while addresses := held.stale_addresses(self.db, stamp, _NAMES_A_QUERY):
                if (done >= SMALL and not thorough) or self._stopping():
                    return False
                resolve(addresses)
                done, stamp = done + len(addresses), self._stamp_of(directory)
        return True

    def _stamp_of(self, directory: Directory) -> str:
        facts = directory.facts()
        return (
            f"{facts.changed} {facts.complete} {self._config.policy.recipient_delimiter or facts.delimiter}"
        )

    def take_over_digests(self) -> None:
        """Format 1 kept in one file who had been told of what."""

        class Announced(msgspec.Struct):
            last_round: float = 0
            told: msgspec.Raw = msgspec.Raw(b"{}")
            owed: list[str] = []

        path = layout.ledger_of(self._config) / "digest"
        try:
            old = msgspec.json.decode(path.read_bytes(), type=Announced)
        except FileNotFoundError:
            return
        except msgspec.DecodeError:
            raise DataError(f"{path} is damaged; delete it, at the risk of one repeated digest") from None
        told = re.finditer(rb'"(\w+)":\s*\[([\d,\s]*)\]', memoryview(old.told))
        places = ((each[1].decode(), int(place)) for each in told for place in re.findall(rb"\d+", each[2]))
        for batch in batches(places, 10_000):
            with self.db.transaction():
                digests.note_all_told(self.db, batch)
        digests.set_round(
            self.db, max(digests.latest_round(self.db), digests.Round(old.last_round, not old.owed))
        )
        layout.create(self._config)  # From now on, a release that would miss the file refuses the quarantine.
        path.unlink(missing_ok=True)


def rows_of(config: Config, copies: list[HeldMessage], review: ledger.Review | None = None) -> held.Indexed:
    message = foremost(copies)
    record, headers = message.record, message.headers()
    try:
        review = review or ledger.review_of(config, record.id)
    except DataError:
        review = ledger.Review()  # Whoever reviews it next is told.
    sender, author, subject = (
        _text(record.sender),
        _text(headers.text("from")),
        _text(headers.text("subject")),
    )
    counted = not layout.is_deleted(message.path.name)
    is_owed = message.state is State.released and not (review.reached_all(record) and review.learned)
    row = held.MessageRow(
        id=record.id,
        state=message.state.value,
        time=record.time,
        changed=message.changed,
        log_odds=record.log_odds,
        sender=sender,
        author=author,
        subject=subject,
        model=record.model and _text(record.model),
        reasons=_text(",".join(record.reasons)),
        client=_text(record.client),
        queue_id=_text(record.queue_id),
        size=message.size,
        stored=sum(copy.size for copy in copies),
        counted=counted,
        pending=counted and (is_owed or bool(review.unlearned)),
        personal=review.filed is message.state,
        words=f"{sender[:100]} {author[:150]} {subject[:250]}".casefold(),
    )
    senders = [record.sender, *(box.address for box in authors(headers.all("from"))[:_MOST_AUTHORS])]
    return held.Indexed(
        row,
        [] if config.database else [_indexed_name(config, copy.path) for copy in copies],
        list(_recipient_rows(message, review)),
        {name for each in senders if each for name in _sender_names(each)},
        review.confirmed_by,
    )


def _indexed_name(config: Config, path: Path) -> tuple[bytes, bytes]:
    *folder, name = path.parts[len(layout.root_of(config).parts) :]
    return os.fsencode("/".join(folder)), os.fsencode(name)


def _recipient_rows(message: HeldMessage, review: ledger.Review) -> Iterator[held.RecipientRow]:
    record = message.record
    outside, unannounced = set(record.outside), set(record.unannounced)
    for place, recipient in record.places.items():
        state = message.state
        if place in review.delivered:
            state = State.released
        elif place in review.confirmed and state is not State.released:
            state = State.confirmed
        yield held.RecipientRow(
            _address(recipient),
            place,
            _text(recipient),
            state.value,
            recipient not in outside and recipient not in unannounced,
            record.time,
            _LAST_RANK if recipient in unannounced else record.log_odds or 0,
        )


def _sender_names(sender: str) -> tuple[str, ...]:
    """An address takes in its +extensions."""
    address = _address(sender)
    return address, user_name(address), f"@{domain_of(address)}"


def _address(address: str) -> str:
    """Short enough for an index entry of any database."""
    return _text(plain_address(address)).encode()[:1000].decode(errors="ignore")


def _text(text: str) -> str:
    """As any database can hold it."""
    return text[:1000].encode(errors="surrogateescape").decode(errors="replace").replace("\0", "\ufffd")
