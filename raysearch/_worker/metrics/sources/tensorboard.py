"""TensorBoard's event files as a source of metrics.

Only scalars are needed, so the few fields that hold them are decoded here. The libraries that
read these files take a second to import, and TensorBoard itself may not be installed.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from ...clock import Moment
from ..records import Field, Record
from .folders import Folders, GrowingFile

# Field numbers of event.proto, summary.proto and tensor.proto.
_WALL_TIME, _STEP, _SUMMARY, _SESSION_LOG = 1, 2, 5, 7
_STATUS, _START = 1, 1
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _CONTENT, _FLOATS, _DOUBLES = 1, 4, 5, 6
_FORMATS = {1: "<f", 2: "<d"}
"""By TensorFlow's number for the type."""

_DAMAGED = (ValueError, IndexError, TypeError, KeyError, struct.error)
_HEAD, _TAIL = 12, 4
"""An event stands between its length and two checksums."""


def is_event_file(name: str) -> bool:
    return ".tfevents." in name.rpartition("/")[2]


class TensorBoard:
    """Follows the writers that the hook hears, and the event files of any other.

    Each folder is a run, with series of its own.
    """

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self.active = False
        self._records: list[Record] = []
        self._heard: set[PurePosixPath] = set()
        self._writers: dict[tuple[PurePosixPath, str, int], object] = {}
        """For each tag and step of a run, the writer that gave it first."""
        self._unnumbered = Counter[tuple[object, str]]()

    def take(self, folder: Path, writer: object, event: bytes, at: Moment) -> None:
        """Takes an event that the program has just given to a writer."""
        if name := self._folders.name_of(folder / "events"):
            self.active = True
            self._heard.add(run := PurePosixPath(name).parent)
            self._add(run, writer, dict(_fields(memoryview(event))), at)

    def read(self, ended: bool) -> Iterator[Record]:
        events = []
        for file in self._folders.written(ended):
            if is_event_file(file.name) and PurePosixPath(file.name).parent not in self._heard:
                self.active = True
                with suppress(OSError):
                    events += (
                        [(*each, file) for each in _events(file)] if file.changed(ended) else []
                    )
        for at, event, file in sorted(events, key=lambda each: (each[0], each[2].name)):
            # Its writer may have held it back, so the count of updates is not known.
            moment = Moment(file.at.order, 0 if file.at.update == 0 else None, at)
            self._add(PurePosixPath(file.name).parent, file.name, event, moment)
        records, self._records = self._records, []
        yield from records

    def _add(self, run: PurePosixPath, writer: object, event: dict[int, Any], at: Moment) -> None:
        origin, step = tuple(part.lower() for part in run.parts), event.get(_STEP, 0)
        with suppress(*_DAMAGED):
            if dict(_fields(event.get(_SESSION_LOG, b""))).get(_STATUS) == _START:
                self._records.append(Record(fields=[], at=at, origin=origin, purges_from=step))
                self._writers = {
                    k: w for k, w in self._writers.items() if k[0] != run or k[2] < step
                }
            scalars = [_scalar(value) for _, value in _fields(event.get(_SUMMARY, b""))]
            for field in filter(None, scalars):
                if self._writers.setdefault((run, field.name, step), writer) != writer:
                    continue  # a second rank
                # Step 0 is also what is written for none. Those are numbered as calls are.
                self._unnumbered[writer, field.name] += not step
                number = step or -self._unnumbered[writer, field.name]
                sample = f"{run}: {field.name} at step {step}"
                self._records.append(
                    Record(
                        fields=[field],
                        at=at,
                        step=(number,),
                        deliberate=True,
                        origin=origin,
                        sample=sample,
                    )
                )


def _events(file: GrowingFile) -> Iterator[tuple[float, dict[int, Any]]]:
    """Yields the time and the fields of each new event in a file."""
    size = file.path.stat().st_size
    with file.path.open("rb") as stream:
        stream.seek(file.offset)
        while len(head := stream.read(_HEAD)) == _HEAD:
            length = struct.unpack_from("<Q", head)[0]
            if file.offset + _HEAD + length + _TAIL > size:
                return
            body = stream.read(length + _TAIL)
            file.advance(head + body)
            with suppress(*_DAMAGED):
                event = dict(_fields(memoryview(body)[:length]))
                yield struct.unpack("<d", event[_WALL_TIME])[0], event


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
    for digits in range(6, 10):  # nine digits tell any two 32-bit floats apart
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
        if key & 7 == 0:  # the lowest 3 bits give the type: a varint, 8 bytes, a length, or 4 bytes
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
