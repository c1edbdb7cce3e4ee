"""What a program's checkpoint stores beside the model, so that the program can resume from it."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePath
from typing import Self

from ..._study.trial_files import RESUME_FROM
from ..workdir.live_files import files_under, final_name
from .kinds import family_of
from .weights import Samples

_FACTS = "facts.json"


@dataclass(frozen=True)
class ResumePoint:
    """The resume part of a program's checkpoint. The names of its fields are stored keys."""

    path: PurePath
    """What `${checkpoint}` is, under the trial's `files/`."""
    saved: list[str] | None = None
    """The files that the trial had saved by then."""
    samples: Samples = field(default_factory=list)
    value: float | None = None
    """The metric at that report."""
    epoch: float | None = None
    is_end_of_epoch: bool = False

    @classmethod
    def read(cls, folder: Path) -> Self:
        facts = json.loads((folder / _FACTS).read_bytes()) if (folder / _FACTS).exists() else {}
        return cls(PurePath(os.fsdecode((folder / RESUME_FROM).read_bytes())), **facts)

    def write(self, folder: Path) -> None:
        folder.mkdir()
        (folder / RESUME_FROM).write_bytes(bytes(self.path))
        facts = {name: value for name, value in asdict(self).items() if name != "path"}
        (folder / _FACTS).write_text(json.dumps(facts))

    def remove_later_saves(self, files: Path, model: Path) -> None:
        """Delete what the program saved after this point, lest it resume from its newest file."""
        if self.saved is None:
            return
        families = {family_of(name) for name, _ in files_under(model)}
        for name, _ in list(files_under(files)):
            final = final_name(name)
            if family_of(final) in families and str(final) not in self.saved:
                (files / name).unlink()
