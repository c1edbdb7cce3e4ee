"""The user's code and small data, packed for nodes that do not share this machine's disk."""

import hashlib
import os
import shutil
import tempfile
from contextlib import chdir, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ..._base.files import walk_files
from ..._space.space import Space
from ..._study.problem.given_paths import in_values
from ..._trainable.user_code import in_file, registered_names

# All of it is held in memory and sent to every node, hence these limits.
_DATA_BYTES = 256 * 2**20
"""The most data that travels, in all."""
_FOLDER_BYTES = 32 * 2**20
"""Of a larger folder of code, only the .py files travel."""
_MOST_FILES = 20_000


@dataclass(frozen=True)
class WorkingDir:
    """The files that travel to other nodes, as with the `working_dir` of Ray's own jobs."""

    files: dict[str, bytes]
    """By absolute path. A node lays them out alike under a folder of its own."""
    executable: tuple[str, ...]
    folders: tuple[str, ...]
    """Those with the user's code."""
    left_behind: tuple[str, ...]
    """Too large to travel: every node must have them at the same paths."""

    def unpack(self, cache: Path) -> Path:
        """Write the files under `cache`, once for each node, and return their root."""
        digest = hashlib.sha256(ascii((self.executable, self.folders, self.left_behind)).encode())
        for name, content in sorted(self.files.items()):
            digest.update(ascii((name, len(content))).encode() + content)
        root = cache / digest.hexdigest()[:16]
        if not root.is_dir():
            cache.mkdir(parents=True, exist_ok=True)
            staging = Path(tempfile.mkdtemp(dir=cache))
            for name, content in self.files.items():
                (file := Path(f"{staging}{name}")).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
                file.chmod(0o700 if name in self.executable else 0o600)
            with suppress(OSError):  # another worker got there first
                staging.rename(root)
            shutil.rmtree(staging, ignore_errors=True)
        for folder in self.folders:
            _link_the_rest(Path(folder), Path(f"{root}{folder}"))
        return root

    def relocate(self, value: Any, root: Path) -> Any:
        """Return `value` with each path that travelled pointing at its copy."""
        if isinstance(value, dict):
            return {key: self.relocate(item, root) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self.relocate(item, root) for item in value)
        if (path := _named_path(value)) is None or str(path) in self.left_behind:
            return value
        return f"{root}{value}" if os.path.exists(f"{root}{path}") else value  # noqa: PTH110


def pack(space: Space) -> WorkingDir:
    """Pack the user's code, and as many of the space's paths as fit, the smallest first."""
    texts = in_values([space.settings.trainable, space.tree])
    named = {path for text in texts if (path := _named_path(text)) and path.exists()}
    folders = {path.parent for path in named if path.suffix == ".py"}
    if folders or space.settings.trainable not in registered_names():
        folders.add(space.folder)
    with chdir(space.folder):
        led_to = space.spec.data_paths(space.example)
    files: set[Path] = set()
    for folder in folders:
        found = list(islice(walk_files(folder), _MOST_FILES))
        files |= (
            {f for f in found if f.suffix == ".py"} if _size(found) > _FOLDER_BYTES else {*found}
        )

    groups = {path: _files_of(path) for path in named}
    if data := _named_path(getattr(space.example, "data", None)):
        groups[data] = [*groups.get(data, ()), *(file for p in led_to for file in _files_of(p))]
    room, left = _DATA_BYTES, []
    for path, group in sorted(groups.items(), key=lambda item: _size(item[1])):
        if len(group) < _MOST_FILES and _size(group) <= room:
            files, room = files | {*group}, room - _size(group)
        else:
            left.append(str(path))
    readable = (file for file in files if file.is_file() and os.access(file, os.R_OK))
    content = {os.path.normpath(file): file.read_bytes() for file in readable}
    executable = tuple(sorted(name for name in content if os.access(name, os.X_OK)))
    return WorkingDir(content, executable, tuple(sorted(map(str, folders))), tuple(left))


def _named_path(value: Any) -> Path | None:
    if not isinstance(value, str | Path) or not str(value).startswith("/"):
        return None
    return place[0] if (place := in_file(value)) else Path(value)


def _files_of(path: Path) -> list[Path]:
    return list(islice(walk_files(path), _MOST_FILES)) if path.is_dir() else [path]


def _size(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.is_file())


def _link_the_rest(original: Path, copy: Path) -> None:
    """Where the node does have the folder, code finds the large files that stayed in it."""
    copy.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        for entry in original.iterdir():
            if (twin := copy / entry.name).is_dir() and not twin.is_symlink():
                _link_the_rest(entry, twin)
            elif not twin.exists() and not entry.name.startswith((".", "__pycache__")):
                with suppress(FileExistsError):
                    twin.symlink_to(entry)
