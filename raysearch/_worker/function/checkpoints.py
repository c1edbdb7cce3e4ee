"""Stages the checkpoints that a function reports, and gives one back when it resumes."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._base.errors import InputError
from ..._base.files import write_whole
from ..._search.run import signed
from ..._study.format1.checkpoints import packed_files
from ..._study.trial_files import RESUME_FROM, Checkpoint
from ..._trainable.readers.state_file import read_state, save_state
from .. import generators
from ..job import LoopJob
from ..loop import collectives
from ..messages import Device, Segment
from ..workdir.live_files import copy_file, link_file


class FunctionCheckpoints:
    """The checkpoints of a function's trial: each a state, or the path of a file or a folder."""

    def __init__(self, job: LoopJob, device: Device, segment: Segment, scratch: Path) -> None:
        self._job, self._device, self._files = job, device, segment.files
        self._given, self._copy = segment.checkpoint, scratch / f"checkpoint-{device.rank}"
        self._best = segment.best_loss if segment.start else math.inf
        self._resumes = False

    def load(self) -> Any:
        """Returns the checkpoint to resume from, if any. A function that asks can be paused."""
        is_first_call, self._resumes = not self._resumes, True
        if not self._given:
            return None
        resume = _read_resume(self._given.resume)
        if is_first_call and "random" in resume:  # or each segment would draw the same numbers
            own = resume.get("random_by_rank", {}).get(self._device.rank, resume["random"])
            generators.set_state(own, self._device.name)
        if self._given.weights.is_dir():
            for name, file in _files_of(self._given.weights).items():
                link_file(file, self._copy / name)  # the driver deletes it when a newer one comes
            return self._copy / resume["file"]
        return read_checkpoint(self._given.weights, self._copy)

    def stage(self, checkpoint: Any, metrics: Mapping[str, float]) -> Checkpoint | None:
        """Writes the checkpoint, unless the driver would only delete it. All workers call this."""
        path = Path(checkpoint) if isinstance(checkpoint, os.PathLike) else None
        if path and not path.exists():
            raise FileNotFoundError(f"There is no checkpoint at {path}. Save it before the report.")
        files = _files_of(path) if path else {}
        offers = collectives.from_all(
            self._device, (checkpoint is not None, [*files], self._resumes)
        )
        resumable = offers[0][2]
        if not any(offer[0] for offer in offers) or not self._is_kept(metrics, resumable):
            return None

        is_folder = any(offer[1] for offer in offers) or path is not None
        weights = self._files.stage("") if is_folder else self._files.stage()
        staged = Checkpoint(weights, self._files.stage() if resumable else None)
        if is_folder:
            self._gather(files, set(offers[0][1]), weights)
        elif self._device.rank == 0:
            save_state(checkpoint, weights)
        if staged.resume:
            first, *others = collectives.from_all(
                self._device, generators.get_state(self._device.name)
            )
            resume = {"random": first, "random_by_rank": dict(enumerate(others, 1))}
            resume["file"] = path.name if path and path.is_file() else ""
            if self._device.rank == 0:
                save_state(resume, staged.resume)
        return staged

    def _is_kept(self, metrics: Mapping[str, float], resumable: bool) -> bool:
        if self._job.metric not in metrics:
            return True
        loss = signed(metrics[self._job.metric], self._job.mode)
        is_best, self._best = loss <= self._best, min(loss, self._best)
        return self._job.retention.wants_model(is_best=is_best, is_latest=True, resumable=resumable)

    def _gather(self, files: Mapping[str, Path], of_first: set[str], folder: Path) -> None:
        """As in Ray Train, the files of all workers make one checkpoint."""
        if self._device.rank == 0:
            folder.mkdir()
            for name, file in files.items():
                copy_file(file, folder / name)
        if self._device.workers > 1:
            shard = {
                name: file.read_bytes() for name, file in files.items() if name not in of_first
            }
            for contents in collectives.to_first(self._device, shard):
                _write_files(contents, folder)


def read_checkpoint(file: Path, folder: Path) -> Any:
    """Return the state in a checkpoint's file. One that packs files gives `folder`, with those."""
    if (files := packed_files(state := read_state(file))) is None:
        return state
    _write_files(files, folder)
    return folder


def _write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"The checkpoint names a file outside its folder: {name}")
        write_whole(folder / name, content)


def _files_of(path: Path) -> dict[str, Path]:
    if path.is_file():
        return {path.name: path}
    return {file.relative_to(path).as_posix(): file for file in path.rglob("*") if file.is_file()}


def _read_resume(part: Path | None) -> dict[str, Any]:
    """Read a checkpoint's resume part. That of another study's model only names its main file."""
    if part is None:
        return {}
    return {"file": (part / RESUME_FROM).read_text()} if part.is_dir() else read_state(part)
