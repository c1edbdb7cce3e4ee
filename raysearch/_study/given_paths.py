"""Finds the config and data files that a function or a program is given.

They are named in its command, its parameters, its config files or its code. A place that it
writes to is no input, and is known by the flag, key or call that names it.
"""

import ast
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._base.files import user_path
from .._space.tree import Choice
from .._trainable.user_code import in_file
from .fingerprints import CONFIG_SUFFIXES, SHELL_SUFFIXES, read_config

Named = tuple[str, str]
"""The flag, key or call that names a path, and the path as it is written."""

_OUTPUT = re.compile(
    r"\b(o|out(put)?s?(dir|file|path)?|save\w*|dump|write\w*|export|to|mkdirs?|makedirs|logs?(dir)?"
    r"|logging|logger|results?|cache|te?mp|project|runs?|\w*writer|(work|exp|experiment|model"
    r"|checkpoints?|ckpt|default root) (dir|folder)|dirpath)\b"
)
_INPUT = re.compile(r"data|config|cfg|label|annot|image|root|read|load|open|csv")
_MODEL_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".keras", ".h5", ".pkl", ".joblib")


def in_command(words: Iterable[str]) -> Iterator[Named]:
    flag = ""
    for word in words:
        name, equals, value = word.partition("=")
        if equals and " " not in name:
            flag = ""
            yield name, value
        elif word.startswith("-"):
            flag = word
        else:
            yield flag, word


def in_shell_text(text: str) -> Iterator[Named]:
    for line in text.replace("\\\n", " ").splitlines():
        with suppress(ValueError):
            yield from in_command(shlex.split(re.sub(r">+", " --out ", line), comments=True))


def in_values(node: Any, key: str = "", depth: int = 0) -> Iterator[Named]:
    """Yield the text in a config or a search space, each of a choice's options included."""
    if isinstance(node, str):
        yield key, node
    elif depth > 20:  # a YAML file can hold itself
        return
    elif isinstance(node, Choice):
        for item in (node.values, node.default, *(node.branches or {}).values()):
            yield from in_values(item, key, depth + 1)
    elif isinstance(node, dict):
        for name, item in node.items():
            yield from in_values(item, f"{key} {name}", depth + 1)
    elif isinstance(node, list):
        for item in node:
            yield from in_values(item, key, depth + 1)


def in_code(modules: Iterable[ast.Module]) -> Iterator[Named]:
    """Yield the literals that code reads: configs, and what a name or a call shows to be data."""
    found = [named for module in modules for named in _literals(module)]
    written = {text for name, text in found if _is_output(name)}
    for name, text in found:
        is_input = text.endswith(CONFIG_SUFFIXES) or _INPUT.search(name.lower())
        if is_input and text not in written and not text.endswith(_MODEL_SUFFIXES):
            yield name, text


def find_paths(named: Iterable[Named], home: Path) -> dict[Path, str]:
    """Return the inputs that exist, each with the text that named it. Configs are followed."""
    found: dict[Path, str] = {}
    waiting = [(name, text, text, (home,)) for name, text in named]
    for name, text, origin, folders in waiting:
        if _is_output(name):
            continue
        for path in (path for folder in folders for path in _existing(text, folder, home)):
            if path in found:
                continue
            found[path] = origin
            inner = in_values(read_config(path))
            if path.suffix in SHELL_SUFFIXES and path.is_file():
                inner = in_shell_text(path.read_text(errors="replace"))
            # A list of labels holds thousands of names, where a config holds a few paths.
            paths = [
                pair for pair in inner if "/" in pair[1] or "." in pair[1] or _is_data(pair[0])
            ]
            if len(paths) <= 200:
                waiting += [(key, value, origin, (home, path.parent)) for key, value in paths]
    return found


def _existing(text: str, folder: Path, home: Path) -> Iterator[Path]:
    """Yield what `text` names, unless that is the whole project, or holds it."""
    text = str(place[0]) if (place := in_file(text)) else text
    if not text.strip() or "\0" in text or len(text) > 1000 or text.startswith(("/dev", "/proc")):
        return
    path = Path(os.path.normpath(folder / user_path(text)))
    while not os.path.exists(path) and re.search(r"[*?]", str(path)):  # noqa: PTH110
        path = path.parent  # a glob stands for the folder that it searches
    if os.path.exists(path) and not home.is_relative_to(path):  # noqa: PTH110
        yield path


def _is_output(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()
    return bool(_OUTPUT.search(words))


def _is_data(name: str) -> bool:
    return bool(re.search(r"data|path|dir|root|train|val|test", name.lower()))


def _literals(module: ast.Module) -> Iterator[Named]:
    """Yield each string with the names around it: of its variable, its call and its keyword."""
    waiting: list[tuple[ast.AST, str]] = [(module, "")]
    for node, name in waiting:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield name, node.value
        elif isinstance(node, ast.Call):
            texts = [str(a.value) for a in node.args if isinstance(a, ast.Constant)]
            modes = [*texts, *(getattr(k.value, "value", "") for k in node.keywords)]
            called = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            if called == "open" and any(re.fullmatch(r"[wax][bt+]*", str(m)) for m in modes):
                called = "write"
            inner = " ".join([name, called, *(text for text in texts if text.startswith("-"))])
            waiting += [(child, inner) for child in (node.func, *node.args)]
            waiting += [(k.value, f"{inner} {k.arg}") for k in node.keywords if k.arg != "help"]
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            waiting.append((node.value, getattr(target, "id", None) or getattr(target, "attr", "")))
        elif isinstance(node, ast.Subscript):  # the key in config["data"] is no path
            waiting.append((node.value, name))
        elif not isinstance(node, ast.JoinedStr):
            waiting += [(child, name) for child in ast.iter_child_nodes(node)]
