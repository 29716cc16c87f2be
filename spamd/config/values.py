"""Single values as people type them, in the one form that the rest of the program expects."""

import math
import os
import re
from pathlib import Path

from msgspec import inspect

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_ADDRESS = re.compile(r"""(?:\*?|([^\s@<>,;*"]+))@((?:[\w-]+\.)*[\w-]+)\.?""")


def bare(kind: inspect.Type) -> inspect.Type:
    """The type without its description."""
    return bare(kind.type) if isinstance(kind, inspect.Metadata) else kind


def allowed(kind: inspect.Type) -> str:
    """What a key of this type takes, in words."""
    match kind := bare(kind):
        case inspect.UnionType():
            return " or ".join(map(allowed, kind.types))
        case inspect.LiteralType():
            return " or ".join(map(str, kind.values))
        case inspect.IntType() | inspect.FloatType():
            return _numbers(kind)
        case inspect.BoolType():
            return "true or false"
        case inspect.NoneType():
            return "null"
        case inspect.VarTupleType():
            return "a list of paths" if isinstance(bare(kind.item_type), inspect.CustomType) else "a list"
        case inspect.CustomType():
            return "a path"
        case inspect.StrType():
            return "text"
    return "a section of `key: value` lines"


def _numbers(kind: inspect.IntType | inspect.FloatType) -> str:
    noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
    bounds = {"above": kind.gt, "from": kind.ge, "below": kind.lt, "up to": kind.le}
    return " ".join([noun, *(f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None)])


def value_from(text: str, kind: inspect.Type, folder: Path) -> object:
    """Raises ValueError if the text is not of that type."""
    match kind := bare(kind):
        case inspect.UnionType():
            for choice in kind.types:
                try:
                    return value_from(text, choice, folder)
                except ValueError:
                    continue
        case inspect.LiteralType():
            for value in kind.values:
                if str(value).lower() == text.lower():
                    return value
        case inspect.IntType() | inspect.FloatType():
            number = int(text) if isinstance(kind, inspect.IntType) else float(text)
            if _within(number, kind):
                return int(number) if number == int(number) else number
        case inspect.BoolType() if text.lower() in _TRUTH:
            return _TRUTH[text.lower()]
        case inspect.CustomType() if text:
            return path_from(text, folder)
        case inspect.StrType() if text:
            return text
    raise ValueError(text)


def _within(number: float, kind: inspect.IntType | inspect.FloatType) -> bool:
    return (
        abs(number) < math.inf
        and (kind.gt is None or number > kind.gt)
        and (kind.ge is None or number >= kind.ge)
        and (kind.lt is None or number < kind.lt)
        and (kind.le is None or number <= kind.le)
    )


def path_from(text: str, folder: Path) -> Path:
    expanded = os.path.expanduser(text)
    if expanded.startswith("~") or "\0" in expanded:
        raise ValueError(f"{text!r} names no user's home folder")
    return Path(os.path.normpath(folder / expanded))


def socket_from(text: str, folder: Path) -> str:
    unix = re.fullmatch(r"(?:unix:|local:|(?=[~./]))(.+)", text, re.IGNORECASE)
    return f"unix:{path_from(unix[1], folder)}" if unix else text


def address_from(text: str) -> str:
    """`user@example.org` or `@example.org`, in lower case."""
    named = re.fullmatch(r'(?:"[^"]*"|[^<>,]*|[^<>@]*)\s*<([^<>]*)>', text)
    entry = named[1] if named else re.sub(r"\(.*\)$", "", text)
    entry = re.sub(r"\s*@\s*", "@", entry.strip().lower().removeprefix("mailto:"))
    found = _ADDRESS.fullmatch(entry if "@" in entry else f"@{entry}")
    if not found or ("@" not in entry and "." not in entry):
        raise ValueError(
            f"{text!r} is not one address or domain; allowed: ann@example.org, @example.org or *@example.org"
        )
    return f"{found[1] or ''}@{found[2]}"
