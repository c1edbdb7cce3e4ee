"""Writes the pages of this folder from the code. `make reference` runs it.

The text comes from docstrings and from the commands' help, so that is where to edit it.
"""

import ast
import inspect
import itertools
import json
import re
import sys
import textwrap
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel

import raysearch
from raysearch._base.nested import MISSING
from raysearch._commands.check.findings import JSON_KEYS as KEYS_OF_CHECK
from raysearch._commands.cli import app
from raysearch._search.confirmation import Verdict
from raysearch._space.schema import list_params, spec_of
from raysearch._space.settings import Settings
from raysearch._study.results.verdict import Finalist
from raysearch._trainable.user_code import registered_names

FOLDER = Path(__file__).parent
NOTICE = "<!-- `make reference` writes this page from the code. Edit the text there. -->"
TYPE_NAMES = {
    str: "text",
    Path: "path",
    int: "whole number",
    float: "number",
    bool: "true or false",
    list: "list",
    tuple: "list",
    dict: "block",
    Any: "name or block",
}
PYTHON_SECTIONS = {
    "Run a study, and read it": "tune load Study Trial trainer InputError StudyError",
    "Inside a training function": (
        "report get_checkpoint cache lightning_callback huggingface_callback"
    ),
    "Write a scheduler": "Pruner",
    "Load a trained model": "load_model load_checkpoint",
    "Write a class": "Trainable Params Schedule FastStep check_trainable",
    "Read data and weights": (
        "read_images image_bits data_files read_text csv_text download call_data_function "
        "load_weights LoadReport read_weights locate_weights"
    ),
}
"""The order of the Python page. A public name that is not listed here comes last."""


def keys_page() -> Iterator[str]:
    yield "# Keys of a search space"
    yield (
        "This page lists every key of the YAML file. A dotted name stands for nested keys, so\n"
        "`budget.trials` is `trials` under `budget`. On the command line, write\n"
        "`budget.trials=8`. [Search spaces](../search-spaces.md) explains how to write `params`."
    )
    yield "## The top level"
    blocks = dict(_blocks_in(Settings)) | {"params.schedule": raysearch.Schedule}
    yield _fields(Settings)
    for name, model in blocks.items():
        yield f"## {name}"
        if model is raysearch.Schedule:
            yield "[Schedules](../schedules.md) gives the formula of each policy."
        yield _fields(model, f"{name}.")


def _blocks_in(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, type[BaseModel]]]:
    """Yield each block of keys with its dotted name. NAME and N stand for a key and an index."""
    for name, field in model.model_fields.items():
        for option in _options(field.annotation):
            inner = get_args(option)[-1] if get_args(option) else option
            if _is_block(inner):
                path = prefix + name + {dict: ".NAME", list: ".N"}.get(get_origin(option), "")
                yield path, inner
                yield from _blocks_in(inner, f"{path}.")


def _fields(model: type[BaseModel], prefix: str = "") -> str:
    entries = []
    for name, field in model.model_fields.items():
        facts = _type_in_words(field.annotation)
        if field.is_required():
            facts += "; required"
        elif field.default_factory is None and not _is_block(type(field.default)):
            facts += "" if field.default in (None, "") else f"; default {_value(field.default)}"
        entries.append(_entry(prefix + name, facts, field.description))
    return "\n".join(entries)


def parameters_page() -> Iterator[str]:
    yield "# Parameters of the built-in models"
    yield (
        "Each of these can be set or searched under `params`, and `raysearch params NAME` prints\n"
        "the same list. The defaults are the model's own. Its shipped search space changes some\n"
        "of them to suit a CPU. Each `schedule` takes [these keys](keys.md#paramsschedule)."
    )
    for name in registered_names():
        spec = spec_of(name)
        yield f"## {name}"
        yield f"[Its page](../models/{name}.md) explains the model, its data and its score."
        rows = [
            [f"`{path}`", kind.replace(" | ", ", "), _value(default), text]
            for path, kind, default, text in list_params(spec)
            if (kind != "block" or text) and not (path.startswith("schedule.") and default is None)
        ]
        yield _table(["Parameter", "Type", "Default", "Meaning"], rows)


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield (
        "`raysearch COMMAND --help` prints the same text. The exit status is 0 when a command is\n"
        "done, 2 for bad input, and 130 after Ctrl-C. It is 1 if the study broke or has no\n"
        "winner, or if promoted trials failed and only the defaults reached full length."
    )
    commands = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    yield _table(
        ["Command", "What it does"],
        ([f"[`{name}`](#{name})", each.help.split("\n\n")[0]] for name, each in commands.items()),
    )
    for name, command in commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        usage = [_usage(each) for each in command.params if each in arguments or each.required]
        usage += ["[OPTIONS]"] * (len(usage) < len(command.params))
        yield f"## {name}"
        yield f"```text\nraysearch {name} {' '.join(usage)}\n```"
        yield inspect.cleandoc(command.help)
        if entries := [_parameter(each) for each in command.params]:
            yield "\n".join(entries)


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
    return ", ".join(parameter.opts) + value


def _usage(parameter: Any) -> str:
    words = _spelling(parameter) + " ..." * (parameter.nargs == -1)
    return words if parameter.required else f"[{words}]"


def _parameter(parameter: Any) -> str:
    has_default = parameter.default not in (None, False)
    return _entry(
        _spelling(parameter),
        f"default {_value(parameter.default)}" if has_default else "",
        parameter.help,
    )


def json_page() -> Iterator[str]:
    yield "# JSON output"
    yield "## raysearch show"
    yield (
        "`raysearch show STUDY --json` prints one object with these keys. A value that is missing\n"
        "or not finite is `null`. `best`, `baseline`, `nearest` and `front` hold trials' numbers."
    )
    yield "\n".join(
        [
            _members(raysearch.Study),
            _entry("verdict", "", "The [verdict](#the-verdict) of a confirmation that has ended."),
            _entry("finalists", "", "Its [finalists](#a-finalist), with the winner first."),
        ]
    )
    yield "### A trial"
    yield _members(raysearch.Trial)
    yield "### The verdict"
    yield _members(Verdict)
    yield "### A finalist"
    yield _members(Finalist)
    yield "## raysearch confirm"
    yield (
        "`raysearch confirm STUDY --json` prints the keys of [the verdict](#the-verdict), and two\n"
        "more. Trials have their numbers in the study that was searched."
    )
    yield "\n".join(
        [
            _entry("study", "", "The folder of the study that holds the runs."),
            _entry("rows", "", "The [finalists](#a-finalist), with the winner first."),
        ]
    )
    yield "## raysearch check"
    yield "`raysearch check SPACE --json` prints what it saw of the trial that it rehearsed."
    yield "\n".join(_entry(name, "", text) for name, text in KEYS_OF_CHECK.items())


def python_page() -> Iterator[str]:
    yield "# Python"
    yield (
        "These names, the commands, the keys of a search space and the JSON output are the whole\n"
        "public interface. Every module under `raysearch` and `raysearch_trainables` is private."
    )
    sections = {title: names.split() for title, names in PYTHON_SECTIONS.items()}
    listed = set(itertools.chain(*sections.values()))
    if others := [name for name in vars(raysearch)["__all__"] if name not in listed]:
        sections["Other names"] = others
    for title, names in sections.items():
        yield f"## {title}"
        for name in names:
            found = getattr(raysearch, name)
            yield f"### {name}"
            if inspect.isclass(found):
                yield from _class(name, found)
            else:
                yield _signature(f"raysearch.{name}", found)
                yield _prose(found)


def _class(name: str, cls: type) -> Iterator[str]:
    if cls is raysearch.FastStep:  # users construct no other class that has an `__init__`
        yield _signature(f"raysearch.{name}", cls.__init__)
    yield _prose(cls)
    if attributes := _members(cls, with_types=True):
        yield attributes
    for method, member in vars(cls).items():
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function) and function.__doc__ and not method.startswith("_"):
            yield f"#### {name}.{method}"
            decorator = "@classmethod\n" if isinstance(member, classmethod) else ""
            yield _signature(decorator + method, function)
            yield _prose(function)


def _signature(name: str, function: Any) -> str:
    """Take the signature from the source, which reads the same in every version of Python."""
    node: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    node.args.args = [each for each in node.args.args if each.arg not in ("self", "cls")]
    arguments = re.split(r", (?=\*|\w+: )", ast.unparse(node.args).replace("=", " = "))
    result = f" -> {ast.unparse(node.returns)}" if node.name != "__init__" else ""
    text = f"{name}({', '.join(arguments)}){result}"
    if len(text) > 80:
        text = "\n".join([f"{name}(", *(f"    {each}," for each in arguments), f"){result}"])
    unquoted = re.sub(r"(: |-> )'([^']+)'", r"\1\2", text)
    return f"```py\n{unquoted}\n```"


def _prose(documented: Any) -> str:
    """Return a docstring as Markdown, with its examples in code blocks."""
    paragraphs = inspect.cleandoc(documented.__doc__).split("\n\n")
    return "\n\n".join(
        f"```py\n{textwrap.dedent(text)}\n```" if text.startswith(("    ", ">>>")) else text
        for text in paragraphs
    )


def _members(cls: type, with_types: bool = False) -> str:
    """List the public attributes and properties of a class that have a docstring."""
    entries: list[tuple[str, str, str | None]] = []
    for node, after in itertools.pairwise([*_definition(cls).body, None]):
        if isinstance(node, ast.AnnAssign) and isinstance(after, ast.Expr):
            kind = re.sub(r"^ClassVar\[(.*)\]$", r"\1", ast.unparse(node.annotation)).strip("'")
            facts = f"`{kind}`" if with_types else ""
            entries.append((ast.unparse(node.target), facts, ast.literal_eval(after.value)))
        elif isinstance(node, ast.FunctionDef) and isinstance(vars(cls)[node.name], property):
            entries.append((node.name, "", ast.get_docstring(node)))
    return "\n".join(_entry(*entry) for entry in entries if entry[2] and entry[0][0] != "_")


def _definition(cls: type) -> ast.ClassDef:
    """Find a class's source. Its `__module__` is no guide, since `raysearch` renames that."""
    (found,) = (
        node
        for name, module in sorted(sys.modules.items())
        if name.startswith("raysearch._") and vars(module).get(cls.__name__) is cls
        for node in ast.parse(inspect.getsource(module)).body
        if isinstance(node, ast.ClassDef) and node.name == cls.__name__
    )
    return found


def _entry(name: str, facts: str, text: str | None) -> str:
    head = f"- **`{name}`**" + (f" ({facts})" if facts else "")
    line = f"{head}: {' '.join(text.split())}" if text else head
    return textwrap.fill(
        line, 100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(' '.join(c.split()) for c in line)} |" for line in lines)


def _options(annotation: Any) -> list[Any]:
    is_union = get_origin(annotation) in (typing.Union, UnionType)
    return (
        [each for each in get_args(annotation) if each is not NoneType]
        if is_union
        else [annotation]
    )


def _is_block(kind: Any) -> bool:
    return inspect.isclass(kind) and issubclass(kind, BaseModel)


def _type_in_words(annotation: Any) -> str:
    words: list[str] = []
    for option in _options(annotation):
        if get_origin(option) is Literal:
            words += map(_value, get_args(option))
        else:
            words.append("block" if _is_block(option) else TYPE_NAMES[get_origin(option) or option])
    return " or ".join(words)


def _value(value: Any) -> str:
    if value is None or value is MISSING:
        return ""
    return "`{}`".format(json.dumps(value, default=str).replace('"', ""))


PAGES = {
    "keys.md": keys_page,
    "commands.md": commands_page,
    "json.md": json_page,
    "python.md": python_page,
    "parameters.md": parameters_page,
}


def render(name: str) -> str:
    return "\n\n".join([*PAGES[name](), NOTICE]) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (FOLDER / name).write_text(render(name), "utf-8")
