"""Writes a parameter as the words that a program's parser takes for it."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

from .parsers import Flag, Parser

_PLAIN_FOR_HYDRA = re.compile(r"(?!(?:true|false|null|inf|nan)$)[a-z_/][\w/.@+-]*", re.I | re.A)
_TEXT_OR_EXPONENT = re.compile(r'"(?:\\.|[^"\\])*"|(?<![\d.])(\d+)(?=e[-+]\d)')


class Unpassable(ValueError):
    """No words give the program this value. The message says why."""


def find_flags(parser: Parser, name: str) -> list[Flag]:
    """Finds the flags that set `name`, which is the program's name for it or a flag's own."""
    flags, wanted = parser.flags, _loosely(name)
    if named := [flag for flag in flags if _loosely(flag.dest) == wanted]:
        # The value of a subcommand's flag replaces that of its parent's.
        return [flag for flag in named if flag.level == named[-1].level]
    for prefix, const in (("", True), ("no-", False)):
        for flag in flags:
            if prefix + wanted not in map(_loosely, flag.options):
                continue
            if flag.form == "switch":  # named by the flag, so the value says whether it is given
                return [replace(flag, dest=name, const=const, default=not const)]
            if not prefix:
                return [flag]
    return []


def flag_words(parser: Parser, name: str, value: Any, joined: bool = True) -> list[str]:
    """Gives `--name=value`, or two words if not `joined`, unless the parser needs another form."""
    flags = find_flags(parser, name) or [Flag(options=(f"--{name}",), dest=name)]
    if value is None:
        return []
    switches = [flag for flag in flags if flag.form == "switch"]
    if chosen := [flag for flag in switches if flag.const == value]:
        return [_option(chosen[0], name)]
    if len(switches) == len(flags):
        _check_default(next((s for s in switches if s.default is not None), switches[0]), value)
        return []

    flag = next(flag for flag in flags if flag.form != "switch")
    items = value if isinstance(value, list) else [value]
    if not flag.options:
        return [_positional(item) for item in items]
    option = _option(flag, name)
    if flag.form == "count" and isinstance(value, int):
        return [option] * value
    if flag.form in ("list", "rest"):
        return [option, *map(_positional, items)]
    if flag.type == "bool" and value is False:
        items = [""]  # `bool("False")` is true
    elif flag.type == "commas":
        items = [",".join(map(str, items))]
    elif flag.form != "repeated":
        items = [value]
    return [word for item in items for word in _valued(option, item, joined)]


def override_words(parser: Parser, values: dict[str, Any]) -> list[str]:
    """Gives `KEY VALUE` pairs, or `KEY=VALUE` words if the program splits them."""
    texts = {name: _for_config(value) for name, value in values.items()}
    if parser.joins_overrides:
        return [f"{name}={text}" for name, text in texts.items()]
    return [word for pair in texts.items() for word in pair]


def for_hydra(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(for_hydra, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN_FOR_HYDRA.fullmatch(value):
        return value
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + "\\'" * len(m[2]), value) + "'"


def to_json(value: Any, indent: int | None = None) -> str:
    """Writes JSON that YAML reads alike: to PyYAML, `1e-05` is text and `1.0e-05` is a number."""
    text = json.dumps(value, indent=indent)
    return _TEXT_OR_EXPONENT.sub(lambda found: f"{found[1]}.0" if found[1] else found[0], text)


def _for_config(value: Any) -> str:
    """Writes a value so that both Python's `literal_eval` and YAML read it back."""
    if isinstance(value, list):
        items = (repr(item) if isinstance(item, str) else _for_config(item) for item in value)
        return f"[{','.join(items)}]"
    return to_json(value) if isinstance(value, float) else str(value)


def _check_default(switch: Flag, value: Any) -> None:
    """Leaving a switch out gives its default, which has to be the value that is wanted."""
    option = switch.options[-1]
    if isinstance(switch.const, bool) and value not in (True, False):
        raise Unpassable(f"{option} is a switch, and cannot take {value!r}. Write true or false")
    if (switch.default or False) != value:
        raise Unpassable(
            f"the program has no flag that makes it {json.dumps(value)}: {option} makes it "
            f"{switch.const}, and its default is {switch.default}. Change the program's default"
        )


def _option(flag: Flag, name: str) -> str:
    """Chooses the spelling that the user wrote or, failing that, the longest."""
    return f"--{name}" if f"--{name}" in flag.options else max(flag.options, key=len)


def _valued(option: str, value: Any, joined: bool) -> Iterator[str]:
    # Only argparse would drop the sign in `-b=8`.
    if joined and len(option) > 2:
        yield f"{option}={value}"
    else:
        yield from (option, _positional(value))


def _positional(value: Any) -> str:
    """argparse takes `-1e-05` for a flag, and `-0.00001` for a number."""
    negative = isinstance(value, float) and value < 0
    return format(Decimal(repr(value)), "f") if negative else str(value)


def _loosely(name: str) -> str:
    return name.lstrip("-").replace("_", "-")
