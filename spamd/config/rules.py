"""An admin's rule, and its conditions as people type them, in the one form that they are stored in.

What could never match, or would match everything, is a ValueError that says what to write.
"""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from typing import Annotated, Any, Literal

from msgspec import field

from spamd.config.entries import LIST_PREFIX, entry_from, refanged
from spamd.config.fields import Section, about, tidied

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,39}", re.ASCII)
_SHORTEST_TEXT, _LONGEST_CONDITION = 3, 1000
# The time that a pattern can take grows with RE2's instructions for it, and with the sum of its counts.
_LARGEST_PATTERN, _MOST_REPEATS = 2500, 250
_COUNT = re.compile(r"(?<!\\x)\{(?:\d+,)?(\d+),?\}")
_PATTERN = re.compile(r"/(.*)/i?", re.DOTALL)
_MEANT_AS_PATTERN = re.compile(r"^\^|\.\*|\\[bdsw.]|\w\|\w|^\*\w|\w\*$|^/.*(?:[(\[+^$]|/[gimsux]+$)")
_ANCHOR_INSIDE = re.compile(r"(?<!\\)\$[\w ]|(?<!\\)[\w ]\^")
_UNLIKE_TEXTS = ("a", "7", "Quick word", "Привет, мир")
_UNLIKE_ADDRESSES = ("a@b.cd", "x7@mail.example.org")
_HEADER = re.compile(r"([\w.-]{1,100})\s*(?::(.*))?", re.ASCII | re.DOTALL)
_IN_ALL_MAIL = ("from", "to", "date", "subject", "message-id", "received", "return-path")
_OUR_HEADERS = re.compile(r"x-spam(?:d-milter)?-(?:flag|status|level)")
_MEDIA_TYPE = re.compile(r"(?:application|audio|font|image|message|model|text|video|\*)/[^/\s]+")
_URL = re.compile(r"(?:[a-z]+:)?(?://)?([^/?#\s]*?)(?::\d+)?([/?#].*)?")
_GLOB_PIECE = re.compile(r"\{([^{}]*,[^{}]*)\}|.", re.DOTALL)
_QUOTES = {"''", '""', "“”", "‘’", "„“", "«»"}


def pattern_options() -> Any:
    """Return RE2's options: ignore case, and stay within one value. RE2 is loaded only on use."""
    import re2

    options = re2.Options()
    options.case_sensitive, options.log_errors = False, False
    options.never_nl = options.never_capture = True
    return options


def pattern_in(condition: str) -> str | None:
    found = _PATTERN.fullmatch(condition)
    return found[1] if found else None


def glob_pattern(glob: str) -> str:
    """Return a pattern for a whole value: `*` is any text, `?` one character, `{a,b}` one of several."""

    def piece(found: re.Match[str]) -> str:
        if found[1]:
            return (
                "(?:" + "|".join(_GLOB_PIECE.sub(piece, each.strip()) for each in found[1].split(",")) + ")"
            )
        return {"*": ".*", "?": "."}.get(found[0]) or re.escape(found[0])

    return f"^{_GLOB_PIECE.sub(piece, glob)}$"


def address_entry(condition: str) -> str | None:
    """Return the address, `@domain` or `*.domain` that a condition names, if it names one."""
    with suppress(ValueError):
        entry = entry_from(condition)
        if pattern_in(condition) is None and "?" not in entry and ("@" in entry or entry.startswith("*.")):
            return entry
    return None


def _is_network(text: str) -> bool:
    with suppress(ValueError):
        return not (entry_from(text).startswith(LIST_PREFIX) or address_entry(text))
    return False


def _typed(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if len(text) > 1 and text[0] + text[-1] in _QUOTES:
        text = text[1:-1].strip()
    if not any(character.isprintable() and character != " " for character in text):
        raise ValueError("it is empty, which would match all mail")
    if len(text) > _LONGEST_CONDITION:
        raise ValueError(f"it is over {_LONGEST_CONDITION} characters long; give a telling part of it")
    if "\ufffd" in text or text.encode(errors="replace").decode() != text:
        raise ValueError("it has characters that could not be read; type it in a UTF-8 terminal")
    return text


def _checked(condition: str, pattern: str, unlike: tuple[str, ...] = _UNLIKE_TEXTS) -> str:
    """Return the condition if its pattern is sound. One that matches all of `unlike` matches any mail."""
    import re2

    try:
        compiled = re2.compile(pattern, pattern_options())
    except re2.error as error:
        raise ValueError(
            f"{condition} is no RE2 pattern ({error.args[0].decode(errors='replace')}); put a backslash "
            "before a sign that is meant as itself. RE2 has no look-around and no back-references"
        ) from None
    if compiled.programsize > _LARGEST_PATTERN or sum(map(int, _COUNT.findall(pattern))) > _MOST_REPEATS:
        raise ValueError(f"{condition} is too large to be quick; use smaller counts in {{}}, or two rules")
    if compiled.programsize == 1:
        raise ValueError(f"{condition} could never match; a line break in mail is read as a space")
    if _ANCHOR_INSIDE.search(re.sub(r"\\Q.*?\\E|(?<!\\)\[.*?\]", "|", pattern)):
        raise ValueError(f"{condition} could never match, since ^ and $ mean the ends; write \\^ or \\$")
    if unlike and all(map(compiled.search, unlike)):
        raise ValueError(f"{condition} would match all mail; give text that only the unwanted mail has")
    return condition


def _text_from(typed: str, unlike: tuple[str, ...] = _UNLIKE_TEXTS) -> str:
    text = _typed(typed)
    if (pattern := pattern_in(text)) is not None:
        return _checked(f"/{pattern}/", pattern, unlike)
    if text == "*":
        raise ValueError("* would match all mail; give text that only the unwanted mail has")
    # In Chinese, Japanese or Korean, one or two characters are a word.
    if (
        unlike
        and len(text) < _SHORTEST_TEXT
        and all(unicodedata.east_asian_width(each) != "W" for each in text)
    ):
        word = f", or for the word alone, write /\\b{text}\\b/" if text.isascii() and text.isalnum() else ""
        raise ValueError(f"{text!r} is so short that it would match most mail; give more of the text{word}")
    if _MEANT_AS_PATTERN.search(text):
        raise ValueError(
            f"{text!r} would be looked for sign by sign. Plain text matches anywhere and needs no *; "
            "a pattern goes between slashes and needs no flags, as in /one|other/; "
            f"for these very signs, write /\\Q{text}\\E/"
        )
    return text


def _subject_from(typed: str) -> str:
    return _text_from(re.sub(r"(?i)^(?:\s*subject:)+", "", typed))


def _header_from(typed: str) -> str:
    """Return `name: text`, or `name:` to ask only that the header is there."""
    if not (found := _HEADER.fullmatch(_typed(typed))):
        raise ValueError(f"{typed!r} names no header; write 'NAME: TEXT', as in 'X-Mailer: Bulk'")
    name, text = found[1].lower(), (found[2] or "").strip()
    if _OUR_HEADERS.fullmatch(name):
        raise ValueError(f"{found[1]} could never match, since it is deleted from incoming mail")
    if text not in ("", "*"):
        return f"{name}: {_text_from(text, _UNLIKE_TEXTS if name in _IN_ALL_MAIL else ())}"
    if name in _IN_ALL_MAIL:
        raise ValueError(f"all mail has a {found[1]} header; write '{found[1]}: TEXT'")
    if found[2] is None and "-" not in name:
        raise ValueError(f"{typed!r} has no colon; write 'NAME: TEXT', or '{typed}:' for any text")
    return f"{name}:"


def _party_from(text: str) -> str | None:
    """Return an address, a domain, a glob or a pattern. Anything else is None."""
    if (pattern := pattern_in(text)) is not None:
        return _checked(f"/{pattern}/", pattern, _UNLIKE_ADDRESSES)
    if entry := address_entry(text):
        return entry
    if "@" in text and re.search("[ ,;]", re.sub(r"\{.*?\}", "", text)):
        raise ValueError(f"{text!r} is not one address; make a rule for each, or write /one|other/")
    return _checked(text, glob_pattern(text), _UNLIKE_ADDRESSES) if "*" in text else None


def _author_from(typed: str) -> str:
    text = _typed(re.sub(r"(?i)^(?:\s*from:)+", "", typed))
    if _is_network(text):
        raise ValueError(f"{text} is a host's address, which is the condition `client`")
    if text.lower().startswith(LIST_PREFIX):
        raise ValueError(f"a mailing list is the condition `header`, with 'List-Id: {text[5:].strip()}'")
    if text in ("@", "."):
        raise ValueError(f"{text} would match all mail")
    return _party_from(text) or _text_from(text)


def _recipient_from(typed: str) -> str:
    text = _typed(re.sub(r"(?i)^(?:\s*to:)+", "", typed))
    if party := _party_from(text):
        return party
    raise ValueError(f"{text!r} is no recipient; write ann@example.org, example.org or 'ann@*'")


def _link_from(typed: str) -> str:
    """Return a pattern, an address, or a domain, which stands for all below it too."""
    text = _typed(typed)
    if (pattern := pattern_in(text)) is not None:
        return _checked(f"/{pattern}/", pattern, ("b.cd", "www.example.org"))
    url = _URL.fullmatch(refanged(text.lower()))
    host = url[1] if url else ""
    if "/" in text and _is_network(text):
        raise ValueError(f"{text!r} is a network, and not one domain or address")
    if url and (url[2] or "").strip("/"):
        raise ValueError(f"only the domain of a link counts; for all links that lead there, write {host}")
    if _is_network(host):
        return host
    if (entry := address_entry(host)) and "@" not in host:
        domain = entry.lstrip("@*.")
        return domain if "." in domain else f"*.{domain}"
    raise ValueError(f"{text!r} is not one domain; write example.org, '*.top' or a /pattern/")


def is_media_type(condition: str) -> bool:
    return _MEDIA_TYPE.fullmatch(condition) is not None


def _attachment_from(typed: str) -> str:
    text = _typed(typed)
    if (pattern := pattern_in(text)) is not None:
        return _checked(f"/{pattern}/", pattern, ())
    text = text.lower().rstrip(". ")
    if re.fullmatch(r"\.\w+(?:\.\w+)?|\w{1,5}", text):
        return f"*.{text.lstrip('.')}"
    if re.search(r"[,;| ]\s*\*?\.\w|\w[,;|]\w{2,4}$", re.sub(r"\{.*?\}", "", text)):
        raise ValueError(f"{text!r} is not one name; for any of several, write '*.{{iso,img}}'")
    if re.search(r"[/\\]|^\^|\$$|\[[^\]]*\]$", text) and not is_media_type(text):
        raise ValueError(f"{text!r} could never match; write a file's own name, '*.iso' or a /pattern/")
    if not set(text) & set(".*/"):
        raise ValueError(f"{text!r} would have to be the whole name; write '*{text}*'")
    return _checked(text, glob_pattern(text), ())


def _client_from(typed: str) -> str:
    text = _typed(typed)
    if re.search("[g-z]", text.lower().replace("ipv6:", "")) or not _is_network(entry_from(text)):
        raise ValueError(f"{text!r} is no client's address; write 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32")
    return entry_from(text)


def until_from(typed: str) -> str:
    """Return the moment with its time zone, so that all hosts agree. A day counts to its end."""
    text = re.sub(r"(?<![\d.])\d(?!\d)", r"0\g<0>", typed.strip())
    with suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(text), time(23, 59, 59)).astimezone().isoformat()
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone().isoformat(timespec="seconds")
    raise ValueError(f"{typed!r} is not YYYY-MM-DD or YYYY-MM-DD HH:MM")


def rule_name(typed: str) -> str:
    if not _NAME.fullmatch(typed):
        raise ValueError(
            f"{typed!r} cannot name a rule, since the name goes into a header; "
            "use up to 40 of A to Z, digits, - and _, as in parcel-phish"
        )
    if "yes" in typed.lower():
        raise ValueError(
            f"{typed!r} holds 'yes', which Sieve rules look for in X-Spam-Status; use another name"
        )
    return typed


# By the key in the config, which is also the option of `rule add`.
CONDITIONS: dict[str, Callable[[str], str]] = {
    "subject": _subject_from,
    "body": _text_from,
    "header": _header_from,
    "from": _author_from,
    "to": _recipient_from,
    "link": _link_from,
    "attachment": _attachment_from,
    "client": _client_from,
}


class Rule(Section, frozen=True, omit_defaults=True):
    """The database stores it as JSON, with these keys."""

    action: Annotated[
        Literal["accept", "tag", "quarantine", "reject"],
        about("What is done with mail that meets all the conditions."),
    ] = "quarantine"
    subject: Annotated[
        tuple[Annotated[str, tidied(_subject_from)], ...], about("Text or a `/pattern/` in the Subject.")
    ] = ()
    body: Annotated[
        tuple[Annotated[str, tidied(_text_from)], ...],
        about("Text or a `/pattern/` in what the reader sees."),
    ] = ()
    header: Annotated[
        tuple[Annotated[str, tidied(_header_from)], ...], about("`'NAME: TEXT'`, for any header.")
    ] = ()
    author: Annotated[
        tuple[Annotated[str, tidied(_author_from)], ...], about("An address, a domain or a name in From.")
    ] = field(default=(), name="from")
    to: Annotated[
        tuple[Annotated[str, tidied(_recipient_from)], ...], about("The recipient's address or domain.")
    ] = ()
    link: Annotated[
        tuple[Annotated[str, tidied(_link_from)], ...], about("A link's domain, with all below it.")
    ] = ()
    attachment: Annotated[
        tuple[Annotated[str, tidied(_attachment_from)], ...],
        about("A file's name or real type, such as `'*.iso'`, also inside archives."),
    ] = ()
    client: Annotated[
        tuple[Annotated[str, tidied(_client_from)], ...], about("The sending host's address or network.")
    ] = ()
    until: Annotated[
        Annotated[str, tidied(until_from)] | None,
        about("The rule's last day, as YYYY-MM-DD, or its end, as YYYY-MM-DD HH:MM."),
    ] = None
    unless_allowed: Annotated[bool, about("The rule spares mail from senders on an allow list.")] = False

    @property
    def conditions(self) -> list[tuple[str, str]]:
        """Every condition, as its key and its text."""
        return [
            (key, text) for key in CONDITIONS for text in getattr(self, "author" if key == "from" else key)
        ]

    @property
    def end(self) -> float:
        return datetime.fromisoformat(self.until).timestamp() if self.until else float("inf")

    @property
    def named_authors(self) -> list[str]:
        """The addresses and domains among its conditions on From. Unlike a name, they can be proven."""
        return list(filter(address_entry, self.author))

    def check(self) -> None:
        """Raise ValueError if the conditions make no sense together."""
        if not self.conditions:
            raise ValueError(
                f"it has no condition, and would match all mail; give one of {', '.join(CONDITIONS)}"
            )
        recipients = list(filter(address_entry, self.to))
        for key, values in (("from", self.named_authors), ("to", recipients), ("client", self.client)):
            if len(set(values)) > 1:
                raise ValueError(
                    f"all conditions must hold at once, so `{key}` cannot be both {values[0]} and "
                    f"{values[-1]}; make a rule for each"
                )
        if all(key == "attachment" and not text.strip("*./+^$") for key, text in self.conditions):
            raise ValueError("it would match all mail with any file, even a logo; name a type, as in '*.iso'")
        if self.action == "accept" and not (self.named_authors or self.client or self.to):
            raise ValueError(
                "anyone can write mail that meets these conditions; an accept rule also needs an address or "
                "a domain as `from`, a `client` or a `to`"
            )
