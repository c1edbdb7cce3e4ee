"""Lets the record survive damage to any one file: each has a hidden copy beside it, with checksums.

The file itself stays plain, for people and other tools to read.
"""

import json
import logging
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._base.files import write_whole

log = logging.getLogger("raysearch")

_SEAL = b'{"crc32": "%08x", '
_SEAL_LENGTH = len(_SEAL % 0)


def sealed(values: dict[str, Any]) -> bytes:
    """Return a line of JSON whose first key, `crc32`, is the checksum of the line without it."""
    line = json.dumps(values).encode()
    return _SEAL % zlib.crc32(line) + line[1:]


def is_sealed(line: bytes) -> bool:
    """Say whether `sealed` made this very line."""
    return line.startswith(_SEAL % zlib.crc32(b"{" + line[_SEAL_LENGTH:]))


def unsealed(line: bytes) -> dict[str, Any]:
    """Return the values of a line for which `is_sealed` holds."""
    return json.loads(b"{" + line[_SEAL_LENGTH:])


def copy_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.copy")


def is_stored(path: Path) -> bool:
    return path.is_file() or copy_of(path).is_file()


def write_twice(path: Path, text: str) -> None:
    """Write a small file and its copy. The copy is what counts, so it comes first."""
    mend(copy_of(path), sealed({"text": text}))
    write_whole(path, text.encode())


def read_checked(path: Path) -> bytes:
    """Return what `write_twice` wrote. The file is read only if its copy is damaged or missing."""
    with suppress(OSError):
        if is_sealed(line := copy_of(path).read_bytes()):
            return unsealed(line)["text"].encode()
    return path.read_bytes()


def restore(path: Path) -> None:
    """Write again whichever of a file and its copy is damaged or missing."""
    with suppress(FileNotFoundError, UnicodeError):  # neither is of use
        text = read_checked(path).decode()
        mend(copy_of(path), sealed({"text": text}))
        if mend(path, text.encode()):
            log.warning("%s differed from its checked copy, and was restored.", path.name)


def mend(path: Path, content: bytes) -> bool:
    """Write the file unless it has this content, and say whether that was needed."""
    with suppress(OSError):
        if path.read_bytes() == content:
            return False
    write_whole(path, content)
    return True
