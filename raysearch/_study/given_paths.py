"""Finds the scripts, configs and data that a function or a program is given.

They are named in its command, its parameters, its config files or its code. A place that it
writes to is no input, and is known by the flag, key or call that names it.
"""

import ast
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._base.files import user_path
from .._space.tree import Choice
from .._trainable.user_code import in_file
from .fingerprints import CONFIG_SUFFIXES, NEVER_DATA, SHELL_SUFFIXES, read_config

Named = tuple[str, str]
"""The flag, key or call that names a path, and the path as it is written."""

_OUTPUT = re.compile(
    r"\b(o|out(put)?s?(dir|file|path)?|save\w*|dump|write\w*|export|to|mkdirs?|makedirs|logs?(dir)?"
    r"|logging|logger|results?|cache|te?mp|project|runs?|\w*writer|(work|exp|experiment|model"
    r"|checkpoints?|ckpt|default root) (dir|folder)|dirpath|dir (checkpoints?|ckpt))\b"
)
_INPUT = re.compile(r"data|config|cfg|label|annot|image|root|read|load|open|csv")
WRITE_MODE = re.compile(r"[wax][bt+]*")
_LIKE_A_PATH = re.compile(r"(?=.*\w)[\w ./~+-]{1,300}")
_SYSTEM = ("/dev/", "/proc/", "/sys/", "/etc/")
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


def in_code(
    modules: Mapping[Path, ast.Module], home: Path, more: Iterable[Named] = ()
) -> Iterator[Named]:
    """Yield the paths in literals that code reads: configs, and what looks like data.

    `more` holds the literals of code that has no file.
    """
    found = [(file, *named) for file, module in modules.items() for named in _literals(module)]
    found += [(home / "notebook", *named) for named in more]
    found = [(file, name, text) for file, name, text in found if _LIKE_A_PATH.fullmatch(text)]
    written = {text for _, name, text in found if _is_output(name)}
    for file, name, text in found:
        is_input = "/" in text or text.endswith(CONFIG_SUFFIXES) or _INPUT.search(name.lower())
        if not is_input or text in written or _is_output(text.strip("./").partition("/")[0]):
            continue
        if text.endswith((*_MODEL_SUFFIXES, *NEVER_DATA)):
            continue
        if text.startswith(("/", "~")) and not _INPUT.search(f"{name} {text}".lower()):
            continue
        for path in (
            path for folder in (home, file.parent) for path in _existing(text, folder, home)
        ):
            is_package = any(module.parent == path for module in modules)
            if not is_package and not path.name.startswith("."):
                yield "", str(path)


def find_paths(named: Iterable[Named], home: Path) -> dict[Path, str]:
    """Return the inputs that exist, each with the text that named it. Configs are followed."""
    found: dict[Path, str] = {}
    waiting = [(name, text, text, home) for name, text in named]
    for name, text, origin, folder in waiting:
        if _is_output(name):
            continue
        paths = [path for base in (home, folder) for path in _existing(text, base, home)]
        for path in paths or _by_other_names(text, home):
            if path not in found:
                found[path] = origin
                waiting += [(key, value, origin, path.parent) for key, value in _named_in(path)]
    return found


def _named_in(path: Path) -> list[Named]:
    """Return the paths and modules that a config, a folder of configs or a shell script names."""
    if path.is_dir():
        is_config = path.name.lower().startswith(("conf", "cfg"))
        return [pair for f in path.rglob("*.y*ml") for pair in _named_in(f)] if is_config else []
    if path.suffix in SHELL_SUFFIXES and path.is_file():
        return list(in_shell_text(path.read_text(errors="replace")))
    values = in_values(read_config(path))
    paths = [(key, text) for key, text in values if "/" in text or "." in text or _is_data(key)]
    # A list of labels holds thousands of names, where a config holds a few paths.
    return paths if path.suffix != ".json" or len(paths) <= 200 else []


def _existing(text: str, folder: Path, home: Path) -> Iterator[Path]:
    """Yield what `text` names, unless that is the whole project, or holds it."""
    text = str(place[0]) if (place := in_file(text)) else text
    if not text.strip() or "\0" in text or len(text) > 1000 or text.startswith(_SYSTEM):
        return
    path = Path(os.path.normpath(folder / user_path(text)))
    while not os.path.exists(path) and re.search(r"[*?]", str(path)):  # noqa: PTH110
        path = path.parent  # a glob stands for the folder that it searches
    if os.path.exists(path) and not home.is_relative_to(path):  # noqa: PTH110
        yield path


def _by_other_names(text: str, home: Path) -> list[Path]:
    """Find a config that the program looks up by its bare name, or the module of a dotted name."""
    if not re.fullmatch(r"[\w-]{1,80}(\.[\w-]{1,80})+", text):
        return []
    if text.endswith(CONFIG_SUFFIXES):
        return [file for file in sorted(home.glob(f"*/{text}")) if not _is_output(file.parent.name)]
    stems = [root.joinpath(*text.split(".")) for root in (home, home / "src")]
    files = [
        Path(f"{each}{end}")
        for stem in stems
        for each in (stem, stem.parent)
        for end in (".py", "/__init__.py")
    ]
    return [file for file in files if file.is_file()]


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
            if called == "open" and any(WRITE_MODE.fullmatch(str(m)) for m in modes):
                called = "write"
            inner = " ".join([name, called, *(text for text in texts if text.startswith("-"))])
            waiting += [(child, inner) for child in (node.func, *node.args)]
            waiting += [(k.value, f"{inner} {k.arg}") for k in node.keywords if k.arg != "help"]
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            waiting.append((node.value, getattr(target, "id", None) or getattr(target, "attr", "")))
        elif isinstance(node, ast.Subscript):  # the key in config["data"] is no path
            waiting.append((node.value, name))
        elif not isinstance(node, ast.JoinedStr | ast.Name):
            waiting += [(child, name) for child in ast.iter_child_nodes(node)]
