"""Finds the user's own code and data behind a search space, without running the code."""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .._base.nested import MISSING
from .._hook.libraries import is_library
from .._space.imports import own_modules
from .._space.macros import expand
from .._space.python_objects import will_last
from .._space.space import Space
from .._space.tree import build
from .._trainable.user_code import in_file
from .fingerprints import SHELL_SUFFIXES
from .given_paths import Named, find_paths, in_code, in_command, in_shell_text, in_values

_SCRIPT_SUFFIXES = (".py", *SHELL_SUFFIXES, ".R", ".jl", ".lua")


@dataclass(frozen=True)
class UserFiles:
    code: dict[Path, ast.Module | None]
    """The scripts that are run and the user's modules that they import, parsed if in Python."""
    data: list[Path]
    """The config and data files and folders of a function or a program."""
    options: dict[Path, str]
    """For a file that only an option of a searched choice leads to, that option."""


def code_root(space: Space) -> Path | None:
    """Return the folder that the names of source files are relative to. A built-in has none."""
    if place := in_file(space.settings.trainable):
        return place[0].resolve().parent
    return space.folder.resolve() if space.settings.command else None


def find_user_files(
    space: Space, modules: Iterable[Path] = (), literals: Iterable[Named] = ()
) -> UserFiles:
    """Follow all that a space names. An object from Python adds `modules` and `literals`."""
    home, scripts = space.folder.resolve(), list(modules)
    if place := in_file(space.settings.trainable):
        scripts.insert(0, place[0].resolve())
    if not space.own_loop:  # a class's data is in its study's identity, but not a data function
        scripts += find_paths([pair for pair in in_values(space.tree) if in_file(pair[1])], home)
        return UserFiles(_with_imports(scripts, home, {}), [], {})
    named = [*_command_words(space), *in_values(build(space.tree, lambda leaf: MISSING))]
    paths = find_paths([*named, ("", space.settings.config or "")], home)
    options = {p: o for p, o in find_paths(in_values(space.tree), home).items() if p not in paths}
    scripts += [*_run_as_modules(named, home), *filter(_is_script, paths | options)]
    code = _with_imports(scripts, home, {})
    parsed = {file: module for file, module in code.items() if module and will_last(file)}
    read = find_paths(in_code(parsed, home, literals), home)
    code = _with_imports([path for path in read if _is_script(path)], home, code)
    data = [p for p in paths | options | read if p not in code and not is_library(p)]
    return UserFiles(code, data, options)


def _with_imports(
    scripts: list[Path], home: Path, known: dict[Path, ast.Module | None]
) -> dict[Path, ast.Module | None]:
    found, waiting = dict(known), list(scripts)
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
    ours = Path(__file__).resolve().parents[2]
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


def _command_words(space: Space) -> list[Named]:
    """Return the command's words, and those of any command within it, as in `bash -c "..."`."""
    variables = {f"envvar:{name}": value for name, value in os.environ.items()}
    named = list(in_command(expand(space.settings.command or [], variables)))
    return [*named, *(inner for _, text in named if " " in text for inner in in_shell_text(text))]


def _run_as_modules(named: list[Named], home: Path) -> Iterator[Path]:
    for flag, text in named:
        if flag == "-m" and re.fullmatch(r"[\w.]{1,200}", text):
            for stem in (root.joinpath(*text.split(".")) for root in (home, home / "src")):
                yield from (Path(f"{stem}.py"), stem / "__init__.py", stem / "__main__.py")


def _is_script(path: Path) -> bool:
    return path.suffix in _SCRIPT_SUFFIXES and not is_library(path)
