"""Tells whether a video file ends before its container says that it should.

A decoder reads such a file as a shorter video, with no error. Its count of frames is no guide:
whole files that were trimmed, or whose frame rate varies, also hold fewer than they declare.
"""

from pathlib import Path
from typing import BinaryIO

_MP4_CONTENT = (b"mdat", b"moov", b"moof")  # other bytes at the end may be a phone's own trailer
_MATROSKA, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def is_cut_off(path: Path) -> bool:
    """Compare a file's size with its declared length. An MPEG stream declares none."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(256)
        if head[4:8] in (b"ftyp", b"wide", b"free", *_MP4_CONTENT):
            return _mp4_end(file, size) > size
        if head.startswith(b"RIFF"):
            return _avi_end(file, size) > size
        if head.startswith(_MATROSKA):
            return _matroska_end(head) > size
        if head.startswith(b"GIF8"):
            file.seek(max(0, size - 256))
            return not file.read().rstrip(b"\0\r\n").endswith(b"\0;")
    return False


def _mp4_end(file: BinaryIO, size: int) -> int:
    place = end = 0
    while place + 8 <= size:
        file.seek(place)
        box = file.read(16)
        length = int.from_bytes(box[:4])
        if length == 1:
            length = int.from_bytes(box[8:])
        if length < 8:  # 0 means that it runs to the end of the file
            break
        place += length
        if box[4:8] in _MP4_CONTENT:
            end = place
    return end


def _avi_end(file: BinaryIO, size: int) -> int:
    """Add up the RIFF chunks: a file over 1 GB has several. One from a pipe declares no length."""
    end = 0
    while end < size:
        file.seek(end)
        chunk = file.read(8)
        if chunk[:4] != b"RIFF" or chunk[4:] == b"\xff" * 4:
            break
        end += 8 + int.from_bytes(chunk[4:], "little")
    return end


def _matroska_end(head: bytes) -> int:
    before, found, after = head.partition(_MATROSKA_SEGMENT)
    if not after:
        return 0
    width = 9 - after[0].bit_length()  # leading zeros give the width of the length
    unknown = 2 ** (7 * width) - 1  # as a live recording declares
    length = int.from_bytes(after[:width]) & unknown
    return 0 if length == unknown else len(before + found) + width + length
