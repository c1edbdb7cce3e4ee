"""The CRC-32 in a checkpoint's header. It covers the whole file, with its own digits as zeros."""

import re
import zlib
from pathlib import Path

_ZEROS = b"00000000"
BLANK = f"crc32 {_ZEROS.decode()}"
_DIGITS = re.compile(rb'"raysearch\.state":"\[\\"crc32 (.{8})', re.DOTALL)
_CHUNK, _LARGEST_HEADER = 2**20, 100_000_000  # safetensors refuses a larger header


def fill_in(path: Path) -> None:
    """Write the checksum into a file that has `BLANK` in its place."""
    found = _DIGITS.search(_header(path))
    assert found
    digits = _digits(path, found)
    with path.open("r+b") as file:
        file.seek(found.start(1))
        file.write(digits)


def is_present(path: Path) -> bool:
    """Tell our checkpoints from other safetensors files, which have no checksum."""
    return b'"raysearch.state"' in _header(path)


def holds(path: Path) -> bool:
    found = _DIGITS.search(_header(path))
    return found is not None and found[1] == _digits(path, found)


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        length = file.read(8)  # a safetensors file begins with the length of its header
        return length + file.read(min(int.from_bytes(length, "little"), _LARGEST_HEADER))


def _digits(path: Path, found: re.Match[bytes]) -> bytes:
    crc = zlib.crc32(found.string[: found.start(1)] + _ZEROS)
    with path.open("rb") as file:
        file.seek(found.end(1))
        while chunk := file.read(_CHUNK):
            crc = zlib.crc32(chunk, crc)
    return b"%08x" % crc
