"""The schema as a Markdown page."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, inspect

from spamd.config.checking import bare
from spamd.config.schema import Config

_INTRODUCTION = """\
Every command reads the file given with `--config`, else `$SPAMD_CONFIG`, else `/etc/spamd-milter/spamd.yaml`.
Every key has a default, so an empty or absent file is valid.
[conf/spamd.yaml](../../conf/spamd.yaml) is a commented start.

- The file is YAML in UTF-8. Keys and named values may be in any case.
- A path may start with `~`. A relative path starts at the config file's folder.
- A recipient is `ann@example.org`, with or without a display name, or a domain without its subdomains:
  `example.org`, `@example.org` or `*@example.org`. Lists take [more forms](../how-to/profiles.md#entries).
- A profile takes an action when the probability of spam is above λ/(1+λ). Each λ is at least 1, or `never`.
- An unknown key, a key given twice or a bad value is refused. The error names the line and the choices.
"""
_SECTION_NAMES = {"policy.recipients": "ADDRESS", "policy.rules": "NAME", "dns.zones": "NAME"}


class Key(NamedTuple):
    name: str
    default: object
    kind: inspect.Type
    meaning: str


def keys_of(section: Struct, prefix: str = "") -> Iterator[Key]:
    section_type = inspect.type_info(type(section))
    assert isinstance(section_type, inspect.StructType)
    for field in section_type.fields:
        name, kind, default = prefix + field.encode_name, bare(field.type), getattr(section, field.name)
        if isinstance(default, Struct):
            yield from keys_of(default, f"{name}.")
        elif isinstance(kind, inspect.DictType) and isinstance(
            entry := bare(kind.value_type), inspect.StructType
        ):
            each = _SECTION_NAMES[name]
            yield Key(name, default, kind, _meaning(field.type))
            yield from keys_of(entry.cls(), f"{name}.{each}.")
        else:
            yield Key(name, default, kind, _meaning(field.type))


def _meaning(kind: inspect.Type) -> str:
    schema = kind.extra_json_schema if isinstance(kind, inspect.Metadata) else None
    return str((schema or {}).get("description", ""))


def _shown(default: object) -> str:
    if default is None or isinstance(default, bool):
        return "null" if default is None else str(default).lower()
    return f"[{', '.join(map(str, default))}]" if isinstance(default, tuple) else str(default)


def config_reference() -> str:
    tables: dict[str, list[str]] = {}
    for key in keys_of(Config()):
        section, dot, name = key.name.partition(".")
        cells = (f"`{name or section}`", f"`{_shown(key.default)}`", key.meaning + _choices(key.kind))
        row = " | ".join(cell.replace("|", "\\|") for cell in cells)
        tables.setdefault(f"`{section}`" if dot else "Top level", []).append(f"{row}\n")
    heading = "key | default | meaning\n---|---|---\n"
    return _INTRODUCTION + "".join(
        f"\n## {title}\n\n{heading}{''.join(rows)}" for title, rows in tables.items()
    )


def _choices(kind: inspect.Type) -> str:
    """Return the values of a key that takes only a few. For any other, the default shows the form."""
    kind = bare(kind.item_type) if isinstance(kind, inspect.VarTupleType) else kind
    first = bare(kind.types[0]) if isinstance(kind, inspect.UnionType) else kind
    return f" Values: {', '.join(map(str, first.values))}." if isinstance(first, inspect.LiteralType) else ""
