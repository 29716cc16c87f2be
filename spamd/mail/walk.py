"""A message in; its headers, decoded text and the names of its attachments out.

Any bytes are a message, and the work is bounded (see `limits`). Content that holds no text is stepped over,
and never read from a file. LF, CRLF and CR line ends give the same result.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from spamd.mail import attachments, limits
from spamd.mail.archives import Lister
from spamd.mail.decoding import (
    declared_charsets,
    decode_text,
    decode_transfer,
    is_plain_ascii,
    resumed,
)
from spamd.mail.file_types import Kind, holds_executable, kind_of
from spamd.mail.headers import Headers, read_headers
from spamd.mail.spacing import with_lf
from spamd.mail.structure import OVER_LIMIT, Part, PartScanner, Role
from spamd.mail.window import Raw, as_raw, with_line_feeds

_FILES = (Kind.SIGNED, Kind.TNEF, Kind.PDF, Kind.ARCHIVE)
# How many of each are opened.
_MOST = {Kind.SIGNED: 2, Kind.TNEF: 2, Kind.PDF: 6, Kind.ARCHIVE: 16, Kind.CALENDAR: 3, Kind.MESSAGE: 8}
_PAGE_HEAD_BYTES = 4096
# In characters: a title and a place.
_SHORT_CALENDAR = 80


class TextPart(NamedTuple):
    text: str
    is_html: bool
    role: Role


class Attachment(NamedTuple):
    name: str
    media_type: str


@dataclass(slots=True)
class Message:
    headers: Headers
    texts: list[TextPart] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    file_links: list[str] = field(default_factory=list)  # those in PDFs and scripts
    has_executable: bool = False
    may_have_files: bool = False  # `spamd.mail.files` would find nothing otherwise
    has_script: bool = False  # in an attached page or drawing
    layout: list[str] = field(default_factory=list)  # each part's media type
    defects: set[str] = field(default_factory=set)
    enclosed_ids: list[str] = field(default_factory=list)  # the Message-ID header of each enclosed message


def read_message(source: bytes | BinaryIO) -> Message:
    raw = with_line_feeds(as_raw(source))
    headers, body_start = read_headers(raw)
    walk = _Walk(Message(headers))
    walk.read(raw, headers, body_start, Role.BODY, limits.WALK_ALLOWANCE, depth=0)
    return walk.message


class _Walk:
    """What is left of the limits is shared with the messages and files inside."""

    def __init__(self, message: Message) -> None:
        self.message = message
        self._charsets: dict[str, None] = {}
        self._guesses = limits.CHARSET_GUESSES
        self._openings = _MOST.copy()
        self._text_left = limits.TEXT_BYTES
        self._archives = Lister()

    def read(self, raw: Raw, headers: Headers, start: int, role: Role, allowance: int, depth: int) -> None:
        texts: list[Part] = []
        last: deque[Part] = deque(maxlen=limits.TEXT_PARTS // 2)
        for part in PartScanner(raw, self.message.defects, allowance).parts(headers, start, role):
            self._note(part, is_outermost=not depth and part.start == start)
            if part.kind is not None:
                if len(last) == last.maxlen:
                    self.message.defects.add(OVER_LIMIT)
                (texts if len(texts) < limits.TEXT_PARTS // 2 else last).append(part)
        texts += last
        if len(texts) > 1:
            _pass_over_alternatives(texts)
        files = [part for part in texts if part.kind in _FILES]
        texts = [part for part in texts if part.kind not in _FILES]
        for parts, budget in ((texts, self._text_left), (files, limits.FILE_BYTES // 4**depth)):
            for index, part in enumerate(parts):
                share = max(budget // (len(parts) - index), limits.LEAST_TEXT_BYTES)
                pieces = _start_and_end(raw, part, share)
                budget -= sum(map(len, pieces))
                if len(pieces) > 1 and _loses_text_if_cut(part):
                    self.message.defects.add(OVER_LIMIT)
                contents = [decode_transfer(piece, part.encoding) for piece in pieces]
                self._open(contents, part.kind, part.role, part.parameters, depth)

    def _note(self, part: Part, is_outermost: bool) -> None:
        message = self.message
        message.may_have_files |= part.may_be_file
        if len(message.layout) < limits.ATTACHMENTS:
            message.layout.append(part.media_type)
            if part.message_id and not is_outermost:
                message.enclosed_ids.append(part.message_id)
            if "charset" in part.parameters and len(self._charsets) < limits.CHARSET_GUESSES:
                self._charsets[part.parameters["charset"]] = None
        if part.file_name or not part.media_type.startswith(("text/", "multipart/", "message/")):
            self._attach(part.file_name, part.media_type)

    def _attach(self, name: str, media_type: str) -> None:
        message = self.message
        message.attachments.append(Attachment(name, media_type))
        message.has_executable |= holds_executable([name])
        if len(message.attachments) > limits.ATTACHMENTS:
            del message.attachments[limits.ATTACHMENTS // 2]
            message.defects.add(OVER_LIMIT)

    def _open(
        self, contents: list[bytes], kind: Kind | None, role: Role, parameters: dict[str, str], depth: int
    ) -> None:
        """Read a part by its kind. `contents` is the whole, or its two ends."""
        message = self.message
        if kind in _MOST:
            self._openings[kind] -= 1
            if self._openings[kind] < 0 or depth > limits.ENCODED_MESSAGE_DEPTH:
                if kind not in (Kind.PDF, Kind.ARCHIVE):
                    message.defects.add(OVER_LIMIT)
                if kind in _FILES:
                    return
                kind = Kind.PLAIN
        if kind is Kind.SIGNED:
            self._enclose(attachments.signed_content(contents[0]), role, depth)
        elif kind is Kind.TNEF:
            self._unpack_winmail(contents[0], role, depth)
        elif kind is Kind.ARCHIVE:
            message.has_executable |= holds_executable(self._archives.names(contents))
        elif kind is Kind.PDF:
            message.file_links += attachments.pdf_links(b"".join(contents))
        elif kind is Kind.MESSAGE:
            for content in contents:
                self._enclose(content, Role.RETURNED if role is Role.RETURNED else Role.FORWARDED, depth)
        elif kind is not None:
            for content in contents:
                is_html = kind in (Kind.HTML, Kind.PAGE)
                text = self._decoded(content, is_html, parameters)
                if kind is Kind.CALENDAR:
                    text = attachments.calendar_text(text)
                    if role is Role.ATTACHED and len(text) < _SHORT_CALENDAR and len(contents) == 1:
                        role = Role.NOTE
                elif kind is Kind.PAGE and (links := attachments.script_links(text)) is not None:
                    message.has_script = True
                    message.file_links += links
                self._add(text, is_html, role)

    def _add(self, text: str, is_html: bool, role: Role) -> None:
        if len(text) > self._text_left:
            self.message.defects.add(OVER_LIMIT)
        text = text[: max(self._text_left, limits.LEAST_TEXT_BYTES)]
        self._text_left = max(self._text_left - len(text), 0)
        self.message.texts.append(TextPart(text, is_html, role))

    def _decoded(self, content: bytes, is_html: bool, parameters: dict[str, str]) -> str:
        others, may_guess = list[str](), False
        if not is_plain_ascii(content):
            others = [*declared_charsets(content[: _PAGE_HEAD_BYTES * is_html]), *self._charsets]
            self._guesses -= 1
            may_guess = self._guesses >= 0
        text = decode_text(content, parameters.get("charset", ""), *others, may_guess=may_guess)
        if parameters.get("delsp", "").lower() == "yes":
            text = text.replace("\r\n", "\n").replace(" \n", "")
        return text

    def _enclose(self, content: bytes, role: Role, depth: int) -> None:
        if content:
            # An allowance that goes by size keeps the sum over all enclosed messages bounded.
            allowance = 10 * limits.PART_PRICE + len(content) // 8
            self.read(content, *read_headers(content, is_part=True), role, allowance, depth + 1)

    def _unpack_winmail(self, content: bytes, role: Role, depth: int) -> None:
        text, is_html, files = attachments.read_winmail(content, *self._charsets)
        self._add(text, is_html, role)
        for name, _ in files:
            self._attach(name, "application/octet-stream")
        for name, file in [each for each in files if each[1]][: limits.TEXT_PARTS // 4]:
            self._open([file], kind_of("", name, is_attached=True), Role.ATTACHED, {}, depth + 1)


def _pass_over_alternatives(parts: list[Part]) -> None:
    """Mark the alternatives that are not shown. Clients show the last with HTML, or else the last."""
    shown: dict[int, tuple[bool, bool, int]] = {}
    for part in parts:
        if part.choice:
            group, branch = part.choice
            rank = (part.media_type == "text/html", part.media_type == "text/plain", branch)
            shown[group] = max(rank, shown.get(group, rank))
    for part in parts:
        if part.choice and part.choice[1] != shown[part.choice[0]][2] and part.role is not Role.ATTACHED:
            part.role = Role.ALTERNATIVE


def _loses_text_if_cut(part: Part) -> bool:
    """Tell whether a cut counts as over the limit. Real files are often large, and their ends will do."""
    if part.kind is Kind.SIGNED:
        return "enveloped" not in part.parameters.get("smime-type", "").lower()
    return part.kind not in _FILES


def _start_and_end(raw: Raw, part: Part, share: int) -> list[bytes]:
    """Return the whole content if it fits its share, or else both of its ends."""
    # Twice the share is read, so that the cut falls in the same place with either line end.
    content = with_lf(raw[part.start : min(part.end, part.start + 2 * share + 2)])
    if len(content) <= share:
        return [content]
    ending = with_lf(raw[max(part.start, part.end - share) : part.end])[-(share // 2) :]
    return [content[: share // 2], resumed(ending, part.encoding)]
