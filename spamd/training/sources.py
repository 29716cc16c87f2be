"""Records what is new in every source: named paths, configured folders, the quarantine.

A Maildir's file is known by its name, any other by name, size and time, and a message in an mbox by its
identity. Reading one twice only costs time, so a scan is recorded last, when its events are safe.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import DataError, NoInputError
from spamd.learning.events import reader_version, record_all
from spamd.learning.outgoing import sent_copy_keys
from spamd.learning.reports import LabelReport, LabelResult
from spamd.learning.traps import trap_folder
from spamd.logins.freezing import logins_named
from spamd.logins.limits import SETTLING_DAYS, may_be_a_hijackers
from spamd.mail.headers import read_headers
from spamd.mail.identity import identity
from spamd.mail.mailboxes import StoredMessage, arrival_time, is_stream, parse_time, read_file, read_stream
from spamd.mail.mailboxes.discovery import training_mailboxes
from spamd.mail.mailboxes.files import is_seen_in_mbox
from spamd.mail.mailboxes.folders import (
    Folder,
    MailFile,
    Walk,
    Warn,
    describe,
    maildir_flags,
    matching_folders,
    named_folders,
)
from spamd.mail.mailboxes.roles import MailClass, is_junk_folder
from spamd.quarantine.index import Index
from spamd.store.database import Database
from spamd.store.history import record_sent
from spamd.store.logins import standing_of
from spamd.store.scans import record_scan, scanned_names
from spamd.users import SITE

Reports = Iterable[tuple[StoredMessage, LabelReport]]


@dataclass
class Intake:
    """What one run found."""

    results: Counter[tuple[str, LabelResult]] = field(default_factory=Counter)
    missing_paths: int = 0
    empty_paths: list[Path] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    users: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Sources:
    db: Database
    config: Config
    now: float
    report: Warn
    on_message: Callable[[], None]
    intake: Intake = field(default_factory=Intake)

    def read_named(self, ham: Sequence[Path], spam: Sequence[Path]) -> None:
        # Ham comes last, so that a message given as both is ham.
        for path in spam:
            self._read_path(path, "spam", ham)
        for path in ham:
            self._read_path(path, "ham", spam)

    def read_configured(self) -> None:
        mailboxes, already_read = training_mailboxes(self.config.training), []
        for user, folder in self._matching(mailboxes.sent, Walk(self.report)):
            self._read_sent(user, folder)
            already_read.append(folder.path)
        kinds: dict[MailClass, tuple[Path, ...]] = {"spam": mailboxes.spam, "ham": mailboxes.ham}
        for kind, patterns in kinds.items():
            walk = Walk(self.report, kind, self.intake.left_out.append, apart=_real(already_read))
            for user, folder in self._matching(patterns, walk):
                self.intake.users.add(user)
                with self._scanning(folder, kind) as messages:
                    self._record((each, found_in_folder(each, kind, user)) for each in messages)
                already_read.append(folder.path)

    def read_quarantine(self) -> None:
        purpose = self._purpose("review")
        known, found = scanned_names(self.db, "quarantine", purpose), set[str]()
        try:
            self._record(self._held_reports(known, found))
        except OSError as error:
            self.report(f"the quarantine was not read: {error}")
            return
        record_scan(self.db, "quarantine", purpose, found, self.now)

    def read_traps(self) -> None:
        for path in sorted(trap_folder(self.config).glob("*.eml")):
            written = path.stat().st_mtime
            message = StoredMessage(path.name, path.read_bytes(), written, written, arrived=written)
            self._record([(message, LabelReport("spam", SITE, "quarantine", written))])
            path.unlink()

    def _read_path(self, path: Path, kind: MailClass, apart: Sequence[Path]) -> None:
        given = LabelReport(kind, SITE, "train", self.now, "bulk")
        if is_stream(path):
            self._record((message, given) for message in read_stream(path, self.report, kind))
            return
        files = 0
        for folder in named_folders(path, Walk(self.report, kind, apart=_real(apart))):
            files += len(folder.files)
            # Mail lies in an inbox or in Junk by our doing too; in any other folder of spam, by a person's.
            is_filed = kind == "ham" or is_junk_folder(os.path.basename(folder.path))
            report = given._replace(manner="filed") if is_filed else given
            with self._scanning(folder, kind) as messages:
                self._record((each, report._replace(unread=bool(each.unread))) for each in messages)
        if not files:
            self.intake.empty_paths.append(path)

    def _matching(self, patterns: Iterable[Path], walk: Walk) -> Iterator[tuple[str, Folder]]:
        for pattern in patterns:
            try:
                match = None
                for match in matching_folders(pattern, walk):
                    yield match
                if match is None:
                    self.intake.empty_paths.append(pattern)
            except NoInputError as error:
                self.report(str(error))
                self.intake.missing_paths += 1

    def _record(self, reports: Reports) -> None:
        for source, label, result in record_all(self.db, self.config, reports, self.now):
            if result is LabelResult.NOT_MAIL:
                self.report(f"{source}: {result}")
            else:
                self.intake.results[label if "{label}" in result else "", result] += 1
            self.on_message()

    def _held_reports(self, known: set[str], found: set[str]) -> Reports:
        """Yield unreviewed and trapped mail, and the admin's reviews. Users' are recorded at once."""
        for name, kind, arrived, changed, read in Index(self.config).for_training(known):
            report = LabelReport("ham" if kind == "released" else "spam", SITE, "quarantine", changed)
            if kind == "held":
                report = report._replace(manner="filed")
            try:
                if read:
                    yield StoredMessage(name, read(), arrived, changed, arrived=arrived), report
                found.add(name)
            except FileNotFoundError:
                continue
            except OSError as error:
                self.report(describe(f"held message {name}", error))

    def _read_sent(self, user: str, folder: Folder) -> None:
        with self._scanning(folder, "sent") as messages:
            sent = []
            for message in messages:
                headers = read_headers(message.raw)[0]
                # This Date is our own user's, and a sent copy has no Received header.
                written = parse_time(headers.get("date")) or arrival_time(message, headers)
                sent.append((sent_copy_keys(headers), min(written, self.now)))
                self.on_message()
            logins = logins_named(self.config, self.db, user) if sent and user else []
            standings = [standing_of(self.db, login) for login in logins]
            with self.db.transaction():
                for keys, written in sent:
                    if not any(may_be_a_hijackers(each, written) for each in standings):
                        is_recent = logins and written > self.now - SETTLING_DAYS * DAY
                        record_sent(self.db, keys, written, self.now, logins[0] if is_recent else "")

    @contextmanager
    def _scanning(self, folder: Folder, kind: str) -> Iterator[Iterator[StoredMessage]]:
        """Yield the messages that are new since the last scan, and record this scan after them."""
        scan: dict[str, set[str]] = {}
        purpose = self._purpose(kind)
        yield self._new_messages(folder, purpose, scan)
        with self.db.transaction():
            for place, names in scan.items():
                record_scan(self.db, place, purpose, names, self.now)

    def _new_messages(
        self, folder: Folder, purpose: str, scan: dict[str, set[str]]
    ) -> Iterator[StoredMessage]:
        place = os.path.abspath(folder.path)
        known, found = scanned_names(self.db, place, purpose), scan.setdefault(place, set())
        for file in folder.files:
            try:
                if (name := _stable_name(file)) not in known:
                    yield from self._new_in(file, purpose, scan)
            except FileNotFoundError:
                continue
            except OSError as error:
                self.report(describe(file.path, error))
                continue
            except DataError as error:
                # It will be no more readable tomorrow, so it is named once.
                self.report(describe(file.path, error))
            found.add(name)

    def _new_in(self, file: MailFile, purpose: str, scan: dict[str, set[str]]) -> Iterator[StoredMessage]:
        mbox, known = f"{os.path.abspath(file.path)}/", None
        for message in read_file(file):
            if message.source == file.path:
                yield message
                continue
            known = scanned_names(self.db, mbox, purpose) if known is None else known
            name = identity(message.raw).hex() + ":S" * is_seen_in_mbox(message.raw)
            if name not in known:
                yield message
            scan.setdefault(mbox, set()).add(name)

    def _purpose(self, kind: str) -> str:
        """Return the name of a scan. It changes with the reader, so that mail is then read again."""
        return " ".join(map(str, (kind, *reader_version(self.config))))


def found_in_folder(message: StoredMessage, kind: MailClass, user: str) -> LabelReport:
    unread = message.unread
    if unread is None and message.from_line:
        # An mbox keeps in the headers what a Maildir keeps in the name.
        unread = not is_seen_in_mbox(message.raw)
    return LabelReport(kind, user, "folder", message.changed, "filed", bool(unread))


def _real(paths: Iterable[str | Path]) -> set[str]:
    return set(map(os.path.realpath, paths))


def _stable_name(file: MailFile) -> str:
    if file.in_maildir:
        # Whether it has been read bears on what its place means.
        return file.name.partition(":")[0] + ":S" * ("S" in maildir_flags(file.name))
    status = file.stat()
    return f"{file.name}/{status.st_size}/{status.st_mtime_ns}"
