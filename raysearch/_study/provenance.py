"""Keeps what a study ran with: the resolved file, the trainable's source and package versions."""

import hashlib
import inspect
import platform
import sys
from importlib.metadata import distributions
from pathlib import Path

from .._files import write_whole
from .._kit.user_code import find_trainable, in_file
from .._space.space import Space
from .folder import StudyFolder


def keep_setup(folder: StudyFolder, space: Space) -> str:
    """Returns the version of the source, which names its copy under `setup/source`."""
    write_whole(folder.space, space.to_yaml().encode())
    source = _source(space.settings.trainable)
    packages = {f"{package.name}=={package.version}" for package in distributions()}
    lines = [f"# Python {platform.python_version()}", *sorted(packages, key=str.lower), ""]
    listing = "\n".join(lines).encode()
    version = hashlib.sha256(repr(sorted(source.items())).encode()).hexdigest()[:8]
    for name, content in source.items():
        if not (copy := folder.setup / "source" / version / name).exists():
            write_whole(copy, content)
    packages_file = folder.setup / "packages.txt"
    if packages_file.exists() and (old := packages_file.read_bytes()) != listing:
        write_whole(
            folder.setup / f"packages-before-{hashlib.sha256(old).hexdigest()[:8]}.txt", old
        )
    write_whole(packages_file, listing)
    return version


def _source(reference: str) -> dict[str, bytes]:
    """The trainable's file and the modules of its folder, or its package, that are imported."""
    trainable = find_trainable(reference)
    if place := in_file(reference):
        main = place[0].resolve()
        root = main.parent
    else:
        main = Path(inspect.getfile(trainable))
        package = sys.modules[trainable.__module__.partition(".")[0]]
        root = Path(package.__file__ or main).parent
    files = {main}
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        if file.suffix == ".py" and file.is_relative_to(root) and file.is_file():
            # A module imported from `root` is named by its path there; an environment or a
            # library that merely lies below the folder is not.
            top = file.relative_to(root).parts[0].removesuffix(".py")
            ours = top == name.partition(".")[0] != "raysearch"
            if ours if place else hasattr(package, "__path__"):
                files.add(file)
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in files}
