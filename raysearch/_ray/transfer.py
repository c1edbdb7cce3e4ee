"""Copies a trial's files between the driver and a worker on another node, through Ray."""

import os
import shutil
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import ray

from .._base.files import remove, written_whole
from .._study.trial_files import TrialFiles
from .._worker.messages import End, Result, Segment, Waiting

_CHUNK_BYTES = 32 * 2**20  # a checkpoint may be larger than the object store

T = TypeVar("T")


@dataclass(frozen=True)
class Shipment:
    """Files of one trial, as references to their chunks in Ray's object store."""

    origin: Path
    """The trial's folder on the sender's node."""
    files: dict[str, tuple[os.stat_result, list[Any]]] = field(default_factory=dict)
    """Each file's status and chunks, by its path in that folder."""
    output: list[Any] = field(default_factory=list)
    """The chunks to append to output.txt."""

    def unpack(self, folder: Path) -> None:
        """Write the files into the trial's folder on this node."""
        for name, (status, chunks) in self.files.items():
            with written_whole(folder / name) as staged:
                staged.touch(status.st_mode)
                with staged.open("wb") as file:
                    for chunk in chunks:
                        file.write(ray.get(chunk))
                # A resumed program's files are told from half-written ones by their times.
                os.utime(staged, ns=(status.st_atime_ns, status.st_mtime_ns))
        if self.output:
            with TrialFiles(folder).output.open("ab") as file:
                for chunk in self.output:
                    file.write(ray.get(chunk))

    def relocate(self, message: T, folder: Path) -> T:
        """Point a segment's or a result's checkpoint at its copy in `folder`."""
        if checkpoint := getattr(message, "checkpoint", None):
            moved = checkpoint.relocated(self.origin, folder)
            return replace(message, checkpoint=moved)  # type: ignore[type-var]
        return message


def _chunks(file: BinaryIO) -> list[Any]:
    return [ray.put(chunk) for chunk in iter(lambda: file.read(_CHUNK_BYTES), b"")]


def pack(folder: Path, paths: Iterable[Path]) -> Shipment:
    files = {}
    for path in paths:
        for file in path.rglob("*") if path.is_dir() else [path]:
            if file.is_file() and not file.is_symlink():
                with file.open("rb") as opened:
                    chunks = _chunks(opened)
                files[file.relative_to(folder).as_posix()] = file.stat(), chunks
    return Shipment(folder, files)


def pack_segment(segment: Segment) -> Shipment:
    """Pack what a trial needs in order to resume."""
    parts = [*segment.checkpoint.parts, segment.files.saved] if segment.checkpoint else []
    return pack(segment.folder, parts)


class Mirror:
    """A worker's copy of the folder of the trial that it is running."""

    def __init__(self, root: Path) -> None:
        self._root, self._lock = root, threading.Lock()
        self._files: TrialFiles | None = None
        self._output_sent = 0

    def begin(self, segment: Segment, shipment: Shipment) -> Segment:
        """Return the segment as this node is to run it. A waiting trial keeps its folder."""
        folder = self._root / segment.trial
        if self._files is None:
            shutil.rmtree(self._root, ignore_errors=True)
            folder.mkdir(parents=True)
            shipment.unpack(folder)
            self._files, self._output_sent = TrialFiles(folder), 0
        return replace(shipment.relocate(segment, folder), folder=folder)

    def new_output(self) -> Shipment | None:
        """Pack what the trial has printed since the last call."""
        with self._lock:
            if self._files is None or not self._files.output.exists():
                return None
            with self._files.output.open("rb") as file:
                file.seek(self._output_sent)
                output, self._output_sent = _chunks(file), file.tell()
            return Shipment(self._files.path, output=output) if output else None

    def pack_result(self, result: Result) -> Shipment:
        """Pack a result's checkpoint, the new output and, once the code has ended, its files."""
        assert self._files
        checkpoint = getattr(result, "checkpoint", None)
        staged = checkpoint.parts if checkpoint else []
        paths = [*staged, self._files.saved] if _has_ended(result) else staged
        shipment = pack(self._files.path, paths)
        for path in staged:
            remove(path)
        if printed := self.new_output():
            shipment = replace(shipment, output=printed.output)
        self.release_after(result)
        return shipment

    def release_after(self, result: Result) -> None:
        """Once the code has ended, let the next segment replace the folder."""
        if _has_ended(result):
            with self._lock:
                self._files = None


def _has_ended(result: Result) -> bool:
    return isinstance(result, End) and not isinstance(result, Waiting)
