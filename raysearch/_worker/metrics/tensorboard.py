"""TensorBoard's event files as a source of metrics.

Only scalars are needed, so the few fields that hold them are decoded here. The libraries that
read these files take a second to import, and TensorBoard itself may not be installed.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from .folders import Folders, GrowingFile
from .records import Field, Record

# Field numbers of event.proto, summary.proto and tensor.proto.
_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _CONTENT, _FLOATS, _DOUBLES = 1, 4, 5, 6
_FORMATS = {1: "<f", 2: "<d"}
"""By TensorFlow's number for the type."""

_HEAD, _TAIL = 12, 4
"""An event stands between its length and two checksums."""


def is_event_file(name: str) -> bool:
    return ".tfevents." in name.rpartition("/")[2]


class TensorBoard:
    """Follows every event file. Each folder of them is a run, with series of its own."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self.active = False
        self.flushed_to = 0.0
        """The time of the newest scalar. Writers hold later ones back for up to two minutes."""

    def read(self, ended: bool) -> Iterator[Record]:
        records: list[Record] = []
        for file in self._folders.written(ended):
            if is_event_file(file.name):
                self.active = True
                with suppress(OSError):
                    records += _records(file) if file.changed(ended) else []
        self.flushed_to = max([self.flushed_to, *(record.at for record in records)])
        yield from sorted(records, key=lambda record: record.at)


def _records(file: GrowingFile) -> Iterator[Record]:
    run = PurePosixPath(file.name).parent
    size = file.path.stat().st_size
    with file.path.open("rb") as stream:
        stream.seek(file.offset)
        while len(head := stream.read(_HEAD)) == _HEAD:
            length = struct.unpack_from("<Q", head)[0]
            if file.offset + _HEAD + length + _TAIL > size:
                return
            body = stream.read(length + _TAIL)
            file.advance(head + body)
            with suppress(ValueError, IndexError, TypeError, KeyError, struct.error):
                event = dict(_fields(memoryview(body)[:length]))
                step = event.get(_STEP, 0)
                scalars = [_scalar(value) for _, value in _fields(event.get(_SUMMARY, b""))]
                for field in filter(None, scalars):
                    yield Record(
                        fields=[field],
                        at=struct.unpack("<d", event[_WALL_TIME])[0],
                        step=(step,),
                        deliberate=True,
                        origin=tuple(part.lower() for part in run.parts),
                        sample=f"{run}: {field.name} at step {step}",
                    )


def _scalar(message: memoryview) -> Field | None:
    value = dict(_fields(message))
    if _SIMPLE_VALUE in value:
        form, content = "<f", value[_SIMPLE_VALUE]
    else:
        tensor = dict(_fields(value.get(_TENSOR, b"")))
        form = _FORMATS.get(tensor.get(_DTYPE, 0), "")
        content = tensor.get(_CONTENT) or tensor.get(_FLOATS) or tensor.get(_DOUBLES) or b""
    if not form or len(content) != struct.calcsize(form):
        return None
    number = struct.unpack(form, content)[0]
    return Field(bytes(value[_TAG]).decode(), _as_logged(number) if form == "<f" else number)


def _as_logged(number: float) -> float:
    """Returns the shortest decimal that gives this 32-bit float: 0.9, and not 0.89999998."""
    for digits in range(6, 10):
        short = float(f"{number:.{digits}g}")
        with suppress(OverflowError):
            if struct.pack("<f", short) == struct.pack("<f", number):
                return short
    return number


def _fields(message: Any) -> Iterator[tuple[int, Any]]:
    """Yields the number and the value of each field of a protocol buffer."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 0:
            value, at = _varint(message, at)
        else:
            size, at = _varint(message, at) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], at)
            value, at = message[at : at + size], at + size
        yield key >> 3, value


def _varint(message: Any, at: int) -> tuple[int, int]:
    number = shift = 0
    while True:
        byte, at = message[at], at + 1
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return number, at
