"""What the next page says of a change. It travels in a signed cookie, and is shown once."""

from typing import Literal, NamedTuple

from flask import g, request
from werkzeug import Response

from spamd.quarantine import links
from spamd.web.access import set_cookie, viewer

_LONGEST_NOTICE = 380
_MOST_NOTICES = 6


class Notice(NamedTuple):
    kind: Literal["done", "problem"]
    text: str
    undo: str = ""  # The batch in the log.


def with_notices(response: Response, notices: list[Notice]) -> Response:
    """For the next page of this session."""
    fitted = [
        notice._replace(text=notice.text.encode(errors="replace")[:_LONGEST_NOTICE].decode(errors="ignore"))
        for notice in notices[:_MOST_NOTICES]
    ]
    return set_cookie(response, "notices", links.signed(viewer().key, _notice_purpose(), fitted))


def take_notices() -> list[Notice]:
    token = request.cookies.get("spamd_notices", "")
    notices = links.verified(viewer().key, _notice_purpose(), token, list[Notice]) or []
    g.has_shown_notices = bool(notices)
    return notices


def _notice_purpose() -> str:
    return f"notices for {viewer().grant.session}"
