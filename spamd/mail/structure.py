"""Finds where each MIME part lies, in one pass, without reading any content.

Nesting costs no stack, so depth has no limit of its own. When the allowance is spent, the scan jumps to the
end of the message. Broken structure is noted as a defect, never raised.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from spamd.mail import limits
from spamd.mail.decoding import decode_words
from spamd.mail.file_types import Kind, kind_of
from spamd.mail.headers import Headers, read_headers, split_parameters
from spamd.mail.window import Raw

MESSAGE_TYPES = ("message/rfc822", "message/global")
_SHOWN = ("text/", "multipart/", "message/")
# Among the defects: some of the message was passed over.
OVER_LIMIT = "over-limit"
_LONGEST_DELIMITER = 1000
_LONGEST_FILE_NAME = 1000
_NOT_ASCII = bytes(range(128, 256))


class Role(Enum):
    BODY = "what the reader is shown"
    ALTERNATIVE = "another form of the body, which a mail client passes over"
    ATTACHED = "a file that the reader may open"
    NOTE = "a file that says too little to be judged apart from the body"
    FORWARDED = "the body of an enclosed message"
    RETURNED = "the message that a bounce or a receipt is about"


@dataclass(slots=True)
class Part:
    media_type: str
    kind: Kind | None  # None if its content is not to be read
    parameters: dict[str, str]
    encoding: str
    file_name: str
    message_id: str
    role: Role
    # Within a multipart/alternative: where the outermost one starts, and where our branch of it does.
    choice: tuple[int, int] | None
    start: int
    end: int
    is_misread: bool  # a header that may name it is too long to be read whole

    @property
    def may_be_file(self) -> bool:
        is_named = self.file_name or "name" in self.parameters or self.is_misread
        return (
            bool(is_named)
            or self.role is Role.ATTACHED
            or not self.media_type.startswith(("text/", "multipart/"))
        )

    @property
    def is_encoded(self) -> bool:
        return "base64" in self.encoding or "quoted" in self.encoding


class PartScanner:
    def __init__(self, raw: Raw, defects: set[str], allowance: int) -> None:
        self._raw = raw
        self._defects = defects
        self._allowance = self._whole_allowance = allowance
        self._jumped = False
        self._open: list[tuple[bytes, Part]] = []
        self._depths: dict[bytes, list[int]] = {}

    def parts(self, headers: Headers, body_start: int, role: Role) -> Iterator[Part]:
        """Yield every part in order, containers too."""
        part: Part | None = self._describe(headers, body_start, "text/plain", role, None)
        while part is not None:
            self._allowance -= limits.PART_PRICE
            encloses = part.media_type in MESSAGE_TYPES and not part.is_encoded
            if encloses and self._allowance <= 0:
                self._defects.add(OVER_LIMIT)
                part.media_type, part.kind = "text/plain", Kind.PLAIN
            elif encloses:
                part.kind = None
                yield part
                role = Role.RETURNED if part.role is Role.RETURNED else Role.FORWARDED
                part = self._read_part(part.start, "text/plain", role, part.choice)
                continue
            is_multipart = part.media_type.startswith("multipart/")
            if is_multipart:
                part.kind = None
                self._open_multipart(part)
            part.end, following = self._next_part(part.start)
            if is_multipart and following is None:
                # With no part inside, whatever is there is all that a reader could be shown.
                self._defects.add("empty-multipart")
                part.media_type, part.kind = "text/plain", Kind.PLAIN
            yield part
            part = following
        if self._open:
            self._defects.add("unclosed-multipart")

    def _open_multipart(self, part: Part) -> None:
        # Other bytes have been through a charset in the header, so they are left out on both sides.
        if boundary := part.parameters.get("boundary", "").encode("ascii", "ignore").strip():
            self._depths.setdefault(boundary, []).append(len(self._open))
            self._open.append((boundary, part))

    def _close_to(self, depth: int) -> None:
        while len(self._open) > depth:
            self._depths[self._open.pop()[0]].pop()

    def _next_part(self, position: int) -> tuple[int, Part | None]:
        """Return where the content at `position` ends, and the part that comes after it."""
        content_end = None
        while self._open and (line_start := self._next_dash_line(position)) >= 0:
            line = self._raw[line_start : line_start + _LONGEST_DELIMITER].partition(b"\n")[0]
            position = line_start + len(line) + 1
            name = line[2:].translate(None, _NOT_ASCII).rstrip()
            closes = not self._depths.get(name)
            depths = self._depths.get(name.removesuffix(b"--") if closes else name)
            if not depths:
                continue
            if content_end is None:
                content_end = line_start
            if closes:
                self._close_to(depths[-1])
            else:
                self._close_to(depths[-1] + 1)
                return content_end, self._read_child(self._open[-1][1], position)
        return len(self._raw) if content_end is None else content_end, None

    def _next_dash_line(self, position: int) -> int:
        self._allowance -= limits.DASH_LINE_PRICE
        if self._allowance <= 0:
            self._defects.add(OVER_LIMIT)
            if self._jumped:
                return -1
            self._jumped = True
            self._allowance = self._whole_allowance
            position = max(position, len(self._raw) - limits.TAIL_BYTES)
        found = self._raw.find(b"\n--", max(position - 1, 0))
        return found + 1 if found >= 0 else -1

    def _read_child(self, parent: Part, start: int) -> Part:
        choice = parent.choice
        if parent.media_type == "multipart/alternative":
            choice = choice or (parent.start, start)
        default_type = "message/rfc822" if parent.media_type == "multipart/digest" else "text/plain"
        child = self._read_part(start, default_type, parent.role, choice)
        if parent.media_type == "multipart/report" and child.media_type.startswith(
            ("message/", "text/rfc822")
        ):
            child.role = Role.RETURNED
        return child

    def _read_part(self, start: int, default_type: str, role: Role, choice: tuple[int, int] | None) -> Part:
        headers, body_start = read_headers(self._raw, start, is_part=True)
        items = len(headers.fields) + (
            headers.get("content-type") + headers.get("content-disposition")
        ).count("=")
        self._allowance -= body_start - start + items * limits.ITEM_PRICE
        return self._describe(headers, body_start, default_type, role, choice)

    def _describe(
        self, headers: Headers, start: int, default_type: str, role: Role, choice: tuple[int, int] | None
    ) -> Part:
        if headers.cut:
            self._defects.add(OVER_LIMIT)
        media_type, parameters = split_parameters(headers.get("content-type"))
        file_name = parameters.get("name", "")
        if disposition := headers.get("content-disposition"):
            disposition, details = split_parameters(disposition)
            file_name = details.get("filename", file_name)
        if "/" not in media_type:
            media_type = default_type
        file_name = decode_words(file_name[-_LONGEST_FILE_NAME:])
        kind = kind_of(media_type, file_name, disposition == "attachment")
        is_file = disposition == "attachment" or kind is Kind.CALENDAR or not media_type.startswith(_SHOWN)
        # These two stand in for the body, though they come as files.
        if is_file and role is Role.BODY and kind not in (Kind.SIGNED, Kind.TNEF):
            role = Role.ATTACHED
        return Part(
            media_type,
            kind,
            parameters,
            headers.get("content-transfer-encoding").lower(),
            file_name,
            headers.get("message-id"),
            role,
            choice,
            start,
            len(self._raw),
            max(len(headers.get("content-type")), len(headers.get("content-disposition")))
            >= limits.FIELD_CHARACTERS,
        )
