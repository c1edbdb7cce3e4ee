"""Writing and listing files."""

import os
from pathlib import Path

_STRAYS = (".", "__MACOSX", "__pycache__", "Thumbs.db")


def write_whole(path: Path, content: bytes) -> None:
    """A crash leaves either the old file or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.part")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def data_files(folder: Path) -> list[Path]:
    """The files under a folder, in name order and through links, less strays and studies."""
    files = []
    seen = {folder.resolve()}
    for parent, folders, names in os.walk(folder, followlinks=True):
        if "study.json" in names:
            folders.clear()
            continue
        paths = [Path(parent, name) for name in sorted(folders) if not name.startswith(_STRAYS)]
        folders[:] = [path.name for path in paths if path.resolve() not in seen]
        seen.update(path.resolve() for path in paths)
        files += [Path(parent, name) for name in names if not name.startswith(_STRAYS)]
    return sorted(files)
