"""Tells what a first model would do on a site's newest mail. It is fitted in memory, and not stored."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil
from pathlib import Path

from spamd.config import Config
from spamd.engine.reputation import keys_of
from spamd.errors import DataError, NoInputError
from spamd.features import extract
from spamd.learning.events import event_of, refusal_of
from spamd.learning.outgoing import sent_copy_keys
from spamd.mail.headers import read_headers
from spamd.mail.identity import identity
from spamd.mail.mailboxes import StoredMessage, arrival_time, read_file
from spamd.mail.mailboxes.discovery import matches, training_mailboxes
from spamd.mail.mailboxes.folders import Folder, Walk, Warn, describe, matching_folders
from spamd.mail.mailboxes.roles import MailClass
from spamd.model.manifest import Manifest
from spamd.sender.trace import evidence_from_trace
from spamd.store.events import LabelEvent
from spamd.store.popular import SiteTable
from spamd.training.context import Context, KnownMessage
from spamd.training.fitting import baseline_scores, fit_labels
from spamd.training.resolve import Audience, resolve
from spamd.training.sources import found_in_folder

MOST_PER_CLASS = 2000


def preview(config: Config, now: float, report: Warn) -> Manifest:
    """Return the model's out-of-fold figures. With too little mail, a DataError says what is missing."""
    mailboxes = training_mailboxes(config.training)
    not_ham = {str(path.resolve()) for path in matches([*mailboxes.spam, *mailboxes.sent])}
    kinds: dict[MailClass, tuple[Sequence[Path], Walk]] = {
        "spam": (mailboxes.spam, Walk(report, "spam")),
        "ham": (mailboxes.ham, Walk(report, "ham", apart=not_ham)),
    }
    events, mail = list[LabelEvent](), dict[bytes, KnownMessage]()
    for kind, (patterns, walk) in kinds.items():
        for user, message in newest_mail(patterns, walk, MOST_PER_CLASS):
            key, parsed = identity(message.raw), extract(message.raw)
            if not refusal_of(parsed, kind):
                event = event_of(key, message.raw, found_in_folder(message, kind, user), now)
                events.append(event._replace(id=len(events)))
                arrived = arrival_time(message, parsed.headers)
                evidence = evidence_from_trace(parsed.headers, config)
                mail[key] = KnownMessage(arrived, keys_of(parsed), parsed.features, evidence)
    sent = {
        key: arrival_time(message)
        for _, message in newest_mail(mailboxes.sent, Walk(report), MOST_PER_CLASS)
        for key in sent_copy_keys(read_headers(message.raw)[0])
    }
    context = Context(
        config.training, now, mail, sent, person=str, popular=SiteTable(config.state_dir).current()
    )
    labels = resolve(events, context, partial(baseline_scores, context)).labels
    return fit_labels([each for each in labels if each.audience is Audience.EVERYONE], context).model.manifest


def newest_mail(patterns: Sequence[Path], walk: Walk, most: int) -> Iterator[tuple[str, StoredMessage]]:
    """Yield about `most` messages with their users: the same share of each folder, by Maildir's order."""
    quiet = walk._replace(report=lambda problem: None)
    files = max(sum(len(folder.files) for _, folder in _folders(patterns, quiet)), 1)
    per_file = ceil(most / files)
    for user, folder in _folders(patterns, walk):
        wanted = ceil(len(folder.files) * most / files)
        for file in sorted(folder.files, key=lambda file: file.name)[-wanted:]:
            try:
                yield from ((user, message) for message in deque(read_file(file), maxlen=per_file))
            except (OSError, DataError) as error:
                walk.report(describe(file.path, error))


def _folders(patterns: Sequence[Path], walk: Walk) -> Iterator[tuple[str, Folder]]:
    for pattern in patterns:
        try:
            yield from matching_folders(pattern, walk)
        except NoInputError as error:
            walk.report(str(error))
