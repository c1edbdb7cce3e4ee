"""Finds the user's own code behind a search space, without running it."""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from ..._hook.libraries import is_library
from ..._space.code_kind import CodeKind
from ..._space.program.imports import own_modules
from ..._space.space import Space
from ..._trainable.user_code import in_file
from ..fingerprints.code import SCRIPT_SUFFIXES
from .given_paths import find_paths, in_settings, in_values


def code_root(space: Space) -> Path | None:
    """Return the folder that the names of source files are relative to. A built-in has none."""
    if place := in_file(space.settings.trainable):
        return place[0].resolve().parent
    return space.folder.resolve() if space.kind is CodeKind.PROGRAM else None


def find_user_code(space: Space, modules: Iterable[Path] = ()) -> dict[Path, ast.Module | None]:
    """Return the scripts that a space names and the user's modules that they import, parsed.

    An object from Python adds `modules`.
    """
    home, scripts = space.folder.resolve(), list(modules)
    if place := in_file(space.settings.trainable):
        scripts.insert(0, place[0].resolve())
    if space.kind.has_own_loop:
        texts = in_settings(space.settings, space.tree)
        scripts += _run_as_modules(texts, home)
    else:  # a class's data is in its study's identity, but not a data function
        texts = list(filter(in_file, in_values(space.tree)))
    scripts += [path for path in find_paths(texts, home) if path.suffix in SCRIPT_SUFFIXES]
    return _with_imports(scripts, home)


def _with_imports(scripts: list[Path], home: Path) -> dict[Path, ast.Module | None]:
    found: dict[Path, ast.Module | None] = {}
    waiting = list(scripts)
    for script in waiting:
        if script in found or not script.is_file():
            continue
        found[script] = None
        if script.suffix == ".py":
            roots = _import_roots(script, home)
            modules = own_modules(script, *roots)
            new = [file for file in modules if not found.get(file)]
            found |= {file: modules[file] for file in new}
            waiting += [f for file in new for f in _imported_by_name(file, [script.parent, *roots])]
    return found


def _import_roots(script: Path, home: Path) -> list[Path]:
    """Return where a script's own modules may lie, besides its folder.

    Many a script adds another folder to `sys.path`, and many a project is installed from `src`.
    """
    listed = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    roots = [home, home / "src", *(home / entry for entry in listed)]
    for call in re.findall(r"sys\.path\.\w+\((.*)", script.read_text(errors="replace")):
        texts = re.findall(r"""["']([\w./-]{1,200})["']""", call)
        roots += [script.parent.parent, script.parent.joinpath(*texts), home.joinpath(*texts)]
    # Our own package is known by its `score_version`, also where it is run from a clone.
    ours = Path(__file__).resolve().parents[3]
    resolved = dict.fromkeys(root.resolve() for root in roots)
    return [root for root in resolved if root != ours and not is_library(root)]


def _imported_by_name(file: Path, roots: list[Path]) -> Iterator[Path]:
    """Yield the modules that `import_module(f"models.{name}")` may import: all of that package."""
    text = file.read_text(errors="replace")
    if "import_module(" not in text and "__import__(" not in text:
        return
    for name in sorted(set(re.findall(r"""["'](\w{1,80}(?:\.\w{1,80})*)\.["'{%]""", text))):
        for package in (root.joinpath(*name.split(".")) for root in roots):
            yield from sorted(package.glob("*.py"))


def _run_as_modules(words: list[str], home: Path) -> Iterator[Path]:
    for flag, text in pairwise(words):
        if flag == "-m" and re.fullmatch(r"[\w.]{1,200}", text):
            for stem in (root.joinpath(*text.split(".")) for root in (home, home / "src")):
                yield from (Path(f"{stem}.py"), stem / "__init__.py", stem / "__main__.py")
