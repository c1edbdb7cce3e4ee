"""Keeps what a study ran with: the resolved file, the trainable's source and package versions."""

import ast
import hashlib
import inspect
import platform
import sys
from importlib.metadata import distributions
from pathlib import Path

from .._base.files import write_whole
from .._space.space import Space
from .._trainable.user_code import find_trainable, in_file
from .folder import StudyFolder


def keep_source(folder: StudyFolder, space: Space) -> str:
    """Returns the version of the source, which names its copy under `setup/source`."""
    source = _scripts(space) if space.settings.command else _source(space.settings.trainable)
    version = hashlib.sha256(repr(sorted(source.items())).encode()).hexdigest()[:8]
    for name, content in source.items():
        if not (copy := folder.setup / "source" / version / name).exists():
            write_whole(copy, content)
    return version


def keep_setup(folder: StudyFolder, space: Space) -> None:
    write_whole(folder.space, space.to_yaml().encode())
    packages = {f"{package.name}=={package.version}" for package in distributions()}
    lines = [f"# Python {platform.python_version()}", *sorted(packages, key=str.lower), ""]
    listing = "\n".join(lines).encode()
    packages_file = folder.setup / "packages.txt"
    if packages_file.exists() and (old := packages_file.read_bytes()) != listing:
        write_whole(
            folder.setup / f"packages-before-{hashlib.sha256(old).hexdigest()[:8]}.txt", old
        )
    write_whole(packages_file, listing)


def _source(reference: str) -> dict[str, bytes]:
    """A user's file with the neighbours that it imports anywhere, or a registered package whole."""
    if place := in_file(reference):
        main = place[0].resolve()
        root, files = main.parent, _imported_from(main)
    else:
        top = sys.modules[find_trainable(reference).__module__.partition(".")[0]]
        main = Path(inspect.getfile(top))
        root = main.parent
        files = set(root.rglob("*.py")) if hasattr(top, "__path__") else {main}
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in files}


def _scripts(space: Space) -> dict[str, bytes]:
    """The scripts that a command names in its folder, with the neighbours that they import."""
    root = space.folder.resolve()
    named = [(root / word).resolve() for word in space.settings.command or () if len(word) < 200]
    scripts = [p for p in named if p.suffix in (".py", ".sh") and p.is_relative_to(root)]
    files = {file for script in scripts if script.is_file() for file in _imported_from(script)}
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in files}


def _imported_from(main: Path) -> set[Path]:
    found, waiting = {main}, [main]
    while waiting:
        try:
            nodes = list(ast.walk(ast.parse(waiting.pop().read_bytes())))
        except (SyntaxError, ValueError):
            continue
        names = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
        names += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module]
        for top in {name.partition(".")[0] for name in names} - {"raysearch"}:
            beside = {*main.parent.glob(f"{top}.py"), *(main.parent / top).rglob("*.py")}
            waiting += beside - found
            found |= beside
    return found
