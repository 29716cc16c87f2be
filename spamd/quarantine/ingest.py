"""Gives held messages their rows in the database, and keeps the addresses' owners up to date.

Any process may ingest at any time. A message that has rows already is left as it is, so after a crash or the
loss of a database it is simply done again.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec

from spamd.config import Config
from spamd.config.entries import plain_address
from spamd.errors import DataError
from spamd.mail.addresses import authors
from spamd.quarantine import layout, locks, receipts
from spamd.quarantine.bodies import Arrival, bodies_of
from spamd.quarantine.cases import row_of
from spamd.quarantine.maildir import MailFile, Quarantine, Record, first_state, mail_file
from spamd.quarantine.owners import owners_of
from spamd.recipients import Directory
from spamd.recipients.addresses import domain_of
from spamd.store import digests, held, held_mail
from spamd.store.copy import refresh_copy
from spamd.store.database import Database
from spamd.store.directory import table_facts
from spamd.users import user_name

SMALL = 2000  # So many files or addresses can be gone through while somebody waits.
NAMES_A_QUERY = 500
# Other writers wait for their turn meanwhile.
_MESSAGES_A_COMMIT = 200
_BYTES_A_COMMIT = 16 << 20
_MOST_AUTHORS = 5
_LAST_RANK = 1e9

Item = TypeVar("Item")


class StoppedError(Exception):
    """The daemon is stopping. What was ingested stays."""


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    items = iter(items)
    while batch := list(islice(items, size)):
        yield batch


class Ingest:
    def __init__(self, config: Config, db: Database, stopping: Callable[[], bool] = bool) -> None:
        self.config, self.db, self.bodies = config, db, bodies_of(config, db)
        self._stopping = stopping
        self.refusal: DataError | None = None  # Why a file could not be ingested.

    def check_stopping(self) -> None:
        if self._stopping():
            raise StoppedError

    def add_spooled(self, most: int | None = None) -> int:
        """Ingest the spool, and return how many messages were new."""
        return self.add_files(Path(entry.path) for entry in islice(layout.spooled_files(self.config), most))

    def add_left_by_upgrade(self) -> None:
        while arrivals := list(self.bodies.without_rows()):
            self.check_stopping()
            self._add(arrivals)

    def add_files(self, paths: Iterable[Path], source: Config | None = None) -> int:
        """Ingest these files, and return how many messages were new. Of one message's, the first counts.

        `source` is the state folder of a backup that has the files and their receipts. Mail from there is
        added even if it has been deleted since.
        """
        added = 0
        for batch in batches(paths, _MESSAGES_A_COMMIT):
            while batch:
                self.check_stopping()
                with locks.on_this_host(self.config, "ingest"):
                    files, size = list[MailFile](), 0
                    while batch and size < _BYTES_A_COMMIT:
                        with self._skipping_on_error(path := batch.pop(0)):
                            if (file := mail_file(path)) and file.record.by_index:
                                files.append(file)
                                size += file.size
                    try:
                        added += self._add_files(files, source)
                    except (DataError, OSError):
                        # One bad file must not keep the others back.
                        for file in files:
                            with self._skipping_on_error(file.path):
                                added += self._add_files([file], source)
        return added

    @contextmanager
    def _skipping_on_error(self, path: Path) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass  # It has been moved, or its holder has taken it back.
        except (DataError, OSError) as error:
            self.refusal = DataError(f"{path} is not listed among the held mail: {error}")

    def _add_files(self, files: Sequence[MailFile], source: Config | None) -> int:
        if not files:
            return 0
        layout.create(self.config)
        first = {file.record.id: file for file in reversed(files)}
        arrivals = []
        for file in reversed(first.values()):
            found = (receipts.read(each, file.record.id) for each in (self.config, source) if each)
            folder = first_state(file.record) if layout.is_deleted(file.path.name) else file.state
            arrivals.append(Arrival(file, folder, file.changed, list(filter(None, found))))
        added = self._add(arrivals, even_if_deleted=source is not None)
        for file in () if source else files:
            with suppress(FileNotFoundError):
                Quarantine(self.config).take_from_spool(file)
        return added

    def _add(self, arrivals: Sequence[Arrival], even_if_deleted: bool = False) -> int:
        db, by_id = self.db, {each.message.record.id: each for each in arrivals}
        # The messages are read before the transaction, for which other writers wait.
        rows = {message_id: _rows_of(arrival) for message_id, arrival in by_id.items()}
        with db.transaction():
            known = held.sizes_of(db, by_id).keys() | (
                set() if even_if_deleted else held_mail.deleted_among(db, by_id)
            )
            new = [message_id for message_id in by_id if message_id not in known]
            left = held_mail.take_receipts(db, new)
            messages = []
            for message_id in new:
                message, folder, _, own = by_id[message_id]
                found = [*own, *map(receipts.decoded, left.get(message_id, ()))]
                review = receipts.review_from(list(message.record.by_index), folder, found)
                messages.append((rows[message_id], row_of(review)))
            held.add_messages(db, messages)
            self.bodies.add([file for each in new if isinstance(file := by_id[each].message, MailFile)])
        return len(new)

    def resolve_owners(self, thorough: bool) -> bool:
        """Look up whose mail each address is, and return whether all are up to date."""
        with closing(Directory(self.config)) as directory:
            # With stale aliases we would give everyone's mail to its former owners.
            if directory.facts() != table_facts(self.db):
                refresh_copy(self.config, self.db)
        with closing(Directory(self.config)) as directory:
            stamp = self._stamp_of(directory)

            def resolve(addresses: list[str]) -> None:
                answers = [
                    (each, owners_of(directory, each), directory.is_shared(each)) for each in addresses
                ]
                # A directory that has just lost its database knows no aliases, and its stamp shows that.
                answered = self._stamp_of(directory)
                with self.db.transaction():
                    for address, owners, shared in answers:
                        held.set_owners(self.db, address, owners, shared, stamp if answered == stamp else "?")

            while addresses := held.stale_addresses(self.db, None, NAMES_A_QUERY):
                resolve(addresses)
            done = 0
            while addresses := held.stale_addresses(self.db, stamp, NAMES_A_QUERY):
                if (done >= SMALL and not thorough) or self._stopping():
                    return False
                resolve(addresses)
                done, stamp = done + len(addresses), self._stamp_of(directory)
        return True

    def _stamp_of(self, directory: Directory) -> str:
        facts = directory.facts()
        return f"{facts.changed} {facts.complete} {self.config.policy.recipient_delimiter or facts.delimiter}"


def take_over_digests(config: Config, db: Database) -> None:
    """Format 1 kept in one file who had been told of what."""

    class Announced(msgspec.Struct):
        last_round: float = 0
        told: msgspec.Raw = msgspec.Raw(b"{}")
        owed: list[str] = []

    path = layout.ledger_of(config) / "digest"
    try:
        old = msgspec.json.decode(path.read_bytes(), type=Announced)
    except FileNotFoundError:
        return
    except msgspec.DecodeError:
        raise DataError(f"{path} is damaged; delete it, at the risk of one repeated digest") from None
    told = re.finditer(rb'"(\w+)":\s*\[([\d,\s]*)\]', memoryview(old.told))
    recipients = ((each[1].decode(), int(index)) for each in told for index in re.findall(rb"\d+", each[2]))
    for batch in batches(recipients, 10_000):
        with db.transaction():
            digests.note_all_told(db, batch)
    digests.set_round(db, max(digests.latest_round(db), digests.Round(old.last_round, not old.owed)))
    layout.create(config)  # From now on, a release that would miss the file refuses the quarantine.
    path.unlink(missing_ok=True)


def _rows_of(arrival: Arrival) -> held.NewMessage:
    record, headers = arrival.message.record, arrival.message.headers()
    sender, author, subject = map(_text, (record.sender, headers.shown("from"), headers.shown("subject")))
    row = held.MessageRow(
        id=record.id,
        state=arrival.folder,
        time=record.time,
        changed=arrival.changed,
        log_odds=record.log_odds,
        sender=sender,
        author=author,
        subject=subject,
        model=record.model and _text(record.model),
        reasons=_text(",".join(record.reasons)),
        client=_text(record.client),
        queue_id=_text(record.queue_id),
        size=arrival.message.size,
        words=f"{sender[:100]} {author[:150]} {subject[:250]}".casefold(),
    )
    senders = [record.sender, *(box.address for box in authors(headers.all("from"))[:_MOST_AUTHORS])]
    names = {name for each in senders if each for name in _sender_names(each)}
    return held.NewMessage(row, list(_recipient_rows(record)), names)


def _recipient_rows(record: Record) -> Iterator[held.RecipientRow]:
    notices = {
        **dict.fromkeys(record.outside, "none"),
        **dict.fromkeys(record.unannounced, "declined"),
        **dict.fromkeys(record.for_postmaster, "postmaster"),
        **dict.fromkeys(record.staff_only, "staff"),
    }
    for index, recipient in record.by_index.items():
        yield held.RecipientRow(
            _address(recipient),
            index,
            _text(recipient),
            notice := notices.get(recipient, "digest"),
            record.time,
            _LAST_RANK if notice in ("declined", "postmaster") else record.log_odds or 0,
        )


def _sender_names(sender: str) -> tuple[str, ...]:
    """A search for an address also finds its +extensions."""
    address = _address(sender)
    return address, user_name(address), f"@{domain_of(address)}"


def _address(address: str) -> str:
    """Cut the address short enough for an index entry of any database."""
    return _text(plain_address(address)).encode()[:1000].decode(errors="ignore")


def _text(text: str) -> str:
    """Return the text in a form that any database can hold."""
    return text[:1000].encode(errors="surrogateescape").decode(errors="replace").replace("\0", "\ufffd")
