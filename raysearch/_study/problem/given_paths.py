"""Finds the files and folders that a command, its parameters and its configs name.

Code in C, and a shell program, read files where we cannot see it. What they are given stands in.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._base.files import user_path
from ..._hook.libraries import is_library
from ..._space.params.tree import Choice
from ..._space.settings import Settings
from ..._space.yaml.macros import expand
from ..._trainable.user_code import in_file
from ..fingerprints.code import SHELL_SUFFIXES
from ..fingerprints.data import read_config

SYSTEM = ("/dev/", "/proc/", "/sys/", "/etc/", "/run/", "/var/cache/", "/var/lib/")
_MOST_IN_JSON = 200
"""A list of labels holds thousands of names, where a config holds a few."""
_LONGEST_PATH = 1000
_DEEPEST = 20  # a YAML file can hold itself


def in_settings(settings: Settings, params: Any) -> list[str]:
    """Return the texts that code is given: its commands' words, its config and its parameters."""
    variables = {f"envvar:{name}": value for name, value in os.environ.items()}
    commands = expand([settings.command or [], *(settings.evaluate or [])], variables)
    words = [text for command in commands for text in _in_command(command)]
    return [*words, *in_values([settings.config, params])]


def in_values(node: Any, depth: int = 0) -> Iterator[str]:
    """Yield the text in a config or a search space, each of a choice's options included."""
    if isinstance(node, str):
        yield node
    elif isinstance(node, Choice):
        yield from in_values([node.values, node.default, node.branches], depth + 1)
    elif isinstance(node, dict | list | tuple) and depth <= _DEEPEST:
        for item in node.values() if isinstance(node, dict) else node:
            yield from in_values(item, depth + 1)


def find_paths(texts: Iterable[str], home: Path) -> list[Path]:
    """Return the paths that exist. Those in a config or a shell script among them are added."""
    found: dict[Path, None] = {}
    waiting = [(text, home) for text in texts]
    for text, folder in waiting:
        for base in dict.fromkeys([home, folder if text.strip("./") else home]):
            if (path := _existing(text, base, home)) and path not in found:
                found[path] = None
                waiting += [(inner, path.parent) for inner in dict.fromkeys(_named_in(path))]
    return list(found)


def _in_command(words: Iterable[str]) -> Iterator[str]:
    for word in words:
        name, equals, value = word.partition("=")
        yield value if equals and " " not in name else word
        if " " in word.strip():  # as in `bash -c "..."`
            yield from _in_shell_text(word)


def _in_shell_text(text: str) -> Iterator[str]:
    for line in text.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):
            yield from _in_command(word for word in list(lexer) if word != text)


def _named_in(path: Path) -> list[str]:
    if path.suffix in SHELL_SUFFIXES:
        with suppress(OSError):
            return list(_in_shell_text(path.read_text(errors="replace")))
    texts = list(in_values(read_config(path)))
    return texts if path.suffix != ".json" or len(texts) <= _MOST_IN_JSON else []


def _existing(text: str, folder: Path, home: Path) -> Path | None:
    """Return what `text` names, unless that is the whole project, or holds it."""
    text = str(place[0]) if (place := in_file(text)) else text
    if not text.strip() or "\0" in text or len(text) > _LONGEST_PATH or text.startswith(SYSTEM):
        return None
    path = Path(os.path.normpath(folder / user_path(text)))
    while not os.path.exists(path) and re.search(r"[*?]", str(path)):  # noqa: PTH110
        path = path.parent  # a glob stands for the folder that it searches
    if not os.path.exists(path) or home.is_relative_to(path) or is_library(path):  # noqa: PTH110
        return None
    return path
