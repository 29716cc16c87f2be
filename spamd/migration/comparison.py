"""Compares our verdicts in shadow mode with the old filter's, on the copies in users' mailboxes.

A delivered copy has the headers of both filters, whichever ran first. It counts as real or as spam only if a
person has acted on it: that it still lies where it was delivered says nothing.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from spamd.config import Config
from spamd.errors import DataError, NoInputError
from spamd.learning.labels import people
from spamd.mail.headers import Headers, read_headers
from spamd.mail.identity import identity, without_spam_tags
from spamd.mail.mailboxes import StoredMessage, arrival_time, read_file
from spamd.mail.mailboxes.files import is_seen_in_mbox
from spamd.mail.mailboxes.folders import Folder, Walk, Warn, describe, maildir_flags, matching_folders
from spamd.mail.mailboxes.roles import role_of
from spamd.metrics.decision_log import particulars_of
from spamd.recipients import Directory
from spamd.store.database import Database, reading
from spamd.store.decisions import decision_by_id, decisions_after
from spamd.store.events import events_about
from spamd.users import SITE

Place = Literal["inbox", "junk", "other"]
_OUR_HEADER = "x-spamd-milter-status"
_OUR_STATUS = re.compile(r"(Yes|No),\s.*\bprobability=(\S+)\s.*\bid=([0-9a-f]+)")
# The headers of SpamAssassin, Amavis, rspamd and bogofilter, each with the values that mean spam.
_THEIR_HEADERS = {
    "x-spam-flag": ("yes",),
    "x-spam-status": ("yes",),
    "x-spam": ("yes", "true"),
    "x-rspamd-action": ("add header", "rewrite subject", "reject"),
    "x-spamd-result": ("default: true",),
    "x-bogosity": ("spam", "yes"),
}
_ROWS_AT_ONCE = 2000


class Copy(NamedTuple):
    """One user's copy of a message that we scored in shadow mode."""

    id: str
    user: str
    source: str
    sender: str
    subject: str
    place: Place
    is_read: bool
    is_answered: bool
    identity: bytes
    spam_to_us: bool
    # None where the old filter left no mark, as rspamd and Amavis do on mail that they pass.
    old_mark: Literal["spam", "ham"] | None
    label: Literal["spam", "ham"] | None = None
    label_reason: str = ""

    @property
    def spam_to_old(self) -> bool:
        return self.old_mark == "spam"


@dataclass
class Comparison:
    copies: list[Copy] = field(default_factory=list)
    # What could not be compared: copies without our header, that we did not score, or that we saw only
    # inside SpamAssassin's report; and files or folders that could not be read.
    unseen: Counter[str] = field(default_factory=Counter)
    # The messages in the decision log of which no copy was found, by whether they were spam to us.
    gone: Counter[bool] = field(default_factory=Counter)


def compare(
    config: Config, inboxes: Sequence[Path], junk: Sequence[Path], since: float, report: Warn
) -> Comparison:
    result, copies, found = Comparison(), dict[tuple[str, str], Copy](), set[str]()

    def note(problem: str) -> None:
        result.unseen["unreadable"] += 1
        report(problem)

    with reading(config) as db, closing(Directory(config)) as directory:
        for user, place, folder in _folders(inboxes, junk, Walk(note)):
            for message in _messages(folder, since, note):
                # SpamAssassin may have wrapped the message, with our header, in a report that has its own.
                outer, inner = read_headers(message.as_stored)[0], read_headers(message.raw)[0]
                statuses = _our_statuses(inner) or _our_statuses(outer)
                found.update(each[3] for each in statuses)
                if not statuses:
                    result.unseen["unfiltered"] += 1
                elif not inner.get(_OUR_HEADER):
                    result.unseen["wrapped"] += 1
                elif (status := _first_genuine(db, statuses)).group(1, 2) == ("No", "none"):
                    result.unseen["unscored"] += 1
                else:
                    copies.setdefault((user, status[3]), _copy(message, user, place, status, outer, inner))
        tagged = Counter((each.user, each.place) for each in copies.values() if each.spam_to_old)
        # A filter that leaves no mark at all may still have put mail in Junk.
        marks_spam = any(each.old_mark for each in copies.values())
        for copy in copies.values():
            files_spam = tagged[copy.user, "junk"] >= tagged[copy.user, "inbox"]
            result.copies.append(_as_said(db, directory, copy) or _as_moved(copy, marks_spam, files_spam))
        after = since, ""
        while rows := decisions_after(db, after, _ROWS_AT_ONCE):
            gone = (row for row in rows if row.id not in found and particulars_of(row).shadow)
            result.gone.update(row.verdict == "spam" for row in gone)
            after = rows[-1].time, rows[-1].id
    return result


def _folders(
    inboxes: Sequence[Path], junk: Sequence[Path], walk: Walk
) -> Iterator[tuple[str, Place, Folder]]:
    """Yield each folder once, with its user. The other folders of a Maildir come last."""
    seen = set()
    places: dict[Place, Sequence[Path]] = {"junk": junk, "inbox": inboxes}
    for place, patterns in (*places.items(), ("other", [inbox / ".*" for inbox in inboxes])):
        for pattern in patterns:
            try:
                for user, folder in matching_folders(pattern, walk):
                    role, is_maildir = role_of(folder.path), any(file.in_maildir for file in folder.files)
                    if (
                        folder.path not in seen
                        and role not in ("Sent", "Drafts")
                        and (is_maildir or place != "other")
                    ):
                        seen.add(folder.path)
                        yield user, "junk" if role == "Junk" else "other" if role else place, folder
            except NoInputError as error:
                if place != "other":
                    walk.report(str(error))


def _messages(folder: Folder, since: float, report: Warn) -> Iterator[StoredMessage]:
    for file in folder.files:
        try:
            with suppress(FileNotFoundError):  # A mail client has just moved it.
                for message in read_file(file) if file.stat().st_mtime >= since else ():
                    if not message.from_line or arrival_time(message) >= since:
                        yield message
        except (OSError, DataError) as error:
            report(describe(file.path, error))


def _our_statuses(headers: Headers) -> list[re.Match[str]]:
    return list(filter(None, map(_OUR_STATUS.match, headers.all(_OUR_HEADER))))


def _first_genuine(db: Database, statuses: list[re.Match[str]]) -> re.Match[str]:
    """Return the first status that is in our log, or else the last.

    A sender can write one, and mail that comes back from a content filter may have passed us twice.
    """
    return next((each for each in statuses[:-1] if decision_by_id(db, each[3])), statuses[-1])


def _copy(
    message: StoredMessage, user: str, place: Place, status: re.Match[str], outer: Headers, inner: Headers
) -> Copy:
    # An mbox keeps in the headers the flags that a Maildir keeps in the name.
    if message.from_line:
        is_read, is_answered = is_seen_in_mbox(message.as_stored), "A" in outer.get("x-status")
    else:
        is_read, is_answered = message.unread is False, "R" in maildir_flags(message.source)
    return Copy(
        status[3],
        user,
        message.source,
        inner.text("from"),
        inner.text("subject"),
        place,
        is_read,
        is_answered,
        identity(message.raw),
        status[1] == "Yes",
        _old_mark(outer),
    )


def _old_mark(headers: Headers) -> Literal["spam", "ham"] | None:
    """Any mark of spam counts, as it does for the rules that file mail."""
    marks = [
        value.lower().startswith(meaning_spam)
        for name, meaning_spam in _THEIR_HEADERS.items()
        for value in headers.all(name)
    ]
    if marks:
        return "spam" if any(marks) else "ham"
    subject = headers.text("subject").strip()
    return "spam" if without_spam_tags(subject) != subject else None


def _as_said(db: Database, directory: Directory, copy: Copy) -> Copy | None:
    """Return the copy with the last label that its user or the admin gave through IMAP or `learn`."""
    events = [each for each in events_about(db, copy.identity) if each.source in ("learn", "imap")]
    person = people(directory, {copy.user, *(each.user for each in events)})
    for event in reversed(events):
        is_theirs = SITE in (event.user, copy.user) or person(event.user) == person(copy.user)
        if is_theirs and event.state != "undone":
            # Mail clients move tagged mail into Junk by themselves.
            if event.label == "forget" or (
                (event.source, event.label) == ("imap", "spam") and copy.spam_to_old
            ):
                return None
            how = "moved over IMAP" if event.source == "imap" else "given to spamdctl learn"
            return copy._replace(label=event.label, label_reason=how)
    return None


def _as_moved(copy: Copy, marks_spam: bool, files_spam: bool) -> Copy:
    """Return the copy with the label that its place or its flags show, if any.

    `marks_spam` says that the old filter's verdicts can be seen, and `files_spam` that this user's tagged
    mail is delivered to Junk.
    """
    if copy.place == "junk" and marks_spam and not copy.spam_to_old:
        return copy._replace(label="spam", label_reason="moved into Junk")
    if copy.place == "inbox" and copy.spam_to_old and files_spam and copy.is_read:
        return copy._replace(label="ham", label_reason="moved out of Junk")
    if copy.place != "junk" and copy.is_answered:
        return copy._replace(label="ham", label_reason="answered")
    return copy
