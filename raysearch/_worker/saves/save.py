"""A saved file, and which of a run's saved files are its model."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import NamedTuple

from ..clock import Moment
from ..workdir.live_files import ABOVE, Stamp
from .kinds import Kind, family_of
from .weights import Sample

_FULLEST_CHECKPOINT = 4
"""With Adam's state and an average, a checkpoint is so many times as large as the weights alone."""


@dataclass(eq=False)
class Save:
    """One version of one file."""

    path: Path
    name: PurePath
    """Its path under the trial's `files/`."""
    at: Moment
    """When it was saved or, if it was seen to hold older weights, when those were scored."""
    is_told: bool = True
    """False if it was found in the folder, so that its place in the stream is not known."""
    is_examined: bool = False
    """False until the file is whole."""
    kind: Kind = Kind.NO_MODEL
    stamp: Stamp = (0, 0)
    holds: bool | None = None
    """Whether the call that saved it was given the trained weights, if that call was seen."""
    samples: frozenset[Sample] = frozenset()
    """The samples of the optimisers' weights that were found in it."""
    validated_for: frozenset[int] = frozenset()
    """The places in the stream of the reports for which its network was put in `eval` mode."""
    copy: Path | None = None
    is_gone: bool = False
    named_as: PurePath | None = None
    """The file or the folder that the code itself has named as its checkpoint."""

    @property
    def size(self) -> int:
        return self.stamp[0]

    @property
    def family(self) -> str:
        return family_of(self.name)

    def discard(self) -> None:
        self.is_gone = True
        if self.copy:
            self.copy.unlink(missing_ok=True)


class Model(NamedTuple):
    """The files that were saved together."""

    saves: tuple[Save, ...]
    certain: bool = True

    @classmethod
    def of(cls, saves: Iterable[Save], certain: bool = True) -> "Model":
        """Of a file that was saved twice, the later version counts."""
        return cls(tuple({save.name: save for save in saves}.values()), certain)


class ModelFiles:
    """Knows which of a run's files are models: those of the surest kind that it has saved.

    `pattern` is the `checkpoint:` of a search space. It may name files or folders.
    """

    def __init__(self, pattern: str | None) -> None:
        if pattern:
            pattern = pattern.removeprefix("${trial_dir}/").replace("**/", "*")
            pattern = str(PurePath(pattern.replace("../", f"{ABOVE}/")))
        self._pattern = pattern
        self.least = Kind.NAMED if pattern else Kind.TEXT
        """No file of a lesser kind is a model."""
        self._kinds: dict[str, Kind] = {}
        self._sizes, self._versions = Counter[str](), Counter[str]()
        self._families: frozenset[str] = frozenset()
        self._saved_at: dict[str, int] = {}
        self._read_at: dict[str, int] = {}
        """The places in the stream at which each family was last saved, and first read back."""
        self._first_report = math.inf

    def __contains__(self, save: Save) -> bool:
        return save.kind == Kind.NAMED or (bool(save.kind) and save.family in self._families)

    def add(self, saves: Iterable[Save]) -> None:
        for save in (save for save in saves if save.kind):
            self._kinds[save.family] = max(save.kind, self._kinds.get(save.family, save.kind))
            self._sizes[save.family] = max(save.size, self._sizes[save.family])
            self._versions[save.family] += 1
            self._saved_at[save.family] = save.at.order
        kinds = {f: kind for f, kind in self._kinds.items() if not self._is_data(f)} or self._kinds
        surest = max([self.least, *kinds.values()])
        families = [family for family, kind in kinds.items() if kind == surest]
        if surest == Kind.TEXT:  # beside a text that is saved again and again, another is a note
            families = [family for family in families if self._versions[family] > 1] or families
        elif surest < Kind.TRAINED_WEIGHTS:  # a history of losses is far smaller than a model
            largest = max((self._sizes[family] for family in families), default=0)
            families = [f for f in families if self._sizes[f] * _FULLEST_CHECKPOINT >= largest]
        self._families = frozenset(families if surest < Kind.NAMED else ())

    def note_read(self, save: Save, at: Moment) -> None:
        self._read_at.setdefault(save.family, at.order)

    def note_first_report(self, order: int) -> None:
        if order != self._first_report:
            self._first_report = order
            self.add(())

    def _is_data(self, family: str) -> bool:
        """Whether the code wrote it and read it back before its first report, and never again."""
        last_use = max(self._saved_at[family], self._read_at.get(family, math.inf))
        is_early = last_use < self._first_report < math.inf
        return is_early and self._kinds[family] < Kind.TRAINED_WEIGHTS

    def among(self, saves: Iterable[Save]) -> list[Save]:
        return [save for save in saves if save in self]

    def savings(self, saves: Iterable[Save]) -> list[list[Save]]:
        """Split saves into savings of the model. One begins where a file is saved again."""
        savings: list[list[Save]] = [[]]
        families: set[str] = set()
        for save in saves:
            if save.family in families and self.among(savings[-1]):
                savings.append([])
                families = set()
            savings[-1].append(save)
            families.update([save.family] if save.kind else ())
        return [saving for saving in savings if self.among(saving)]

    def named(self, name: PurePath) -> PurePath | None:
        """Return the outermost folder of the file that the pattern fits, or else the file."""
        paths = [*reversed(name.parents[:-1]), name] if self._pattern else []
        return next((path for path in paths if fnmatchcase(str(path), self._pattern or "")), None)

    def main_file(self, saves: Sequence[Save]) -> PurePath:
        """Return the fullest file, or the folder of several that each hold a part of the model."""
        if saves[0].named_as:
            return saves[0].named_as
        models = self.among(saves)
        main = max(models, key=lambda s: (bool(s.samples), not s.path.is_symlink(), s.size))
        parts = [main, *(save for save in models if not save.samples <= main.samples)]
        folder = PurePath(os.path.commonpath([save.name for save in parts]))
        return folder if folder.parts else main.name

    def scored_file(self, saves: Sequence[Save]) -> PurePath:
        """Return the main file, unless another was validated in its place, as an average is."""
        main = self.main_file(saves)
        validated = [save for save in self.among(saves) if save.validated_for]
        is_main = any(save.name.is_relative_to(main) for save in validated)
        return main if is_main or not validated else self.main_file(validated)

    def path_of(self, saves: Sequence[Save]) -> PurePath:
        """Return what `${checkpoint}` is for these files."""
        if saves[0].named_as:
            return saves[0].named_as
        named = (self.named(save.name) for save in sorted(self.among(saves), key=lambda s: -s.size))
        return next(filter(None, named), None) or self.main_file(saves)
