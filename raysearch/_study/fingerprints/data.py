"""Fingerprints of data and configs, which do not depend on where the files lie."""

import hashlib
import json
import tomllib
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ..._base.files import data_files
from .code import SCRIPT_SUFFIXES, SHELL_SUFFIXES, of_script
from .hashes import digest, short_hash

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_PARSED_BYTES = 2**20
"""A larger file with a config's suffix is taken for data."""
_BLOCK_BYTES, _BLOCKS = 2**18, 256
"""The size and the number of the blocks that are read of data too large to read whole."""
_OUTLINED_FILES, _OUTLINED_BYTES = 8, 2**20
"""An outline reads so many files, and so much of each."""
# A change to a compressed file nearly always shows in its size, so fewer of those are read.
_COMPRESSED = (".jpg", ".jpeg", ".png", ".webp", ".heic", ".avif", ".mp4", ".mkv", ".webm", ".mov")
_READ_BYTES, _READ_COMPRESSED_BYTES = 2**30, 2**26
NEVER_DATA = (".cache", ".lock", ".log", ".pyc", ".tmp", ".swp", ".md", ".ipynb")


def read_config(file: Path) -> Any:
    """Return what a small YAML, JSON or TOML file holds, or None for any other file."""
    suffix = file.suffix.lower()
    with suppress(OSError, ValueError, RecursionError, yaml.YAMLError):
        if suffix not in CONFIG_SUFFIXES or file.stat().st_size > _PARSED_BYTES:
            return None
        if suffix == ".json":
            return json.loads(file.read_bytes())
        if suffix == ".toml":
            return tomllib.loads(file.read_text("utf-8-sig"))
        # This loader takes any tag, and leaves every value as the text that was written.
        documents = list(yaml.load_all(file.read_bytes(), yaml.BaseLoader))
        return documents[0] if len(documents) == 1 else documents
    return None


def files_in(path: Path) -> dict[str, Path]:
    """List the files that count as the content of a file or a folder, by their relative names."""
    if not path.is_dir():
        is_input = path.is_file() and path.suffix not in NEVER_DATA and path.stat().st_size > 0
        return {"": path} if is_input else {}
    files = [file for file in data_files(path) if file.suffix not in NEVER_DATA]
    return {
        file.relative_to(path).as_posix(): file
        for file in files
        if file.is_file() and not is_search_space(file)
    }


def of_files(files: Mapping[str, Path]) -> str:
    """Fingerprint files by their names and content.

    Each file type has its own allowance of bytes, so that labels are read whole however many
    images lie beside them. A type that exceeds it counts by its sizes and a sample of its content.
    """
    by_type: dict[str, dict[str, Path]] = defaultdict(dict)
    for name, file in sorted(files.items()):
        by_type[file.suffix.lower()][name] = file
    parts: list[Any] = []
    for suffix, group in sorted(by_type.items()):
        sizes = {name: _size_of(file) for name, file in group.items()}
        if sum(sizes.values()) <= (
            _READ_COMPRESSED_BYTES if suffix in _COMPRESSED else _READ_BYTES
        ):
            parts += [(name, _of_file(file)) for name, file in group.items()]
        else:
            sample = list(group.values())[:: max(1, len(group) // _BLOCKS)]
            blocks = max(2, _BLOCKS // len(sample))
            parts += [sizes, *(_of_blocks(file, blocks) for file in sample)]
    return digest(parts)


def of_input(files: Mapping[str, Path]) -> str:
    """Fingerprint what trials read under one name: a script, a list of folders, or other files."""
    if (file := files.get("")) and file.suffix in SCRIPT_SUFFIXES:
        with suppress(OSError):
            return of_script(file)
    return digest(sorted(files)) if all(key.endswith("/") for key in files) else of_files(files)


def outline(path: Path) -> str:
    """Describe a file or a folder by its sizes and first bytes. A study is named after this."""
    if path.is_file():
        return f"a file of {path.stat().st_size} bytes ({short_hash(_of_start(path))})"
    files = data_in(path)
    names = [file.relative_to(path).as_posix() for file in files]
    return f"a folder of {outline_files(names, files)}"


def outline_files(names: list[str], files: list[Path]) -> str:
    listing = [(name, file.stat().st_size) for name, file in zip(names, files, strict=True)]
    starts = [_of_start(file) for file in files[:_OUTLINED_FILES]]
    return f"{len(files)} files ({short_hash([listing, starts])})"


def data_in(path: Path) -> list[Path]:
    files = data_files(path) if path.is_dir() else [path]
    return [file for file in files if file.is_file() and is_data(file)]


def is_data(file: Path) -> bool:
    """Tell a class's data from the search space and the code, which may lie among it."""
    return file.suffix not in (".py", ".yml", ".yaml")


def _of_start(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.sha256(file.read(_OUTLINED_BYTES)).hexdigest()
    except OSError:
        return "unreadable"


def _size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:  # it has just been deleted
        return 0


def _of_file(file: Path) -> str:
    try:
        if file.suffix in (".py", *SHELL_SUFFIXES):
            return of_script(file)
        if (config := read_config(file)) is not None:
            with suppress(TypeError, ValueError):  # a YAML file can hold itself
                return digest([json.dumps(config, sort_keys=True, default=str)])
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _of_blocks(file: Path, count: int) -> str:
    """Read evenly spaced blocks. The last holds the checksums of a zip archive, such as `.npz`."""
    total = hashlib.sha256()
    with suppress(OSError), file.open("rb") as stream:
        last = max(0, file.stat().st_size - _BLOCK_BYTES)
        for start in sorted({last * index // (count - 1) for index in range(count)}):
            stream.seek(start)
            total.update(stream.read(_BLOCK_BYTES))
    return total.hexdigest()


def is_search_space(file: Path) -> bool:
    """A search space may lie among the data, and its ranges and budget may be edited."""
    config = read_config(file) if file.suffix in (".yml", ".yaml") else None
    return (
        isinstance(config, dict)
        and bool(config.keys() & {"params", "parameters"})
        and bool(config.keys() & {"trainable", "command", "program"})
    )
