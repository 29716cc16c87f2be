"""Keys of the web page."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from spamd.config.fields import Positive, Section, about, tidied
from spamd.config.sockets import host_and_port

# Nothing that would need quoting in a web server's config, a cookie or a mail.
_URL = re.compile(
    r"(?P<origin>https?://(?:[a-z0-9.-]+|\[[0-9a-f:]+\])(?::(?P<port>\d{1,5}))?)(?P<path>(?:/[\w~-][\w.~-]*)*)/*",
    re.ASCII | re.IGNORECASE,
)


def url_from(text: str) -> str:
    found = _URL.fullmatch(text.strip())
    if not found or not 0 < int(found["port"] or 1) < 65536:
        raise ValueError(f"{text!r} is not a plain address such as https://mail.example.org/spam")
    return found["origin"].lower() + found["path"]


class WebSection(Section, frozen=True):
    listen: Annotated[str, about("HOST:PORT of spamd-web. Only your web server should reach it.")] = (
        "127.0.0.1:9798"
    )
    url: Annotated[
        Annotated[str, tidied(url_from)] | None,
        about("The page's address as users reach it, with any sub-path. Without it, digests have no link."),
    ] = None
    link_days: Annotated[float, Meta(gt=0, le=365), about("How long a link to a user's page works.")] = 7
    admin_link_minutes: Annotated[
        float, Meta(gt=0, le=1440), about("How long a link for the admin or the helpdesk works.")
    ] = 15
    session_hours: Annotated[
        float, Meta(gt=0, le=720), about("How long the page stays open after a link was opened.")
    ] = 8
    language: Annotated[
        str, about("The language of digests for users who have chosen none: en, de, fr, es, or one you add.")
    ] = "en"
    translations: Annotated[Path, about("The folder for your own gettext catalogues, such as `nl.po`.")] = (
        Path("/etc/spamd-milter/translations")
    )
    helpdesk_may_release: Annotated[
        bool, about("Let the helpdesk release held mail to its recipients, still without reading it.")
    ] = False
    keep_log_days: Annotated[Positive, about("How long the log of who viewed or changed what is kept.")] = 365

    def __post_init__(self) -> None:
        host_and_port(self.listen, "listen")

    @property
    def base(self) -> str:
        """Where the page is reached, with no final slash."""
        return (self.url or f"http://{self.listen}").rstrip("/")

    @property
    def prefix(self) -> str:
        """The sub-path; empty at the root of a host."""
        return urlsplit(self.base).path
