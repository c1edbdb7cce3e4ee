"""A trial's folder, which holds its record, checkpoints, pictures and output.

It is also the trial's artifact folder in MLflow.
"""

import re
import uuid
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TextIO

from .._base.errors import InputError
from .._base.files import move_durably, remove, write_whole
from .._trainable.readers import checksum
from .trial import Checksums, Report

RESUME_FROM = "checkpoint.txt"
"""In the resume part of a program's checkpoint, the file that names what `${checkpoint}` is."""

_TENSORS = ".safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """The files of a checkpoint. Each part is one safetensors file, or a folder of any files."""

    weights: Path
    """The model."""
    resume: Path | None = None
    """The rest of what it takes to resume training. None if the trial cannot resume from here."""

    @property
    def parts(self) -> list[Path]:
        return [self.weights, self.resume] if self.resume else [self.weights]

    def relocated(self, old: Path, new: Path) -> Self:
        """Return the same files in another copy of the trial's folder."""
        return type(self)(*(new / part.relative_to(old) for part in self.parts))


@dataclass(frozen=True)
class TrialFiles:
    """The folder of one trial, with the path of each of its files."""

    path: Path

    @property
    def record(self) -> Path:
        return self.path / "record.jsonl"

    @property
    def output(self) -> Path:
        return self.path / "output.txt"

    @property
    def saved(self) -> Path:
        """The folder that `${trial_dir}` names, where a function or a program saves its files."""
        return self.path / "files"

    @property
    def staging(self) -> Path:
        """The folder where a worker leaves checkpoints until the driver gives them their names."""
        return self.path / ".staging"

    def stage(self, suffix: str = _TENSORS) -> Path:
        """Return a new path for a worker to write. With an empty suffix, it is for a folder."""
        self.staging.mkdir(parents=True, exist_ok=True)
        return self.staging / f"{uuid.uuid4().hex}{suffix}"

    def weights(self, step: int) -> Path:
        return self._stored("checkpoints", f"step_{step:06d}")

    def resume(self, step: int) -> Path:
        return self._stored("resume", f"step_{step:06d}")

    def report(self, step: int) -> Checkpoint:
        return Checkpoint(self.weights(step), self.resume(step))

    def stop(self, step: int) -> Checkpoint:
        """Return the checkpoint made at Ctrl-C. It lies apart from a report's at that step."""
        stem = self.path / "resume" / f"stop_{step:06d}"
        return Checkpoint(stem.with_suffix(f".weights{_TENSORS}"), stem.with_suffix(_TENSORS))

    def store(self, staged: Checkpoint, target: Checkpoint) -> Checkpoint:
        """Move a staged checkpoint to its place, and return where it now lies."""
        places = [
            place.with_suffix(part.suffix)
            for part, place in zip(staged.parts, target.parts, strict=False)
        ]
        for part, place in zip(staged.parts, places, strict=True):
            move_durably(part, place)
        return Checkpoint(*places)

    def checksums(self, parts: Iterable[Path]) -> Checksums:
        """Read the files in those parts of a checkpoint that are folders."""
        files = sorted(file for part in parts for file in part.rglob("*") if file.is_file())
        return {file.relative_to(self.path).as_posix(): _size_and_crc(file) for file in files}

    def is_whole(self, checkpoint: Checkpoint, checksums: Checksums) -> bool:
        """Check that no file is gone or damaged. Other read errors may pass, so they are raised."""
        recorded = {self.path / name: value for name, value in checksums.items()}
        try:
            return all(
                all(_size_and_crc(f) == recorded[f] for f in recorded if f.is_relative_to(part))
                and (part.is_dir() or checksum.holds(part))
                for part in checkpoint.parts
            )
        except FileNotFoundError:
            return False
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from error

    def check_model(self, report: Report | None) -> None:
        """Raise `InputError` if the model of a report is no longer as it was stored."""
        if report and report.model:
            weights = self.path.joinpath(*Path(report.model.file).parts[:2])
            if not self.is_whole(Checkpoint(weights), report.model.checksums):
                raise InputError(
                    f"The checkpoint {weights} is damaged: its checksum does not match. Restore it "
                    "from a copy, or use another trial. `raysearch train STUDY` trains a study's "
                    "winner again."
                )

    def models(self) -> list[Path]:
        return list(self.path.glob("checkpoints/step_*"))

    def resume_files(self) -> list[Path]:
        return list(self.path.glob("resume/st[eo]p_*"))

    def resume_steps(self) -> list[int]:
        """Return the steps of the reports that still have their resume file, in order."""
        found = (re.match(r"step_(\d+)", path.name) for path in self.resume_files())
        return sorted({int(match[1]) for match in found if match})

    def delete_checkpoints(self) -> None:
        for path in [*self.models(), *self.resume_files()]:
            remove(path)

    def pictures(self, step: int) -> list[Path]:
        """Return the latest pictures by a step. A program need not draw at every report."""
        named = (re.search(r"_(\d+)\.png$", file.name) for file in self.path.glob("pictures/*"))
        latest = max(
            (int(match[1]) for match in named if match and int(match[1]) <= step), default=0
        )
        return sorted(self.path.glob(f"pictures/*_{latest:06d}.png"))

    def write_pictures(self, step: int, pictures: Mapping[str, bytes]) -> None:
        for name, png in pictures.items():
            stem = re.sub(r"[^\w-]", "_", name)[:100]
            write_whole(self.path / "pictures" / f"{stem}_{step:06d}.png", png)

    def open_output(self) -> TextIO:
        """Open output.txt for appending. Each line reaches the file as it is written."""
        self.path.mkdir(parents=True, exist_ok=True)
        return self.output.open("a", buffering=1, encoding="utf-8", errors="replace")

    def append_output(self, text: str) -> None:
        if text:
            with self.open_output() as file:
                file.write(text)

    def last_lines(self, count: int = 12, most_bytes: int = 4000) -> list[str]:
        if not self.output.exists():
            return []
        with self.output.open("rb") as file:
            file.seek(max(0, self.output.stat().st_size - most_bytes))
            return file.read().decode(errors="replace").splitlines()[-count:]

    def _stored(self, folder: str, stem: str) -> Path:
        path = self.path / folder / stem
        return path if path.is_dir() else path.with_suffix(_TENSORS)


def _size_and_crc(path: Path) -> list[int]:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            crc = zlib.crc32(chunk, crc)
        return [file.tell(), crc]
