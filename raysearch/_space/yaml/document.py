"""A YAML file as plain values that remember where they were written."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from types import NoneType
from typing import Any, cast

import yaml

from ..._base.errors import InputError
from ..._base.files import decode_text
from ..._base.nested import Keys, dotted

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 1_000_000, 50, 100_000
COMMA_NUMBER = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")

# Other numbers with a comma may well be text, as in `sizes: 64,128`.
_SURE_COMMA = re.compile(r"-?(0,\d+|\d+,0\d+|\d+,\d+[eE][-+]?\d+)")
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?\d)*)")
_DECIMAL = re.compile(r"[-+]?(?!0\d+$)(\d(_?\d)*\.?(\d(_?\d)*)?|\.\d+)([eE][-+]?\d+)?")
_WORDS: dict[str, Any] = {"true": True, "false": False, "null": None, "~": None, "": None}
_WORDS |= {".inf": float("inf"), "-.inf": float("-inf")}
_MACRO_REST = re.compile(r"\{[\w.:/-]+\}[^\s,\[\]{}\0]*")
_PLAIN_TAG = "tag:raysearch:plain"
_TYPE_TAGS = {"float": float, "int": int, "bool": bool, "null": NoneType}
_TAGS = ("str", "seq", "map", *_TYPE_TAGS)


@dataclass(frozen=True)
class Place:
    label: str
    folder: Path
    """What a relative path written here is relative to."""
    spelling: str = ""
    """The value as it was written, if it had no quotes."""
    is_argument: bool = False
    """Whether it was given on the command line."""


@dataclass
class Document:
    data: dict[Any, Any]
    places: dict[Keys, Place] = field(default_factory=dict)

    def place(self, keys: Keys) -> Place:
        """Finds where `keys` was written or, failing that, the nearest block around it."""
        while keys not in self.places:
            keys = keys[:-1]
        return self.places[keys]

    def rename(self, keys: Keys, name: Any) -> None:
        """Lets the places inside `keys` be found under another last key too."""
        size = len(keys)
        inside = [(old, place) for old, place in self.places.items() if old[:size] == keys]
        self.places |= {(*keys[:-1], name, *old[size:]): place for old, place in inside}

    def error(self, keys: Keys, message: str, name: Keys | None = None) -> InputError:
        subject = dotted(keys if name is None else name)
        return InputError(f"{self.place(keys).label}: {subject}{': ' if subject else ''}{message}")


class _Composer(yaml.SafeLoader):
    """Leaves plain scalars untyped: YAML 1.1 would read `no` as false and `1e-4` as text."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and implicit[0]:
            return _PLAIN_TAG
        return super().resolve(kind, value, implicit)

    def scan_plain(self) -> Any:
        """Keeps `${seed}` one word between brackets, where YAML would end it at its brace."""
        token, scanner = super().scan_plain(), cast(Any, self)
        while self.flow_level and token.value.endswith("$") and scanner.peek() == "{":
            if not (rest := _MACRO_REST.match(scanner.prefix(200))):
                break
            scanner.forward(rest.end())
            token.value, token.end_mark = token.value + rest[0], scanner.get_mark()
        return token

    def fetch_more_tokens(self) -> Any:
        # The scanner's time grows with the square of the depth, and the composer recurses.
        if self.flow_level + len(self.indents) > MAX_DEPTH + 1:
            raise RecursionError(cast(Any, self).get_mark())
        return super().fetch_more_tokens()

    def scan_flow_scalar(self, style: str) -> Any:
        """Refuses an escape such as \\ud800, which names no character."""
        mark = cast(Any, self).get_mark()
        try:
            token = super().scan_flow_scalar(style)
            token.value = token.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except (ValueError, OverflowError):
            raise yaml.MarkedYAMLError(None, None, "an escape names no character", mark) from None
        return token


class _Dumper(yaml.SafeDumper):
    """Quotes text such as 1e-4, which we read as a number and YAML 1.1 does not."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag = super().resolve(kind, value, implicit)
        if kind is yaml.ScalarNode and implicit[0] and tag == self.DEFAULT_SCALAR_TAG:
            misread = scalar(value) != value or _SURE_COMMA.fullmatch(value)
            return _PLAIN_TAG if misread else tag
        return tag

    def analyze_scalar(self, scalar: str) -> Any:
        """Has line breaks written as escapes, which no reader folds or strips."""
        analysis = super().analyze_scalar(scalar)
        analysis.allow_single_quoted &= not analysis.multiline
        return analysis

    def ignore_aliases(self, data: Any) -> bool:
        return True


def to_yaml(data: Any) -> str:
    return yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=96
    )


def to_yaml_line(data: Any) -> str:
    style: dict[str, Any] = {"default_flow_style": True, "allow_unicode": True, "width": MAX_BYTES}
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, **style).strip()


def scalar(text: str) -> Any:
    """Reads the value of unquoted text."""
    if len(text) < 400 and _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return _WORDS.get(text.lower(), text)


def read_scalar(text: str, label: str) -> Any:
    """Reads a user's value, and refuses `0,001`, which a program might take for text."""
    if _SURE_COMMA.fullmatch(text):
        hint = decimal_comma_hint(text)
        raise InputError(f"{label}: {hint} If it is text, write '{text}' with its quotes.")
    return scalar(text)


def read_document(path: Path, content: bytes | None = None) -> Document:
    """Reads a file, or takes `content` for what it holds."""
    try:
        if content is None:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{path} is over 1 MB, too large for a search space. Is it the right file?"
        )
    folder = path.resolve().parent
    data, places = parse(decode_text(content, path), lambda line: f"{path}, line {line}", folder)
    if not isinstance(data, dict):
        raise InputError(
            f"{path} is not a search space: it needs keys such as `trainable:` and `params:`. "
            "`raysearch init adagan` writes one to start from."
        )
    return Document(data, places | {(): Place(str(path), folder)})


def parse(text: str, name: Callable[[int], str], folder: Path) -> tuple[Any, dict[Keys, Place]]:
    """Reads YAML into its value and the place of each key. `name` gives the label of a line."""
    places: dict[Keys, Place] = {}
    count = 0
    text = "\n".join(line.rstrip(" \t") for line in text.rstrip("\n").split("\n"))

    def label(mark: Any) -> str:
        return name(mark.line + 1)

    def label_at(index: int) -> str:
        return name(text.count("\n", 0, index) + 1)

    def pairs(node: Any, depth: int) -> dict[Any, tuple[Any, Any]]:
        if not isinstance(node, yaml.MappingNode):
            raise InputError(f"{label(node.start_mark)}: only a block of keys can be merged in.")
        own: dict[Any, tuple[Any, Any]] = {}
        merged: dict[Any, tuple[Any, Any]] = {}
        for key_node, value_node in node.value:
            visit(key_node, depth)
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"{label(key_node.start_mark)}: a key must be a plain name.")
            key = scalar(key_node.value) if key_node.tag == _PLAIN_TAG else key_node.value
            if key == "<<" and key_node.tag == _PLAIN_TAG:
                is_list = isinstance(value_node, yaml.SequenceNode)
                for block in value_node.value if is_list else [value_node]:
                    merged = pairs(block, depth + 1) | merged
            elif key in own:
                raise InputError(
                    f"{label(key_node.start_mark)}: '{key}' is given twice, first on line "
                    f"{own[key][0].start_mark.line + 1}. Keep one."
                )
            else:
                own[key] = (key_node, value_node)
        return merged | own

    def visit(node: Any, depth: int) -> None:
        nonlocal count
        count += 1
        if depth > MAX_DEPTH:
            raise RecursionError(node.start_mark)
        if count > MAX_VALUES:
            raise InputError(
                f"{label(node.start_mark)}: the file expands to over {MAX_VALUES:,} values. "
                "Use fewer aliases."
            )
        if node.tag != _PLAIN_TAG and node.tag.split(":")[-1] not in _TAGS:
            raise InputError(
                f"{label(node.start_mark)}: tags such as {node.tag.split(':')[-1]} are not "
                "accepted. Write a plain value."
            )

    def convert(node: Any, keys: Keys) -> Any:
        visit(node, len(keys))
        if isinstance(node, yaml.ScalarNode):
            return _scalar_of(node, label(node.start_mark))
        if node.flow_style and (comma := _decimal_comma(node, text)):
            raise InputError(f"{label(node.start_mark)}: {decimal_comma_hint(comma)}")
        if isinstance(node, yaml.SequenceNode):
            entries = {index: (item, item) for index, item in enumerate(node.value)}
        else:
            entries = pairs(node, len(keys))
        values = {}
        for key, (key_node, value_node) in entries.items():
            spelling = value_node.value if value_node.tag == _PLAIN_TAG else ""
            places[(*keys, key)] = Place(label(key_node.start_mark), folder, spelling)
            values[key] = convert(value_node, (*keys, key))
        return list(values.values()) if isinstance(node, yaml.SequenceNode) else values

    try:
        root = yaml.compose(text, _Composer)
        return (convert(root, ()) if root else None), places
    except RecursionError as error:
        raise InputError(
            f"{label(error.args[0])}: this is nested over {MAX_DEPTH} deep. Flatten it."
        ) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        assert mark
        if text[mark.index : mark.index + 1] == "\t":
            raise InputError(f"{label(mark)}: YAML takes no tab here. Use spaces.") from None
        if (index := text.find("\xa0")) >= 0:
            raise InputError(
                f"{label_at(index)}: this line has a no-break space, as web pages do. Retype it."
            ) from None
        begun = error.context_mark
        context = (
            f" ({error.context} from line {begun.line + 1})" if begun and error.context else ""
        )
        advice = "Check the indentation, brackets and quotes"
        if "escape" in str(error.problem) or "hexadecimal" in str(error.problem):
            advice = "Put text that has a backslash in single quotes"
        raise InputError(
            f"{label(mark)}: not valid YAML: {error.problem}{context}. {advice}."
        ) from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{label_at(error.position)}: this line has a control character. Remove it, and save "
            "the file as UTF-8."
        ) from None


def _scalar_of(node: yaml.ScalarNode, label: str) -> Any:
    """Reads a value as its tag says, as in `!!float 1e-5`, or else by its look."""
    tag = node.tag.split(":")[-1]
    if node.tag != _PLAIN_TAG and tag not in _TYPE_TAGS:
        return node.value
    value = read_scalar(node.value, label)
    if tag == "float" and type(value) is int:
        return float(node.value)
    if tag in _TYPE_TAGS and type(value) is not _TYPE_TAGS[tag]:
        raise InputError(f"{label}: '{node.value}' is no {tag}. Fix it, or remove its tag.")
    return value


def decimal_comma_hint(number: str) -> str:
    return f"'{number}' looks like a decimal comma. Write {number.replace(',', '.')}."


def _decimal_comma(node: Any, text: str) -> str | None:
    """Finds a decimal comma between brackets, where YAML reads `0,001` as two values."""
    is_map = isinstance(node, yaml.MappingNode)
    items = [part for pair in node.value for part in pair] if is_map else node.value
    gaps = [(a, b, text[a.end_mark.index : b.start_mark.index]) for a, b in pairwise(items)]
    spaced = any(gap.startswith(", ") for _, _, gap in gaps)
    for a, b, gap in gaps:
        if gap == "," and a.tag == b.tag == _PLAIN_TAG:
            number = f"{a.value},{b.value}"
            padded = re.match(r"0\d", b.value)
            if COMMA_NUMBER.fullmatch(number) and (is_map or spaced or padded):
                return number
    return None
