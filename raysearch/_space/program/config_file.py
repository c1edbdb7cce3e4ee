"""A program's own config file, in YAML, JSON or TOML, and copies of it with some keys set."""

import copy
import json
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w
import yaml

from ..._base.errors import InputError
from ..._base.files import read_text
from ..._base.nested import MISSING, Keys, dig, dotted
from ..yaml.document import MAX_DEPTH, MAX_VALUES, scalar, to_yaml
from .flags import to_json

SUFFIXES = (".yaml", ".yml", ".json", ".toml")

_MERGE = "tag:yaml.org,2002:merge"


class ConfigFile:
    """Reads the file once. Raises `InputError` if it cannot be read."""

    def __init__(self, path: Path) -> None:
        self._path, self._suffix = path, path.suffix.lower()
        if self._suffix not in SUFFIXES:
            raise InputError(
                f"{path.name} must end in {', '.join(SUFFIXES)}. For another kind of file, pass "
                "the parameters as overrides in the command."
            )
        self._text = read_text(path)
        try:
            self.data = self._parse()
        except (ValueError, yaml.YAMLError, RecursionError) as error:
            reason = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
            kind = self._suffix[1:].upper().replace("YML", "YAML")
            raise InputError(f"{path} is not valid {kind}: {reason}. Fix that line.") from None
        if not isinstance(self.data, dict):
            raise InputError(f"{path} holds no block of keys, so no parameter can be set in it.")

    def keys_of(self, name: str) -> Keys:
        """Splits a dotted name as the file nests it: a key may hold dots, or be a list's index."""
        keys: list[Any] = []
        parts, block = name.split("."), self.data
        while parts:
            if isinstance(block, list):
                known = {str(index): index for index in range(len(block))}
            else:
                known = {str(key): key for key in block} if isinstance(block, dict) else {}
            size = next((n for n in range(len(parts), 0, -1) if ".".join(parts[:n]) in known), 0)
            if not size and block not in (None, MISSING) and not isinstance(block, dict):
                raise InputError(
                    f"{dotted(tuple(keys))} is {block!r} in {self._path.name}, so it has no "
                    f"'{parts[0]}'. Set it as a whole."
                )
            keys.append(known[".".join(parts[:size])] if size else parts[0])
            parts, block = parts[size or 1 :], dig(block, keys[-1:])
        return tuple(keys)

    def leaves(self) -> Iterator[tuple[str, Any]]:
        """Yields the dotted name and the value of each setting."""
        waiting: list[tuple[Keys, Any]] = [((), self.data)]
        while waiting:
            keys, value = waiting.pop()
            if isinstance(value, dict):
                waiting += [((*keys, key), item) for key, item in reversed(value.items())]
            else:
                yield dotted(keys), value

    def with_values(self, values: Mapping[str, Any]) -> str:
        """Gives the text of a copy in which each dotted name has its value."""
        changes = [(self.keys_of(name), value) for name, value in values.items()]
        if self._suffix in (".yaml", ".yml"):
            root = self._compose()
            for keys, value in changes:
                _set_node(root, keys, _node(value))
            return yaml.serialize(root, allow_unicode=True, width=2**20)
        data = copy.deepcopy(self.data)
        for keys, value in changes:
            block = data
            for key in keys[:-1]:
                if dig(block, [key], None) is None:
                    block[key] = {}
                block = block[key]
            block[keys[-1]] = value
            if value is None and self._suffix == ".toml":  # TOML has no null
                del block[keys[-1]]
        return f"{to_json(data, indent=2)}\n" if self._suffix == ".json" else tomli_w.dumps(data)

    def _parse(self) -> Any:
        if self._suffix == ".json":
            return json.loads(self._text)
        if self._suffix == ".toml":
            return tomllib.loads(self._text)
        budget = iter(range(MAX_VALUES))

        def plain(node: yaml.Node, depth: int) -> Any:
            if depth > MAX_DEPTH or next(budget, None) is None:
                raise ValueError(f"line {node.start_mark.line + 1} expands to too many values")
            if isinstance(node, yaml.MappingNode):
                return {key: plain(pair[1], depth + 1) for key, pair in _entries(node).items()}
            if isinstance(node, yaml.SequenceNode):
                return [plain(item, depth + 1) for item in node.value]
            return node.value if getattr(node, "style", None) else scalar(node.value)

        return plain(self._compose(), 0)

    def _compose(self) -> yaml.Node:
        """Nodes keep the tags, anchors and spellings that only the program's own loader knows."""
        return yaml.compose(self._text, yaml.SafeLoader) or _node({})


def _node(value: Any) -> Any:
    return yaml.compose(to_yaml(value), yaml.SafeLoader)


def _entries(block: yaml.MappingNode) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """Gives the key's and the value's node by name, with those that `<<` merges in."""
    merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    for key, value in block.value:
        if key.tag == _MERGE:
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                merged = (_entries(source) if isinstance(source, yaml.MappingNode) else {}) | merged
    return merged | {
        str(key.value): (key, value) for key, value in block.value if key.tag != _MERGE
    }


def _set_node(node: Any, keys: Keys, new: yaml.Node) -> None:
    """Edits as a person would: aliases follow their anchor, and an alias is changed alone."""
    if not keys:
        node.__class__ = type(new)
        vars(node).update(vars(new), start_mark=node.start_mark, end_mark=node.end_mark)
        return
    if isinstance(node, yaml.SequenceNode):
        child = node.value[keys[0]]
        if child.start_mark.index < node.start_mark.index:
            child = node.value[keys[0]] = copy.deepcopy(child)
        return _set_node(child, keys[1:], new)
    if not isinstance(node, yaml.MappingNode):  # a key with nothing after it
        _set_node(node, (), _node({}))
    added = _node({keys[0]: None}).value[0]
    key, child = _entries(node).get(keys[0], added)
    if (key, child) not in node.value or child.start_mark.index < key.start_mark.index:
        node.value = [pair for pair in node.value if pair[0] is not key]
        key, child = copy.copy(key), copy.deepcopy(child)
        key.start_mark = child.start_mark
        node.value.append((key, child))
    _set_node(child, keys[1:], new)
