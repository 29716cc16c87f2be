"""Turns YAML text into the config, or raises a ConfigError that names the line, key and allowed values.

PyYAML gives a tree of nodes that know their line, and msgspec converts and checks each value. Values stay
text until the schema says what they mean, so `no` and `007` are never a truth value or a number by accident.
"""

import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import msgspec
import yaml
from msgspec import Struct, inspect, structs

from spamd.config.rules import CONDITIONS, Rule
from spamd.config.schema import Config
from spamd.errors import ConfigError

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# YAML reserves the first character of `@example.org`, `*.example.org` and `"Ann" <ann@example.org>`.
# A private-use character in front makes them plain text, and `_text_of` takes it out again.
_UNQUOTED_ADDRESS = re.compile(r"""(?<=[\s\[{,])(?=\*?@\w|\*@?\.\w|\*@\*\.|"[^"\n]*" *<[^>\s]+@)""")
_SHIELD = "\ue000"
_KEY_LIKE = re.compile(r"[\w.-]{16}")
_UNIX_SOCKET = re.compile(r"(?:unix:|local:|(?=[~./]))(.+)", re.IGNORECASE)


class _Problem(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class _Place(NamedTuple):
    folder: Path
    lines: list[str]
    keys: tuple[str, ...] = ()

    def below(self, key: str) -> "_Place":
        return self._replace(keys=(*self.keys, key))

    def problem(self, node: yaml.Node, cause: str) -> _Problem:
        return _Problem(_line_of(node), f"{'.'.join(self.keys)}: {cause}" if self.keys else cause)

    def path(self, text: str) -> Path:
        expanded = os.path.expanduser(text)
        if expanded.startswith("~") or "\0" in expanded:
            raise ValueError(f"{text!r} names no user's home folder")
        return Path(os.path.normpath(self.folder / expanded))


def config_from(content: bytes, path: Path) -> Config:
    try:
        root, lines = _parse(content)
        config = _section(root, Config, Config(), _Place(path.absolute().parent, lines)) if root else Config()
    except _Problem as problem:
        raise ConfigError(f"{path}, {problem}") from None
    assert isinstance(config, Config)
    return config


def _section(node: yaml.Node, section: type[Struct], default: object, place: _Place) -> Struct:
    """Keys that are left out keep the default, so one cell of a profile can be set alone."""
    fields = {field.encode_name: field for field in structs.fields(section)}
    values = structs.asdict(default) if isinstance(default, Struct) else {}
    key_nodes = {}
    for name, key_node, child in _pairs(node, place, lambda key: _text_of(key).lower().replace("-", "_")):
        if name not in fields:
            raise place.below(name).problem(key_node, f"unknown key; allowed here: {', '.join(fields)}")
        field = fields[name]
        if section is Rule and name in CONDITIONS:
            _refuse_lost_text(child, place.below(name))
        values[field.name] = _value(child, field.type, values.get(field.name), place.below(name))
        key_nodes[name] = key_node
    if missing := [name for name, field in fields.items() if field.required and name not in values]:
        raise place.problem(node, f"needs {' and '.join(missing)}")
    try:
        return section(**values)
    except ValueError as error:
        name, _, cause = str(error).partition(": ")
        if name in fields:
            raise place.below(name).problem(key_nodes.get(name, node), cause) from None
        raise place.problem(node, str(error)) from None


def _refuse_lost_text(condition: yaml.Node, place: _Place) -> None:
    """A rule that has lost a condition, or the end of one, would match more mail than was meant."""
    items = condition.value if isinstance(condition, yaml.SequenceNode) else []
    for node in items or [condition]:
        end = node.end_mark
        rest = "".join(place.lines[end.line : end.line + 1])[end.column :]
        if isinstance(node, yaml.ScalarNode) and not node.style and re.match(r"\s*#\S", rest):
            raise place.problem(
                node, f"YAML takes {rest.strip()!r} for a comment; put quotes around the whole text"
            )
        if _is_null(node) or node.value == []:
            raise place.problem(node, "has no value; give one, or delete the line")


def _value(node: yaml.Node, hint: Any, default: object, place: _Place) -> object:
    plain = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    parts = get_args(plain)
    match inspect.type_info(plain):
        case inspect.StructType():
            return _section(node, plain, default, place)
        case inspect.DictType():
            return {
                name: _value(child, parts[1], None, place.below(name))
                for name, _, child in _pairs(node, place, lambda key: str(_scalar(key, parts[0], place)))
            }
        case inspect.VarTupleType():
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            return tuple(_value(item, parts[0], None, place) for item in items if not _is_null(item))
        case inspect.UnionType() as union if union.includes_none and _is_null(node):
            return None
        case inspect.UnionType() if isinstance(node, yaml.MappingNode):
            for part in parts:
                if isinstance(inspect.type_info(part), inspect.StructType):
                    return _section(node, part, None, place)
    return _scalar(node, hint, place)


def _scalar(node: yaml.Node, hint: Any, place: _Place) -> object:
    kind = inspect.type_info(hint)
    if not isinstance(node, yaml.ScalarNode):
        shape = "list" if isinstance(node, yaml.SequenceNode) else "section"
        problem = f"YAML reads this as a {shape}, unless it is put in quotes"
    elif _is_null(node) or not _text_of(node):
        problem = "has no value"
    else:
        for reading in _readings(_text_of(node)):
            with suppress(msgspec.ValidationError):
                value = msgspec.convert(reading, hint, dec_hook=lambda _, text: place.path(text))
                # A whole number stays one, so that λ = 9 is not shown as 9.0.
                return _tidied(node, reading if value == reading else value, kind, place)
        problem = f"{_shown(_text_of(node), place.keys[0])} is not valid"
    raise place.problem(node, f"{problem}; allowed: {_allowed(kind)}")


def _readings(text: str) -> Iterator[object]:
    """Yield each value that a text might mean. The schema takes the first that fits."""
    yield from (text, text.lower())
    if text.lower() in yaml.SafeLoader.bool_values:
        yield yaml.SafeLoader.bool_values[text.lower()]
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            yield int(number) if number.is_integer() else number


def _tidied(node: yaml.Node, value: object, kind: inspect.Type, place: _Place) -> object:
    if not isinstance(value, str):
        return value
    try:
        choices = union.types if isinstance(union := bare(kind), inspect.UnionType) else ()
        for choice in (kind, *choices):
            if isinstance(choice, inspect.Metadata) and choice.extra:
                return choice.extra["tidy"](value)
        if place.keys[-1] == "socket" and (unix := _UNIX_SOCKET.fullmatch(value)):
            return f"unix:{place.path(unix[1])}"
    except ValueError as error:
        raise place.problem(node, str(error)) from None
    return value


def _pairs(
    node: yaml.Node, place: _Place, spelled: Callable[[yaml.ScalarNode], str]
) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    if _is_null(node):
        return
    if not isinstance(node, yaml.MappingNode):
        raise place.problem(node, "expected `key: value` lines, with a space after each colon")
    first_lines: dict[str, int] = {}
    for key_node, child in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise place.problem(key_node, "a key must be plain text")
        name = spelled(key_node)
        if name in first_lines:
            twice = f"given twice, first on line {first_lines[name]}; merge the two"
            raise place.below(name).problem(key_node, twice)
        first_lines[name] = _line_of(key_node)
        yield name, key_node, child


def bare(kind: inspect.Type) -> inspect.Type:
    """Return the type without its description."""
    return bare(kind.type) if isinstance(kind, inspect.Metadata) else kind


def _allowed(kind: inspect.Type) -> str:
    """Return, in words, the values that a key of this type takes."""
    match kind := bare(kind):
        case inspect.UnionType():
            return " or ".join(map(_allowed, kind.types))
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


def _parse(content: bytes) -> tuple[yaml.Node | None, list[str]]:
    try:
        # Lines pasted from a web page bring no-break spaces.
        text = _UNQUOTED_ADDRESS.sub(_SHIELD, content.decode("utf-8-sig").replace("\xa0", " "))
        root: yaml.Node | None = yaml.compose(text, _LOADER)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _Problem(line, "this is not UTF-8 text; save the file as UTF-8") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise _Problem(line, "this holds a control character; save the file as plain UTF-8 text") from None
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text.split("\n")) from None
    return root, text.splitlines()


def _explained(error: yaml.MarkedYAMLError, lines: list[str]) -> _Problem:
    # An unclosed quote or bracket, or a missing colon, only shows further down: name where it began.
    began_earlier = (
        error.context_mark and "block" not in str(error.context) and "plain" not in str(error.context)
    )
    mark = error.context_mark if began_earlier else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    line = lines[index].replace(_SHIELD, "")
    if re.match(r" *\t", line):
        return _Problem(index + 1, "this line is indented with a tab; YAML allows only spaces")
    section = next((above.partition(":")[0] for above in lines[index::-1] if above[:1].isalpha()), "")
    return _Problem(
        index + 1,
        f"{_shown(line.strip(), section)} is not valid YAML ({error.problem}); write `key: value`, "
        "indent a section's keys alike, and put quotes around a value with [ ] * or : in it",
    )


def _shown(text: str, section: str) -> str:
    """Return the text for an error, unless it may hold a DNS list's key or the database's password."""
    is_key = section.lower() == "dns" and _KEY_LIKE.search(text)
    return "this" if is_key or section.lower() == "database" or "postgres" in text else repr(text)


def _line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _text_of(node: yaml.ScalarNode) -> str:
    return str(node.value).replace(_SHIELD, "").strip()


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"
