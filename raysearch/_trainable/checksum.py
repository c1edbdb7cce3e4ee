"""The CRC-32 in a checkpoint's header. It covers the whole file, with its own digits as zeros."""

import re
import zlib

_ZEROS = b"00000000"
BLANK = f"crc32 {_ZEROS.decode()}"
_DIGITS = re.compile(rb'"raysearch\.state":"\[\\"crc32 (.{8})', re.DOTALL)


def filled_in(content: bytes) -> bytes:
    found, view = _find(content), memoryview(content)
    assert found
    return b"".join([view[: found.start(1)], _digits(content, found), view[found.end(1) :]])


def is_present(content: bytes) -> bool:
    """Any other safetensors file has none."""
    return content.find(b'"raysearch.state"', 8, _header_end(content)) >= 0


def holds(content: bytes) -> bool:
    return (found := _find(content)) is not None and found[1] == _digits(content, found)


def _find(content: bytes) -> re.Match[bytes] | None:
    return _DIGITS.search(content, 8, _header_end(content))


def _header_end(content: bytes) -> int:
    return 8 + min(len(content), int.from_bytes(content[:8], "little"))


def _digits(content: bytes, found: re.Match[bytes]) -> bytes:
    crc, view = 0, memoryview(content)
    for part in (view[: found.start(1)], _ZEROS, view[found.end(1) :]):
        crc = zlib.crc32(part, crc)
    return b"%08x" % crc
