"""Reading, writing and listing files."""

import io
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

_STRAYS = (".", "__MACOSX", "__pycache__", "Thumbs.db")
_NOT_DATA = ("study.json", "pyvenv.cfg")


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Unlike pathlib, it leaves `~draft.yml` as the name that it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_text(path: str | os.PathLike[str]) -> str:
    """A user's text file, in UTF-8 or Notepad's UTF-16, with every line ending as a newline."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return decode_text(content, path)


def decode_text(content: bytes, path: object) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        message = f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8."
        raise InputError(message) from None


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a temporary path to fill with a file or a folder, which then takes the place of `path`.

    A crash leaves either the old file or the new one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield staged
        move_durably(staged, path)
    finally:
        remove(staged)


def write_whole(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write a file atomically. The umask applies to `mode`."""
    with written_whole(path) as staged:
        staged.touch(mode)
        staged.write_bytes(content)


def move_durably(source: Path, target: Path) -> None:
    """Rename a file or a folder once its content is on the disk."""
    for file in source.rglob("*") if source.is_dir() else [source]:
        if file.is_file() and not file.is_symlink():
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        remove(target)
    source.replace(target)


def remove(path: Path) -> None:
    """Delete a file, a link or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def data_files(folder: Path) -> list[Path]:
    """The files under a folder, in name order and through links, less strays and studies."""
    return sorted(walk_files(folder))


def is_stray(name: str) -> bool:
    """Whether a file or a folder is hidden, or was left by an operating system or by Python."""
    return name.startswith(_STRAYS)


def is_walked(folder: str) -> bool:
    """False for a study and for a Python environment, which may lie among the data."""
    return not any(os.path.exists(f"{folder}/{name}") for name in _NOT_DATA)  # noqa: PTH110


def walk_files(folder: Path) -> Iterator[Path]:
    seen = {folder.resolve()}
    for parent, folders, names in os.walk(folder, followlinks=True):
        if any(name in names for name in _NOT_DATA):
            folders.clear()
            continue
        paths = [Path(parent, name) for name in sorted(folders) if not name.startswith(_STRAYS)]
        folders[:] = [path.name for path in paths if path.resolve() not in seen]
        seen.update(path.resolve() for path in paths)
        yield from (Path(parent, name) for name in names if not name.startswith(_STRAYS))
