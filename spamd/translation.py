"""The language of what users read, through gettext catalogues. Staff, logs and commands get English.

A catalogue is a file such as `de.po`, in spamd/locale or in the site's folder, whose texts win. Text
without a translation stays English. Babel is imported late, so that only those who translate pay for it.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache
from gettext import GNUTranslations, NullTranslations
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from spamd.config import Config

if TYPE_CHECKING:
    from babel import Locale
    from babel.messages import Message

SHIPPED = Path(__file__).with_name("locale")
ENGLISH = "en"


class Language(NamedTuple):
    code: str
    texts: NullTranslations
    problems: tuple[str, ...] = ()  # What was left out of its catalogues, and why.

    @property
    def locale(self) -> "Locale":
        # Our English puts the day before the month.
        return locale_of("en_GB" if self.code == ENGLISH else self.code)


_UNTRANSLATED = Language(ENGLISH, NullTranslations())
_current = ContextVar("language", default=_UNTRANSLATED)


def current() -> Language:
    return _current.get()


@contextmanager
def speaking(config: Config, *wishes: str) -> Iterator[None]:
    """Translate meanwhile into the first of these languages that is offered, or else into the site's."""
    token = _current.set(language(config, first_offered(config, *wishes, config.web.language) or ENGLISH))
    try:
        yield
    finally:
        _current.reset(token)


def _(message: str, **values: object) -> str:
    translated = current().texts.gettext(message)
    return translated % values if values else translated


def ngettext(singular: str, plural: str, count: int, **values: object) -> str:
    """Return the form that fits the count, which the text names as `%(num)s`."""
    return current().texts.ngettext(singular, plural, count) % {"num": number(count), **values}


def N_(message: str) -> str:
    """Mark a constant for the catalogues. Pass it to `_` where it is shown."""
    return message


def number(count: int) -> str:
    from babel.numbers import format_decimal

    return format_decimal(count, locale=current().locale) if count >= 1000 else str(count)


def day(moment: float | datetime, with_year: bool = True) -> str:
    """Return the date in the server's time zone, such as "31 Dec 2030"."""
    from babel.dates import format_skeleton

    local = datetime.fromtimestamp(moment.timestamp() if isinstance(moment, datetime) else moment)
    return format_skeleton("yMMMd" if with_year else "MMMd", local, locale=current().locale)


@lru_cache
def locale_of(code: str) -> "Locale":
    from babel import Locale

    return Locale.parse(code)


def catalogues(config: Config) -> dict[str, list[Path]]:
    """Return the files of each language that is offered, with the site's last."""
    from babel.localedata import exists

    files: dict[str, list[Path]] = {ENGLISH: []}
    for folder in (SHIPPED, config.web.translations):
        for path in sorted(folder.glob("*.po")):
            if exists(code := path.stem.replace("-", "_")) and path.is_file():
                files.setdefault(code, []).append(path)
    return files


def first_offered(config: Config, *wishes: str) -> str:
    """Return its code, or nothing. A wish for Swiss German, as `de-CH`, is met by German."""
    offered = {code.lower(): code for code in catalogues(config)}
    tags = (wish.lower().replace("-", "_") for wish in wishes)
    return next((offered[each] for tag in tags for each in (tag, tag.split("_")[0]) if each in offered), "")


def language(config: Config, code: str) -> Language:
    return _read(code, tuple((path, path.stat().st_mtime) for path in catalogues(config)[code]))


@lru_cache(maxsize=64)
def _read(code: str, files: tuple[tuple[Path, float], ...]) -> Language:
    """Read the catalogues as of these times. A faulty text or file is left out, and `doctor` names it."""
    from babel.messages.mofile import write_mo
    from babel.messages.pofile import PoFileError, read_po

    texts, problems = NullTranslations(), []
    for path, _changed in reversed(files):
        try:
            catalogue = read_po(BytesIO(path.read_text("utf-8-sig").encode()), code, abort_invalid=True)
            for message in list(catalogue):
                if message.id and not _fits(message):
                    problems.append(f"{path}, line {message.lineno}: the placeholders are not the original's")
                    catalogue.delete(message.id)
            write_mo(compiled := BytesIO(), catalogue)
            texts.add_fallback(GNUTranslations(BytesIO(compiled.getvalue())))
        except (OSError, ValueError, LookupError, PoFileError) as error:
            problems.append(f"{path}: {error}")
    return Language(code, texts, tuple(problems))


def placeholders(text: str) -> set[str]:
    return set(re.findall(r"%\((\w+)\)", text))


def _fits(message: "Message") -> bool:
    """Return whether the translation can be filled in with the values that the original gets."""
    values = dict.fromkeys(placeholders(str(message.id)), "")
    try:
        for form in [message.string] if isinstance(message.string, str) else message.string or ():
            form % values
    except (KeyError, TypeError, ValueError):
        return False
    return True
