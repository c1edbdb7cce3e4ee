"""Follows the imports of a Python file through the user's own modules, without running it."""

import ast
from collections.abc import Iterator
from pathlib import Path

from ..._hook.libraries import is_library


def own_modules(main: Path, *roots: Path) -> dict[Path, ast.Module]:
    """Parses `main` and the modules that it imports from its folder or from `roots`.

    `main` comes first. A file that cannot be read or parsed is left out.
    """
    found: dict[Path, ast.Module] = {}
    waiting, seen = [main], {main}
    for file in waiting:
        try:
            found[file] = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError, RecursionError):
            continue
        for level, name in _imports(found[file]):
            folders = file.parents[level - 1 : level] if level else (main.parent, *roots)
            for module in (module for folder in folders for module in _files(folder, name)):
                if module not in seen and not is_library(module, folders):
                    seen.add(module)
                    waiting.append(module)
    return found


def uses_ray_train(main: Path) -> bool:
    """Whether `main`, or a module of the user's that it imports, names `ray.train`."""
    for module in own_modules(main).values():
        names = [name for level, name in _imports(module) if not level]
        names += [
            f"{node.value.id}.{node.attr}"
            for node in ast.walk(module)
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
        ]
        if any(name.split(".")[:2] == ["ray", "train"] for name in names):
            return True
    return False


def _imports(module: ast.Module) -> Iterator[tuple[int, str]]:
    """Yields each imported name in full, after the number of its leading dots."""
    statements: list[ast.AST] = [module]
    for node in statements:
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            statements += getattr(node, block, ())
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from ((node.level, prefix + alias.name) for alias in node.names)


def _files(folder: Path, name: str) -> Iterator[Path]:
    """Yields the files under `folder` that importing `name` runs."""
    for part in name.split("."):
        candidates = (folder / f"{part}.py", folder / part / "__init__.py")
        yield from (file for file in candidates if file.is_file())
        folder /= part
