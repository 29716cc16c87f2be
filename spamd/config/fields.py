"""What the sections of the schema are made of."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A group of keys. Every key has a default, and a description for the generated reference."""


def about(description: str) -> Meta:
    return Meta(description=description)


def tidied(function: Callable[[str], str]) -> Meta:
    """Mark text that has several spellings. `function` returns the usual one, or raises ValueError."""
    return Meta(extra={"tidy": function})


Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]

DAY = 86400  # Seconds in the unit of the keys that end in _days.
