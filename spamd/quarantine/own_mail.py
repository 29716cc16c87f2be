"""The mail that spamd writes itself, as text and as HTML that fits a phone. It has no link but our own."""

from collections.abc import Sequence
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid
from html import escape
from typing import NamedTuple

from spamd import translation
from spamd.config import Config
from spamd.recipients import Directory
from spamd.recipients.addresses import domain_of
from spamd.text import printable
from spamd.translation import _
from spamd.users import DIGEST_SENDER

_LONGEST_LINE = 900
# Mail clients drop style sheets, so each element carries its own style.
_PAGE = "max-width:40em;font:16px/1.4 sans-serif;overflow-wrap:anywhere;word-break:break-word"
_BUTTON = "display:inline-block;padding:12px 18px;border-radius:8px;background:#1f5fbf;color:#fff"
_ROW = "display:block;padding:10px 0;border-top:1px solid #bbb;color:inherit;text-decoration:none"


class Row(NamedTuple):
    """One message in a list."""

    title: str
    details: Sequence[str]
    link: str | None


def postmaster(config: Config, directory: Directory, local_address: str = "") -> str:
    """Return where to write to the admin. `local_address` gives the domain if the MTA's tables name none."""
    first_domain = (f"@{domain}" for domain in directory.facts().local_domains)
    return contact_for(config, next(first_domain, local_address))


def contact_for(config: Config, local_address: str) -> str:
    """Return the admin's address as the reader of this address is given it."""
    return config.quarantine.digest_from or f"postmaster@{domain_of(local_address) or 'localhost'}"


def own_mail(recipient: str, contact: str, subject: str, body: EmailMessage, now: float) -> bytes:
    # These are joined by hand, since the library's parser raises on some addresses that an MTA accepts.
    headers = {
        # Learning knows our mail by this name, which therefore is never translated.
        "From": f"{DIGEST_SENDER} <{contact}>",
        "To": f"<{printable(recipient, 500)}>",
        "Subject": Header(printable(subject), header_name="Subject").encode(linesep="\r\n"),
        "Date": formatdate(now, localtime=True),
        "Message-ID": make_msgid(domain=domain_of(contact) or "localhost"),
        "Auto-Submitted": "auto-generated",
    }
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode() + body.as_bytes()


def body_of(
    before: Sequence[str], link: str | None, rows: Sequence[Row], after: Sequence[str]
) -> EmailMessage:
    """Return a body that has paragraphs before and after a link to the web page and a list of messages."""
    entries = ["\n".join(filter(None, [row.title, *row.details, row.link])) for row in rows]
    text = "\n\n".join(filter(None, [*before, link, *entries, *after])) + "\n"
    html = _html(before, link, rows, after)
    body = EmailMessage(SMTP)
    body.set_content(text, cte=_encoding_for(text))
    body.add_alternative(html, subtype="html", cte=_encoding_for(html))
    return body


def _encoding_for(text: str) -> str:
    """Prefer none, since quoted-printable breaks a link over lines for whoever reads the raw mail."""
    is_plain = text.isascii() and max(map(len, text.splitlines())) <= _LONGEST_LINE
    return "7bit" if is_plain else "quoted-printable"


def _html(before: Sequence[str], link: str | None, rows: Sequence[Row], after: Sequence[str]) -> str:
    language = translation.current()
    attributes = f'lang="{language.code.replace("_", "-")}" dir="{language.locale.text_direction}"'
    label = escape(_("Open your held mail"))
    lines = [
        f"<!DOCTYPE html><html {attributes}><head>",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta name="format-detection" content="telephone=no, address=no, email=no, date=no">',
        f'</head><body><div {attributes} style="{_PAGE}">',
        *(f"<p>{escape(paragraph)}</p>" for paragraph in before),
        link and f'<p><a href="{escape(link)}" style="{_BUTTON}">{label}</a></p>',
        *map(_html_row, rows),
        *(f"<p><small>{escape(paragraph)}</small></p>" for paragraph in after),
        "</div></body></html>\n",
    ]
    return "\n".join(filter(None, lines))


def _html_row(row: Row) -> str:
    """Return a row that is one link as a whole, since a mail client makes no link inside another."""
    title = f"<u>{escape(row.title)}</u>" if row.link else escape(row.title)
    details = "".join(f"<br>\n<small>{escape(each)}</small>" for each in row.details)
    content = f'<b dir="auto">{title}</b>{details}'
    if row.link:
        return f'<a href="{escape(row.link)}" style="{_ROW}">\n{content}</a>'
    return f'<div style="{_ROW}">\n{content}</div>'
