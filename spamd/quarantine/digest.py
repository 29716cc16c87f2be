"""Tells each user, once and in one mail, of what is held at any of their addresses.

What a rule or the site's block list holds is in the postmaster's digest instead.
The mail is text and HTML. It quotes only the sender and Subject, and has no link but our own.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid
from html import escape
from io import BytesIO
from itertools import chain
from typing import NamedTuple

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import UsageError
from spamd.policy.rules import rules_named
from spamd.quarantine import links, locks
from spamd.quarantine.index import Index, catch_up
from spamd.quarantine.ingest import Ingest
from spamd.quarantine.owners import address_owner
from spamd.quarantine.reinject import Reply, send
from spamd.quarantine.retention import unreviewed_until
from spamd.recipients import Directory
from spamd.recipients.addresses import domain_of
from spamd.store import digests
from spamd.store.database import Database, reading, writing
from spamd.store.digests import Round
from spamd.store.held import MessageRow
from spamd.text import printable
from spamd.users import DIGEST_SENDER

# The least time between two digests. Half a day short, since rounds do not start on the second.
FREQUENCIES = {"daily": 0, "weekly": 6.5 * DAY, "never": math.inf}
MOST_ROWS = 500
_CELL = "padding:4px 12px 4px 0;text-align:left;vertical-align:top;border-bottom:1px solid #ccc"


class Digest(NamedTuple):
    recipient: str
    messages: int
    refusal: Reply | None


_Row = dict[str, str]  # By the column's title.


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
    """Each digest is noted as it is sent. On schedule there is one round a day, which is resumed."""
    index = Index(config, stopping=stopping)
    with index.current() as db, locks.digests(config, db), closing(Directory(config)) as directory:
        latest = digests.latest_round(db)
        if not on_schedule or not _latest_hour(config, now) <= latest.started <= now:
            catch_up(Ingest(config, db, stopping), thorough=True)
            digests.set_round(db, latest := Round(now, finished=False))
        if latest.finished:
            return
        is_finished = True
        for user in chain([digests.POSTMASTER], digests.users_with_mail(db)):
            if stopping():
                return
            frequency, last, _language = digests.subscription_of(db, user)
            if frequency == "never" or 0 <= now - last < FREQUENCIES[frequency]:
                continue
            if on_schedule and latest.started <= last <= now:
                continue
            news = digests.news_for(db, user, latest.started if on_schedule else math.inf)
            if digest := _send_one(config, db, directory, news, now):
                is_finished &= digest.refusal is None or digest.refusal.permanent
                yield digest
        digests.set_round(db, latest._replace(finished=is_finished))


def _latest_hour(config: Config, now: float) -> float:
    today = datetime.fromtimestamp(now).replace(
        hour=config.quarantine.digest_hour, minute=0, second=0, microsecond=0
    )
    return today.timestamp() if today.timestamp() <= now else (today - timedelta(days=1)).timestamp()


def _send_one(
    config: Config, db: Database, directory: Directory, news: digests.News, now: float
) -> Digest | None:
    count, sent_to = digests.count_news(db, news)
    if not count:
        return None
    rows = digests.least_certain(db, news, MOST_ROWS)
    until = unreviewed_until(config, digests.first_arrival(db, news), now)
    contact = config.quarantine.digest_from
    if news.owner == digests.POSTMASTER:
        address = postmaster(config, directory, sent_to)
        mail = _postmasters_mail(address, contact, rows, count, now, until)
    else:
        address = _addressee(db, directory, news, count, directory.without_extension(sent_to))
        link = links.digest_link(config, db, directory, news.owner, address, now)
        mail = digest_mail(address, contact, rows, count, now, link, links.advice(config), until)
    before, is_settled = digests.subscription_of(db, news.owner).last_digest, False
    # If we are cut off meanwhile, nobody repeats this round's digest. The next one lists all of it again.
    digests.set_last_digest(db, news.owner, now)
    try:
        # The empty sender keeps bounces and out-of-office replies away.
        refusal = send(config, "", [address], BytesIO(mail)).refused.get(address)
        is_settled = refusal is None or refusal.permanent
    finally:
        if not is_settled:
            digests.set_last_digest(db, news.owner, before)
    if refusal is None:
        digests.note_told(db, news, now)
    return Digest(address, count, refusal)


def _addressee(db: Database, directory: Directory, news: digests.News, count: int, sent_to: str) -> str:
    """A link that is sent to a forwarded address opens its mail alone, and must open all that is listed."""
    if directory.is_outside(news.owner):
        at_that_address, _ = digests.count_news(db, news._replace(owner=address_owner(sent_to)))
        return sent_to if at_that_address == count and not directory.is_shared(sent_to) else news.owner
    own = directory.address(news.owner)
    return own if "@" in own else sent_to


def digest_mail(
    recipient: str,
    contact: str | None,
    messages: Sequence[MessageRow],
    count: int,
    now: float,
    link: str | None = None,
    link_advice: str = "",
    kept_until: float | None = None,
) -> bytes:
    """`messages` are those of the `count` that it lists. None of them is deleted before `kept_until`."""
    recipient = printable(recipient, 500)
    contact = contact or _postmaster(recipient)
    rows = list(map(_row, messages))
    title = f"{count} message{'s' * (count != 1)} held as likely spam"
    how = "open your page by the link below" if link else f"send its id to {contact}"
    paragraphs = [
        f"The spam filter held this mail for {recipient}. What is most likely to be real comes first.",
        f"To have a message delivered, {how}. Otherwise there is nothing to do.",
    ]
    paragraphs += _deletion_notice(kept_until)
    if count > len(rows):
        paragraphs.append(
            f"{count - len(rows)} more are not listed; {'the page' if link else contact} can show them."
        )
    if link and link_advice:
        paragraphs.append(link_advice)
    return own_mail(recipient, contact, title, _body(title, paragraphs, link, rows), now)


def _postmasters_mail(
    recipient: str,
    contact: str | None,
    messages: Sequence[MessageRow],
    count: int,
    now: float,
    kept_until: float | None,
) -> bytes:
    """It has no link, since whoever reads it would get into everyone's held mail."""
    title = f"{count} message{'s' * (count != 1)} held by a rule or the site's block list"
    paragraphs = [
        "The recipients of this mail have not been told of it. What is most likely to be real comes first.",
        "`spamdctl quarantine show ID` shows a message, and `spamdctl quarantine release ID` delivers it.",
        *_deletion_notice(kept_until),
    ]
    if count > len(messages):
        paragraphs.append(
            f"{count - len(messages)} more are not listed; `spamdctl quarantine list` shows them."
        )
    rows = [_row(each) | {"Held by": _held_by(each.reasons.split(","))} for each in messages]
    return own_mail(printable(recipient, 500), contact, title, _body(title, paragraphs, None, rows), now)


def _held_by(reasons: Sequence[str]) -> str:
    """A message keeps only the reasons that all its recipients share."""
    other = "the block list" if "BLOCK_LIST" in reasons else "see `spamdctl explain ID`"
    guess = ", since not all of its files could be listed" * ("FILES_UNREAD" in reasons)
    return printable(", ".join(rules_named(reasons)) or other) + guess


def _deletion_notice(kept_until: float | None) -> list[str]:
    day = kept_until and time.strftime("%Y-%m-%d", time.localtime(kept_until))
    return [f"Mail that nobody asks for is deleted, the oldest of this list on {day}."] if day else []


def _body(title: str, paragraphs: Sequence[str], link: str | None, rows: Sequence[_Row]) -> EmailMessage:
    body = EmailMessage(SMTP)
    body.set_content(_text(paragraphs, link, rows), cte="quoted-printable")
    body.add_alternative(_html(title, paragraphs, link, rows), subtype="html", cte="quoted-printable")
    return body


def postmaster(config: Config, directory: Directory, local_address: str = "") -> str:
    """Return where to write to the admin. `local_address` gives the domain if the MTA's tables name none."""
    first_domain = (f"@{domain}" for domain in directory.facts().local_domains)
    return config.quarantine.digest_from or _postmaster(next(first_domain, local_address))


def _postmaster(recipient: str) -> str:
    return f"postmaster@{domain_of(recipient) or 'localhost'}"


def own_mail(recipient: str, contact: str | None, subject: str, body: EmailMessage, now: float) -> bytes:
    # Written by hand: the library's parser raises on some addresses that an MTA accepts.
    headers = {
        "From": f"{DIGEST_SENDER} <{contact or _postmaster(recipient)}>",
        "To": f"<{recipient}>",
        "Subject": subject,
        "Date": formatdate(now, localtime=True),
        "Message-ID": make_msgid(domain=domain_of(recipient) or "localhost"),
        "Auto-Submitted": "auto-generated",
    }
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode() + body.as_bytes()


def _row(message: MessageRow) -> _Row:
    return {
        "Received": time.strftime("%Y-%m-%d %H:%M", time.localtime(message.time)),
        "Sender": printable(message.author or message.sender or "(no sender)"),
        "Subject": printable(message.subject or "(no subject)"),
        "Id": message.id,
    }


def _text(paragraphs: Sequence[str], link: str | None, rows: Sequence[_Row]) -> str:
    entries = ["\n".join(f"{name + ':':<10}{value}" for name, value in row.items()) for row in rows]
    return "\n\n".join([*paragraphs, *filter(None, [link]), *entries]) + "\n"


def _html(title: str, paragraphs: Sequence[str], link: str | None, rows: Sequence[_Row]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="{_CELL}">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    return "\n".join(
        [
            f'<!DOCTYPE html><html lang="en"><head><title>{escape(title)}</title></head>',
            '<body style="font-family:sans-serif">',
            *(f"<p>{escape(paragraph)}</p>" for paragraph in paragraphs),
            *([f'<p><a href="{escape(link)}">Open your held mail</a></p>'] if link else []),
            '<table style="border-collapse:collapse">',
            line("th", list(rows[0]) if rows else []),
            *(line("td", list(row.values())) for row in rows),
            "</table></body></html>\n",
        ]
    )
