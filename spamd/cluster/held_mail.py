"""Keeps a host's own files of held mail, and its receipts, in step with the shared database.

A host keeps the file of each message that it took for some days, and a receipt of each review that it made.
Whenever the database may have gone back in time, the host gives it what it lacks.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import NoInputError
from spamd.quarantine import cases, layout, locks, receipts
from spamd.quarantine.ingest import NAMES_A_QUERY, Ingest, batches, take_over_digests
from spamd.quarantine.maildir import MailFile, Quarantine, file_name, id_of, mail_file, read_record
from spamd.quarantine.states import State
from spamd.safeio import write_file
from spamd.store import held, held_mail, hosts
from spamd.store.clock import clock_error
from spamd.store.database import Database

KEPT_DAYS = 7


def _marker(config: Config) -> Path:
    return layout.ledger_of(config) / "reconciled"


def last_reconciled(config: Config) -> tuple[str, int]:
    """Return the incarnation and the epoch that the database had when this host last reconciled with it."""
    with suppress(OSError, ValueError):
        incarnation, epoch = _marker(config).read_text().split()
        return incarnation, int(epoch)
    return "", 0


def reconcile(ingest: Ingest, always: bool = False) -> int:
    """Reconcile if the database was restarted or restored, or a user was erased, since the last time.

    Return how many messages the database lacked.
    """
    config, current = ingest.config, hosts.incarnation(ingest.db)
    if current == last_reconciled(config) and not always:
        return 0
    layout.create(config)
    take_over_digests(config, ingest.db)
    ingest.add_left_by_upgrade()
    _share_receipts(ingest)
    added = _compare_files(ingest)
    write_file(_marker(config), "{} {}".format(*current).encode())
    return added


def _share_receipts(ingest: Ingest) -> None:
    config, db = ingest.config, ingest.db
    for ids in batches(receipts.all_ids(config), NAMES_A_QUERY):
        ingest.check_stopping()
        own = {each: receipt for each in ids if (receipt := receipts.read(config, each))}
        # In one transaction, so that no other host ingests a message between the question and the answer.
        with db.transaction():
            stored = held.reviews_of(db, ids)
            absent = {each: own[each].deliveries().encoded() for each in own.keys() - stored.keys()}
            held_mail.leave_receipts(db, absent)
        for message_id in held_mail.deleted_among(db, absent):
            with locks.message(config, db, message_id):
                receipts.write(config, message_id, own[message_id].deliveries())
        for message_id, row in stored.items():
            if own.get(message_id) != receipts.receipt_for(cases.review_of(row)):
                with suppress(NoInputError), cases.opened(config, db, message_id) as case:
                    case.save()


def _compare_files(ingest: Ingest) -> int:
    """Ingest what the database lacks, and delete what it has deleted or has had for long enough."""
    config, db, added = ingest.config, ingest.db, 0
    is_disk_full = (
        shutil.disk_usage(layout.root_of(config)).free
        < config.quarantine.min_free_megabytes * layout.MEGABYTE
    )
    oldest = time.time() - clock_error(config, db) - (0 if is_disk_full else KEPT_DAYS * DAY)
    for paths in batches(_files_of(config), NAMES_A_QUERY):
        ingest.check_stopping()
        ids = {path: each for path in paths if (each := id_of(path))}
        sizes, deleted = held.sizes_of(db, set(ids.values())), held_mail.deleted_among(db, set(ids.values()))
        added += ingest.add_files(
            path for path, each in ids.items() if each not in sizes and each not in deleted
        )
        for path, message_id in ids.items():
            with suppress(FileNotFoundError):
                status = path.stat()
                if message_id in deleted or (message_id in sizes and status.st_ctime < oldest):
                    path.unlink()
                elif status.st_size != sizes.get(message_id, status.st_size) and (file := mail_file(path)):
                    _drop_deleted_recipients(ingest, file)
    return added


def _drop_deleted_recipients(ingest: Ingest, file: MailFile) -> None:
    if stored := ingest.bodies.find(file.record.id):
        left = file.record.without(file.record.by_index.keys() - stored.record.by_index.keys())
        has_changed = left.by_index != file.record.by_index
        if has_changed and Quarantine(ingest.config).rewrite(file, left).path != file.path:
            file.path.unlink()


def _files_of(source: Config) -> Iterator[Path]:
    """Yield the files of held mail. Of several files of one message, the one that counts comes first."""
    folders, flagged = sorted(layout.mail_folders(source), key=layout.folder_precedence), []
    for folder in reversed(folders):
        for entry in layout.mail_files(source, folder):
            if layout.is_deleted(entry.name):
                flagged.append(Path(entry.path))
            else:
                yield Path(entry.path)
    yield from flagged


def add_from_backup(ingest: Ingest, unpacked: Config) -> int:
    """Add the mail of a single host's state folder, and return how many messages were missing."""
    spooled = (Path(entry.path) for entry in layout.spooled_files(unpacked))
    return ingest.add_files(_files_of(unpacked), unpacked) + ingest.add_files(spooled, unpacked)


def write_out(db: Database, target: Config) -> None:
    """Write all held mail and its receipts, as a single host would have them, into an empty state folder."""
    layout.create(target)
    for batch in batches(held_mail.all_mail(db), NAMES_A_QUERY):
        rows = held.reviews_of(db, [mail.id for mail in batch])
        for mail in batch:
            review = cases.review_of(rows[mail.id])
            name = file_name(read_record(BytesIO(mail.envelope)), mail.size)
            with (layout.folder_of(target, State(rows[mail.id].state)) / "new" / name).open("wb") as file:
                file.write(mail.envelope)
                file.writelines(held_mail.content_of(db, mail))
            if (receipt := receipts.receipt_for(review)) != receipts.Receipt():
                receipts.path_of(target, mail.id).write_bytes(receipt.encoded())
