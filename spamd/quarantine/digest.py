"""Tells each user, once and in one mail, of what is held at any of their addresses.

What a rule or the site's block list holds is in the postmaster's digest instead.
The mail quotes only the sender and Subject of each message.
"""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from io import BytesIO
from typing import NamedTuple

from spamd import translation
from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import UsageError
from spamd.policy.rules import rules_named
from spamd.quarantine import links, locks
from spamd.quarantine.display import inert, prose
from spamd.quarantine.index import Index, catch_up
from spamd.quarantine.ingest import Ingest
from spamd.quarantine.own_mail import Row, body_of, contact_for, own_mail, postmaster
from spamd.quarantine.owners import address_of, address_owner
from spamd.quarantine.reinject import Reply, send
from spamd.quarantine.retention import unreviewed_until
from spamd.recipients import Directory
from spamd.store import digests
from spamd.store.database import Database, reading, writing
from spamd.store.digests import Round
from spamd.store.held import MessageRow
from spamd.text import printable
from spamd.translation import _, ngettext

# The least time between two digests. Half a day short, since rounds do not start on the second.
FREQUENCIES = {"daily": 0, "weekly": 6.5 * DAY, "never": math.inf}
MOST_ROWS = 500
_LAST_ADDRESS = re.compile(r"(?<!\S)<?[\w.+-]+@[\w.-]+>?\Z")


class Digest(NamedTuple):
    recipient: str
    messages: int
    refusal: Reply | None


def frequency_of(config: Config, user: str) -> str:
    with reading(config) as db:
        return digests.subscription_of(db, user).frequency


def set_frequency(config: Config, user: str, frequency: str) -> None:
    if frequency not in FREQUENCIES:
        raise UsageError(f"{frequency!r} is no frequency of digests; allowed: {', '.join(FREQUENCIES)}")
    with writing(config) as db:
        digests.set_frequency(db, user, frequency)


def language_of(config: Config, user: str) -> str:
    with reading(config) as db:
        return digests.subscription_of(db, user).language


def set_language(config: Config, user: str, language: str) -> None:
    with writing(config) as db:
        digests.set_language(db, user, language)


def send_digests(
    config: Config,
    now: float,
    on_schedule: bool = False,
    stopping: Callable[[], bool] = bool,
) -> Iterator[Digest]:
    """Send the digests that are due, and yield each once it is recorded.

    On schedule there is one round a day, which is resumed if it was cut short.
    """
    index = Index(config, stopping=stopping)
    with index.current() as db, locks.digests(config, db), closing(Directory(config)) as directory:
        latest = digests.latest_round(db)
        if not on_schedule or not _latest_hour(config, now) <= latest.started <= now:
            catch_up(Ingest(config, db, stopping), thorough=True)
            digests.set_round(db, latest := Round(now, finished=False))
        if latest.finished:
            return
        is_finished = True
        # A digest that is copied to colleagues goes first, so that theirs need not repeat it.
        users = sorted(
            digests.users_with_mail(db), key=lambda user: not directory.is_shared(address_of(directory, user))
        )
        for user in (digests.POSTMASTER, *users):
            if stopping():
                return
            frequency, last, _language = digests.subscription_of(db, user)
            if frequency == "never" or 0 <= now - last < FREQUENCIES[frequency]:
                continue
            if on_schedule and latest.started <= last <= now:
                continue
            news = digests.news_for(db, user, latest.started if on_schedule else math.inf)
            for part in _parts(db, directory, news):
                if digest := _send_one(config, db, directory, part, now):
                    yield digest
                    if digest.refusal and not digest.refusal.permanent:
                        is_finished = False
                        break
        digests.set_round(db, latest._replace(finished=is_finished))


def _latest_hour(config: Config, now: float) -> float:
    today = datetime.fromtimestamp(now).replace(
        hour=config.quarantine.digest_hour, minute=0, second=0, microsecond=0
    )
    return today.timestamp() if today.timestamp() <= now else (today - timedelta(days=1)).timestamp()


def _parts(db: Database, directory: Directory, news: digests.News) -> list[digests.News]:
    """Return the news whole, or else each address's part of it, if no address is fit for the whole."""
    if news.user == digests.POSTMASTER or address_of(directory, news.user):
        return [news]
    addresses = set(map(directory.without_extension, digests.recipients_in(db, news)))
    return [news._replace(owner=address_owner(address)) for address in sorted(addresses)]


def _send_one(
    config: Config, db: Database, directory: Directory, news: digests.News, now: float
) -> Digest | None:
    """Send the news in one digest. Return None if there is none."""
    count, sent_to = digests.count_news(db, news)
    if not count:
        return None
    subscription, is_settled = digests.subscription_of(db, news.user), False
    if news.user == digests.POSTMASTER:
        address = postmaster(config, directory, sent_to)
        mail, readers = _postmasters_mail(config, db, news, count, address, now), {news.user}
    else:
        address = address_of(directory, news.owner)
        readers = {news.user, *directory.owners(address)}
        with translation.speaking(config, subscription.language):
            mail = _users_mail(config, db, news, count, address, contact_for(config, sent_to), now)
    # If we are cut off meanwhile, nobody repeats this round's digest. The next one lists all of it again.
    digests.set_last_digest(db, news.user, now)
    try:
        # The empty sender keeps bounces and out-of-office replies away.
        refusal = send(config, "", [address], BytesIO(mail)).refused.get(address)
        is_settled = refusal is None or refusal.permanent
    finally:
        if not is_settled:
            digests.set_last_digest(db, news.user, subscription.last_digest)
    if refusal is None:
        digests.note_told(db, news, readers, now)
    return Digest(address, count, refusal)


def _users_mail(
    config: Config, db: Database, news: digests.News, count: int, address: str, contact: str, now: float
) -> bytes:
    link = links.make_link(config, db, "user", news.owner, now) if config.web.url else None
    rows = [_row(each, link) for each in digests.least_certain(db, news, MOST_ROWS)]
    before = [
        _(
            "The spam filter held this mail for %(address)s. What is most likely to be real comes first.",
            address=printable(address, 500),
        ),
        _("To have a message delivered, open it by its link. Otherwise there is nothing to do.")
        if link
        else _(
            "To have a message delivered, send its id to %(contact)s. Otherwise there is nothing to do.",
            contact=contact,
        ),
        *_deletion_notice(config, db, news, now),
    ]
    if (more := count - len(rows)) > 0:
        before.append(
            ngettext(
                "%(num)s more message is held, and is not listed here.",
                "%(num)s more messages are held, and are not listed here.",
                more,
            )
        )
    title = ngettext("%(num)s message held as likely spam", "%(num)s messages held as likely spam", count)
    return own_mail(
        address, contact, title, body_of(before, link, rows, [links.advice(config)] if link else []), now
    )


def _postmasters_mail(
    config: Config, db: Database, news: digests.News, count: int, address: str, now: float
) -> bytes:
    """Return a digest with no link, since whoever reads it would get into everyone's held mail."""
    rows = [
        _row(each, None, f"Held by: {_held_by(each.reasons.split(','))}")
        for each in digests.least_certain(db, news, MOST_ROWS)
    ]
    before = [
        "The recipients of this mail have not been told of it. What is most likely to be real comes first.",
        "`spamdctl quarantine show ID` shows a message, and `spamdctl quarantine release ID` delivers it.",
        *_deletion_notice(config, db, news, now),
    ]
    if count > len(rows):
        before.append(f"{count - len(rows)} more are not listed; `spamdctl quarantine list` shows them.")
    title = f"{count} message{'s' * (count != 1)} held by a rule or the site's block list"
    return own_mail(address, address, title, body_of(before, None, rows, []), now)


def _held_by(reasons: Sequence[str]) -> str:
    """Return what held a message, as far as the reasons that all its recipients share can tell."""
    other = "the block list" if "BLOCK_LIST" in reasons else "see `spamdctl explain ID`"
    guess = ", since not all of its files could be listed" * ("FILES_UNREAD" in reasons)
    return printable(", ".join(rules_named(reasons)) or other) + guess


def _deletion_notice(config: Config, db: Database, news: digests.News, now: float) -> list[str]:
    if not (until := unreviewed_until(config, digests.first_arrival(db, news), now)):
        return []
    day = translation.day(until)
    return [_("Mail that nobody asks for is deleted, the oldest of this list on %(day)s.", day=day)]


def _row(message: MessageRow, link: str | None, *more: str) -> Row:
    author = message.author or message.sender
    # The address at the end is shown whole, however long the name is, and stays fit to be copied.
    address = found[0] if (found := _LAST_ADDRESS.search(author)) else ""
    name = inert(prose(author.removesuffix(address).strip(' "'), 100))
    sender = f"{name} {printable(address, 320)}".strip()
    received = f"{translation.day(message.time)}, {time.strftime('%H:%M', time.localtime(message.time))}"
    details = [
        _("From: %(sender)s", sender=sender) if sender else _("No sender"),
        _("Received: %(time)s", time=received),
        *([] if link else [_("Id: %(id)s", id=message.id)]),
        *more,
    ]
    return Row(
        inert(prose(message.subject, 200)) or _("No subject"), details, link and f"{link}&id={message.id}"
    )
