"""Has a worker import a class's code as it stood when the run began, whatever is edited later."""

import os
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from types import CodeType

from ..._space.space import Space
from ..._study.problem.user_files import code_root, find_user_code


def read_code(space: Space) -> dict[str, bytes]:
    """Read a class's files, by their real paths. A built-in trainable has none."""
    files = find_user_code(space) if code_root(space) else ()
    return {str(file.resolve()): file.read_bytes() for file in files}


def pin_code(sources: Mapping[str, bytes]) -> None:
    """Serve these files from memory to every later import in this process.

    The modules keep their own `__file__`, so they still find what lies beside them.
    """
    from_disk = SourceFileLoader.get_code
    names = {os.path.basename(path) for path in sources}  # noqa: PTH119

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        path = loader.path
        if path.rpartition("/")[2] in names and (real := os.path.realpath(path)) in sources:
            return loader.source_to_code(sources[real], path)
        return from_disk(loader, fullname)

    if sources:
        SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
