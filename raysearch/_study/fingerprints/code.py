"""Fingerprints of source files, which ignore comments, docstrings and layout."""

import ast
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .hashes import digest

SHELL_SUFFIXES = (".sh", ".bash")
SCRIPT_SUFFIXES = (".py", *SHELL_SUFFIXES, ".R", ".jl", ".lua")


def version_of(source: Mapping[str, bytes]) -> str:
    """Name a stored copy of the source. Unlike a fingerprint, it changes with any byte."""
    return hashlib.sha256(repr(sorted(source.items())).encode()).hexdigest()[:8]


def of_script(file: Path) -> str:
    return _of_source(file.name, file.read_bytes())


def of_quoted_source(module: bytes) -> str:
    """Fingerprint the source that the file of a pickled object quotes in its comments."""
    lines = [line[2:] for line in module.splitlines() if line.startswith(b"#")]
    indent = b"if True:\n" if lines and lines[0].startswith(b" ") else b""
    return _of_source("quoted.py", indent + b"\n".join(lines))


def _of_source(name: str, content: bytes) -> str:
    """Fingerprint a Python file by its syntax tree, and any other script by its lines."""
    if name.endswith(".py"):
        with suppress(SyntaxError, ValueError, RecursionError):
            return of_syntax_tree(ast.parse(content))
    lines = [line.strip() for line in content.splitlines()]
    return digest(line for line in lines if line and not line.startswith(b"#"))


def of_syntax_tree(tree: ast.Module) -> str:
    """Fingerprint a module. Unlike `ast.dump`, this is the same in every version of Python."""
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
