"""Notices a new trial that continues an earlier run, whose checkpoint it found where it saves.

Every trial would then start from the same trained model, and the search would tune only the end of
a training. Starting from weights that the user has named, or that lie elsewhere, is fine-tuning.
"""

import json
import os
from contextlib import suppress
from pathlib import Path, PurePath

from ..._space.settings import Settings
from ..observation import Observation
from ..reading import Failure
from ..workdir.working_folder import WorkingFolder
from .kinds import Kind, family_of, kind_of
from .save import Save
from .weights import samples_in

_LONGEST_CONFIG = 2**20


class ContinuesOldRun(Failure):
    """No trial of this study would start from scratch."""


class OldRuns:
    """Compares what a new trial read before it trained with what it then saves."""

    def __init__(self, settings: Settings, folder: WorkingFolder, seen: Observation) -> None:
        self._settings, self._folder, self._seen = settings, folder, seen
        self._saves: dict[Save, None] = {}
        self._cleared: set[PurePath] = set()

    def check(self, ended_short: bool) -> None:
        """Raise `ContinuesOldRun` if the saves so far show it."""
        known = len(self._saves)
        self._saves |= dict.fromkeys(self._seen.saves.whole)
        if len(self._saves) == known and not ended_short:
            return
        models = self._seen.saves.models.among(self._saves)
        for name in self._read():
            if name not in self._cleared and self._is_continued(name, models, ended_short):
                if not self._is_named(name):
                    raise ContinuesOldRun(_explain(name))
                self._cleared.add(name)

    def _read(self) -> list[PurePath]:
        """List the project's files that the trial read before it trained."""
        paths = filter(self._folder.holds, self._seen.read_before_training)
        names = (PurePath(os.path.relpath(path, self._folder.path)) for path in paths)
        return [name for name in names if self._original(name).exists()]

    def _is_continued(self, name: PurePath, models: list[Save], ended_short: bool) -> bool:
        alike = [save for save in models if save.family == family_of(name)]
        is_beside = any(save.name.parent == name.parent for save in models)
        has_nothing_left = ended_short and not self._seen.clock.updates
        if self._seen.has_loaded_optimizer and (alike or is_beside or has_nothing_left):
            return self._kind_of(name) >= Kind.WEIGHTS_FORMAT or bool(alike)
        # One other number does not make a series of checkpoints: stage2.pt may follow stage1.pt.
        names = {save.name for save in alike}
        if not (name in names or len(names) > 1):
            return False
        if any(save.samples for save in alike):  # the weights say whether it was loaded
            with suppress(OSError, ValueError):
                is_text = self._kind_of(name) == Kind.TEXT
                return bool(samples_in(self._original(name), self._seen.first_samples, is_text))
        # A file of results may be read too, and written back once with one more.
        return len(alike) > 1 or ended_short or alike[0].kind >= Kind.WEIGHTS_FORMAT

    def _is_named(self, name: PurePath) -> bool:
        """Whether the space, or a config that the trial read, names the file or its own folder."""
        settings = self._settings
        if any(map(name.is_relative_to, settings.inputs or ())):
            return True
        texts = [json.dumps([settings.command, settings.params], default=str), *self._configs()]
        saves_there = any(save.name.is_relative_to(name.parent) for save in self._saves)
        words = [name.name] if saves_there else [name.name, str(name.parent)]
        return any(word in text for word in words for text in texts)

    def _configs(self) -> list[str]:
        """Read the text files that the trial read and left as they were, but for its own code."""
        _, *given = [w for w in self._settings.command or () if w.endswith(".py")] or [""]
        texts = []
        for name in self._read():
            is_code = name.suffix == ".py" and not any(w.endswith(str(name)) for w in given)
            if is_code or self._seen.saves.has_written(str(self._folder.path / name)):
                continue
            with suppress(OSError):
                is_small = self._original(name).stat().st_size < _LONGEST_CONFIG
                if is_small and self._kind_of(name) == Kind.TEXT:
                    texts.append(self._original(name).read_text(errors="replace"))
        return texts

    def _original(self, name: PurePath) -> Path:
        return Path(self._folder.project.home, name)

    def _kind_of(self, name: PurePath) -> Kind:
        with suppress(OSError):
            file = self._original(name)
            return kind_of(file, (file.parent, Path(self._folder.project.home)))
        return Kind.NO_MODEL


def _explain(name: PurePath) -> str:
    return (
        f"it loaded {name}, which an earlier run left in the folder where it saves. Every trial "
        "would continue that run. Move the file away, or give the program a new folder to save in, "
        f"such as ${{trial_dir}}. To start from that file on purpose, write `inputs: [{name}]`."
    )
