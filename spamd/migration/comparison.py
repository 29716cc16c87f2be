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
    is_unread: bool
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
                outer = read_headers(message.as_stored)[0]
                inner = outer if message.raw is message.as_stored else read_headers(message.raw)[0]
                if not (status := _our_status(db, inner) or _our_status(db, outer)):
                    result.unseen["unfiltered"] += 1
                    continue
                answer, probability, our_id = status.groups()
                found.add(our_id)
                if not inner.get(_OUR_HEADER):
                    result.unseen["wrapped"] += 1
                elif (answer, probability) == ("No", "none"):
                    result.unseen["unscored"] += 1
                elif (user, our_id) not in copies:
                    is_unread = (
                        not is_seen_in_mbox(message.as_stored) if message.from_line else message.unread
                    )
                    copies[user, our_id] = Copy(
                        our_id,
                        user,
                        message.source,
                        inner.text("from"),
                        inner.text("subject"),
                        place,
                        is_unread is not False,
                        "R" in maildir_flags(message.source)
                        or "A" in outer.get("x-status") * bool(message.from_line),
                        identity(message.raw),
                        answer == "Yes",
                        _old_mark(outer),
                    )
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


def _our_status(db: Database, headers: Headers) -> re.Match[str] | None:
    """Of several, take the first that is in our log, or else the last.

    A sender can write one, and mail that comes back from a content filter may have passed us twice.
    """
    found = list(filter(None, map(_OUR_STATUS.match, headers.all(_OUR_HEADER))))
    logged = (each for each in found[:-1] if decision_by_id(db, each[3]))
    return next(logged, found[-1] if found else None)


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
    """`files_spam` says that this user's tagged mail goes to Junk. Otherwise it is delivered to the inbox."""
    if copy.place == "junk" and marks_spam and not copy.spam_to_old:
        return copy._replace(label="spam", label_reason="moved into Junk")
    if copy.place == "inbox" and copy.spam_to_old and files_spam and not copy.is_unread:
        return copy._replace(label="ham", label_reason="moved out of Junk")
    if copy.place != "junk" and copy.is_answered:
        return copy._replace(label="ham", label_reason="answered")
    return copy
