"""A trial's folder: its checkpoints, pictures and output. It is also its MLflow artifact folder."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .._files import write_whole
from .._kit import checksum


@dataclass(frozen=True)
class Checkpoint:
    """Two safetensors files: the model, and the rest of what it takes to go on training."""

    weights: bytes
    resume: bytes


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

    def write(self, step: int, checkpoint: Checkpoint, pictures: Mapping[str, bytes]) -> None:
        write_whole(self.weights(step), checkpoint.weights)
        write_whole(self.resume(step), checkpoint.resume)
        for name, png in pictures.items():
            stem = re.sub(r"[^\w-]", "_", name)[:100]
            write_whole(self.path / "pictures" / f"{stem}_{step:06d}.png", png)

    def append_output(self, text: str) -> None:
        if text:
            self.path.mkdir(parents=True, exist_ok=True)
            with self.output.open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)

    def read(self, step: int) -> Checkpoint | None:
        """None if a file is gone or damaged."""
        try:
            contents = self.weights(step).read_bytes(), self.resume(step).read_bytes()
        except OSError:
            return None
        return Checkpoint(*contents) if all(map(checksum.holds, contents)) else None

    def keep(self, weights: Iterable[int], resume: Iterable[int]) -> None:
        """Delete the checkpoints of all other steps. To resume takes a step's weights too."""
        kept = {self.weights(step) for step in weights}
        kept |= {file(step) for step in resume for file in (self.weights, self.resume)}
        for path in [*self.path.glob("checkpoints/*step_*"), *self.path.glob("resume/*step_*")]:
            if path not in kept:
                path.unlink()
