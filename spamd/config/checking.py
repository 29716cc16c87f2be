"""Walks a YAML tree and the schema side by side, and builds the config or says where they part."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import yaml
from msgspec import Struct, inspect, structs

from spamd.config.schema import Config
from spamd.config.syntax import ProblemAt, is_null, line_of, parse, text_of
from spamd.config.values import address_from, allowed, bare, socket_from, value_from
from spamd.errors import ConfigError

_ADDRESS_KEYS = ("allow", "block", "recipients")


class _Place(NamedTuple):
    folder: Path
    keys: tuple[str, ...] = ()

    def below(self, key: str) -> "_Place":
        return _Place(self.folder, (*self.keys, key))

    def problem(self, node: yaml.Node, cause: str) -> ProblemAt:
        return ProblemAt(line_of(node), f"{'.'.join(self.keys)}: {cause}" if self.keys else cause)

    def tidied(self, node: yaml.Node, text: str) -> str:
        """Addresses and sockets have more than one spelling."""
        try:
            if self.keys[-1] in _ADDRESS_KEYS:
                return address_from(text)
            return socket_from(text, self.folder) if self.keys[-1] == "socket" else text
        except ValueError as error:
            raise self.problem(node, str(error)) from None


def config_from(content: bytes, path: Path) -> Config:
    try:
        root = parse(content)
        if root is None:
            return Config()
        config = _value(root, inspect.type_info(Config), Config(), _Place(path.absolute().parent))
    except ProblemAt as problem:
        raise ConfigError(f"{path}, line {problem.line}: {problem}") from None
    assert isinstance(config, Config)
    return config


def _value(node: yaml.Node, kind: inspect.Type, default: object, place: _Place) -> object:
    match kind := bare(kind):
        case inspect.StructType():
            return _section(node, kind, default if isinstance(default, Struct) else kind.cls(), place)
        case inspect.DictType():
            return {
                name: _value(child, kind.value_type, None, place.below(name))
                for name, _, child in _pairs(node, place, place.tidied)
            }
        case inspect.VarTupleType():
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            return tuple(_value(item, kind.item_type, None, place) for item in items if not is_null(item))
        case inspect.UnionType() if kind.includes_none and is_null(node):
            return None
    return _scalar(node, kind, place)


def _scalar(node: yaml.Node, kind: inspect.Type, place: _Place) -> object:
    if not isinstance(node, yaml.ScalarNode):
        shape = "list" if isinstance(node, yaml.SequenceNode) else "section"
        raise place.problem(
            node, f"YAML reads this as a {shape}, unless it is put in quotes; allowed: {allowed(kind)}"
        )
    if is_null(node):
        raise place.problem(node, f"has no value; allowed: {allowed(kind)}")
    try:
        value = value_from(text_of(node), kind, place.folder)
    except ValueError:
        raise place.problem(node, f"{text_of(node)!r} is not valid; allowed: {allowed(kind)}") from None
    return place.tidied(node, value) if isinstance(value, str) else value


def _section(node: yaml.Node, kind: inspect.StructType, default: Struct, place: _Place) -> Struct:
    """Keys that are left out keep the default, so one cell of a profile can be set alone."""
    kinds = {field.name: field.type for field in kind.fields}
    values, key_nodes = structs.asdict(default), {}
    for name, key_node, child in _pairs(node, place, lambda _, key: key.lower().replace("-", "_")):
        if name not in kinds:
            raise place.below(name).problem(key_node, f"unknown key; allowed here: {', '.join(kinds)}")
        values[name] = _value(child, kinds[name], values[name], place.below(name))
        key_nodes[name] = key_node
    try:
        return kind.cls(**values)
    except ValueError as error:
        name, _, cause = str(error).partition(": ")
        if name in kinds:
            raise place.below(name).problem(key_nodes.get(name, node), cause) from None
        raise place.problem(node, str(error)) from None


def _pairs(
    node: yaml.Node, place: _Place, spelled: Callable[[yaml.Node, str], str]
) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    if is_null(node):
        return
    if not isinstance(node, yaml.MappingNode):
        raise place.problem(node, "expected `key: value` lines, with a space after each colon")
    first_lines: dict[str, int] = {}
    for key_node, child in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise place.problem(key_node, "a key must be plain text")
        name = spelled(key_node, text_of(key_node))
        if name in first_lines:
            raise place.below(name).problem(key_node, f"given twice, first on line {first_lines[name]}")
        first_lines[name] = line_of(key_node)
        yield name, key_node, child
