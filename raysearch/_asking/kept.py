"""Keeps a program's parser between commands, until the program's code changes."""

import hashlib
import json
import os
import shutil
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from .. import __version__
from .._base.environment import search_path
from .._base.files import write_whole
from .._space.program.parsers import Parser

_LARGEST_READ = 2**20
"""A larger file is data, which decides no flag."""


@dataclass(frozen=True)
class _Entry:
    parser: Parser
    files: dict[str, str]
    """The checksum of each file that the program had read by the time it answered."""
    params: str
    """That of the parameters with which it was asked."""


_ENTRY = TypeAdapter(_Entry)


class KeptParser:
    """The place in the user's cache for the parser of one command in one folder."""

    def __init__(self, command: list[str], home: Path, config: str | None, params: Any) -> None:
        program = shutil.which(command[0], path=search_path())
        # Installing or removing a package changes the time of the folder that holds them.
        packages = Path(sysconfig.get_path("purelib")).stat().st_mtime_ns
        key = [__version__, command, str(home), config, program, packages, os.getenv("PYTHONPATH")]
        self._file, self._params = kept_folder() / f"{_checksum(key)}.json", _checksum(params)

    def read(self) -> Parser | None:
        """Return None if there is no answer that still holds."""
        try:
            entry = _ENTRY.validate_json(self._file.read_bytes())
        except (OSError, ValueError):
            return None
        if entry.parser.follows_values and entry.params != self._params:
            return None
        return entry.parser if _checksums(entry.files) == entry.files else None

    def write(self, parser: Parser, files: Iterable[str]) -> None:
        with suppress(OSError):  # with no cache, the program is simply asked again
            content = _ENTRY.dump_json(_Entry(parser, _checksums(files), self._params))
            write_whole(self._file, content, 0o600)  # a flag's default may be a key


def kept_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "raysearch", "parsers").expanduser()


def _checksums(files: Iterable[str]) -> dict[str, str]:
    found = {}
    for file in map(Path, files):
        with suppress(OSError):
            if file.stat().st_size <= _LARGEST_READ and file.parts[1] not in ("proc", "sys"):
                found[str(file)] = hashlib.sha256(file.read_bytes()).hexdigest()
    return found


def _checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:32]
