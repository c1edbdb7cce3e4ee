"""Fingerprints of code, configs and data, which ignore comments, layout and a file's place."""

import ast
import hashlib
import json
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ..._base.files import data_files

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
SHELL_SUFFIXES = (".sh", ".bash")
SCRIPT_SUFFIXES = (".py", *SHELL_SUFFIXES, ".R", ".jl", ".lua")

_PARSED_BYTES, _BLOCK_BYTES, _BLOCKS = 2**20, 2**18, 256
# A change to a compressed file nearly always shows in its size, so fewer of those are read.
_COMPRESSED = (".jpg", ".jpeg", ".png", ".webp", ".heic", ".avif", ".mp4", ".mkv", ".webm", ".mov")
_READ_BYTES, _READ_COMPRESSED_BYTES = 2**30, 2**26
NEVER_DATA = (".cache", ".lock", ".log", ".pyc", ".tmp", ".swp", ".md", ".ipynb")


def digest(parts: Iterable[Any]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(repr(part).encode())
    return total.hexdigest()[:12]


def of_source(name: str, content: bytes) -> str:
    """Fingerprint a Python file by its syntax tree, and any other script by its lines."""
    if name.endswith(".py"):
        with suppress(SyntaxError, ValueError, RecursionError):
            return of_syntax_tree(ast.parse(content))
    lines = [line.strip() for line in content.splitlines()]
    return digest(line for line in lines if line and not line.startswith(b"#"))


def read_config(file: Path) -> Any:
    """Return what a small YAML, JSON or TOML file holds, or None for any other file."""
    suffix = file.suffix.lower()
    with suppress(OSError, ValueError, RecursionError, yaml.YAMLError):
        if suffix not in CONFIG_SUFFIXES or file.stat().st_size > _PARSED_BYTES:
            return None
        if suffix == ".json":
            return json.loads(file.read_bytes())
        if suffix == ".toml":
            return tomllib.loads(file.read_text("utf-8-sig"))
        # This loader takes any tag, and leaves every value as the text that was written.
        documents = list(yaml.load_all(file.read_bytes(), yaml.BaseLoader))
        return documents[0] if len(documents) == 1 else documents
    return None


def files_in(path: Path) -> dict[str, Path]:
    """List the files that count as the content of a file or a folder, by their relative names."""
    if not path.is_dir():
        is_input = path.is_file() and path.suffix not in NEVER_DATA and path.stat().st_size > 0
        return {"": path} if is_input else {}
    files = [file for file in data_files(path) if file.suffix not in NEVER_DATA]
    return {
        file.relative_to(path).as_posix(): file
        for file in files
        if file.is_file() and not is_search_space(file)
    }


def of_files(files: Mapping[str, Path]) -> str:
    """Fingerprint files by their names and content.

    Each file type has its own allowance of bytes, so that labels are read whole however many
    images lie beside them. A type that exceeds it counts by its sizes and a sample of its content.
    """
    by_type: dict[str, dict[str, Path]] = defaultdict(dict)
    for name, file in sorted(files.items()):
        by_type[file.suffix.lower()][name] = file
    parts: list[Any] = []
    for suffix, group in sorted(by_type.items()):
        sizes = {name: _size_of(file) for name, file in group.items()}
        if sum(sizes.values()) <= (
            _READ_COMPRESSED_BYTES if suffix in _COMPRESSED else _READ_BYTES
        ):
            parts += [(name, _of_file(file)) for name, file in group.items()]
        else:
            sample = list(group.values())[:: max(1, len(group) // _BLOCKS)]
            blocks = max(2, _BLOCKS // len(sample))
            parts += [sizes, *(_of_blocks(file, blocks) for file in sample)]
    return digest(parts)


def _size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:  # it has just been deleted
        return 0


def _of_file(file: Path) -> str:
    try:
        if file.suffix in (".py", *SHELL_SUFFIXES):
            return of_source(file.name, file.read_bytes())
        if (config := read_config(file)) is not None:
            with suppress(TypeError, ValueError):  # a YAML file can hold itself
                return digest([json.dumps(config, sort_keys=True, default=str)])
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _of_blocks(file: Path, count: int) -> str:
    """Read evenly spaced blocks. The last holds the checksums of a zip archive, such as `.npz`."""
    total = hashlib.sha256()
    with suppress(OSError), file.open("rb") as stream:
        last = max(0, file.stat().st_size - _BLOCK_BYTES)
        for start in sorted({last * index // (count - 1) for index in range(count)}):
            stream.seek(start)
            total.update(stream.read(_BLOCK_BYTES))
    return total.hexdigest()


def of_syntax_tree(tree: ast.Module) -> str:
    """`ast.dump` differs between versions of Python, so empty fields are left out here."""
    # For docopt, the docstring holds the program's default values.
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    keeps_docstrings = any(alias.name == "docopt" for node in imports for alias in node.names)
    parts: list[Any] = []
    waiting: list[Any] = [tree]
    for node in waiting:
        if not isinstance(node, ast.AST):
            parts.append(node)
            continue
        parts.append(type(node).__name__)
        for name in node._fields:
            value = getattr(node, name, None)
            if type(value) is not list:
                value = [] if value is None or name == "kind" else [value]
            elif name == "body" and not keeps_docstrings:
                value = [statement for statement in value if not _is_bare_text(statement)]
            if value:
                parts += name, len(value)
                waiting += value
    return digest([parts])


def _is_bare_text(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def is_search_space(file: Path) -> bool:
    """A search space may lie among the data, and its ranges and budget may be edited."""
    config = read_config(file) if file.suffix in (".yml", ".yaml") else None
    return (
        isinstance(config, dict)
        and bool(config.keys() & {"params", "parameters"})
        and bool(config.keys() & {"trainable", "command", "program"})
    )
