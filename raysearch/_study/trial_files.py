"""A trial's folder: its checkpoints, pictures and output. It is also its MLflow artifact folder."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .._base.files import write_whole
from .._trainable import checksum


@dataclass(frozen=True)
class Checkpoint:
    """Two safetensors files: the model, and the rest of what it takes to go on training."""

    weights: bytes
    resume: bytes

    def write(self, paths: tuple[Path, Path]) -> None:
        write_whole(paths[0], self.weights)
        write_whole(paths[1], self.resume)

    @classmethod
    def read(cls, paths: tuple[Path, Path]) -> Self | None:
        """None if a file is gone or damaged. An error that may pass must not cost the trial."""
        try:
            contents = [path.read_bytes() for path in paths]
        except FileNotFoundError:
            return None
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(paths[0].parents[1])) from error
        return cls(*contents) if all(map(checksum.holds, contents)) else None


@dataclass(frozen=True)
class TrialFiles:
    path: Path

    def weights(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step_{step:06d}.safetensors"

    def resume(self, step: int) -> Path:
        return self.path / "resume" / f"step_{step:06d}.safetensors"

    def pictures(self, step: int) -> list[Path]:
        return sorted(self.path.glob(f"pictures/*_{step:06d}.png"))

    @property
    def output(self) -> Path:
        return self.path / "output.txt"

    @property
    def saved(self) -> Path:
        """What `${trial_dir}` names: where a function or a program saves files of its own."""
        return self.path / "files"

    def stop(self, step: int) -> tuple[Path, Path]:
        """The checkpoint of a stop has names of its own, since a report may come at that step."""
        stem = self.path / "resume" / f"stop_{step:06d}"
        return stem.with_suffix(".weights.safetensors"), stem.with_suffix(".safetensors")

    def report(self, step: int) -> tuple[Path, Path]:
        return self.weights(step), self.resume(step)

    def write_pictures(self, step: int, pictures: Mapping[str, bytes]) -> None:
        for name, png in pictures.items():
            stem = re.sub(r"[^\w-]", "_", name)[:100]
            write_whole(self.path / "pictures" / f"{stem}_{step:06d}.png", png)

    def append_output(self, text: str) -> None:
        if text:
            self.path.mkdir(parents=True, exist_ok=True)
            with self.output.open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)

    def keep(self, kept: Collection[Path]) -> None:
        """Delete all other checkpoints."""
        for path in [*self.path.glob("checkpoints/*step_*"), *self.path.glob("resume/*st[eo]p_*")]:
            if path not in kept:
                path.unlink()
