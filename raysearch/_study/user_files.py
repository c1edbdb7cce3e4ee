"""Finds the user's own code behind a search space, without running it."""

import ast
import os
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from .._space.imports import own_modules
from .._space.space import Space
from .._trainable.user_code import in_file
from .fingerprints import SHELL_SUFFIXES
from .given_paths import Named, find_paths, in_command, in_shell_text, in_values

_SCRIPT_SUFFIXES = (".py", *SHELL_SUFFIXES, ".R", ".jl", ".js", ".lua", ".m")


def code_root(space: Space) -> Path | None:
    """Return the folder that the names of source files are relative to. A built-in has none."""
    if place := in_file(space.settings.trainable):
        return place[0].resolve().parent
    return space.folder.resolve() if space.settings.command else None


def code_files(space: Space) -> list[Path]:
    """Return the scripts that are run, and the user's modules that they import."""
    scripts = _scripts(space)
    return list(dict.fromkeys([*scripts, *parse_modules(scripts, space.folder)]))


def parse_modules(scripts: list[Path], home: Path) -> dict[Path, ast.Module]:
    """Parse the Python files among `scripts`, and the user's modules that they import."""
    found: dict[Path, ast.Module] = {}
    for script in scripts:
        if script.suffix == ".py" and script not in found:
            found |= own_modules(script, *import_roots(script, home))
    return found


def import_roots(script: Path, home: Path) -> list[Path]:
    """Return where a script's own modules may lie, besides its folder.

    Many a script adds the folder above it to `sys.path`, and many a project is installed in
    place from `src`.
    """
    home = home.resolve()
    listed = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    roots = [home, home / "src", *((home / entry).resolve() for entry in listed)]
    if script.is_file() and b"sys.path" in script.read_bytes():
        roots += [script.parent.parent, *_named_folders(script)]
    return [root for root in dict.fromkeys(roots) if not is_installed(root / "module.py")]


def is_installed(file: Path) -> bool:
    """Whether a file belongs to Python, to an installed package, or to raysearch."""
    ours = Path(__file__).resolve().parents[1]
    return (
        any(part in ("site-packages", "dist-packages") for part in file.parts)
        or file.is_relative_to(sysconfig.get_path("stdlib"))
        or file.is_relative_to(ours)
        or file.parent == ours.parent
    )


def command_words(space: Space) -> list[Named]:
    """Return the command's words, and those of any command within it, as in `bash -c "..."`."""
    named = list(in_command(space.settings.command or ()))
    return [*named, *(inner for _, text in named if " " in text for inner in in_shell_text(text))]


def _scripts(space: Space) -> list[Path]:
    home = space.folder.resolve()
    named = [*command_words(space), *in_values(space.tree)]
    scripts = [place[0].resolve()] if (place := in_file(space.settings.trainable)) else []
    if not space.own_loop:
        named = [(key, text) for key, text in named if in_file(text)]
    for flag, text in named:
        if flag == "-m":
            stems = [root.joinpath(*text.split(".")) for root in (home, home / "src")]
            files = [f for stem in stems for f in (Path(f"{stem}.py"), stem / "__main__.py")]
            scripts += [file for file in files if os.path.isfile(file)]  # noqa: PTH113
    scripts += [
        path
        for path in find_paths(named, home)
        if path.suffix in _SCRIPT_SUFFIXES and path.is_file() and not is_installed(path)
    ]
    return list(dict.fromkeys(scripts))


def _named_folders(script: Path) -> Iterator[Path]:
    """Yield the folders that literals name in a statement which changes `sys.path`."""
    for module in list(own_modules(script).values())[:1]:
        for call in ast.walk(module):
            if isinstance(call, ast.Call) and ast.unparse(call.func).startswith("sys.path."):
                texts = [n.value for n in ast.walk(call) if isinstance(n, ast.Constant)]
                parts = [text for text in texts if isinstance(text, str)]
                yield script.parent.joinpath(*parts).resolve()
