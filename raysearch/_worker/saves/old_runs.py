"""Notices a new trial that continues an earlier run, whose checkpoint it found where it saves.

Every trial would then start from the same trained model, and the search would tune only the end of
a training. Starting from weights that the user has named, or that lie elsewhere, is fine-tuning.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from ..._space.settings import Settings
from ..observation import Observation
from ..reading import Failure
from ..workdir.working_folder import WorkingFolder
from .held_models import HeldModels
from .kinds import Kind, family_of, kind_of
from .saved_files import Save
from .weights import samples_in

_LONGEST_CONFIG = 2**20


class ContinuesOldRun(Failure):
    """No trial of this study would start from scratch."""


class OldRuns:
    """Compares what a new trial read before it trained with what it then saves."""

    def __init__(
        self, settings: Settings, folder: WorkingFolder, seen: Observation, models: HeldModels
    ) -> None:
        self._settings, self._folder, self._seen, self._models = settings, folder, seen, models
        self._saved: list[Save] = []
        self._known: set[Save] = set()
        self._cleared: set[str] = set()

    def check(self, ended_short: bool = False) -> None:
        """Raise `ContinuesOldRun` if the saves so far show it."""
        new = [save for save in self._models.saves if save not in self._known]
        self._known.update(new)
        self._saved += new
        if not (new or ended_short):
            return
        for path in self._seen.read_before_training:
            name = None if path in self._cleared else self._name_of(path)
            if name and self._is_continued(path, name, ended_short):
                if not self._is_named(name):
                    raise ContinuesOldRun(_explain(name))
                self._cleared.add(path)

    def _name_of(self, path: str) -> PurePath | None:
        if not self._folder.holds(path):
            return None
        with suppress(ValueError):
            return Path(path).relative_to(self._folder.path)
        return self._folder.name_of(path)

    def _is_continued(self, path: str, name: PurePath, ended_short: bool) -> bool:
        models = [save for save in self._saved if save in self._models.model_files]
        alike = [save for save in models if save.family == family_of(name)]
        is_beside = any(save.name.parent == name.parent for save in models)
        has_nothing_left = ended_short and not self._seen.clock.updates
        if self._seen.has_loaded_optimizer and (alike or is_beside or has_nothing_left):
            return self._original_kind(path) > Kind.TEXT
        names = {save.name for save in alike}
        if not (name in names or len(names) > 1):
            return False
        if any(save.samples for save in alike):  # the weights say whether it was loaded
            with suppress(OSError, ValueError):
                return bool(samples_in(self._original(path), self._seen.first_samples, False))
        # A file of results may be read too, and written back once with one more.
        return len(alike) > 1 or ended_short or (alike[0].kind or 0) >= Kind.WEIGHTS_FORMAT

    def _original(self, path: str) -> Path:
        return Path(self._folder.original(path))

    def _original_kind(self, path: str) -> Kind:
        with suppress(OSError):
            return kind_of(self._original(path), (self._original(path).parent,))
        return Kind.NO_MODEL

    def _is_named(self, name: PurePath) -> bool:
        """Whether the space, or a config that the trial read, names the file or its checkpoint."""
        settings = self._settings
        if any(
            name.is_relative_to(PurePath(entry))
            for entry in getattr(settings, "inputs", None) or ()
        ):
            return True
        texts = [json.dumps([settings.command, settings.params], default=str)]
        texts += map(self._text_of, self._configs())
        is_numbered = (
            family_of(name.parent) != str(name.parent)
            and family_of(PurePath(name.name)) == name.name
        )
        wanted = [
            name.name,
            *([str(name.parent)] if is_numbered and not self._saves_in(name.parent) else []),
        ]
        return any(word in text for word in wanted for text in texts)

    def _saves_in(self, folder: PurePath) -> bool:
        return any(save.name.is_relative_to(folder) for save in self._saved)

    def _configs(self) -> Sequence[str]:
        """The script itself does not count: it names the file from which it resumes."""
        scripts = [word for word in self._settings.command or () if word.endswith(".py")][:1]
        own = {str(self._folder.path / script) for script in scripts}
        read = self._seen.read_before_training
        return [
            p
            for p in read
            if self._folder.holds(p)
            and p not in own
            and not self._is_code(p)
            and not self._seen.saves.has_written(p)
        ]

    def _is_code(self, path: str) -> bool:
        return path.endswith(".py") and not any(
            path.endswith(word.rpartition("=")[2])
            for word in self._settings.command or ()
            if word.endswith(".py")
        )

    def _text_of(self, path: str) -> str:
        with suppress(OSError):
            if (
                Path(path).stat().st_size < _LONGEST_CONFIG
                and self._original_kind(path) == Kind.TEXT
            ):
                return Path(path).read_text(errors="replace")
        return ""


def _explain(name: PurePath) -> str:
    return (
        f"it loaded {name}, which an earlier run left in the folder where it saves. Every trial "
        "would continue that run. Move the file away, or give the program a new folder to save in, "
        f"such as ${{trial_dir}}. To start from that file on purpose, write `inputs: [{name}]`."
    )
