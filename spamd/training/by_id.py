"""Records a label for a message that is named by its id, from whatever is left of that message."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import DataError, NoInputError
from spamd.learning.events import record_all, record_by_identity
from spamd.learning.reports import LabelReport, LabelResult
from spamd.mail.identity import identity
from spamd.mail.mailboxes import StoredMessage, read_file
from spamd.mail.mailboxes.discovery import training_mailboxes
from spamd.mail.mailboxes.folders import Walk, Warn, matching_folders
from spamd.quarantine.index import Index
from spamd.store.database import Database
from spamd.store.decisions import DecisionRow, decision_by_id
from spamd.store.messages import identities_like


def record_by_id(db: Database, config: Config, given: str, label: LabelReport, report: Warn) -> LabelResult:
    """Record a label. `given` is an id of the decision log, or the start of a labelled message's identity."""
    row = decision_by_id(db, given)
    known = identities_like(db, row.identity if row and row.identity else bytes.fromhex(given))
    if len(known) == 1:
        return record_by_identity(db, config, known[0], label, label.acted)
    if row is None:
        raise NoInputError(
            f"{given} is neither a file nor the id of a message that we have filtered or learned"
        )
    if (copy := _stored_copy(config, row, report)) is None:
        raise NoInputError(
            f"message {given} is gone: it is not in the quarantine, nor in a folder of training.ham or "
            "training.spam. If you have a copy elsewhere, give its path"
        )
    ((_, _, result),) = record_all(db, config, [(copy, label)], label.acted)
    return result


def _stored_copy(config: Config, logged: DecisionRow, report: Warn) -> StoredMessage | None:
    with suppress(NoInputError, FileNotFoundError):
        raw = Index(config).message(logged.id).read()
        return StoredMessage(logged.id, raw, logged.time, logged.time, arrived=logged.time)
    recent = _filed_since(config, logged.time - DAY, report)
    return next((message for message in recent if identity(message.raw) == logged.identity), None)


def _filed_since(config: Config, since: float, report: Warn) -> Iterator[StoredMessage]:
    mailboxes = training_mailboxes(config.training)
    for pattern in chain(mailboxes.ham, mailboxes.spam):
        with suppress(NoInputError):
            for _, folder in matching_folders(pattern, Walk(report)):
                for file in folder.files:
                    with suppress(OSError, DataError):
                        if file.stat().st_mtime >= since:
                            yield from read_file(file)
