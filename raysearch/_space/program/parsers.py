"""Reads the flags that a Python program declares, from its source and without running it.

It knows argparse, optparse, click, typer, absl and the dataclasses of `HfArgumentParser`.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..._base.nested import MISSING
from .imports import own_modules

Form = Literal["value", "switch", "count", "list", "repeated", "rest"]

_NEAREST_MODULES = 25
"""A parser is declared in the script or close to it, and a large package takes seconds to read."""
_READ = (
    ast.Call,
    ast.FunctionDef,
    ast.AnnAssign,
    ast.Constant,
    ast.Name,
    ast.Attribute,
    ast.keyword,
)
_SWITCHES = {"store_true": True, "store_false": False}
_OVERRIDE_NAMES = ("opts", "options", "cfg_options", "overrides", "set", "set_cfgs")
_SPLIT_AT_EQUALS = {"from_dotlist", "DictAction", "apply_overrides", "="}
_HIDE_FLAGS = {"argv", "parents", "REMAINDER", "prefix_chars"}
_PLAIN_METHODS = {"add_argument", "add_argument_group", "add_mutually_exclusive_group"}
_PLAIN_METHODS |= {"set_defaults", "error", "print_help"}
_DROPS_OTHERS = re.compile(rb", *_ *= *\w+\.parse_known_args\(\)|\.parse_known_args\(\)\[0\]")
_FORWARDED = re.compile("arg[sv]|cmd|command")
_OF_HF_TRAINER = {"learning_rate": 5e-5, "weight_decay": 0.0, "num_train_epochs": 3, "seed": 42}


@dataclass(frozen=True, kw_only=True)
class Flag:
    options: tuple[str, ...]
    """Its spellings, such as `-b` and `--batch-size`. A positional argument has none."""
    dest: str
    """The name under which the program reads it."""
    form: Form = "value"
    const: Any = None
    """What a switch sets."""
    default: Any = MISSING
    type: str = ""
    choices: tuple[Any, ...] = ()
    required: bool = False


@dataclass(frozen=True, kw_only=True)
class Parser:
    """What is known of how a program takes its settings. The default knows nothing."""

    flags: tuple[Flag, ...] = ()
    complete: bool = False
    """Whether the program is sure to have no other flag."""
    drops_others: bool = False
    """Whether it ignores a flag that it does not know, where most programs refuse it."""
    hydra: bool = False
    """Whether it takes `name=value` words in place of flags."""
    joins_overrides: bool = False
    """Whether its `rest` argument takes `KEY=VALUE`, as opposed to `KEY VALUE`."""
    texts: tuple[str, ...] = ()
    """The strings in its code, those of the script itself first."""


def script_of(command: Sequence[str], folder: Path) -> Path | None:
    """Finds the Python file that a command runs, also behind a launcher or `-m`."""
    for before, word in zip(["", *command], command, strict=False):
        module = word.replace(".", "/")
        names = [f"{module}.py", f"{module}/__main__.py"] if before == "-m" else [word]
        for name in names:
            if name.endswith(".py") and len(name) < 255 and (folder / name).is_file():
                return folder / name
    return None


def read_parser(command: Sequence[str], folder: Path) -> Parser:
    script = script_of(command, folder)
    modules = own_modules(script, folder, most=_NEAREST_MODULES) if script else {}
    if not script or script not in modules:
        return Parser()
    main, *others = [_nodes(module, file == script) for file, module in modules.items()]
    everything = [node for nodes in (main, *others) for node in nodes]
    constants = (node.value for node in everything if isinstance(node, ast.Constant))
    texts = tuple(value for value in constants if isinstance(value, str))
    if any(ast.unparse(n) == "hydra.main" for n in main if isinstance(n, ast.Attribute)):
        return Parser(hydra=True, texts=texts)

    flags, words = list(_flags(main, _words(main))), _words(everything)
    for nodes in others:  # another script that is imported for its functions has its own parser
        taken = {option for flag in flags for option in flag.options}
        flags += [flag for flag in _flags(nodes, words) if taken.isdisjoint(flag.options)]
    if "HfArgumentParser" in words and any(word.endswith("TrainingArguments") for word in words):
        flags += [Flag(options=(f"--{k}",), dest=k, default=v) for k, v in _OF_HF_TRAINER.items()]
    drops_others = bool(_DROPS_OTHERS.search(script.read_bytes()))
    return Parser(
        flags=tuple(flags),
        complete=_is_complete(main, drops_others),
        drops_others=drops_others,
        hydra=not flags and "from_cli" in words,
        joins_overrides=bool(words & _SPLIT_AT_EQUALS) and "merge_from_list" not in words,
        texts=texts,
    )


def _nodes(module: ast.Module, is_main: bool) -> list[ast.AST]:
    """Lists a module's telling nodes by line, without those that an import would not run."""
    statements = [
        statement
        for statement in module.body
        if is_main or not (isinstance(statement, ast.If) and "__main__" in ast.dump(statement.test))
    ]
    nodes = [n for statement in statements for n in ast.walk(statement) if isinstance(n, _READ)]
    return sorted(nodes, key=lambda node: getattr(node, "lineno", 0))


def _words(nodes: list[ast.AST]) -> frozenset[str]:
    """Gives every name and string among the nodes."""
    values = (getattr(n, key, None) for n in nodes for key in ("id", "attr", "arg", "value"))
    return frozenset(value for value in values if isinstance(value, str))


def _is_complete(nodes: list[ast.AST], drops_others: bool) -> bool:
    """Whether one plain `ArgumentParser` gets all its flags here, each by a literal name."""
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    if _words(nodes) & _HIDE_FLAGS or sum(_called(call) == "ArgumentParser" for call in calls) != 1:
        return False
    methods = [ast.unparse(call.func).rpartition(".") for call in calls]
    parsing = "parse_known_args" if drops_others else "parse_args"
    parsers = {owner for owner, _, name in methods if name in ("add_argument", parsing)}
    used = {name for owner, _, name in methods if owner in parsers}
    names = [name for call in calls if _called(call) == "add_argument" for name in call.args]
    passed = [value for call in calls for value in (*call.args, *(k.value for k in call.keywords))]
    passed = [value for value in passed if isinstance(value, ast.Name | ast.Attribute)]
    return (
        used - _PLAIN_METHODS == {parsing}
        and all(isinstance(name, ast.Constant) for name in names)
        and parsers.isdisjoint(map(ast.unparse, passed))
    )


def _flags(nodes: list[ast.AST], words: frozenset[str]) -> Iterator[Flag]:
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    defaults = {
        keyword.arg: _literal(keyword.value)
        for call in calls
        if _called(call) == "set_defaults"
        for keyword in call.keywords
    }
    for call in calls:
        name, texts = _called(call), [_literal(argument) for argument in call.args]
        keywords = {keyword.arg or "": keyword.value for keyword in call.keywords}
        if not texts or not isinstance(texts[0], str):
            continue
        if name in ("add_argument", "add_option") and MISSING not in texts:
            for flag in _argparse(texts, keywords):
                yield replace(flag, default=defaults.get(flag.dest, flag.default))
        elif name == "option" and texts[0].startswith("-") and MISSING not in texts:
            yield from _click(texts, keywords)
        elif name.startswith("DEFINE_") and len(texts) > 1:
            yield from _absl(name.removeprefix("DEFINE_"), texts[0], texts[1])
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and "typer" in words and _is_command(node, calls):
            yield from _typer(node.args)
        elif isinstance(node, ast.AnnAssign) and "HfArgumentParser" in words and node.simple:
            yield from _field(node)


def _argparse(names: list[str], keywords: dict[str, ast.expr]) -> Iterator[Flag]:
    flag = _declared(names, keywords)
    action, nargs = _last_name(keywords.get("action")), _last_name(keywords.get("nargs"))
    many = nargs not in ("", "?", "None", "OPTIONAL")
    # A launcher's remainder holds the flags of another program.
    remainder = nargs in ("REMAINDER", "...") and not _FORWARDED.search(flag.dest)
    if action in _SWITCHES:
        default = not _SWITCHES[action] if "default" not in keywords else flag.default
        yield replace(flag, form="switch", const=_SWITCHES[action], default=default)
    elif action == "store_const":
        yield replace(flag, form="switch", const=_literal(keywords.get("const")))
    elif action == "BooleanOptionalAction":
        yield from _pair(flag, flag.options[-1], f"--no-{flag.options[-1].lstrip('-')}")
    elif remainder or (many and flag.dest in _OVERRIDE_NAMES):
        yield replace(flag, form="rest")
    elif action == "count":
        yield replace(flag, form="count")
    elif action == "append":
        yield replace(flag, form="repeated")
    else:
        yield replace(flag, form="list" if many else "value")


def _click(names: list[str], keywords: dict[str, ast.expr]) -> Iterator[Flag]:
    flag = _declared([name.split("/")[0].strip() for name in names], keywords)
    if pairs := [name.split("/", 1) for name in names if "/" in name]:
        yield from _pair(flag, *(half.strip() for half in pairs[0]))
    elif "flag_value" in keywords:
        yield replace(flag, form="switch", const=_literal(keywords["flag_value"]), default=MISSING)
    elif _literal(keywords.get("is_flag")) is True:
        yield replace(flag, form="switch", const=True, default=flag.default is True)
    elif _literal(keywords.get("multiple")) is True:
        yield replace(flag, form="repeated")
    else:
        yield replace(flag, form="list" if "nargs" in keywords else "value")


def _absl(kind: str, name: str, default: Any) -> Iterator[Flag]:
    type_name = {"integer": "int", "list": "commas"}.get(kind, kind)
    flag = Flag(options=(f"--{name}",), dest=name, default=default, type=type_name)
    if kind in ("bool", "boolean"):
        yield from _pair(flag, f"--{name}", f"--no{name}")
    else:
        yield replace(flag, form="repeated" if kind.startswith("multi") else "value")


def _is_command(function: ast.FunctionDef, calls: list[ast.Call]) -> bool:
    decorators = [_called(node) for node in function.decorator_list if isinstance(node, ast.Call)]
    run = [_last_name(call.args[0]) for call in calls if _called(call) == "run" and call.args]
    return "command" in decorators or function.name in run


def _typer(arguments: ast.arguments) -> Iterator[Flag]:
    for argument, given in zip(arguments.args[::-1], arguments.defaults[::-1], strict=False):
        parts = [node for part in (argument, given) for node in ast.walk(part)]
        texts = [_literal(node) for node in parts if isinstance(node, ast.Constant)]
        names = [text for text in texts if isinstance(text, str) and text.startswith("--")]
        option = argument.arg.replace("_", "-")
        default = given.args[0] if isinstance(given, ast.Call) and given.args else given
        flag = Flag(options=(*names, f"--{option}")[:1], dest=argument.arg)
        flag, words = replace(flag, default=_literal(default)), _words(parts)
        if "bool" in words:
            yield from _pair(flag, *(names or [f"--{option}/--no-{option}"])[0].split("/")[:2])
        elif "Argument" not in words:
            yield replace(flag, form="repeated" if words & {"list", "List"} else "value")


def _field(node: ast.AnnAssign) -> Iterator[Flag]:
    name, default = ast.unparse(node.target), node.value
    if isinstance(default, ast.Call):
        default = next((k.value for k in default.keywords if k.arg == "default"), None)
    many = _words(list(ast.walk(node.annotation))) & {"list", "List"}
    form: Form = "list" if many else "value"
    yield Flag(options=(f"--{name}",), dest=name, form=form, default=_literal(default))


def _declared(names: list[str], keywords: dict[str, ast.expr]) -> Flag:
    """Reads what the declarations of argparse and click have in common."""
    options = tuple(name for name in names if name.startswith("-"))
    plain = [name for name in names if name not in options]
    longs = [option for option in options if option.startswith("--")]
    dest = _last_name(keywords.get("dest")) or [*plain, *longs, *options][0]
    choices = _literal(keywords.get("choices"))
    return Flag(
        options=options,
        dest=dest.lstrip("-").replace("-", "_"),
        default=_literal(keywords.get("default")),
        type=_last_name(keywords.get("type")),
        choices=tuple(choices) if isinstance(choices, list | tuple) else (),
        required=_literal(keywords.get("required")) is True or not (options or "nargs" in keywords),
    )


def _pair(flag: Flag, *options: str) -> Iterator[Flag]:
    """Yields the switch that turns a setting on, then the one that turns it off."""
    for option, const in zip(options, (True, False), strict=False):
        yield replace(flag, options=(option,), form="switch", const=const)


def _called(call: ast.Call) -> str:
    return _last_name(call.func)


def _last_name(node: ast.expr | None) -> str:
    """Gives `REMAINDER` for `argparse.REMAINDER`, and the text of a constant."""
    if isinstance(node, ast.Constant):
        return str(node.value)
    return "" if node is None else getattr(node, "attr", None) or getattr(node, "id", "...?")


def _literal(node: ast.expr | None) -> Any:
    try:
        return MISSING if node is None else ast.literal_eval(node)
    except (ValueError, TypeError):
        return MISSING
