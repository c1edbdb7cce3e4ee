"""Describes the real parser of argparse, optparse, click, typer or absl, as plain flags.

Each flag is a dict with the fields of `Flag` in `_space/program/parsers.py`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, Callable, Dict

from .settings import plain

Flag = Dict[str, Any]

_OVERRIDE_NAMES = ("opts", "options", "cfg_options", "overrides", "set", "set_cfgs")
_FORWARDED = re.compile("arg[sv]|cmd|command")
_ANY_NUMBER = 10**6


class Description:
    """The flags of a parser, and of those of its subcommands that the words choose.

    `added` are the words that stand for parameters. A flag that any other word gives is not
    required of the search space.
    """

    def __init__(self, words: list[str], added: list[str]) -> None:
        self._words, self._added = list(words), added
        self.flags: list[Flag] = []
        self.subcommands: list[str] = []
        self.is_whole = True
        """False if a subcommand has yet to be chosen."""
        self.is_closed = True
        """False if the parser takes flags that it does not list."""

    def add(self, parser: Any, flags_of: Callable[[Any], Iterator[Flag]]) -> None:
        flags = list(flags_of(parser))
        self.is_closed &= all(flag.pop("is_closed", True) for flag in flags)
        chosen = self._take_words(flags)
        for flag in flags:
            flag.pop("takes")
            parsers = flag.pop("parsers", None)
            self.flags.append({**flag, "level": len(self.subcommands)})
            if parsers is not None and chosen is None:
                self.is_whole = False
            elif parsers is not None:
                parser = parsers[chosen]
        if chosen is not None:
            self.subcommands.append(chosen)
            self.add(parser, flags_of)

    def _take_words(self, flags: list[Flag]) -> str | None:
        """Go through the words up to a subcommand, and return its name."""
        positionals = [flag for flag in flags if not flag["options"]]
        names = {name for flag in flags for name in flag.get("parsers", ())}
        values_left = 0
        while self._words:
            word = self._words.pop(0)
            is_option = bool(re.match(r"--?[^\d.]", word))
            if values_left and not is_option and not (values_left > 1 and word in names):
                values_left -= 1
                continue
            given = _with_option(flags, word) if is_option else positionals[:1]
            values_left = given[0]["takes"] if given and is_option and "=" not in word else 0
            if word not in self._added:
                for flag in flags:
                    if given and flag["dest"] == given[0]["dest"]:
                        flag["required"] = False
            if word in names:
                return word
            if given and not is_option and given[0]["takes"] == 1:
                positionals.pop(0)
        return None


def _with_option(flags: list[Flag], word: str) -> list[Flag]:
    """Find the flag that a word names: in full, by its start, or as `-b8` does."""
    name = word.partition("=")[0]
    for fits in (
        lambda option: option == name,
        lambda option: name.startswith("--") and option.startswith(name),
        lambda option: len(option) == 2 and word.startswith(option),
    ):
        found = [flag for flag in flags if any(map(fits, flag["options"]))]
        if found:
            return found
    return []


def _flag(options: Any, dest: str, default: Any, **fields: Any) -> Flag:
    flag = {"options": list(options), "dest": dest, "default": plain(default), "form": "value"}
    flag = {**flag, "required": False, **fields}
    counts = {"switch": 0, "count": 0, "list": _ANY_NUMBER, "rest": _ANY_NUMBER}
    return {"takes": counts.get(flag["form"], 1), **flag}


def _switch(flag: Flag, const: Any, options: Any = None) -> Flag:
    options = list(flag["options"] if options is None else options)
    return {**flag, "options": options, "form": "switch", "const": plain(const), "takes": 0}


def _choices(given: Any) -> list[Any]:
    return plain(list(given)) or [] if isinstance(given, (list, tuple, dict)) else []


def of_argparse(parser: Any) -> Iterator[Flag]:
    import argparse

    # A subclass, or a file of arguments, may give a flag its value from elsewhere.
    is_plain = not parser.fromfile_prefix_chars and all(
        getattr(type(parser), name) is getattr(argparse.ArgumentParser, name)
        for name in ("parse_args", "parse_known_args")
    )
    for action in parser._actions:
        if isinstance(action, (argparse._HelpAction, argparse._VersionAction)):
            continue
        options, nargs = action.option_strings, action.nargs
        is_optional = not options and nargs in ("*", "?", argparse.REMAINDER)
        flag = _flag(
            options,
            action.dest,
            None if action.default is argparse.SUPPRESS else action.default,
            type=getattr(action.type, "__name__", ""),
            choices=_choices(action.choices),
            required=is_plain and action.required and not is_optional,
            is_closed=is_plain and parser.prefix_chars == "-",
        )
        if isinstance(action, argparse._SubParsersAction):
            dest = "subcommand" if action.dest is argparse.SUPPRESS else action.dest
            yield {**flag, "dest": dest, "form": "subcommand", "parsers": action.choices}
        elif type(action).__name__ == "BooleanOptionalAction":
            negative = [f"--no-{option[2:]}" for option in options]
            yield _switch(flag, True, [option for option in options if option not in negative])
            yield _switch(flag, False, [option for option in options if option in negative])
        elif isinstance(action, argparse._CountAction):
            yield {**flag, "form": "count", "takes": 0}
        elif nargs == 0:
            yield _switch(flag, True if action.const is None else action.const)
        elif nargs in (None, "?"):
            is_repeated = isinstance(action, argparse._AppendAction)
            yield {**flag, "form": "repeated" if is_repeated else "value"}
        else:
            is_remainder = nargs == argparse.REMAINDER
            # A launcher's remainder holds the flags of another program.
            is_forwarded = is_remainder and bool(_FORWARDED.search(action.dest))
            is_rest = (is_remainder and not is_forwarded) or action.dest in _OVERRIDE_NAMES
            yield {
                **flag,
                "form": "rest" if is_rest else "list",
                "takes": nargs if isinstance(nargs, int) else _ANY_NUMBER,
                "is_closed": flag["is_closed"] and not is_forwarded,
            }


def of_optparse(parser: Any) -> Iterator[Flag]:
    for option in parser._get_all_options():
        if option.dest:
            flag = _flag(
                option._short_opts + option._long_opts,
                option.dest,
                parser.defaults.get(option.dest),
                type=option.type if option.type in ("int", "float") else "",
                choices=_choices(option.choices),
                form={"count": "count", "append": "repeated"}.get(option.action, "value"),
            )
            consts = {"store_true": True, "store_false": False, "store_const": option.const}
            if option.action in consts:
                yield _switch(flag, consts[option.action])
            else:
                yield {**flag, "form": "list"} if (option.nargs or 1) > 1 else flag


def of_click(command: Any) -> Iterator[Flag]:
    settings = command.context_settings
    for param in command.params:
        is_option, kind = param.param_type_name == "option", getattr(param, "type", None)
        has_other_source = param.envvar or getattr(param, "prompt", None)
        flag = _flag(
            param.opts if is_option else (),
            param.name or "",
            param.default,
            type={"integer": "int", "float": "float"}.get(getattr(kind, "name", ""), ""),
            choices=_choices(getattr(kind, "choices", None)),
            required=param.required and not has_other_source and not settings,
            is_closed=not settings.get("ignore_unknown_options"),
        )
        if getattr(param, "count", False):
            yield {**flag, "form": "count", "takes": 0}
        elif param.secondary_opts:
            yield _switch(flag, True)
            yield _switch(flag, False, param.secondary_opts)
        elif getattr(param, "is_flag", False):
            const = plain(getattr(param, "flag_value", None))
            const = True if const is None else const
            # Of several switches with one name, that with `default=True` gives the default.
            is_default = flag["default"] is True and not isinstance(const, bool)
            yield _switch({**flag, "default": const} if is_default else flag, const)
        elif param.nargs != 1:
            yield {**flag, "form": "list", "takes": param.nargs % _ANY_NUMBER}
        else:
            yield {**flag, "form": "repeated" if param.multiple else "value"}
    if hasattr(command, "commands"):
        yield _flag(
            (),
            "subcommand",
            None,
            form="subcommand",
            choices=list(command.commands),
            required=bool(command.commands) and not command.invoke_without_command,
            parsers=command.commands,
        )


def of_absl(values: Any) -> Iterator[Flag]:
    for name in values:
        given = values[name]
        if name != given.name:  # its short name
            continue
        kind = given.flag_type()
        flag = _flag(
            [f"--{name}"],
            name,
            given.default,
            type="commas" if kind.startswith("comma") else kind,
            form="repeated" if kind.startswith("multi") else "value",
            is_closed=False,  # ml_collections adds flags for a config's keys as it parses
        )
        if given.boolean:
            yield _switch(flag, True)
            yield _switch(flag, False, [f"--no{name}"])
        else:
            yield flag
